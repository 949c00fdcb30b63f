"""Emptying the last-level cache between calls."""

import numpy as np

from gpulab.cuda.devices import Device
from gpulab.timing.ceilings import cpu, gpu
from gpulab.timing.options import Work


def evictor(device: Device) -> Work:
    """A function that pushes everything out of the cache by reading a larger buffer.

    Writing the buffer would leave dirty lines, and the timed call would pay for writing them back.
    """
    if device.is_gpu:
        return gpu.Reader(4 * device.l2_bytes)
    return np.ones(min(2 * cpu.cache_bytes(), cpu.MOST_BYTES) // 8).max

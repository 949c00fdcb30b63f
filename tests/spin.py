"""Work whose length is known."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from gpulab.cuda import arrays
from gpulab.cuda.launch import RawKernel
from gpulab.cuda.streams import DEFAULT, Stream

SPIN = RawKernel(Path(__file__).with_name("spin.cu"), "spin")


class GpuSpin:
    """A kernel of a given length in the current context."""

    def __init__(self, seconds: float) -> None:
        self._elapsed = arrays.empty(1, np.int64)
        self._launch = SPIN.bind(1, 1, round(seconds * 1e9), self._elapsed)

    def launch(self, stream: Stream = DEFAULT) -> None:
        self._launch(stream)

    def own_clock(self) -> float:
        """The median seconds that the kernel itself reports."""
        return median(self._once() for _ in range(9))

    def _once(self) -> float:
        self.launch()
        return float(self._elapsed.get()[0]) / 1e9


@contextmanager
def busy_neighbour():
    """Another process, which keeps the GPU busy for 20 seconds at most."""
    code = """
from gpulab.cuda import context, devices
from tests.spin import GpuSpin
with context.activate(devices.gpus()[0]):
    spin = GpuSpin(0.05)
    for step in range(400):
        spin.launch()
        context.synchronize()
        if step == 5:
            print("busy", flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as neighbour:
        try:
            assert neighbour.stdout.readline()
            yield
        finally:
            neighbour.kill()

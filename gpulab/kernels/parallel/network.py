"""The bitonic network's kernel, its launches, and how much work they do."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np

from gpulab.cuda import context, driver
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.launch import Kernel, Launch
from gpulab.cuda.scratch import with_scratch
from gpulab.cuda.streams import Stream
from gpulab.kernels.parallel.workspace import PROGRESS_WORDS, workspace
from gpulab.kernels.rounding import ceil_div

MOST_KEYS = 2**31
TILE_BITS = 12
_KEY_BITS = 4
_LONG_STEPS = 8
_BLOCKS_PER_SM = 4
_MOST_LAUNCHES = 64


class Keys(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("stride", ctypes.c_longlong)]


def sort_kernel(dtype: np.dtype[Any]) -> Kernel:
    return Kernel(Path(__file__).with_name("bitonic_sort.cu"), "bitonic_sort").specialized(
        KIND=ord(dtype.kind),
        TILE_BITS=TILE_BITS,
        KEY_BITS=_KEY_BITS,
        LONG_STEPS=_LONG_STEPS,
        BLOCKS_PER_SM=_BLOCKS_PER_SM,
    )


def passes(count: int) -> int:
    """How many times a sort of `count` keys reads and writes them all."""
    long_steps = range(1, (count - 1).bit_length() - TILE_BITS + 1)
    return 1 + sum(1 + ceil_div(steps, _LONG_STEPS) for steps in long_steps)


class Sorter:
    """Sorts one checked device vector, in the context that was current when it was made."""

    def __init__(self, source: DeviceArray, gpu: Device) -> None:
        self.source, self._gpu, self._count, self._space = source, gpu, source.size, workspace()
        self._launches: dict[tuple[int, int, int], Launch] = {}

    def into(self, out: int, stride: int, stream: Stream) -> None:
        if not self._count:
            return
        if not stream.handle:
            # Sorts on the default stream follow one another, so they can share counters that each leaves at zero.
            self._launch(out, stride, self._space.progress)(stream)
            return

        def with_own_counters(progress: int, stream: Stream) -> None:
            driver.call("cuMemsetD32Async", progress, 0, PROGRESS_WORDS, stream.handle)
            self._launch(out, stride, progress)(stream)

        assert self._gpu.index is not None
        with_scratch(self._gpu.index, 4 * PROGRESS_WORDS, stream, with_own_counters)

    def _launch(self, out: int, stride: int, progress: int) -> Launch:
        launch = self._launches.get((out, stride, progress))
        if launch is None:
            if len(self._launches) >= _MOST_LAUNCHES:
                self._launches.clear()
            source, tiles = self.source, ceil_div(self._count, 2**TILE_BITS)
            # Where SMs are idle, spare blocks already wait with the next pass's tickets when a pass ends.
            sms = self._gpu.sm_count
            blocks = 2 * tiles if 2 * tiles <= sms else min(tiles, sms * _BLOCKS_PER_SM)
            keys = Keys(source.pointer, source.strides[0]), Keys(out, stride)
            with context.activate(self._gpu):
                launch = sort_kernel(source.dtype).bind(
                    blocks, 2 ** (TILE_BITS - _KEY_BITS), *keys, self._count, progress
                )
            self._launches[out, stride, progress] = launch
        return launch

"""Launches that are kept once they are bound.

Binding one takes as long as many a kernel runs. The starts of a fit repeat theirs, and so do fits of one array, since
the memory pool hands out the same block again.
"""

from ctypes import Structure
from functools import lru_cache
from typing import Any

from gpulab.cuda.launch import Extent, Launch, RawKernel
from gpulab.cuda.tensor_map import tile_map

MOST_KEPT = 1024
_kept: dict[tuple[Any, ...], Launch] = {}
kept_tile_map = lru_cache(tile_map)


def bound(
    context_id: int | None,
    kernel: RawKernel,
    grid: Extent,
    threads: int,
    args: tuple[Any, ...],
    shared: int,
    dependent: bool,
) -> Launch:
    """A launch holds nothing but its arguments' values, so it is right wherever they are the same.

    `kernel` is from `kernel_of`, which keeps it for good.
    """
    values = [bytes(arg) if isinstance(arg, Structure) else arg for arg in args]
    key = (context_id, id(kernel), grid, threads, shared, dependent, *values)
    if (launch := _kept.get(key)) is None:
        if len(_kept) >= MOST_KEPT:
            _kept.clear()
        launch = _kept[key] = kernel.bind(grid, threads, *args, shared=shared, dependent=dependent)
    return launch

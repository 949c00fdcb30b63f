"""Large copies between ordinary memory and the GPU.

The driver stages such a copy through pinned memory on one thread, which is far slower than the link. Here each of
several threads stages pieces through a pinned buffer of its own. An upload converts type and strides on the way.
"""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import context, driver
from gpulab.cuda.prototypes import CU
from gpulab.cuda.streams import Stream
from gpulab.kernels.kmeans.centring import UNCHANGED, Centring
from gpulab.kernels.rounding import ceil_div

PIECE_BYTES = 2**22
MOST_THREADS = 8
LEAST_SHARED, DOWNLOAD_PIECES = 2**21, 4
"""The bytes from which threads share a download, and its fewest pieces then."""
_in_use = threading.Lock()


def upload(
    matrix: NDArray[Any], dtype: np.dtype[Any], address: int, stream: Stream, centring: Centring = UNCHANGED
) -> None:
    """Write `matrix` as dense rows of `dtype`, and wait until it has arrived."""
    row_bytes = matrix.shape[1] * dtype.itemsize
    if len(matrix) * row_bytes <= PIECE_BYTES:
        _send(matrix, np.empty(matrix.shape, dtype), address, stream, centring)
        return

    def send(first: int, buffer: Any) -> None:
        piece = matrix[first : first + rows]
        _send(piece, np.ndarray(piece.shape, dtype, buffer), address + first * row_bytes, stream, centring)

    rows = PIECE_BYTES // row_bytes
    _share_out(range(0, len(matrix), rows), send)


def download(address: int, vector: NDArray[Any]) -> NDArray[Any]:
    """Fill a dense vector from memory that is ready. It waits for no other stream."""
    stream = _own_stream(context.current_id())

    def fetch(target: NDArray[Any], first: int) -> None:
        driver.call(
            "cuMemcpyDtoHAsync", target.ctypes.data, address + first * target.itemsize, target.nbytes, stream.handle
        )
        stream.synchronize()

    def stage(first: int, buffer: Any) -> None:
        piece = vector[first : first + length]
        fetch(staged := np.ndarray(piece.shape, piece.dtype, buffer), first)
        np.copyto(piece, staged)

    length = min(ceil_div(len(vector), DOWNLOAD_PIECES), PIECE_BYTES // vector.itemsize)
    if vector.nbytes < LEAST_SHARED:
        fetch(vector, 0)
    else:
        _share_out(range(0, len(vector), length), stage)
    return vector


def _share_out(pieces: range, move: Callable[[int, Any], None]) -> None:
    """Call `move(piece, pinned buffer)` for each, on this thread and others."""
    left, current = iter(pieces), driver.call("cuCtxGetCurrent")  # The threads share them, so a slow one takes fewer.

    def work(buffer: Any) -> None:
        driver.call("cuCtxSetCurrent", current)
        for piece in left:
            move(piece, buffer)

    threads = min(len(os.sched_getaffinity(0)), MOST_THREADS)
    with _in_use:
        own, *others = _pinned_buffers(context.current_id(), threads, PIECE_BYTES)[: len(pieces)]
        helpers = [_pool(threads).submit(work, buffer) for buffer in others]
        try:
            work(own)
        finally:
            deque(left, maxlen=0)  # After Ctrl-C or an error, each thread ends with the piece that it has.
            wait(helpers)
    for helper in helpers:
        helper.result()


def _send(piece: NDArray[Any], staged: NDArray[Any], address: int, stream: Stream, centring: Centring) -> None:
    with np.errstate(over="ignore"):  # The infinities that this gives are refused later.
        np.copyto(staged, centring.apply(piece), casting="unsafe")
    driver.call("cuMemcpyHtoDAsync", address, staged.ctypes.data, staged.nbytes, stream.handle)
    stream.synchronize()


_pool = cache(ThreadPoolExecutor)


@cache
def _own_stream(context_id: int | None) -> Stream:
    return Stream(int(driver.call("cuStreamCreate", CU["STREAM_NON_BLOCKING"])))


@cache
def _pinned_buffers(context_id: int | None, count: int, size: int) -> list[Any]:
    """Pinning takes longer than a whole upload, so they are kept for as long as the context."""
    return [(ctypes.c_char * size).from_address(int(driver.call("cuMemHostAlloc", size, 0))) for _ in range(count)]

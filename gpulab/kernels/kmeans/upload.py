"""Uploading a matrix from ordinary memory.

The driver stages such a copy through pinned memory on one thread, which is far slower than the link. Here each of
several threads fills a pinned buffer of its own, converting the type and the strides on the way, and sends it.
"""

import ctypes
import os
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import context, driver
from gpulab.cuda.streams import Stream
from gpulab.kernels.kmeans.centring import UNCHANGED, Centring

PIECE_BYTES = 2**22
MOST_THREADS = 8
_in_use = threading.Lock()


def upload(
    matrix: NDArray[Any], dtype: np.dtype[Any], address: int, stream: Stream, centring: Centring = UNCHANGED
) -> None:
    """Write `matrix` as dense rows of `dtype`, and wait until it has arrived."""
    row_bytes = matrix.shape[1] * dtype.itemsize
    if len(matrix) * row_bytes <= PIECE_BYTES:
        _send(matrix, np.empty(matrix.shape, dtype), address, stream, centring)
        return
    rows, current = PIECE_BYTES // row_bytes, driver.call("cuCtxGetCurrent")
    firsts = iter(range(0, len(matrix), rows))  # The threads share it, so a slow one takes fewer pieces.

    def work(buffer: Any) -> None:
        driver.call("cuCtxSetCurrent", current)
        for first in firsts:
            piece = matrix[first : first + rows]
            _send(piece, np.ndarray(piece.shape, dtype, buffer), address + first * row_bytes, stream, centring)

    threads = min(len(os.sched_getaffinity(0)), MOST_THREADS)
    with _in_use, ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(work, _pinned_buffers(context.current_id(), threads, PIECE_BYTES)))
        finally:
            deque(firsts, maxlen=0)  # After Ctrl-C or an error, each thread ends with the piece that it has.


def _send(piece: NDArray[Any], staged: NDArray[Any], address: int, stream: Stream, centring: Centring) -> None:
    with np.errstate(over="ignore"):  # The infinities that this gives are refused later.
        np.copyto(staged, centring.of_points(piece), casting="unsafe")
    driver.call("cuMemcpyHtoDAsync", address, staged.ctypes.data, staged.nbytes, stream.handle)
    stream.synchronize()


@cache
def _pinned_buffers(context_id: int | None, count: int, size: int) -> list[Any]:
    """Pinning takes longer than a whole upload, so they are kept for as long as the context."""
    return [(ctypes.c_char * size).from_address(int(driver.call("cuMemHostAlloc", size, 0))) for _ in range(count)]

"""Uploading a matrix from ordinary memory.

The driver stages such a copy through pinned memory on one thread, which is far slower than the link. Here several
threads fill one pinned buffer, converting the type and the strides on the way, while the other buffer is in flight.
"""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import context, driver
from gpulab.cuda.streams import Stream

PIECE_BYTES = 2**24
MOST_THREADS = 8
_in_use = threading.Lock()


def upload(matrix: NDArray[Any], dtype: np.dtype[Any], address: int, stream: Stream) -> None:
    """Write `matrix` as dense rows of `dtype`, and wait until it has arrived."""
    row_bytes = matrix.shape[1] * dtype.itemsize
    if len(matrix) * row_bytes <= PIECE_BYTES:
        dense = np.empty(matrix.shape, dtype)
        _convert(dense, matrix)
        _send(dense, address, stream)
        stream.synchronize()
        return
    rows, threads = PIECE_BYTES // row_bytes, min(len(os.sched_getaffinity(0)), MOST_THREADS)
    with _in_use, ThreadPoolExecutor(threads) as pool:
        buffers = _pinned_buffers(context.current_id(), PIECE_BYTES)
        for number, first in enumerate(range(0, len(matrix), rows)):
            piece = matrix[first : first + rows]
            staged = np.ndarray(piece.shape, dtype, buffers[number % 2])
            list(pool.map(_convert, np.array_split(staged, threads), np.array_split(piece, threads)))
            stream.synchronize()  # The other buffer is filled next.
            _send(staged, address + first * row_bytes, stream)
        stream.synchronize()


def _convert(target: NDArray[Any], source: NDArray[Any]) -> None:
    with np.errstate(over="ignore"):  # The survey refuses the infinities that this gives.
        np.copyto(target, source, casting="unsafe")


def _send(dense: NDArray[Any], address: int, stream: Stream) -> None:
    driver.call("cuMemcpyHtoDAsync", address, dense.ctypes.data, dense.nbytes, stream.handle)


@cache
def _pinned_buffers(context_id: int | None, size: int) -> list[Any]:
    """Pinning takes longer than a whole upload, so they are kept for as long as the context."""
    return [(ctypes.c_char * size).from_address(int(driver.call("cuMemHostAlloc", size, 0))) for _ in range(2)]

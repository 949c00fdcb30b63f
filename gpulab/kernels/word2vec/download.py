"""Bringing the trained rows to the host."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays, memory
from gpulab.cuda.launch import RawKernel
from gpulab.kernels.rounding import ceil_div

PACK_ROWS = RawKernel(Path(__file__).with_name("download.cu"), "pack_rows")

PIECE_ELEMENTS = 2**22

_THREADS = 256


def download(rows: Any, out: NDArray[np.float32]) -> bool:
    """Fill the dense matrix `out` from the first columns of a GPUArray. Says whether all of those are finite."""
    size, stride, halves = out.shape[1], rows.shape[1], rows.dtype == np.float16
    step = min(len(out), PIECE_ELEMENTS // size)
    packed, diverged = arrays.empty(step * size, np.float32), arrays.to_device(np.zeros(1, np.uint32))
    for first in range(0, len(out), step):
        part, source = out[first : first + step], rows.ptr + rows.strides[0] * first
        PACK_ROWS(ceil_div(part.size, _THREADS), _THREADS, source, halves, stride, size, part.size, packed, diverged)
        memory.copy(part.ctypes.data, packed.ptr, part.nbytes)
    return not diverged.get()[0]

"""Page-locked host memory, which the GPU can copy at full speed or read in place."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpulab.cuda.arrays import DeviceArray, dense
from gpulab.cuda.memory import Buffer
from gpulab.errors import OutOfMemoryError


def mapped(count: int, dtype: DTypeLike) -> tuple[NDArray[Any], DeviceArray]:
    """A new host vector, and the same memory as the current GPU sees it. Only the first keeps the memory alive."""
    kind = np.dtype(dtype)
    try:
        memory = Buffer(count * kind.itemsize, pinned=True)
    except OutOfMemoryError:
        raise OutOfMemoryError(
            f"The host cannot pin {count * kind.itemsize / 1e9:.3g} GB of memory. Use a smaller size."
        ) from None
    raw: Any = (ctypes.c_char * memory.nbytes).from_address(memory.pointer)
    raw.owner = memory
    return np.frombuffer(raw, kind), dense(memory.pointer, (count,), kind)

"""Page-locked host memory, which the GPU can copy at full speed or read in place."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpulab.cuda import driver
from gpulab.cuda.arrays import DeviceArray
from gpulab.errors import OutOfMemoryError


def mapped(count: int, dtype: DTypeLike) -> tuple[NDArray[Any], DeviceArray]:
    """A new host vector, and the same memory as the current GPU sees it. Only the first keeps the memory alive."""
    pycuda, kind = driver.pycuda(), np.dtype(dtype)
    try:
        host = pycuda.pagelocked_empty(count, kind, mem_flags=pycuda.host_alloc_flags.DEVICEMAP)
    except pycuda.MemoryError:
        raise OutOfMemoryError(
            f"The host cannot pin {count * kind.itemsize / 1e9:.3g} GB of memory. Use a smaller size."
        ) from None
    return host, DeviceArray(int(host.base.get_device_pointer()), (count,), (kind.itemsize,), kind)

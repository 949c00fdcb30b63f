"""The arrays that `sum` and `sort` are given."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays
from gpulab.cuda.arrays import DeviceArray
from gpulab.errors import InputError


def operand(array: Any, name: str) -> DeviceArray | NDArray[Any]:
    """The layout of a device array, or anything else as a NumPy array in this machine's byte order."""
    layout = arrays.describe(array)
    if layout is None:
        return _on_host(array, name)
    size = layout.dtype.itemsize
    if not layout.dtype.isnative or any(offset % size for offset in (layout.pointer, *layout.strides)):
        raise InputError(f"{name} is byte-swapped, or not aligned to its {size}-byte elements. Pass a copy of it.")
    return layout


def _on_host(array: Any, name: str) -> NDArray[Any]:
    if np.ma.is_masked(array):
        raise InputError(f"{name} has masked elements, which a kernel would not skip. Pass {name}.compressed().")
    try:
        host = np.asarray(array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as an array ({error}). Pass a NumPy or device array.") from None
    return host if host.dtype.isnative else host.astype(host.dtype.newbyteorder("="))

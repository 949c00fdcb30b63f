"""How a kernel takes arrays of any library, on which GPU it runs, and how it gives a result of the same library."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays, context
from gpulab.cuda.array_libraries import Allocated, Identity, Shape, library_of
from gpulab.cuda.arrays import DeviceArray, UnknownTypeError, gpu_index, type_name
from gpulab.cuda.devices import Device, default_gpu, gpus, resolve
from gpulab.cuda.ordering import Homes
from gpulab.errors import InputError, is_out_of_memory

Operand = DeviceArray | NDArray[Any]


def identify(array: Any) -> Identity:
    """A key under which to remember a launch on this array, or None if it is on the host, and its home stream."""
    return library_of(array).identify(array)


def homes_of(*given: Any) -> Homes:
    """Call with the arrays' GPU current, since a library has a current stream on each."""
    return tuple(identify(array)[1] for array in given)


def device_layout(array: Any, name: str, takes: str, *, bfloat16: bool = False) -> DeviceArray | None:
    """None for a host array. A type that NumPy lacks is refused by its own name, with what the kernel `takes`.

    With `bfloat16`, that type is taken from a device array.
    """
    library = library_of(array)
    try:
        library.require_numpy_type(array)
        layout = library.layout(array)
        if type_name(getattr(layout or array, "dtype", None)) != "bfloat16" or (bfloat16 and layout):
            return layout
        if bfloat16:
            raise InputError(f"{name} holds bfloat16 on the host. Move it to the GPU, or convert it to float32.")
        raise UnknownTypeError("bfloat16")
    except UnknownTypeError as error:
        raise InputError(f"{name} holds {error}, but {takes}. Convert it first.") from None


def operand(array: Any, name: str, takes: str, *, bfloat16: bool = False) -> Operand:
    """The layout of a device array, or anything else as a NumPy array in this machine's byte order."""
    layout = device_layout(array, name, takes, bfloat16=bfloat16)
    if layout is None:
        return _on_host(array, name)
    size = layout.dtype.itemsize
    if not layout.dtype.isnative or any(offset % size for offset in (layout.pointer, *layout.strides)):
        raise InputError(f"{name} is byte-swapped, or not aligned to its {size}-byte elements. Pass a copy of it.")
    return layout


def target(out: Any, takes: str, *, bfloat16: bool = False) -> Operand:
    """The same for `out`, which must be written where it is."""
    if device_layout(out, "out", takes, bfloat16=bfloat16) is not None:
        return operand(out, "out", takes, bfloat16=bfloat16)
    if not isinstance(out, np.ndarray):
        raise InputError(f"out must be a NumPy array or a device array, not {type(out).__name__}.")
    return out


def _on_host(array: Any, name: str) -> NDArray[Any]:
    if np.ma.is_masked(array):
        raise InputError(
            f"{name} has masked elements, which a kernel would not skip. Drop them, or pass its .filled(0)."
        )
    try:
        host = np.asarray(array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as an array ({error}). Pass a NumPy or device array.") from None
    return host if host.dtype.isnative else host.astype(host.dtype.newbyteorder("="))


def empty_like(like: Any, shape: Shape, dtype: np.dtype[Any]) -> Allocated:
    """A new dense array from the library of the device array `like`, with its address and its home stream.

    Call it before forking, since the library may have queued work on that memory.
    """
    try:
        return library_of(like).empty(like, shape, dtype)
    except Exception as error:
        if is_out_of_memory(error):
            raise arrays.out_of_memory(prod(shape) * dtype.itemsize) from error
        raise


def host_result(like: Any, values: NDArray[Any], out: Any = None) -> Any:
    """`values` in `out`, or else as an array of the same library as the host array `like`."""
    if out is None:
        return library_of(like).from_host(like, values)
    out[...] = values
    return out


def device_for(operands: Iterable[object], device: "str | Device") -> Device:
    """The GPU that holds the DeviceArrays among `operands`, else the one that `device` names."""
    named = None if device == "auto" else resolve(device)
    if named is not None and not named.is_gpu:
        raise InputError("gpulab's kernels run on a GPU only. Pass device='cuda:N', or use NumPy on the CPU.")
    homes = sorted({gpu_index(array.pointer) for array in operands if isinstance(array, DeviceArray) and array.size})
    if len(homes) > 1:
        raise InputError(f"The arrays are on different GPUs (cuda:{homes[0]} and cuda:{homes[1]}). Move them to one.")
    return gpus()[homes[0]] if homes else named or default_gpu()


def to_device(array: Any, *, device: "str | Device" = "auto") -> Any:
    """A copy of a host array on a GPU, as a PyCUDA `GPUArray`. Its `get()` brings it back."""
    host = operand(array, "array", "a GPUArray holds NumPy's types")
    if not isinstance(host, np.ndarray) or host.dtype.kind not in "biufc":
        raise InputError("array is on a GPU already, or holds no numbers. Give a NumPy array of numbers.")
    with context.activate(device_for((), device)):
        return arrays.to_device(host)

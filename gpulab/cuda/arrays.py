"""Device arrays: describing anyone's, and allocating and copying our own in the current context."""

import ctypes
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpulab.cuda import driver
from gpulab.cuda.context import free_memory
from gpulab.cuda.memory import Buffer
from gpulab.cuda.prototypes import CU
from gpulab.errors import CudaError, InputError, OutOfMemoryError

BFLOAT16 = np.dtype([("bfloat16", "<u2")])
"""NumPy has no such type, so this one stands for it in a `DeviceArray`."""


@dataclass(frozen=True)
class DeviceArray:
    """Where an array's elements lie in device memory. Strides are bytes. It does not keep the memory alive."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    readonly: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def contiguous(self) -> bool:
        """Whether the elements follow each other in C order."""
        wanted = dense_strides(self.shape, self.dtype)
        return all(n <= 1 or have == want for n, have, want in zip(self.shape, self.strides, wanted, strict=True))

    @property
    def span(self) -> tuple[int, int]:
        """The lowest address that it covers, and the one past the highest."""
        if not self.size:
            return self.pointer, self.pointer
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.pointer + low, self.pointer + high + self.dtype.itemsize

    @property
    def T(self) -> "DeviceArray":
        return DeviceArray(self.pointer, self.shape[::-1], self.strides[::-1], self.dtype, self.readonly)

    @property
    def mT(self) -> "DeviceArray":
        """With its last two axes swapped."""
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return DeviceArray(self.pointer, shape, strides, self.dtype, self.readonly)

    def phantom(self) -> NDArray[Any]:
        """A NumPy array at the same addresses, for NumPy's layout arithmetic. Reading it would crash."""
        interface = {"data": (self.pointer or 1, True), "shape": self.shape, "strides": self.strides, "version": 3}
        return np.asarray(type("Phantom", (), {"__array_interface__": {**interface, "typestr": self.dtype.str}})())

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "data": (self.pointer, self.readonly),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "version": 3,
        }


class UnknownTypeError(InputError):
    """An array's elements are of a type that NumPy lacks. The message is that type's name."""


def numpy_type(name: str) -> np.dtype[Any]:
    """BFLOAT16, or one of NumPy's own types of number, whatever other libraries have taught it."""
    if name == "bfloat16":
        return BFLOAT16
    if not isinstance(getattr(np, name, None), type):
        raise UnknownTypeError(name)
    return np.dtype(name)


def type_name(dtype: object) -> str:
    """Of any library's type."""
    return "bfloat16" if dtype is BFLOAT16 else str(dtype).removeprefix("torch.")


def as_floats(values: NDArray[Any]) -> NDArray[Any]:
    """In a type that NumPy can compute with."""
    return (values["bfloat16"].astype(np.uint32) << 16).view(np.float32) if values.dtype == BFLOAT16 else values


def dense(pointer: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    return DeviceArray(pointer, shape, dense_strides(shape, dtype), dtype)


def interface_of(array: Any) -> dict[str, Any] | None:
    """`__cuda_array_interface__`, or None for anything that is not on a GPU."""
    try:
        return getattr(array, "__cuda_array_interface__", None)
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        # PyTorch refuses tensors that need gradients, and says to detach them.
        raise InputError(f"This {type(array).__name__} cannot be shared with a kernel: {error}") from None


def describe(array: Any) -> DeviceArray | None:
    """The layout of any library's device array, or None for anything else."""
    interface = interface_of(array)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise InputError("Masked device arrays are not supported. Fill the masked elements first.")
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype)))
    pointer, readonly = interface["data"]
    return DeviceArray(int(pointer or 0), shape, strides, dtype, bool(readonly))


def layout_of(array: Any) -> DeviceArray:
    """The layout of an array that is known to be on a GPU."""
    layout = array if isinstance(array, DeviceArray) else describe(array)
    assert layout is not None
    return layout


def dense_strides(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    return tuple(dtype.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


def gpu_index(pointer: int) -> int:
    """The index of the GPU that holds an address."""
    index = ctypes.c_int()
    try:
        driver.call("cuPointerGetAttribute", ctypes.byref(index), CU["POINTER_ATTRIBUTE_DEVICE_ORDINAL"], pointer)
    except CudaError as error:
        if error.status != driver.INVALID_VALUE:
            raise
        raise InputError(
            "An array points at no GPU's memory. Keep its owner alive until the call has finished."
        ) from None
    return index.value


def out_of_memory(nbytes: float) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"The GPU is out of memory: {nbytes / 1e9:.3g} GB was asked for and {free_memory() / 1e9:.3g} GB is "
        "free. Use a smaller size, free other arrays, or look in `nvidia-smi` for another process."
    )


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> tuple[Buffer, DeviceArray]:
    """A dense array for a kernel's own use. Only the first of the two keeps the memory alive."""
    nbytes = prod(shape) * np.dtype(dtype).itemsize
    try:
        memory = Buffer(nbytes)
    except OutOfMemoryError:
        raise out_of_memory(nbytes) from None
    return memory, dense(memory.pointer, shape, np.dtype(dtype))


def uploaded(array: DeviceArray | NDArray[Any]) -> tuple[Buffer | None, DeviceArray]:
    """The same for a copy of a NumPy array, ready for any stream. What is on the GPU already stays as it is."""
    if isinstance(array, DeviceArray):
        return None, array
    transposed = _is_transposed(array)
    rows = array.T if transposed else array
    memory, layout = allocate(rows.shape, rows.dtype)
    write(memory.pointer, rows)
    return memory, layout.T if transposed else layout


def write(pointer: int, array: NDArray[Any]) -> None:
    """Copy a NumPy array to an address in C order, on the default stream, and wait until it has arrived."""
    if array.size:
        rows = np.ascontiguousarray(array)
        driver.call("cuMemcpyHtoDAsync", pointer, rows.ctypes.data, rows.nbytes, 0)
        driver.call("cuStreamSynchronize", 0)


def _is_transposed(array: NDArray[Any]) -> bool:
    return array.flags.f_contiguous and not array.flags.c_contiguous


@cache
def gpuarray() -> Any:
    """`pycuda.gpuarray`."""
    driver.pycuda()
    return import_module("pycuda.gpuarray")


def empty(shape: int | tuple[int, ...], dtype: DTypeLike, order: str = "C") -> Any:
    """A new PyCUDA GPUArray."""
    try:
        return gpuarray().empty(shape, np.dtype(dtype), order=order)
    except driver.pycuda().MemoryError:
        raise out_of_memory(np.dtype(dtype).itemsize * np.prod(shape, dtype=float)) from None


def to_device(array: NDArray[Any]) -> Any:
    """A GPUArray copy of a NumPy array, ready for any stream. A transposed array stays transposed."""
    transposed = _is_transposed(array)
    copy = empty(array.shape, array.dtype, "F" if transposed else "C")
    write(int(copy.gpudata or 0), array.T if transposed else array)
    return copy


def to_host(array: DeviceArray) -> NDArray[Any]:
    """A NumPy copy of a device array with any strides. It waits for the default stream only."""
    low, high = array.span
    if low == high:
        return np.empty(array.shape, array.dtype)
    raw = np.empty(high - low, np.uint8)
    driver.call("cuMemcpy", raw.ctypes.data, low, raw.nbytes)
    return np.ndarray(array.shape, array.dtype, raw, array.pointer - low, array.strides)


def fill_bytes(pointer: int, count: int, value: int) -> None:
    """Set `count` bytes, on the default stream."""
    driver.call("cuMemsetD8Async", pointer, value, count, 0)


def mapped(count: int, dtype: DTypeLike) -> tuple[NDArray[Any], DeviceArray]:
    """A new pinned host vector, and its memory as the current GPU sees it. Only the first keeps the memory alive."""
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

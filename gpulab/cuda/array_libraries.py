"""What differs between array libraries: how to read an array's layout and stream, and how to make another like it.

No library is imported before one of its arrays has been seen.
"""

import sys
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays, dlpack
from gpulab.cuda.arrays import BFLOAT16, DeviceArray, UnknownTypeError, numpy_type, type_name
from gpulab.cuda.memory import allocation
from gpulab.cuda.ordering import HIDDEN
from gpulab.errors import InputError

Shape = tuple[int, ...]
Identity = tuple[Any, int | None]
Allocated = tuple[Any, int, int | None]
_ON_HOST: Identity = (None, None)


class Library:
    """Any library with `__cuda_array_interface__`, and anything on the host. The other classes refine it."""

    def identify(self, array: Any) -> Identity:
        """All that a bound launch depends on, or None for a host array, and the array's home stream (see `Homes`).

        The first is a tuple that starts with the address. Every call pays for this, so it reads no more than it must,
        and leaves the checks to `layout`.
        """
        face = arrays.interface_of(array)
        if face is None:
            return _ON_HOST
        strides, home = tuple(face.get("strides") or ()), face.get("stream") or 0
        (pointer, readonly), plain = face["data"], face.get("mask") is None
        key = int(pointer or 0), readonly, tuple(face["shape"]), strides, face["typestr"], plain
        return key, 0 if home == 1 else home

    def require_numpy_type(self, array: Any) -> None:
        dtype = getattr(array, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.type.__module__ != "numpy" and dtype.name != "bfloat16":
            raise UnknownTypeError(str(dtype))  # as with ml_dtypes, some of whose types pass for NumPy's floats

    def layout(self, array: Any) -> DeviceArray | None:
        """None for a host array."""
        layout = arrays.describe(array)
        if layout is None or layout.dtype.kind != "V":
            return layout
        name = type_name(getattr(array, "dtype", f"untyped elements of {layout.dtype.itemsize} bytes"))
        if name != "bfloat16":
            raise UnknownTypeError(name)
        return replace(layout, dtype=BFLOAT16)

    def empty(self, like: Any, shape: Shape, dtype: np.dtype[Any]) -> Allocated:
        """A dense array beside `like`, whose GPU is current, with its address and its home stream."""
        gpuarray = arrays.gpuarray().GPUArray
        if not (nbytes := prod(shape) * dtype.itemsize):
            return gpuarray(shape, dtype), 0, 0
        # PyCUDA's default allocator is the driver's, but it leaks whatever another thread lets go of.
        memory = allocation(nbytes)
        result = gpuarray.__new__(gpuarray)
        vars(result).update(_gpuarray_state(shape, dtype), gpudata=memory)
        return result, int(memory), 0

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        """The result for `like`, a host array."""
        return values


@lru_cache(maxsize=1024)
def _gpuarray_state(shape: Shape, dtype: np.dtype[Any]) -> dict[str, Any]:
    """GPUArray's constructor takes longer than a launch, so its work is done once."""
    return dict(vars(arrays.gpuarray().GPUArray(shape, dtype, gpudata=0)))


class _Layout(Library):
    """Our own `DeviceArray`, whose user does the ordering."""

    def identify(self, array: Any) -> Identity:
        return (array.pointer, array.shape, array.strides, array.dtype, array.readonly), None


class _PyCuda(Library):
    def identify(self, array: Any) -> Identity:
        return (int(array.gpudata or 0), array.shape, array.strides, array.dtype), 0

    def empty(self, like: Any, shape: Shape, dtype: np.dtype[Any]) -> Allocated:
        dtype = like.dtype if dtype is BFLOAT16 else dtype
        if like.allocator is sys.modules["pycuda.driver"].mem_alloc:
            return super().empty(like, shape, dtype)
        result = arrays.gpuarray().GPUArray(shape, dtype, like.allocator)
        return result, int(result.gpudata or 0), 0


class _Numba(Library):
    def empty(self, like: Any, shape: Shape, dtype: np.dtype[Any]) -> Allocated:
        result = import_module("numba.cuda").device_array(shape, dtype, stream=like.stream)
        return result, result.device_ctypes_pointer.value or 0, self.identify(result)[1]


class _CuPy(Library):
    """Its layout comes from the array interface, because DLPack cannot hold all of its strides."""

    def __init__(self) -> None:
        self._cupy = import_module("cupy")
        self._current_stream = self._cupy.cuda.get_current_stream

    def identify(self, array: Any) -> Identity:
        return (array.data.ptr, array.shape, array.strides, array.dtype), self._current_stream().ptr

    def empty(self, like: Any, shape: Shape, dtype: np.dtype[Any]) -> Allocated:
        result = self._cupy.ndarray(shape, like.dtype if dtype is BFLOAT16 else dtype)
        return result, result.data.ptr, self._current_stream().ptr


class _PyTorch(Library):
    def __init__(self) -> None:
        torch = self._torch = import_module("torch")
        self._strided = torch.strided
        self._form = lru_cache(1024)(lambda shape, dtype: (getattr(torch, type_name(dtype)), _steps(shape)))
        # The public way builds a Stream object, which takes longer than a launch.
        public = lambda index: torch.cuda.current_stream(index).cuda_stream  # noqa: E731
        self._current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", public)

    def identify(self, array: Any) -> Identity:
        if not array.is_cuda:
            return _ON_HOST
        try:
            key = array.data_ptr(), array.shape, array.stride(), array.dtype, array.requires_grad, array.is_neg()
        except RuntimeError:
            raise InputError(_NOT_DENSE) from None
        return key, self._current_stream(array.get_device())

    def require_numpy_type(self, array: Any) -> None:
        numpy_type(type_name(array.dtype))

    def layout(self, array: Any) -> DeviceArray | None:
        if array.requires_grad:
            raise InputError("A tensor requires gradients, which gpulab's kernels do not give. Pass its .detach().")
        if array.layout is not self._strided or array.is_nested:
            raise InputError(_NOT_DENSE)
        if array.is_neg():
            raise InputError("A tensor is a view whose negation is still pending. Pass its .resolve_neg().")
        return dlpack.layout_in(self._torch.utils.dlpack.to_dlpack(array)) if array.is_cuda else None

    def empty(self, like: Any, shape: Shape, dtype: np.dtype[Any]) -> Allocated:
        kind, steps = self._form(shape, dtype)  # PyTorch parses the first call in two thirds of the time.
        result = like.new_empty_strided(shape, steps) if kind is like.dtype else like.new_empty(shape, dtype=kind)
        return result, result.data_ptr(), self._current_stream(like.get_device())

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        return self._torch.from_numpy(values)


def _steps(shape: Shape) -> Shape:
    return arrays.dense_strides(shape, np.dtype(np.uint8))


_NOT_DENSE = "A tensor is sparse or nested, or has no memory of its own. Pass a plain one, such as its .to_dense()."


class _DLPack(Library):
    """Any library with `__dlpack__`. That orders a consumer after the producer, and has no way back."""

    def identify(self, array: Any) -> Identity:
        try:
            layout = self.layout(array)
        except UnknownTypeError:
            return _ON_HOST  # It is refused all the same, by a caller that can say which types it takes.
        return _ON_HOST if layout is None else ((layout.pointer, replace(layout, pointer=0)), HIDDEN)

    def layout(self, array: Any) -> DeviceArray | None:
        self.require_numpy_type(array)
        if not dlpack.is_on_gpu(array):
            return super().layout(array)
        try:
            capsule = dlpack.export(array)
        except dlpack.REFUSALS as error:
            raise InputError(f"This {type(array).__name__} cannot be shared with a kernel: {error}") from None
        return dlpack.layout_in(capsule)

    def empty(self, like: Any, shape: Shape, dtype: np.dtype[Any]) -> Allocated:
        if not (hasattr(like, "__array_namespace__") and dlpack.is_on_gpu(like)):
            return super().empty(like, shape, dtype)
        namespace = like.__array_namespace__()
        result = namespace.empty(shape, dtype=getattr(namespace, type_name(dtype)), device=like.device)
        return result, dlpack.layout_in(dlpack.export(result)).pointer, HIDDEN


class _Jax(_DLPack):
    def layout(self, array: Any) -> DeviceArray | None:
        jax = sys.modules["jax"]
        if isinstance(array, jax.core.Tracer):
            raise InputError("gpulab's kernels cannot be traced by jax.jit, grad or vmap. Call them outside those.")
        layout = super().layout(array)
        return layout and replace(layout, readonly=True)

    def empty(self, like: Any, shape: Shape, dtype: np.dtype[Any]) -> Allocated:
        jax = sys.modules["jax"]
        (device,) = like.devices()
        # It is filled before anything else can see it, so to JAX it never changes.
        with jax.ensure_compile_time_eval():
            result = jax.numpy.empty(shape, type_name(dtype), device=device).block_until_ready()
        return result, dlpack.layout_in(dlpack.export(result)).pointer, HIDDEN

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        return sys.modules["jax"].device_put(values, next(iter(like.devices())))


_KNOWN: dict[tuple[str, str], type[Library]] = {
    ("gpulab", "DeviceArray"): _Layout,
    ("pycuda", "GPUArray"): _PyCuda,
    ("numba", "DeviceNDArrayBase"): _Numba,
    ("cupy", "ndarray"): _CuPy,
    ("torch", "Tensor"): _PyTorch,
    ("jax", "Array"): _Jax,
    ("jax", "Tracer"): _Jax,
    ("jaxlib", "ArrayImpl"): _Jax,
    ("numpy", "ndarray"): Library,
}


_by_type: dict[type, Library] = {}


def library_of(array: Any) -> Library:
    kind = type(array)
    return _by_type.get(kind) or _by_type.setdefault(kind, _recognize(kind))


def _recognize(kind: type) -> Library:
    for base in kind.__mro__:
        if known := _KNOWN.get((base.__module__.partition(".")[0], base.__name__)):
            return known()
    return _DLPack() if hasattr(kind, "__dlpack__") and hasattr(kind, "__dlpack_device__") else Library()

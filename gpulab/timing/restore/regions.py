"""The memory behind any library's array."""

import array
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpulab.cuda import arrays, context, driver
from gpulab.cuda.devices import gpus

_ALLOCATIONS = ("DeviceAllocation", "PooledDeviceAllocation")  # PyCUDA's


@dataclass(frozen=True, eq=False)
class Region:
    """The bytes from an array's first element to its last."""

    owner: object
    """Keeps the memory alive."""
    gpu: int | None
    locate: Callable[[], tuple[int, int]]
    """The lowest address, and the one past the highest. PyTorch can move a tensor's storage, or free it."""


def is_tensor(thing: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(thing), torch.Tensor)


def is_jax_array(thing: object) -> bool:
    return str(type(thing).__module__).startswith("jax") and hasattr(type(thing), "is_deleted") and not is_tracer(thing)


def is_tracer(thing: object) -> bool:
    """Whether it stands for an array while JAX compiles a function. It is of no use afterwards."""
    jax = sys.modules.get("jax.core")
    return jax is not None and issubclass(type(thing), jax.Tracer)


def is_array(thing: object) -> bool:
    kind = type(thing)
    return (
        issubclass(kind, np.ndarray | bytearray | array.array)
        or hasattr(kind, "__cuda_array_interface__")
        or kind.__name__ in _ALLOCATIONS
        or is_jax_array(thing)
    )


def layout_of(thing: Any) -> Hashable:
    """What two arrays share if one can stand in for the other."""
    return type(thing), *(str(getattr(thing, name, None)) for name in ("shape", "dtype", "device"))


def is_plain_tensor(tensor: Any) -> bool:
    """Whether its elements lie in memory of its own: it is not sparse, nested, sharded or a stand-in."""
    dense = tensor.layout is sys.modules["torch"].strided and not tensor.is_nested
    try:
        return dense and tensor.device.type in ("cpu", "cuda") and bool(tensor.data_ptr() or not tensor.numel())
    except (RuntimeError, ValueError):  # The latter is a lazy module's.
        return False


def region_of(thing: Any) -> Region | None:
    """None for an array that cannot be written to, or that holds Python objects."""
    region = _region_of(thing)
    return region if region and len(range(*region.locate())) else None


def _region_of(thing: Any) -> Region | None:
    if is_tensor(thing):
        return _tensor_region(thing.detach()) if is_plain_tensor(thing) else None
    if isinstance(thing, np.ndarray):
        writable = thing.flags.writeable and thing.size and not thing.dtype.hasobject
        return Region(thing, None, partial(byte_bounds, thing)) if writable else None
    if isinstance(thing, bytearray | array.array):
        return Region(thing, None, lambda: byte_bounds(np.frombuffer(thing, np.uint8)))
    if is_jax_array(thing):
        return None
    if type(thing).__name__ in _ALLOCATIONS:
        index, low = arrays.gpu_index(int(thing)), int(thing)
        with context.activate(gpus()[index]):
            high = sum(driver.call("cuMemGetAddressRange", low))
        return Region(thing, index, lambda: (low, high))
    layout = arrays.layout_of(thing)
    span = layout.span
    return Region(thing, arrays.gpu_index(layout.pointer), lambda: span) if layout.size else None


def _tensor_region(tensor: Any) -> Region:
    """`tensor` is an alias that keeps its shape and storage, whatever is assigned to the original's `data`."""
    elements = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    nbytes, storage = elements * tensor.element_size() * bool(tensor.numel()), tensor.untyped_storage()
    offset = tensor.storage_offset() * tensor.element_size()

    def locate() -> tuple[int, int]:
        try:
            low = storage.data_ptr() + offset
        except RuntimeError:  # A CUDA graph of torch.compile's has taken it back.
            return 0, 0
        return (low, low + nbytes) if offset + nbytes <= storage.nbytes() else (0, 0)

    return Region(tensor, tensor.device.index if tensor.is_cuda else None, locate)

"""Random operands for matrix products, made on the GPU, and the check of a product against float64."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpulab.cuda import arrays, context, exchange
from gpulab.cuda.arrays import DeviceArray, as_floats, type_name
from gpulab.cuda.capture import capture, on_capture_stream
from gpulab.cuda.launch import RawKernel
from gpulab.errors import InputError

FILL, EXACT = (RawKernel(Path(__file__).with_suffix(".cu"), name) for name in ("fill_uniform", "exact_rows"))
_ALIGNMENT = 1024
_THREADS = 128
_TYPES = ("float16", "bfloat16", "float32")


def random_matrices(
    count: int, shape: tuple[int, int], dtype: DTypeLike, *, transposed: bool = False, seed: int = 0
) -> list[Any]:
    """PyCUDA arrays on the current GPU, uniform in (-1, 1). A transposed one is stored column by column."""
    dtype = _checked(dtype)
    itemsize = dtype.itemsize
    nbytes = shape[0] * shape[1] * itemsize
    pitch = nbytes + -nbytes % _ALIGNMENT
    memory = arrays.empty(count * pitch // itemsize, dtype)
    FILL(-(-memory.size // 1024), 1024, memory.ptr, memory.size, _TYPES.index(type_name(dtype)), seed)
    view, order = arrays.gpuarray().GPUArray, "F" if transposed else "C"
    return [view(shape, dtype, base=memory, gpudata=memory.ptr + i * pitch, order=order) for i in range(count)]


def error_of(multiply: Callable[[Any, Any, Any], object], a: Any, b: Any, out: Any, *, rows: int = 64) -> float:
    """`worst_row_error` of what `multiply(a, b, out)` leaves in `out`, over evenly spaced rows from first to last.

    `out` is filled with NaN first, so a function that writes nothing cannot pass on another's result.
    """
    left, right, result = matrix_layouts(a, b, out)
    if not (left and right and result and result.contiguous and left.dtype == right.dtype == result.dtype):
        raise InputError("error_of takes device matrices of one type, and a row-major out.")
    (m, k), n, itemsize = left.shape, right.shape[1], _checked(left.dtype).itemsize
    if (right.shape, result.shape) != ((k, n), (m, n)):
        raise InputError(f"a is {left.shape}, b is {right.shape} and out is {result.shape}. Pass ones that fit a @ b.")
    count = min(m, rows)
    _memory, exact = arrays.allocate((count, n), np.float64)
    inputs = [value for x in (left, right) for value in (x.pointer, *(step // itemsize for step in x.strides))]
    context.synchronize()
    EXACT((-(-n // _THREADS), count), _THREADS, *inputs, m, n, k, _TYPES.index(type_name(left.dtype)), exact)
    arrays.fill_bytes(result.pointer, result.size * itemsize, 0xFF)
    context.synchronize()
    multiply(a, b, out)
    context.synchronize()
    starts = [result.pointer + index * (m - 1) // max(count - 1, 1) * n * itemsize for index in range(count)]
    found = [arrays.to_host(DeviceArray(start, (n,), (itemsize,), result.dtype)) for start in starts]
    return worst_row_error(np.array([as_floats(row) for row in found]), arrays.to_host(exact))


def worst_row_error(result: NDArray[Any], exact: NDArray[np.float64]) -> float:
    """The largest relative L2 error of a row. NaN if the result holds one."""
    return float(np.max(np.linalg.norm(result - exact, axis=1) / np.linalg.norm(exact, axis=1)))


def matrix_layouts(*matrices: Any) -> list[DeviceArray | None]:
    """None for one that is on the host."""
    return [exchange.device_layout(each, "A matrix", f"the types are {_TYPES}", bfloat16=True) for each in matrices]


def as_tensor(matrix: Any) -> Any:
    """A PyTorch view of one of `random_matrices`, which must outlive it."""
    import torch

    (layout,) = matrix_layouts(matrix)
    if layout is None:
        raise InputError("as_tensor takes a device matrix. Pass one from random_matrices.")
    bits = torch.as_tensor(
        replace(layout, dtype=np.dtype(f"i{layout.dtype.itemsize}")), device=f"cuda:{arrays.gpu_index(layout.pointer)}"
    )
    return bits.view(getattr(torch, type_name(layout.dtype)))


def as_graph(work: Callable[[], object]) -> Callable[[], None]:
    """What replays `work()` as a CUDA graph. It lacks the checks of a race's `graph=True`, which slow a long sweep."""
    with on_capture_stream():  # Libraries set some things up on their first use of a stream.
        work()
    context.synchronize()
    graph = capture(work)
    graph.memory.append(work)  # and so its operands
    return graph.launch


def _checked(dtype: DTypeLike) -> np.dtype[Any]:
    name = "bfloat16" if type_name(dtype) == "bfloat16" else str(np.dtype(dtype))
    if name not in _TYPES:
        raise InputError(f"The type is {name}. Use float16, bfloat16 or float32.")
    return arrays.numpy_type(name)

"""Operand sets on the GPU, and the float64 check of a result."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays, context
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.launch import Kernel
from gpulab.inputs.shapes import Shape
from gpulab.kernels.gemm.problem import Product
from gpulab.kernels.rounding import ceil_div, round_up

COLD_BYTES = 250_000_000
MOST_SETS = 256
SAMPLED_ROWS = 64
_ALIGNMENT = 1024
_THREADS = 128
_SOURCE = Path(__file__).with_suffix(".cu")
FILLS = {size: Kernel(_SOURCE, "fill_uniform").specialized(FLOAT32=size == 4) for size in (2, 4)}


def operand_sets(shape: Shape, dtype: np.dtype[Any], count: int, base: int, padded: bool = False) -> list[Product]:
    """`count` products, laid one after another from address `base`: all the inputs, then all the outputs.

    With `padded`, every size is rounded up to 128 bytes, as a reader who pads by hand would do.
    """
    m, n, k = (round_up(size, 128 // dtype.itemsize) if padded else size for size in shape[:3])
    cursor = base

    def take(rows: int, columns: int, transposed: bool) -> DeviceArray:
        nonlocal cursor
        strides = (dtype.itemsize, rows * dtype.itemsize) if transposed else (columns * dtype.itemsize, dtype.itemsize)
        array = DeviceArray(cursor, (rows, columns), strides, dtype)
        cursor += round_up(rows * columns * dtype.itemsize, _ALIGNMENT)
        return array

    inputs = [(take(m, k, shape.op[0] == "T"), take(k, n, shape.op[1] == "T")) for _ in range(count)]
    return [Product(a, b, take(m, n, False)) for a, b in inputs]


def sets_needed(shape: Shape, dtype: np.dtype[Any]) -> int:
    """Enough that cycling through them leaves nothing in the L2 cache, within a limit for tiny shapes."""
    m, n, k, _ = shape
    return min(ceil_div(COLD_BYTES, (m * k + k * n + m * n) * dtype.itemsize), MOST_SETS)


def bytes_needed(shape: Shape, dtype: np.dtype[Any], count: int, padded: bool = False) -> int:
    return operand_sets(shape, dtype, count, 0, padded)[-1].out.span[1]


def fill_uniform(pointer: int, count: int, dtype: np.dtype[Any]) -> None:
    kernel = FILLS[dtype.itemsize]
    kernel(ceil_div(count, 1024), 1024, pointer, count)


class Referee:
    """Holds evenly spaced rows of one product in float64, the first and last among them."""

    def __init__(self, product: Product, rows: int = SAMPLED_ROWS) -> None:
        self._out = product.out
        (m, k), n, itemsize = product.a.shape, product.b.shape[1], product.a.dtype.itemsize
        count = min(m, rows)
        self._rows = [index * (m - 1) // max(count - 1, 1) for index in range(count)]
        exact = arrays.empty((count, n), np.float64)
        inputs = [value for x in (product.a, product.b) for value in (x, *(step // itemsize for step in x.strides))]
        kernel = Kernel(_SOURCE, "exact_rows").specialized(FLOAT32=itemsize == 4)
        kernel((ceil_div(n, _THREADS), count), _THREADS, *inputs, m, n, k, exact)
        self._exact = exact.get()

    def poison(self) -> None:
        """Fill the output with NaN, so that one contender cannot pass on another's result."""
        low, high = self._out.span
        arrays.fill_bytes(low, high - low, 0xFF)

    def error(self) -> float:
        context.synchronize()
        out = self._out
        rows = [
            DeviceArray(out.pointer + row * out.strides[0], out.shape[1:], out.strides[1:], out.dtype)
            for row in self._rows
        ]
        return worst_row_error(np.array([arrays.to_host(row) for row in rows]), self._exact)


def worst_row_error(result: NDArray[Any], exact: NDArray[np.float64]) -> float:
    """The largest relative L2 error of a row. NaN if the result holds one."""
    return float(np.max(np.linalg.norm(result - exact, axis=1) / np.linalg.norm(exact, axis=1)))

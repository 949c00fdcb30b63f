"""A product as the kernels see it (problem.cuh), and as the planner does: sizes and layouts, without addresses."""

import ctypes
import math
from collections.abc import Iterable
from typing import NamedTuple

from gpulab.cuda.arrays import BFLOAT16, DeviceArray
from gpulab.cuda.tensor_map import LINE_BYTES, MOST_PLANES, PLANE_BYTES
from gpulab.kernels.rounding import ceil_div, round_up

BATCH_AXES = 6


class Side(NamedTuple):
    """One operand. It is MN-major where rows, not k, run along memory.

    Each of its lines starts on a multiple of `alignment` bytes, which is at most LINE_BYTES, and 0 for a strided line.
    """

    rows: int
    mn_major: bool
    alignment: int
    matrices: int = 1
    """Those of a batch, without the repeats of broadcasting."""

    @property
    def aligned(self) -> bool:
        """Whether TMA or cp.async can read it."""
        return self.alignment >= 16


class Problem(NamedTuple):
    itemsize: int
    depth: int
    a: Side
    b: Side
    matrices: int = 1
    bfloat16: bool = False

    @property
    def float32(self) -> bool:
        return self.itemsize == 4

    @property
    def defines(self) -> dict[str, int]:
        """The macros that every kernel takes."""
        return {"FLOAT32": self.float32, "BFLOAT16": self.bfloat16, "BATCHED": self.matrices > 1}

    @property
    def step(self) -> int:
        """The values of k in one shared-memory line."""
        return LINE_BYTES // self.itemsize

    @property
    def steps(self) -> int:
        return ceil_div(self.depth, self.step)

    def sides(self, swap: bool) -> tuple[Side, Side]:
        """X and Y."""
        return (self.b, self.a) if swap else (self.a, self.b)


class Stack(ctypes.Structure):
    _fields_ = (("extents", ctypes.c_uint32 * BATCH_AXES), ("strides", ctypes.c_int64 * BATCH_AXES))

    @classmethod
    def of(cls, axes: Iterable[tuple[int, int]]) -> "Stack":
        """From each axis' extent and stride, the fastest first."""
        extents, strides = zip(
            *[*(axis for axis in axes if axis[0] > 1), *[(1, 0)] * BATCH_AXES][:BATCH_AXES], strict=True
        )
        return cls(extents, strides)

    @classmethod
    def in_array(cls, array: DeviceArray) -> "Stack":
        strides = (stride // array.dtype.itemsize for stride in array.strides[-3::-1])
        return cls.of(zip(array.shape[-3::-1], strides, strict=True))

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.extents, self.strides, strict=True))

    @property
    def matrices(self) -> int:
        return math.prod(self.extents)

    def distinct(self) -> "Stack":
        """Without its broadcast axes."""
        return Stack.of(axis for axis in self.axes if axis[1])

    def packed(self, size: int) -> "Stack":
        """The same batch, once its distinct matrices have been laid `size` elements apart."""
        axes = []
        for extent, stride in self.axes:
            axes.append((extent, size if stride else 0))
            size *= extent if stride else 1
        return Stack.of(axes)

    def planes(self, itemsize: int) -> int:
        """How many of a tensor map's planes reach its last matrix."""
        return int(sum((extent - 1) * stride for extent, stride in self.axes)) * itemsize // PLANE_BYTES + 1


class Operand(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("row_stride", ctypes.c_int64),
        ("k_stride", ctypes.c_int64),
        ("rows", ctypes.c_int),
        ("depth", ctypes.c_int),
        ("stack", Stack),
    )

    @classmethod
    def of(cls, array: DeviceArray) -> "Operand":
        """From an array of shape (..., rows, k). A lone row or column has no stride of its own, so gets a handy one."""
        rows, depth = array.shape[-2:]
        row_stride, k_stride = (stride // array.dtype.itemsize for stride in array.strides[-2:])
        if rows == 1:
            row_stride, k_stride = (round_up(depth, LINE_BYTES), 1) if k_stride == 1 or depth == 1 else (1, k_stride)
        elif depth == 1:
            k_stride = round_up(rows, LINE_BYTES) if row_stride == 1 else 1
        return cls(array.pointer, row_stride, k_stride, rows, depth, Stack.in_array(array))

    @property
    def mn_major(self) -> bool:
        return bool(self.k_stride != 1 and (self.row_stride == 1 or abs(self.row_stride) < abs(self.k_stride)))

    def once_each(self) -> "Operand":
        """Without the repeats of broadcasting."""
        return Operand(self.data, self.row_stride, self.k_stride, self.rows, self.depth, self.stack.distinct())

    def lines(self) -> tuple[int, int, int, int]:
        """The number of lines, their length, and the elements between lines and within one."""
        if self.mn_major:
            return self.depth, self.rows, self.k_stride, self.row_stride
        return self.rows, self.depth, self.row_stride, self.k_stride

    def side(self, itemsize: int) -> Side:
        _, length, pitch, step = self.lines()
        alignment = math.gcd(self.data, LINE_BYTES, *(stride * itemsize for stride in (pitch, *self.stack.strides)))
        has_lines = step == 1 and pitch >= length
        in_reach = min(self.stack.strides) >= 0 and self.stack.planes(itemsize) <= MOST_PLANES
        return Side(
            self.rows, self.mn_major, alignment if has_lines and in_reach else 0, self.stack.distinct().matrices
        )


class Output(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("partials", ctypes.c_uint64),
        ("x_stride", ctypes.c_int64),
        ("y_stride", ctypes.c_int64),
        ("xs", ctypes.c_int),
        ("ys", ctypes.c_int),
        ("alpha", ctypes.c_float),
        ("beta", ctypes.c_float),
        ("along_y", ctypes.c_int),
        ("whole_x", Operand),
        ("whole_y", Operand),
        ("stack", Stack),
        ("matrices", ctypes.c_int),
        ("slices", ctypes.c_int),
    )

    @classmethod
    def of(cls, array: DeviceArray, alpha: float, beta: float, slices: int, x: Operand, y: Operand) -> "Output":
        xs, ys = array.shape[-2:]
        x_stride, y_stride = (stride // array.dtype.itemsize for stride in array.strides[-2:])
        along_y = xs == 1 or (ys > 1 and abs(y_stride) <= abs(x_stride))
        stack = Stack.in_array(array)
        return cls(
            array.pointer, 0, x_stride, y_stride, xs, ys, alpha, beta, along_y, x, y, stack, stack.matrices, slices
        )


class Multicast(ctypes.Structure):
    _fields_ = (("xs", ctypes.c_int), ("ys", ctypes.c_int))


class Product(NamedTuple):
    """out = alpha a b + beta out, on checked device arrays: matrices, or batches with the same leading axes."""

    a: DeviceArray
    b: DeviceArray
    out: DeviceArray
    alpha: float = 1.0
    beta: float = 0.0

    @property
    def operands(self) -> tuple[Operand, Operand]:
        return Operand.of(self.a), Operand.of(self.b.mT)

    @property
    def problem(self) -> Problem:
        itemsize = self.a.dtype.itemsize
        a, b = (each.side(itemsize) for each in self.operands)
        return Problem(itemsize, self.a.shape[-1], a, b, math.prod(self.a.shape[:-2]), self.a.dtype is BFLOAT16)

"""Bringing the points to where the kernels can read them."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import context, exchange
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.exchange import device_for
from gpulab.cuda.launch import RawKernel
from gpulab.cuda.ordering import fork
from gpulab.errors import InputError
from gpulab.kernels.kmeans.centring import UNCHANGED, Centring
from gpulab.kernels.kmeans.memory import Arena
from gpulab.kernels.kmeans.plan import ELEMENTS, FLOAT32, Problem
from gpulab.kernels.kmeans.structs import Points, Sphere
from gpulab.kernels.kmeans.upload import upload
from gpulab.kernels.kmeans.workspace import THREADS, Workspace
from gpulab.kernels.rounding import ceil_div

Matrix = DeviceArray | NDArray[Any]
_SAMPLE_ROWS, _NO_ROW = 255, 0xFFFFFFFF


def problem_of(matrix: Matrix, clusters: int, centring: Centring = UNCHANGED, cosine: bool = False) -> Problem:
    count, features = matrix.shape
    dtype = matrix.dtype if matrix.dtype in ELEMENTS and not centring.changes_values else FLOAT32
    layout, size = in_place(matrix, centring), dtype.itemsize
    alignment = math.gcd(layout.pointer // size, layout.strides[0] // size, 4) if layout else 4
    return Problem(count, features, clusters, dtype, cosine and not centring.spherical, alignment)


def in_place(matrix: Matrix, centring: Centring) -> DeviceArray | None:
    """The matrix, if the kernels can read it where it is."""
    if not isinstance(matrix, DeviceArray) or matrix.dtype not in ELEMENTS or centring.changes_values:
        return None
    return matrix if matrix.strides[1] == matrix.dtype.itemsize else None


def sample_of(matrix: Matrix, X: Any, device: "str | Device") -> NDArray[np.float64]:
    """Evenly spaced rows of `matrix`, which was read from `X`, in float64 on the host."""
    count, features = matrix.shape
    # An odd step does not keep meeting the same one of several sources whose rows alternate.
    step = ceil_div(count, _SAMPLE_ROWS) | 1
    if not isinstance(matrix, DeviceArray):
        with np.errstate(over="ignore"):
            return matrix[::step].astype(np.float64)
    problem = Problem(ceil_div(count, step), features, 1)
    with context.activate(device_for([matrix], device)):
        memory = Arena({"sample": 8 * problem.count * features}, stream := fork(None, exchange.homes_of(X)))
        arguments = (matrix.pointer, step * matrix.strides[0], matrix.strides[1], problem.count, features)
        problem.gather_kernel(matrix.dtype, "widen")(
            problem.count, THREADS, *arguments, memory["sample"], stream=stream
        )
        return memory.read("sample", np.float64, problem.count, features)


def without_direction(row: int) -> InputError:
    return InputError(
        f"Row {row} of X is all zeros, or has a length outside 1e-37 to 1e37, so its cosine cannot be taken. "
        "Drop such rows, or scale them."
    )


def copy_in(space: Workspace, matrix: Matrix, centring: Centring, sphere: Sphere) -> DeviceArray:
    """Fill the region "data" with dense rows of the problem's type."""
    problem, memory, dtype = space.problem, space.memory, space.problem.dtype
    if centring.changes_values:
        memory.write("offset", np.zeros(problem.features) if centring.offset is None else centring.offset, np.float64)
    if isinstance(matrix, DeviceArray):
        kernel, layout = partial(problem.gather_kernel, matrix.dtype), (matrix.pointer, *matrix.strides, *matrix.shape)
        if centring.spherical:
            _find_directions(space, kernel("gather_directions"), *layout, sphere, memory["data"])
        else:
            offset = memory["offset"] if centring.changes_values else None
            space.launch(kernel(), space.blocks, *layout, offset, centring.scale, memory["data"])
    else:
        upload(matrix, dtype, memory["data"], space.stream, centring)
    return DeviceArray(memory["data"], matrix.shape, (problem.features * dtype.itemsize, dtype.itemsize), dtype)


def stretch(space: Workspace, points: Points) -> None:
    """Give the points the factors that scale each to a length of 1."""
    _find_directions(space, space.problem.row_kernel("summary", "invert_lengths"), points, space.memory["stretches"])
    points.stretches = space.memory["stretches"]


def _find_directions(space: Workspace, kernel: RawKernel, *args: Any) -> None:
    space.memory.fill("progress", _NO_ROW)
    space.launch(kernel, space.blocks, *args, space.memory["progress"])
    if (row := space.memory.read("progress", np.uint32, 1)[0]) != _NO_ROW:
        raise without_direction(row)

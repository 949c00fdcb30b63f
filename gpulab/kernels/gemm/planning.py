"""What `matmul` will do with a shape, known and compiled before there are any operands."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gpulab.cuda import arrays, context
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device, resolve
from gpulab.cuda.launch import RawKernel, build_together
from gpulab.errors import InputError
from gpulab.inputs.shapes import MAX_SIDE, OPS, Shape
from gpulab.kernels.gemm.arguments import TYPES
from gpulab.kernels.gemm.chip import Chip, chip_of
from gpulab.kernels.gemm.cost import best_plan
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Problem, Product


def precompile(cases: Iterable[Mapping[str, Any]], device: str | Device = "auto") -> list[Plan]:
    """Compile on all cores the kernels that `matmul` needs for these products of dense arrays, and give their plans.

    A case has `M`, `N`, `K` and `type`, and may have `op` and `path`. A DataFrame of them will do.
    """
    rows = cases.to_dict("records") if hasattr(cases, "to_dict") else list(cases)
    problems, chip = list(map(_problem_of, rows)), _chip(device)
    plans = []

    def kernels() -> Iterator[RawKernel]:
        for row, problem in zip(rows, problems, strict=True):
            plans.append(best_plan(problem, chip, chip.choose_path(row.get("path", "auto"), problem)))
            yield from plans[-1].kernels(problem)

    build_together(kernels(), chip.architecture)
    return plans


def paths(device: str | Device = "auto") -> tuple[str, ...]:
    """What `matmul` takes as `path` on this GPU, the plainest first."""
    return _chip(device).paths


def dense_problem(shape: Shape, dtype: np.dtype[Any]) -> Problem:
    def matrix(rows: int, columns: int, letter: str) -> DeviceArray:
        return arrays.dense(0, (columns, rows), dtype).T if letter == "T" else arrays.dense(0, (rows, columns), dtype)

    m, n, k, op = shape
    return Product(matrix(m, k, op[0]), matrix(k, n, op[1]), matrix(m, n, "N")).problem


def _problem_of(case: Any) -> Problem:
    given = case if isinstance(case, Mapping) else {}
    m, n, k = sides = [given.get(name, 0) for name in "MNK"]
    whole = all(isinstance(side, int | np.integer) and 1 <= side <= MAX_SIDE for side in sides)
    if not whole or given.get("type") not in TYPES or given.get("op", "NN") not in OPS:
        raise InputError(f"A case is {case!r}. Give one like {{'M': 16, 'N': 64, 'K': 64, 'type': 'float16'}}.")
    return dense_problem(Shape(int(m), int(n), int(k), given.get("op", "NN")), arrays.numpy_type(given["type"]))


def _chip(device: str | Device) -> Chip:
    if not (gpu := resolve(device)).is_gpu:
        raise InputError("matmul's plans depend on the GPU, and the device is the CPU. Run this on a GPU.")
    with context.activate(gpu):
        return chip_of(gpu, gpu.architecture)

"""The shapes that the study runs, and their classes."""

import math
import random
from typing import Any, NamedTuple

import numpy as np

from gpulab.errors import InputError
from gpulab.inputs.shapes import Shape, read_shapes
from gpulab.kernels.gemm.problem import Problem
from gpulab.kernels.rounding import round_up
from gpulab.resources import data_path
from gpulab.studies.gemm.operands import operand_sets
from gpulab.studies.jobs import is_full
from gpulab.timing.timing import Label

PUBLISHED = data_path("openai_gemm_published.csv")
DEEPBENCH_CLASSES = ("skinny", "large aligned", "large ragged", "narrow")
CLASSES = (*DEEPBENCH_CLASSES, "random", "yours")
TYPES = ("float32", "float16")
MOST_SHAPES = 5000
_RANDOM_SHAPES, _RANDOM_SEED = 40, 2016


class Case(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    group: str

    @property
    def flops(self) -> float:
        return 2.0 * math.prod(self.shape[:3])

    @property
    def nbytes(self) -> float:
        """Each input read once, and the output written once."""
        m, n, k, _ = self.shape
        return float((m * k + k * n + m * n) * self.dtype.itemsize)

    @property
    def ragged(self) -> bool:
        """Whether any of the three matrices has rows that do not start on 16-byte boundaries."""
        m, n, k, op = self.shape
        return any(
            length * self.dtype.itemsize % 16 for length in (m if op[0] == "T" else k, k if op[1] == "T" else n, n)
        )

    @property
    def problem(self) -> Problem:
        return operand_sets(self.shape, self.dtype, 1, base=0)[0].problem

    def workload(self, part: str) -> dict[str, Label]:
        m, n, k, op = self.shape
        return {"part": part, "class": self.group, "type": self.dtype.name, "M": m, "N": n, "K": k, "op": op}

    def __str__(self) -> str:
        return "{} x {} x {} {} in ".format(*self.shape) + self.dtype.name


def choose_cases(size: str, shapes_file: str) -> list[Case]:
    """The reader's shapes if there are any. Otherwise DeepBench's: all and some random ones, or a few of each class."""
    full = is_full(size)
    if shapes_file:
        groups = {"yours": list(dict.fromkeys(read_shapes(shapes_file)))}
        if len(groups["yours"]) > MOST_SHAPES:
            raise InputError(f"{shapes_file} has more than {MOST_SHAPES:,} shapes. Split it, and run each part.")
    else:
        listed = read_shapes(PUBLISHED)
        groups = {name: [shape for shape in listed if _class_of(shape) == name] for name in DEEPBENCH_CLASSES}
        if full:
            groups["random"] = random_shapes(_RANDOM_SHAPES, _RANDOM_SEED)
        else:
            groups = {name: shapes[:: 7 if name == "skinny" else 6][:7] for name, shapes in groups.items()}
    return [
        Case(shape, np.dtype(dtype), name) for dtype in TYPES for name, shapes in groups.items() for shape in shapes
    ]


def _class_of(shape: Shape) -> str:
    if shape.m <= 128:
        return "skinny"
    if shape.n <= 128:
        return "narrow"
    return "large ragged" if any(size % 8 for size in shape[:3]) else "large aligned"


def random_shapes(count: int, seed: int) -> list[Shape]:
    """Shapes of five kinds in turn, with log-uniform sizes. About half are rounded to sizes that models use."""
    draw = random.Random(seed)
    kinds = (
        ((1, 16), (1000, 32_000), (1000, 12_000)),  # decoding with a language model
        ((8, 256), (500, 12_000), (500, 12_000)),  # a small batch
        ((500, 8000), (500, 12_000), (250, 8000)),  # training
        ((30, 3000), (30, 3000), (30, 3000)),  # anything of middling size
        ((8, 400), (8, 400), (10_000, 400_000)),  # a very deep K
    )
    shapes = []
    for index in range(count):
        m, n, k = (round(math.exp(draw.uniform(*map(math.log, bounds)))) for bounds in kinds[index % len(kinds)])
        if draw.random() < 0.5:
            unit = draw.choice((8, 64, 128))
            m, n, k = m if m < 8 else round_up(m, 8), round_up(n, unit), round_up(k, unit)
        shapes.append(Shape(m, n, k, draw.choice(("NN", "NT", "NN", "NT", "TN", "TT"))))
    return shapes

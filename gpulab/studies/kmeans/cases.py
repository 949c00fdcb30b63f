"""The study's workloads."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda.devices import Device
from gpulab.cuda.launch import build_together
from gpulab.kernels.kmeans.plan import Problem, choose_plan
from gpulab.timing.timing import Label, Timing

OURS = "gpulab"
SWEPT_CLUSTERS = (10, 100, 200, 1000)
FIT_ITERATIONS = 100
RACE_ITERATIONS = 20


class Shape(NamedTuple):
    points: int
    features: int
    clusters: int

    def __str__(self) -> str:
        return f"{self.points:,} x {self.features}, k = {self.clusters}"

    def shrunk(self, times: int) -> "Shape":
        return self._replace(points=self.points // times)

    def labels(self, part: str, **more: Label) -> dict[str, Label]:
        return {"part": part, **self._asdict(), **more}

    @classmethod
    def of(cls, timing: Timing) -> "Shape":
        return cls(*(int(timing.workload[name]) for name in cls._fields))


REPORTED = Shape(261_000, 298, SWEPT_CLUSTERS[-1])
"""The data of the h2o4gpu report."""
RACED = (Shape(1_000_000, 128, 100), Shape(1_000_000, 128, 1000), Shape(4_000_000, 32, 10), REPORTED)


class Sizes(NamedTuple):
    swept: Shape
    fitted: Shape
    raced: tuple[Shape, ...]
    scaled: Shape
    """Timed at this size and at a tenth of it."""
    photo_step: int
    fits: int = 7
    """Of gpulab, for each k."""


def sizes(*, full: bool, on_gpu: bool) -> Sizes:
    """Whatever scikit-learn takes part in is smaller in a quick run, and on a CPU alone everything is."""
    shrink = {(True, True): 1, (True, False): 10, (False, True): 20, (False, False): 50}[full, on_gpu]
    swept = REPORTED if on_gpu else REPORTED.shrunk(shrink)
    scaled = Shape(2_000_000 if full else 500_000, 128, 100)
    # The GPU peers compile anew for each shape, which takes longer than its race.
    raced = (RACED[0].shrunk(5),) if on_gpu and not full else tuple(shape.shrunk(shrink) for shape in RACED)
    return Sizes(swept, REPORTED.shrunk(shrink), raced, scaled, photo_step=1 if full else 2, fits=25 if full else 7)


@lru_cache(maxsize=1)
def normal_points(count: int, features: int) -> NDArray[np.float32]:
    """Normal data has no clusters to find, so points keep moving and near ties are common."""
    return np.random.default_rng(0).standard_normal((count, features), np.float32)


def first_centres(points: NDArray[Any], clusters: int) -> NDArray[np.float32]:
    """Some of the points, which float16 holds exactly, so that both types start alike."""
    return points[:clusters].astype(np.float16).astype(np.float32)


def part_of(timings: Iterable[Timing], part: str) -> list[Timing]:
    return [timing for timing in timings if timing.workload["part"] == part]


def build_kernels(sizes: Sizes, others: Iterable[Shape], gpu: Device) -> None:
    """Compile side by side what the study's fits would compile in turn."""
    swept = [sizes.swept._replace(clusters=clusters) for clusters in SWEPT_CLUSTERS]
    problems = [Problem(*shape) for shape in (*swept, sizes.fitted, sizes.scaled, *sizes.raced, *others)]
    problems += [Problem(*shape, float16=True) for shape in sizes.raced]
    target = gpu.architecture
    build_together([kernel for each in problems for kernel in choose_plan(each, target).kernels(each)], target)

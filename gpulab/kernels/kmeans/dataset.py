"""A data set on the GPU, checked and ready to be clustered."""

import math
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import context, exchange
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.exchange import device_for
from gpulab.cuda.launch import Launch, RawKernel
from gpulab.cuda.ordering import fork
from gpulab.cuda.streams import DEFAULT, Stream
from gpulab.errors import InputError
from gpulab.kernels.kmeans.centring import UNCHANGED, Centring
from gpulab.kernels.kmeans.memory import MOST_SPANS, SUMMARY_VALUES, Arena, home_of_candidates, regions, summary_slices
from gpulab.kernels.kmeans.plan import ELEMENTS, FLOAT32, Plan, Problem, choose_plan, kernel_of, paths_of
from gpulab.kernels.kmeans.statistics import FeatureStatistics
from gpulab.kernels.kmeans.structs import Points, Screen
from gpulab.kernels.kmeans.upload import upload
from gpulab.kernels.rounding import ceil_div
from gpulab.timing.phases import phase

Matrix = DeviceArray | NDArray[Any]
THREADS = 256
"""Of the kernels in every file that names no other number."""
_SAMPLE_ROWS, _NO_ROW = 255, 0xFFFFFFFF
_UNIT_SCALE = 2.0**13
"""The screen's scale for the cosine, where no value is farther than 3 from the origin."""


def problem_of(matrix: Matrix, clusters: int, centring: Centring = UNCHANGED, cosine: bool = False) -> Problem:
    count, features = matrix.shape
    dtype = matrix.dtype if matrix.dtype in ELEMENTS and not centring.changes_values else FLOAT32
    layout, size = _in_place(matrix, centring), dtype.itemsize
    alignment = math.gcd(layout.pointer // size, layout.strides[0] // size, 4) if layout else 4
    return Problem(count, features, clusters, dtype, cosine, alignment)


def _in_place(matrix: Matrix, centring: Centring) -> DeviceArray | None:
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


class Dataset:
    """The points, and room for `clusters` centres. `gpu` must be current for as long as it is used.

    `weights` are at most 2. Centres that need not lie among the points must be given as `centres`, so that the
    screen's scale leaves room for them. `centring` is applied to `matrix` alone: all else is in its coordinates.
    `seeded` leaves room for the default seeding. With `cosine`, the points count as scaled to a length of 1, which
    `centres` must have.
    """

    def __init__(
        self,
        matrix: Matrix,
        clusters: int,
        gpu: Device,
        *,
        weights: NDArray[np.float32] | None = None,
        centres: NDArray[Any] | None = None,
        centring: Centring = UNCHANGED,
        cosine: bool = False,
        seeded: bool = False,
        stream: Stream = DEFAULT,
        plan: Plan | None = None,
    ) -> None:
        self.problem, self.centring = problem_of(matrix, clusters, centring, cosine), centring
        self.gpu, self.stream, self.weights = gpu, stream, weights
        self.plan = plan or choose_plan(self.problem, gpu.architecture)
        self._dependent = "wgmma" in paths_of(gpu.architecture)
        dtype, in_place = self.problem.dtype, _in_place(matrix, centring)
        with phase("allocate"):
            sizes = regions(self.problem, self.plan, copied=not in_place, weighted=weights is not None, seeded=seeded)
            self.memory = Arena(sizes, stream)
        with phase("upload"):
            layout = in_place or self._copy(matrix, dtype)
            if weights is not None:
                self.memory.write("weights", weights, np.float32)
        pitch, weighted = layout.strides[0] // dtype.itemsize, None if weights is None else self.memory["weights"]
        self.points = Points(layout.pointer, weighted, None, pitch, *matrix.shape)
        with phase("prepare"):
            if cosine:
                self._stretch()
            self._start_summary()
            # The host's share of the work comes while the GPU reads the data.
            ends = [] if centres is None else [centres.min(axis=0), centres.max(axis=0)]
            summary = self.memory.read("summary", np.float64, self.problem.features, SUMMARY_VALUES)
            self.statistics = FeatureStatistics(self.problem.count, *summary.T)
            self.statistics.require_usable()
            self.screen = self._make_screen(ends) if self.plan.screens else Screen()
            self.copy_points()
            if centres is not None:
                self.set_centres(centres)

    @property
    def candidates(self) -> str:
        """The region of the seeding's means."""
        return home_of_candidates(self.problem, self.plan)

    def with_clusters(self, clusters: int) -> "Dataset":
        """A view of the same memory, for a number of centres that it has room for and that suits the same plan."""
        view = copy(self)
        view.problem, view.screen = replace(self.problem, clusters=clusters), Screen.from_buffer_copy(self.screen)
        view.screen.padded = self.plan.padded(view.problem)
        return view

    def launch(self, kernel: RawKernel, blocks: int, *args: Any, threads: int = THREADS) -> None:
        kernel(blocks, threads, *args, stream=self.stream)

    def bind(self, kernel: RawKernel, blocks: int, threads: int, *args: Any, shared: int = 0) -> Launch:
        """A step of an iteration. Hopper sets it up while the step before still runs."""
        return kernel.bind(blocks, threads, *args, shared=shared, dependent=self._dependent)

    def centres(self) -> NDArray[np.float32]:
        return self.memory.read("centres", np.float32, self.problem.clusters, self.problem.features)

    def labels(self, finished: bool = False) -> NDArray[np.int32]:
        """`finished` says that nothing in the queue changes them, so that they need not wait for it."""
        return self.memory.read("labels", np.int32, self.problem.count, at_once=finished)

    def set_centres(self, centres: NDArray[Any]) -> None:
        self.memory.write("centres", centres, np.float32)
        self.copy_centres()

    def clear_screen(self) -> None:
        """Zero the screen's centres, as the rows that pad them must be."""
        if self.plan.screens:
            self.memory.fill("half_centres")

    def copy_points(self) -> None:
        if self.plan.screens:
            self.launch(self.problem.row_kernel("passes", "copy_points"), self._blocks(), self.points, self.screen)

    def copy_centres(self) -> None:
        """Bring the screen up to date with centres that no iteration has set."""
        if self.plan.screens:
            problem = self.problem
            arguments = (self.screen, self.memory["centres"], problem.clusters, problem.features)
            self.launch(kernel_of("recentre", "copy_centres"), self.screen.padded, *arguments, threads=32)

    def inertia(self) -> float:
        """Under the present labels."""
        self.bind_distances()(self.stream)
        return float(self.sums()[0])

    def bind_distances(self, farthest: int | None = None) -> Launch:
        """The pass that sums the inertia. The address `farthest` gets each slot's farthest point from its centre."""
        arguments = (self.memory["centres"], self.memory["labels"], farthest, self.problem.slots)
        return self.bind_sum(self.problem.row_kernel("passes", "own_distances"), *arguments)

    def bind_sum(self, kernel: RawKernel, *args: Any, place: int = 0) -> Launch:
        """A pass over the points, whose blocks each write a part of a sum to its last argument."""
        blocks = self._blocks()
        return kernel.bind(blocks, THREADS, self.points, *args, self.memory["inertias"] + 8 * place * blocks)

    def sums(self, places: int = 1) -> NDArray[np.float64]:
        return np.asarray(self.memory.read("inertias", np.float64, places, self._blocks()).sum(axis=1))

    def _blocks(self) -> int:
        problem = self.problem
        return min(ceil_div(problem.count * problem.features, 8 * THREADS), 12 * self.gpu.sm_count, MOST_SPANS)

    def _gather(self, source: DeviceArray, offset: int | None) -> None:
        arguments = (source.pointer, *source.strides, *source.shape, offset, self.centring.scale, self.memory["data"])
        self.launch(self.problem.gather_kernel(source.dtype), self._blocks(), *arguments)

    def _copy(self, matrix: Matrix, dtype: np.dtype[Any]) -> DeviceArray:
        address = self.memory["data"]
        if not isinstance(matrix, DeviceArray):
            upload(matrix, dtype, address, self.stream, self.centring)
        elif self.centring.changes_values:
            offset = self.centring.offset
            self.memory.write("offset", np.zeros(self.problem.features) if offset is None else offset, np.float64)
            self._gather(matrix, self.memory["offset"])
        else:
            self._gather(matrix, None)
        return DeviceArray(address, matrix.shape, (matrix.shape[1] * dtype.itemsize, dtype.itemsize), dtype)

    def _stretch(self) -> None:
        memory, kernel = self.memory, self.problem.row_kernel("summary", "invert_lengths")
        memory.fill("progress", _NO_ROW)
        self.launch(kernel, self._blocks(), self.points, memory["stretches"], memory["progress"])
        if (row := memory.read("progress", np.uint32, 1)[0]) != _NO_ROW:
            raise InputError(
                f"Row {row} of X is all zeros, or has a length outside 1e-37 to 1e37, so its cosine cannot be taken. "
                "Drop such rows, or scale them."
            )
        self.points.stretches = memory["stretches"]

    def _start_summary(self) -> None:
        problem, memory, slices = self.problem, self.memory, summary_slices(self.problem)
        kernel, features = partial(problem.row_kernel, "summary"), problem.features
        origin, parts, whole = memory["origin"], memory["scratch"], memory["summary"]
        self.launch(kernel("sample_features"), features, self.points, origin, whole)
        blocks = ceil_div(slices * ceil_div(features, 4), THREADS)
        self.launch(kernel("summarize_slices"), blocks, self.points, origin, slices, parts)
        self.launch(kernel("summarize_features"), features, parts, slices, whole)
        memory.fill("progress")
        self.clear_screen()
        if self.plan.screens:
            memory.fill("rounding")

    def _make_screen(self, ends: list[NDArray[Any]]) -> Screen:
        names = ("half_points", "half_centres", "point_norms", "centre_norms", "rounding", "scratch", "origin")
        shape = (self.problem.pitch, self.plan.columns, self.plan.padded(self.problem))
        scale = _UNIT_SCALE if self.problem.cosine else self.statistics.screen_scale(ends)
        usual = self.statistics.squares.sum() / self.problem.count * scale * scale
        return Screen(*(self.memory[name] for name in names), scale, usual, *shape)

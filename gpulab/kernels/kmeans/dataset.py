"""A data set on the GPU, checked and ready to be clustered."""

import math
from copy import copy
from ctypes import addressof, sizeof
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import context, exchange
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.exchange import device_for
from gpulab.cuda.launch import Extent, Launch, RawKernel
from gpulab.cuda.ordering import fork
from gpulab.cuda.streams import DEFAULT, Stream
from gpulab.errors import InputError
from gpulab.kernels.kmeans.centring import UNCHANGED, Centring
from gpulab.kernels.kmeans.landing import labels_array
from gpulab.kernels.kmeans.launches import bound
from gpulab.kernels.kmeans.memory import (
    SUMMARY_VALUES,
    Arena,
    Needs,
    economized,
    home_of_candidates,
    pass_blocks,
    regions,
    summary_slices,
)
from gpulab.kernels.kmeans.plan import (
    ELEMENTS,
    FLOAT32,
    HEAVY_POINT,
    Plan,
    Problem,
    choose_plan,
    kernel_of,
    paths_of,
    with_clusters,
)
from gpulab.kernels.kmeans.statistics import FeatureStatistics
from gpulab.kernels.kmeans.structs import Conclusion, Points, Screen, Selection, Sphere
from gpulab.kernels.kmeans.upload import upload
from gpulab.kernels.rounding import ceil_div
from gpulab.timing.phases import phase

Matrix = DeviceArray | NDArray[Any]
THREADS = 256
"""Of the kernels in every file that names no other number."""
_SAMPLE_ROWS, _NO_ROW = 255, 0xFFFFFFFF


def problem_of(matrix: Matrix, clusters: int, centring: Centring = UNCHANGED, cosine: bool = False) -> Problem:
    count, features = matrix.shape
    dtype = matrix.dtype if matrix.dtype in ELEMENTS and not centring.changes_values else FLOAT32
    layout, size = _in_place(matrix, centring), dtype.itemsize
    alignment = math.gcd(layout.pointer // size, layout.strides[0] // size, 4) if layout else 4
    return Problem(count, features, clusters, dtype, cosine and not centring.spherical, alignment)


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


def _without_direction(row: int) -> InputError:
    return InputError(
        f"Row {row} of X is all zeros, or has a length outside 1e-37 to 1e37, so its cosine cannot be taken. "
        "Drop such rows, or scale them."
    )


class Dataset:
    """The points, and room for `clusters` centres. `gpu` must be current for as long as it is used.

    `weights` are at most 2. Centres that need not lie among the points must be given as `centres`, so that the
    screen's scale leaves room for them. `centring` is applied to `matrix` alone: all else is in its coordinates.
    `seeded` leaves room for the default seeding, and `iterated` for moving the centres. With `cosine`, the points count
    as scaled to a length of 1, which `centres` must have.

    The GPU labels no data that it cannot use, and `conclusion` then raises. Unless the data is `iterated`, that is
    read at once.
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
        iterated: bool = True,
        stream: Stream = DEFAULT,
        plan: Plan | None = None,
    ) -> None:
        self.gpu, self.stream, self.weights, self.centring, self._matrix = gpu, stream, weights, centring, matrix
        self._dependent, self._context = "wgmma" in paths_of(gpu.architecture), context.current_id()
        problem, in_place = problem_of(matrix, clusters, centring, cosine), _in_place(matrix, centring)
        needs, dtype = Needs(not in_place, weights is not None, seeded, iterated), problem.dtype
        given = (matrix.dtype.itemsize, isinstance(matrix, DeviceArray))
        self.problem, self.plan = economized(problem, plan or choose_plan(problem, gpu.architecture), needs, *given)
        with phase("allocate"):
            self.memory = Arena(regions(self.problem, self.plan, needs), stream)
        offset = None if centring.offset is None else self.memory["offset"]
        self.sphere = Sphere(offset, centring.scale) if cosine else Sphere()
        with phase("upload"):
            layout = in_place or self._copy(matrix, dtype)
            if weights is not None:
                self.memory.write("weights", weights, np.float32)
        pitch, weighted = layout.strides[0] // dtype.itemsize, None if weights is None else self.memory["weights"]
        self.points = Points(layout.pointer, weighted, None, pitch, *matrix.shape)
        with phase("prepare"):
            if problem.cosine:
                self._stretch()
            self.screen = self._make_screen() if self.plan.screens else Screen()
            self._summarize(centres)
            self.conclude()
            self.copy_points()
            if centres is not None:
                self.copy_centres()
            if not iterated:
                _ = self.conclusion

    @cached_property
    def conclusion(self) -> Conclusion:
        found = Conclusion()
        self.memory.read_into("conclusion", addressof(found), sizeof(found), aside=True)
        if found.digits:
            return found
        matrix, statistics = self._matrix, self.statistics()
        # The upload has turned a row of zeros into NaN.
        suspect = self.centring.spherical and np.isnan(statistics.sums).all()
        if suspect and not isinstance(matrix, DeviceArray) and not (pointing := matrix.any(axis=1)).all():
            raise _without_direction(int(pointing.argmin()))
        raise statistics.refusal()

    def statistics(self) -> FeatureStatistics:
        return FeatureStatistics(*self.memory.read("summary", np.float64, self.problem.features, SUMMARY_VALUES).T)

    def conclude(self) -> None:
        """Set the scales from the region "summary", and clear the progress."""
        problem, memory, weights = self.problem, self.memory, self.weights
        total = problem.count if weights is None else weights.sum(dtype=np.float64)
        lightest = 1.0 if weights is None else float(weights.min(where=weights > 0, initial=np.inf))
        points = (
            problem.features,
            problem.count,
            total,
            lightest,
            problem.cosine,
            self.centring.spherical * self.sphere.scale,
        )
        results = (memory["scales"], memory["rounding"], memory["conclusion"], memory["progress"])
        self.launch(kernel_of("conclude", "conclude"), 1, memory["summary"], *points, *results)
        memory.mark()

    @property
    def candidates(self) -> str:
        """The region of the seeding's means."""
        return home_of_candidates(self.problem, self.plan)

    def selection(self, listed: bool) -> Selection:
        """For a labelling that keeps the leads, if any. One that is `listed` follows a move of the centres.

        A listed point takes a shortlist's 16 bytes and 8 more, where every point has 16.
        """
        memory, count = self.memory, self.problem.count
        if "leads" not in memory.sizes:
            return Selection(points=count)
        heavy = self.problem.clusters * self.problem.features >= HEAVY_POINT
        room = 2 * count // 3 if heavy else count // 2
        places = (memory["leads"], memory["scratch"] + 16 * room if listed else None, memory["drift"], None)
        return Selection(*places, count, room, heavy)

    def with_clusters(self, clusters: int) -> "Dataset":
        """A view of the same memory, for a number of centres that it has room for and that suits the same plan."""
        view = copy(self)
        view.problem, view.screen = with_clusters(self.problem, clusters), Screen.from_buffer_copy(self.screen)
        view.screen.padded = self.plan.padded(view.problem)
        return view

    def launch(self, kernel: RawKernel, blocks: int, *args: Any, threads: int = THREADS) -> None:
        self.bind(kernel, blocks, threads, *args, dependent=False)(self.stream)

    def bind(
        self, kernel: RawKernel, blocks: Extent, threads: int, *args: Any, shared: int = 0, dependent: bool = True
    ) -> Launch:
        """Hopper sets a `dependent` launch up while the one before still runs, so its kernel must await that."""
        return bound(self._context, kernel, blocks, threads, args, shared, dependent and self._dependent)

    def centres(self, aside: bool = False) -> NDArray[np.float32]:
        """`aside` is as for `Arena.read_into`."""
        return self.memory.read("centres", np.float32, self.problem.clusters, self.problem.features, aside=aside)

    def labels(self, aside: bool = False) -> NDArray[np.int32]:
        if self.problem.short_labels:
            return self.memory.read("labels", np.int16, self.problem.count, aside=aside).astype(np.int32)
        labels = labels_array(self.problem.count)
        self.memory.read_into("labels", labels.ctypes.data, labels.nbytes, aside)
        return labels

    def set_centres(self, centres: NDArray[Any]) -> None:
        self.memory.write("centres", centres, np.float32)
        self.copy_centres()

    def copy_points(self) -> None:
        """Make the screen's copy, unless each labelling makes its own."""
        if self.plan.screens and self.plan.parts == 1:
            self.bind_copy(self.points)(self.stream)

    def bind_copy(self, points: Points) -> Launch:
        kernel, arguments = self.problem.row_kernel("passes", "copy_points"), (self.screen, self.memory["progress"])
        return self.bind(kernel, self._blocks(), THREADS, points, *arguments, dependent=False)

    def part_from(self, first: int) -> Points:
        """One of the plan's parts, without its weights."""
        whole, count = self.points, min(self.plan.part(self.problem), self.problem.count - first)
        data = whole.data + first * whole.pitch * self.problem.dtype.itemsize
        return Points(data, None, whole.stretches and whole.stretches + 4 * first, whole.pitch, count, whole.features)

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
        parts = self.memory["inertias"] + 8 * place * blocks
        return self.bind(kernel, blocks, THREADS, self.points, *args, parts, dependent=False)

    def sums(self, places: int = 1) -> NDArray[np.float64]:
        return np.asarray(self.memory.read("inertias", np.float64, places, self._blocks()).sum(axis=1))

    def _blocks(self) -> int:
        return min(pass_blocks(self.problem), 12 * self.gpu.sm_count)

    def _copy(self, matrix: Matrix, dtype: np.dtype[Any]) -> DeviceArray:
        address, offset = self.memory["data"], self.centring.offset
        if self.centring.changes_values:
            self.memory.write("offset", np.zeros(self.problem.features) if offset is None else offset, np.float64)
        if isinstance(matrix, DeviceArray):
            self._gather(matrix, address)
        else:
            upload(matrix, dtype, address, self.stream, self.centring)
        return DeviceArray(address, matrix.shape, (matrix.shape[1] * dtype.itemsize, dtype.itemsize), dtype)

    def _gather(self, source: DeviceArray, address: int) -> None:
        kernel, layout = (
            partial(self.problem.gather_kernel, source.dtype),
            (source.pointer, *source.strides, *source.shape),
        )
        if self.centring.spherical:
            self._find_directions(kernel("gather_directions"), *layout, self.sphere, address)
        else:
            offset = self.memory["offset"] if self.centring.changes_values else None
            self.launch(kernel(), self._blocks(), *layout, offset, self.centring.scale, address)

    def _stretch(self) -> None:
        self._find_directions(
            self.problem.row_kernel("summary", "invert_lengths"), self.points, self.memory["stretches"]
        )
        self.points.stretches = self.memory["stretches"]

    def _find_directions(self, kernel: RawKernel, *args: Any) -> None:
        self.memory.fill("progress", _NO_ROW)
        self.launch(kernel, self._blocks(), *args, self.memory["progress"])
        if (row := self.memory.read("progress", np.uint32, 1)[0]) != _NO_ROW:
            raise _without_direction(row)

    def _summarize(self, centres: NDArray[Any] | None) -> None:
        problem, memory, slices = self.problem, self.memory, summary_slices(self.problem)
        kernel, features = partial(problem.row_kernel, "summary"), problem.features
        origin, parts, whole = memory["origin"], memory["scratch"], memory["summary"]
        self.launch(kernel("sample_features"), features, self.points, origin, whole)
        blocks = ceil_div(slices * ceil_div(features, 4), THREADS)
        self.launch(kernel("summarize_slices"), blocks, self.points, origin, slices, parts)
        if centres is not None:  # while the GPU reads the data
            memory.write("centres", centres, np.float32)
        given = (memory["centres"], 0 if centres is None else problem.clusters)
        self.launch(kernel("summarize_features"), features, parts, slices, *given, whole)

    def _make_screen(self) -> Screen:
        names = ("half_points", "half_centres", "point_norms", "centre_norms", "rounding", "scratch", "origin")
        shape = (self.problem.pitch, self.plan.columns, self.plan.padded(self.problem))
        return Screen(*(self.memory[name] for name in names), *shape)

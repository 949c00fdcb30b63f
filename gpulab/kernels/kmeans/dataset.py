"""A data set on the GPU, checked and ready to be clustered."""

from copy import copy
from ctypes import addressof, sizeof
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.launch import Launch, RawKernel
from gpulab.cuda.streams import DEFAULT, Stream
from gpulab.kernels.kmeans.centring import UNCHANGED, Centring
from gpulab.kernels.kmeans.landing import labels_array
from gpulab.kernels.kmeans.memory import SUMMARY_VALUES, Needs, economized, home_of_candidates
from gpulab.kernels.kmeans.placing import Matrix, copy_in, in_place, problem_of, stretch, without_direction
from gpulab.kernels.kmeans.plan import Plan, choose_plan, kernel_of, with_clusters
from gpulab.kernels.kmeans.statistics import FeatureStatistics, conclude, summarize
from gpulab.kernels.kmeans.structs import Conclusion, Points, Screen, Sphere
from gpulab.kernels.kmeans.workspace import THREADS, Workspace
from gpulab.timing.phases import phase


class Dataset(Workspace):
    """The points, and room for `clusters` centres.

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
        self.weights, self.centring, self._matrix = weights, centring, matrix
        problem, layout = problem_of(matrix, clusters, centring, cosine), in_place(matrix, centring)
        needs, dtype = Needs(not layout, weights is not None, seeded, iterated), problem.dtype
        given = (matrix.dtype.itemsize, isinstance(matrix, DeviceArray))
        form = economized(problem, plan or choose_plan(problem, gpu.architecture), needs, *given)
        with phase("allocate"):
            super().__init__(*form, needs, gpu, stream)
        offset = None if centring.offset is None else self.memory["offset"]
        self.sphere = Sphere(offset, centring.scale) if cosine else Sphere()
        with phase("upload"):
            layout = layout or copy_in(self, matrix, centring, self.sphere)
            if weights is not None:
                self.memory.write("weights", weights, np.float32)
        pitch, weighted = layout.strides[0] // dtype.itemsize, None if weights is None else self.memory["weights"]
        self.points = Points(layout.pointer, weighted, None, pitch, *matrix.shape)
        with phase("prepare"):
            if problem.cosine:
                stretch(self, self.points)
            self.screen = self._make_screen() if self.plan.screens else Screen()
            summarize(self, self.points, centres)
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
            raise without_direction(int(pointing.argmin()))
        raise statistics.refusal()

    def statistics(self) -> FeatureStatistics:
        return FeatureStatistics(*self.memory.read("summary", np.float64, self.problem.features, SUMMARY_VALUES).T)

    def conclude(self) -> None:
        """Set the scales from the region "summary", and clear the progress."""
        conclude(self, self.weights, self.centring.spherical * self.sphere.scale)

    @property
    def candidates(self) -> str:
        """The region of the seeding's means."""
        return home_of_candidates(self.problem, self.plan)

    def with_clusters(self, clusters: int) -> "Dataset":
        """A view of the same memory, for a number of centres that it has room for and that suits the same plan."""
        view = copy(self)
        view.problem, view.screen = with_clusters(self.problem, clusters), Screen.from_buffer_copy(self.screen)
        view.screen.padded = self.plan.padded(view.problem)
        return view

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
        return self.bind(kernel, self.blocks, THREADS, points, *arguments, dependent=False)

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

    def bind_sum(self, kernel: RawKernel, *args: Any, place: int = 0, dependent: bool = False) -> Launch:
        """A pass over the points, whose blocks each write a part of a sum to its last argument."""
        parts = self.memory["inertias"] + 8 * place * self.blocks
        return self.bind(kernel, self.blocks, THREADS, self.points, *args, parts, dependent=dependent)

    def sums(self, places: int = 1) -> NDArray[np.float64]:
        return np.asarray(self.memory.read("inertias", np.float64, places, self.blocks).sum(axis=1))

    def _make_screen(self) -> Screen:
        names = ("half_points", "half_centres", "point_norms", "centre_norms", "rounding", "scratch", "origin")
        shape = (self.problem.pitch, self.plan.columns, self.plan.padded(self.problem))
        return Screen(*(self.memory[name] for name in names), *shape)

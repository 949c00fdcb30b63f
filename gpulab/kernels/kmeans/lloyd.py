"""Lloyd's iteration: label the points, accumulate those that moved, move the centres."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda.launch import Launch
from gpulab.kernels.kmeans.assignment import assignment, selections
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.means import Means
from gpulab.kernels.kmeans.structs import CONVERGED, EMPTY_CLUSTER, RUNNING, SETTLED

BATCH, _BATCH_WORK = 32, 2**42
"""The most iterations, and multiplications, that are queued between two looks at the GPU's progress."""
_FIRST_BATCH = 3
"""A good start converges within this many, and a poor one has usually emptied a cluster."""
_EMPTY = -1


class Outcome(NamedTuple):
    iterations: int
    unfilled: int = 0
    """Clusters that stay empty because every point already lies on a centre."""


class Lloyd:
    """Iterates until the centres' squared shifts add up to at most `tol` x the data's variance. None never stops."""

    def __init__(self, data: Dataset, tol: float | None) -> None:
        whole, self._after_move = selections(data)
        self._data, self._tol, self._labelling = data, tol, assignment(data, whole)
        self._iteration: list[Launch] = []
        self._measuring: Launch | None = None

    @cached_property
    def means(self) -> Means:
        """Made late, so that the GPU can label the points meanwhile."""
        return Means(self._data)

    @cached_property
    def _relabelling(self) -> list[Launch]:
        """For once after each move of the centres to their means."""
        return assignment(self._data, self._after_move)

    def run(self, most: int, report: Callable[[int], None] = lambda _: None) -> Outcome:
        """Iterate from the present centres, and give each point its nearest of the last ones."""
        problem, memory, done = self._data.problem, self._data.memory, 0
        batch = min(max(_BATCH_WORK // (problem.count * problem.features * max(problem.clusters, 128)), 1), BATCH)
        self._queue(self._labelling)
        self.means.restart()
        while True:
            self._iterate(min(batch, most - done, batch if done else _FIRST_BATCH))
            self._measuring = self._measuring or self._data.bind_distances()  # while the GPU is busy
            earlier, (stop, done) = done, memory.read("progress", np.int32, 2).tolist()
            report(done)
            if stop == RUNNING and done == most:
                return Outcome(done)
            if stop in (CONVERGED, SETTLED) or (stop == EMPTY_CLUSTER and done == earlier):
                break
            if stop == EMPTY_CLUSTER:
                self._refill()
        shifts = memory.read("shifts", np.float32, problem.clusters) if stop == EMPTY_CLUSTER else np.empty(0)
        memory.fill("progress")
        if stop != SETTLED:
            self._queue(self._relabelling if stop == CONVERGED else self._labelling)
        return Outcome(done, int(np.count_nonzero(shifts == _EMPTY)))

    def result(self) -> tuple[float, NDArray[np.float32], NDArray[np.int32]]:
        """The inertia, centres and labels of the last run. The GPU takes the first while the others download."""
        data = self._data
        assert self._measuring
        data.stream.synchronize()
        self._measuring(data.stream)
        centres, labels = data.centres(aside=True), data.labels(aside=True)
        return float(data.sums()[0]), centres, labels

    def _iterate(self, times: int) -> None:
        """The first time, each launch is queued as soon as it is bound, since the GPU is waiting."""
        if not self._iteration:
            limit = -1.0 if self._tol is None else self._tol and self._tol * self._data.conclusion.variance
            for launch in self.means.of_centres(limit, self._after_move):
                launch(self._data.stream)
                self._iteration.append(launch)
            self._queue(self._relabelling)
            self._iteration += self._relabelling
            times -= 1
        self._queue(self._iteration * times)

    def _queue(self, launches: list[Launch]) -> None:
        for launch in launches:
            launch(self._data.stream)

    def _refill(self) -> None:
        """Move empty clusters' centres to points far from their own. If there are none, the fit stays stopped."""
        data, memory, problem = self._data, self._data.memory, self._data.problem
        memory.fill("winners")
        data.bind_distances(memory["winners"])(data.stream)
        farthest = (memory["winners"], problem.slots, data.conclusion.rounding_error)
        arguments = (data.points, *farthest, memory["shifts"], memory["centres"], memory["progress"])
        data.launch(problem.row_kernel("passes", "refill"), problem.clusters, *arguments)
        data.copy_centres()
        self._queue(self._labelling)

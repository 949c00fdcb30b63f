"""The means of the clusters that the labels name, from sums that come out the same in any order."""

from collections.abc import Iterator

from gpulab.cuda.launch import Launch
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.memory import Arena
from gpulab.kernels.kmeans.plan import Problem, kernel_of, span_for, with_clusters
from gpulab.kernels.kmeans.structs import Screen, Selection, Sphere, Sums
from gpulab.kernels.rounding import ceil_div

_NO_CLUSTER = 0xFFFFFFFF
_RECENTRE_THREADS = 128


class Means:
    def __init__(self, data: Dataset) -> None:
        self._data, self._digits, memory = data, data.conclusion.digits, data.memory
        # The data's own block was allocated before its statistics were known, with room for one digit.
        wider = {"totals": self._digits * memory.sizes["totals"]}
        self._totals = memory if self._digits == 1 else Arena(wider, data.stream)
        self.nbytes = memory.nbytes + (0 if self._totals is memory else self._totals.nbytes)
        """Of GPU memory, the data set's included."""

    def restart(self) -> None:
        """Take every point out of its cluster."""
        self._data.memory.fill("before", _NO_CLUSTER)
        self._clear()

    def of_centres(self, limit: float, selection: Selection) -> Iterator[Launch]:
        """The launches that move the centres, and stop the fit once their squared shifts add up to at most `limit`.

        They tell the labelling by `selection` how far the centres went.
        """
        data, memory = self._data, self._data.memory
        sums = self._sums(data.problem)
        yield self._accumulating(sums, memory["labels"], memory["before"], 0)
        followers = (data.sphere, data.screen, selection)
        yield self._recentring(sums, memory["centres"], memory["masses"], followers, limit)

    def of_candidates(self, count: int) -> None:
        """Take the candidates' means and "masses", from each point's nearest in "before". A mass may be 0."""
        data, memory, problem = self._data, self._data.memory, self._data.problem
        memory.fill("masses")
        for first in range(0, count, problem.averaged):
            sums = self._sums(with_clusters(problem, min(problem.averaged, count - first)))
            results = (memory[data.candidates] + 4 * first * problem.features, memory["masses"] + 4 * first)
            self._clear()
            self._accumulating(sums, memory["before"], None, first)(data.stream)
            self._recentring(sums, *results, (Sphere(), Screen(), Selection()), -1.0)(data.stream)
        memory.fill("progress")

    def _clear(self) -> None:
        self._totals.fill("totals")
        self._data.memory.fill("progress")

    def _sums(self, problem: Problem) -> Sums:
        memory = self._data.memory
        copies = min(problem.copies, memory.sizes["totals"] // (problem.digit_bytes // problem.copies))
        return Sums(self._totals["totals"], memory["scales"], problem.clusters, copies, self._digits)

    def _accumulating(self, sums: Sums, labels: int, before: int | None, lowest: int) -> Launch:
        data, plan, count = self._data, self._data.plan, self._data.problem.count
        span = span_for(count, 1024 // plan.accumulate_threads * data.gpu.sm_count, 256, plan.accumulate_span)
        moves = (data.points, labels, before, lowest, sums, data.memory["progress"], span)
        accumulate = plan.accumulate_kernel(data.problem, plain=data.weights is None and self._digits == 1)
        return data.bind(accumulate, ceil_div(count, span), plan.accumulate_threads, *moves)

    def _recentring(
        self, sums: Sums, centres: int, masses: int, followers: tuple[Sphere, Screen, Selection], limit: float
    ) -> Launch:
        data = self._data
        results = (masses, data.memory["shifts"], limit, data.memory["progress"])
        means = (sums, centres, data.problem.features, *followers, *results)
        return data.bind(kernel_of("recentre", "recentre"), sums.clusters, _RECENTRE_THREADS, *means)

"""The means of the clusters that the labels name, from sums that come out the same in any order."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulab.cuda.launch import Launch
from gpulab.kernels.kmeans.dataset import THREADS, Dataset
from gpulab.kernels.kmeans.memory import Arena
from gpulab.kernels.kmeans.plan import Problem, kernel_of, span_for
from gpulab.kernels.kmeans.structs import Screen, Sums
from gpulab.kernels.rounding import ceil_div

_NO_CLUSTER = 0xFFFFFFFF
_RECENTRE_THREADS = 128
_LENGTH_ERROR = 2**-22
"""How far float32 can leave two unit vectors of one direction apart."""


class Means:
    def __init__(self, data: Dataset) -> None:
        self._data, memory = data, data.memory
        scales, self._digits, self.rounding_error = data.statistics.fixed_point(data.weights)
        self.rounding_error += data.problem.cosine * _LENGTH_ERROR**2
        memory.write("scales", scales, np.float32)
        # The data's own block was allocated before its statistics were known, with room for one digit.
        wider = {"totals": self._digits * memory.sizes["totals"]}
        self._totals = memory if self._digits == 1 else Arena(wider, data.stream)
        self.nbytes = memory.nbytes + (0 if self._totals is memory else self._totals.nbytes)
        """Of GPU memory, the data set's included."""

    def restart(self) -> None:
        """Take every point out of its cluster."""
        self._data.memory.fill("before", _NO_CLUSTER)
        self._totals.fill("totals")
        self._data.memory.fill("progress")

    def of_centres(self, limit: float) -> Iterator[Launch]:
        """The launches that move the centres, and stop the fit once their squared shifts add up to at most `limit`."""
        data = self._data
        return self._launches(data.problem, data.memory["centres"], data.memory["masses"], data.screen, limit)

    def of_candidates(self, count: int) -> None:
        """Take the candidates' means and "masses", from each point's nearest in "before". A mass may be 0."""
        data, memory, problem = self._data, self._data.memory, self._data.problem
        memory.copy("scratch", "before")
        memory.fill("masses")
        label_some = problem.row_kernel("seeding", "label_some")
        for first in range(0, count, problem.averaged):
            some = replace(problem, clusters=min(problem.averaged, count - first), cosine=False)
            among = (memory["scratch"], problem.count, first, some.clusters, memory["labels"])
            data.launch(label_some, ceil_div(problem.count, THREADS), *among)
            self.restart()
            results = (memory[data.candidates] + 4 * first * problem.features, memory["masses"] + 4 * first)
            for launch in self._launches(some, *results, Screen(), -1.0):
                launch(data.stream)
        memory.fill("progress")

    def _launches(self, problem: Problem, centres: int, masses: int, screen: Screen, limit: float) -> Iterator[Launch]:
        data, plan, memory = self._data, self._data.plan, self._data.memory
        copies = min(problem.copies, memory.sizes["totals"] // (problem.digit_bytes // problem.copies))
        sums = Sums(self._totals["totals"], memory["scales"], problem.clusters, copies, self._digits)
        span = span_for(problem.count, 1024 // plan.accumulate_threads * data.gpu.sm_count, 256, plan.accumulate_span)
        moves = (data.points, memory["labels"], memory["before"], sums, memory["progress"], span)
        accumulate = plan.accumulate_kernel(data.problem, plain=data.weights is None and self._digits == 1)
        yield data.bind(accumulate, ceil_div(problem.count, span), plan.accumulate_threads, *moves)
        results = (masses, memory["shifts"], limit, memory["progress"])
        means = (sums, centres, problem.features, int(problem.cosine), screen, *results)
        yield data.bind(kernel_of("recentre", "recentre"), problem.clusters, _RECENTRE_THREADS, *means)

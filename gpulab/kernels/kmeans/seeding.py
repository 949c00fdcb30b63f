"""Choosing the first centres."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.kernels.kmeans.assignment import assignment
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.means import Means
from gpulab.kernels.kmeans.memory import has_ranges
from gpulab.kernels.kmeans.merging import merge
from gpulab.kernels.kmeans.plan import OVERSAMPLING
from gpulab.kernels.kmeans.structs import Selection
from gpulab.kernels.kmeans.workspace import THREADS
from gpulab.kernels.rounding import ceil_div

_LEAST_ROUNDS = 4
_REPORTED_WORK = 2**40
"""From this many multiplications on, a round is worth waiting for."""

Report = Callable[[float], None]


def seed_at_random(data: Dataset, random: np.random.Generator) -> None:
    clusters = data.problem.clusters
    data.memory.write("winners", _draw(data, clusters, random), np.uint64)
    _enlist(data, clusters, None)


def seed_by_merging(data: Dataset, means: Means, random: np.random.Generator, report: Report = lambda _: None) -> None:
    """Draw several times too many centres as k-means++ would, but in batches. Then merge their clusters."""
    candidates = oversample(data, random, lambda share: report(share / 2))
    means.of_candidates(candidates)
    merge(data, candidates, lambda share: report((1 + share) / 2))
    if data.candidates == "half_points":
        data.copy_points()
    data.copy_centres()


def oversample(data: Dataset, random: np.random.Generator, report: Report = lambda _: None) -> int:
    """Fill the region "drawn" with the candidates' points, and "before" with each point's nearest. Returns how many."""
    problem, memory, size = data.problem, data.memory, data.problem.batch
    batch, slots = data.with_clusters(size), problem.slots // size * size
    kernel, draws = partial(problem.row_kernel, "seeding"), (memory["seed"], memory["winners"], slots)
    memory.fill("winners")
    memory.fill("seed", int(random.integers(2**32)))
    data.launch(kernel("draw_first"), min(data.blocks, 2 * data.gpu.sm_count), data.points, size, *draws)
    ranges = memory["ranges"] if has_ranges(problem, data.plan) else None
    if ranges and data.plan.parts > 1:
        # The bounds depend on the worst rounding of any point, and the draws on the bounds.
        for first in range(0, problem.count, data.plan.part(problem)):
            data.bind_copy(data.part_from(first))(data.stream)
    labelling, draw_batch = assignment(batch, Selection(ranges=ranges)), kernel("draw_batch")
    done, rounds = 0, (least := max(ceil_div(OVERSAMPLING * problem.clusters, size), _LEAST_ROUNDS))
    while done < rounds:
        _enlist(batch, slots, memory["drawn"] + 4 * done * size)
        for launch in labelling:
            launch(data.stream)
        among = (memory["drawn"], done * size, size, memory["labels"], memory["before"], ranges)
        data.bind_sum(draw_batch, *among, *draws, place=done, dependent=True)(data.stream)
        done += 1
        if done == rounds or problem.count * problem.features * size >= _REPORTED_WORK:
            # A round that halves the inertia went to distant groups, and may have passed over the rest.
            halvings = sum(2 * after < before for before, after in pairwise(data.sums(done).tolist()))
            rounds = min(least + halvings, problem.candidates // size)
            report(done / rounds)
    return done * size


def _enlist(data: Dataset, slots: int, drawn: int | None) -> None:
    """Put the centres on the points in the region "winners"."""
    kernel, clusters = data.problem.row_kernel("seeding", "enlist"), data.problem.clusters
    arguments = (data.points, data.memory["winners"], slots, data.memory["centres"], clusters, data.screen, drawn)
    data.bind(kernel, data.screen.padded if data.plan.screens else clusters, THREADS, *arguments)(data.stream)


def _draw(data: Dataset, size: int, random: np.random.Generator) -> NDArray[Any]:
    """Points in proportion to their weight, all different if enough have any."""
    if data.weights is None:
        return random.choice(data.problem.count, size, replace=False)
    shares = data.weights / data.weights.sum(dtype=np.float64)
    return random.choice(data.problem.count, size, replace=bool(np.count_nonzero(shares) < size), p=shares)

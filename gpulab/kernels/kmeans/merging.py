"""Merging many small clusters into as many as are wanted, by Ward's method and many at a time."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import groupby

from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.partners import finding_partners, tile_for
from gpulab.kernels.kmeans.plan import OVERSAMPLING, kernel_of
from gpulab.kernels.kmeans.structs import MOST_PASSES, Clusters, Merges, Schedule
from gpulab.kernels.kmeans.workspace import THREADS
from gpulab.kernels.rounding import ceil_div

_SHARE, _LEAST_SHARE = 0.25, 0.03
"""A pass merges this share of the clusters that are too many, and at least this share of the number wanted."""
_ALONE, _PRICED_ALONE = 1024, 4096
"""The threads of a kernel that is a single block, and the most clusters that it prices for itself."""
_REPORTED_WORK = 2**40
"""From this many clusters squared x features on, a pass is worth waiting for."""


def merge(data: Dataset, candidates: int, report: Callable[[float], None] = lambda _: None) -> None:
    """Make the region "centres" from the means of that many candidates, and their weights in "masses"."""
    memory, wanted, features = data.memory, data.problem.clusters, data.problem.features
    counts, kernel = counts_of_passes(candidates, wanted), partial(kernel_of, "merging")
    means, spill = (memory[data.candidates], memory["masses"]), memory["sketches"]
    clusters = Clusters(*means, memory["drawn"], memory["counts"] + 8, memory["winners"], features)
    merges = Merges(spill + 8 * candidates, spill + 12 * candidates, memory["counts"])
    schedule = Schedule((*counts, *[wanted] * (MOST_PASSES + 1 - len(counts))))
    data.launch(kernel("list_clusters"), 1, clusters, schedule, threads=_ALONE)
    room = min(candidates, data.gpu.shared_per_block // 8 - 256)
    blocks = min(ceil_div(candidates, 4), 3 * data.gpu.sm_count)
    merging = data.bind(kernel("merge_groups"), blocks, THREADS, clusters, merges)
    for (_, priced), alike in groupby(counts[:-1], lambda count: (tile_for(data, count), count > _PRICED_ALONE)):
        passes = list(alike)
        launches = finding_partners(data, clusters, passes[0])
        if priced:
            launches.append(data.bind(kernel("price_merges"), ceil_div(passes[0], THREADS), THREADS, clusters, spill))
        choosing = (clusters, merges, room, spill, priced)
        launches += [data.bind(kernel("choose_merges"), 1, _ALONE, *choosing, shared=8 * room), merging]
        for count in passes:
            for launch in launches:
                launch(data.stream)
            if count * count * features >= _REPORTED_WORK:
                data.stream.synchronize()
                report((counts.index(count) + 1) / len(counts))
    data.bind(kernel("make_centres"), wanted, THREADS, clusters, data.sphere, memory["centres"])(data.stream)


@lru_cache
def counts_of_passes(count: int, wanted: int) -> tuple[int, ...]:
    """How many clusters there are at first, and after each pass.

    Each merge changes the costs of those near it, so passes get shorter as the costs grow. At least half of the
    clusters can always join another.
    """
    counts = [count]
    while excess := count - wanted:
        merges = max(count - OVERSAMPLING * wanted, math.ceil(_SHARE * excess), int(_LEAST_SHARE * wanted))
        counts.append(count := count - min(merges, excess, count // 2))
    assert len(counts) <= MOST_PASSES
    return tuple(counts)

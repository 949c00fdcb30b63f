"""Merging many small clusters into as many as are wanted, by Ward's method and many at a time."""

import math
from collections.abc import Callable
from functools import partial

from gpulab.cuda.launch import Launch
from gpulab.kernels.kmeans.dataset import THREADS, Dataset
from gpulab.kernels.kmeans.plan import OVERSAMPLING, kernel_of
from gpulab.kernels.kmeans.structs import MOST_PASSES, Clusters, Schedule, Screen
from gpulab.kernels.rounding import ceil_div

_SHARE, _LEAST_SHARE = 0.25, 0.03
"""A pass merges this share of the clusters that are too many, and at least this share of the number wanted."""
_TILE, _SCREENED_TILE, _MOST_COLUMNS, _ALONE = 64, 128, 64, 1024
_SCREENED_WORK, _REPORTED_WORK = 2**31, 2**38
"""From this many clusters squared x features on, tensor cores repay their launches, and a pass is worth waiting for."""


def merge(data: Dataset, candidates: int, report: Callable[[float], None] = lambda _: None) -> None:
    """Make the region "centres" from the means of that many candidates, and their weights in "masses"."""
    memory, wanted, features = data.memory, data.problem.clusters, data.problem.features
    counts, kernel = counts_of_passes(candidates, wanted), partial(kernel_of, "merging")
    means, keys, roots = (memory[data.candidates], memory["masses"]), memory["sketches"], memory["roots"]
    clusters = Clusters(*means, memory["drawn"], memory["counts"] + 4, memory["winners"], features)
    before = Clusters(*means, keys + 8 * candidates, memory["counts"], None, features)
    schedule = Schedule((*counts, *[wanted] * (MOST_PASSES + 1 - len(counts))))
    data.launch(kernel("list_clusters"), 1, clusters, schedule, threads=_ALONE)
    launches = [
        *_finding_partners(data, clusters, candidates),
        data.bind(kernel("choose_merges"), 1, _ALONE, clusters, before, keys, roots),
        data.bind(kernel("merge_groups"), candidates, THREADS, before, keys, roots),
    ]
    for done, count in enumerate(counts[:-1], 1):
        for launch in launches:
            launch(data.stream)
        if count * count * features >= _REPORTED_WORK:
            data.stream.synchronize()
            report(done / len(counts))
    data.launch(kernel("make_centres"), wanted, clusters, data.sphere, memory["centres"])


def counts_of_passes(count: int, wanted: int) -> list[int]:
    """How many clusters there are at first, and after each pass.

    Each merge changes the costs of those near it, so passes get shorter as the costs grow. At least half of the
    clusters can always join another.
    """
    counts = [count]
    while excess := count - wanted:
        merges = max(count - OVERSAMPLING * wanted, math.ceil(_SHARE * excess), int(_LEAST_SHARE * wanted))
        counts.append(count := count - min(merges, excess, count // 2))
    assert len(counts) <= MOST_PASSES
    return counts


def _finding_partners(data: Dataset, clusters: Clusters, most: int) -> list[Launch]:
    if not data.plan.screens or most * most * clusters.features < _SCREENED_WORK:
        tiles = ceil_div(most, _TILE)
        return [
            data.bind(
                kernel_of("sm50_partners", "find_partners"), (tiles, min(tiles, _MOST_COLUMNS)), THREADS, clusters
            )
        ]
    kernel, tiles = partial(data.plan.partner_kernel, data.problem), ceil_div(most, _SCREENED_TILE)
    screen = Screen.from_buffer_copy(data.screen)
    screen.centres = data.memory["totals"]  # It is idle until the next iteration.
    arguments = (clusters, screen, data.memory["sketches"])
    columns, bind = min(tiles, _MOST_COLUMNS), partial(data.bind, dependent=False)
    return [
        bind(kernel("sketch_means"), ceil_div(most, THREADS // 32), THREADS, *arguments),
        bind(kernel("bound_costs"), tiles * columns, THREADS, *arguments, columns),
        bind(kernel("screen_partners"), tiles * columns, THREADS, *arguments, columns),
    ]

"""Merging many small clusters into as many as are wanted, by Ward's method and many at a time."""

import math
from collections.abc import Callable
from functools import partial
from itertools import groupby

from gpulab.cuda.launch import Launch
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.plan import OVERSAMPLING, kernel_of
from gpulab.kernels.kmeans.structs import MOST_PASSES, Clusters, Merges, Schedule, Screen
from gpulab.kernels.kmeans.workspace import THREADS
from gpulab.kernels.rounding import ceil_div

_SHARE, _LEAST_SHARE = 0.25, 0.03
"""A pass merges this share of the clusters that are too many, and at least this share of the number wanted."""
_SIDE, _SCREENED_TILE, _SCREENED_SHARED, _ALONE, _MOST_BLOCKS = 16, 128, 4 * 256 * 80, 1024, 4096
_SCREENED_WORK, _REPORTED_WORK = 2**28, 2**40
"""From this many clusters squared x features on, tensor cores repay their launches, and a pass is worth waiting for."""
_FEW, _SOME = 384, 1536
"""Up to these numbers of clusters, only tiles of a quarter and of half the usual side keep the GPU busy."""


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
    merging = [
        data.bind(kernel("choose_merges"), 1, _ALONE, clusters, merges, room, spill, shared=8 * room),
        data.bind(kernel("merge_groups"), blocks, THREADS, clusters, merges),
    ]
    for tile, alike in groupby(counts[:-1], partial(_tile_for, data)):
        passes = list(alike)
        launches = _finding_partners(data, clusters, passes[0], tile) + merging
        for count in passes:
            for launch in launches:
                launch(data.stream)
            if count * count * features >= _REPORTED_WORK:
                data.stream.synchronize()
                report((counts.index(count) + 1) / len(counts))
    data.bind(kernel("make_centres"), wanted, THREADS, clusters, data.sphere, memory["centres"])(data.stream)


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


def _tile_for(data: Dataset, count: int) -> int:
    if data.plan.screens and count * count * data.problem.features >= _SCREENED_WORK:
        return _SCREENED_TILE
    return _SIDE * (1 if count <= _FEW else 2 if count <= _SOME else 4)


def _finding_partners(data: Dataset, clusters: Clusters, most: int, tile: int) -> list[Launch]:
    blocks = min(math.comb(ceil_div(most, tile) + 1, 2), _MOST_BLOCKS)
    if tile < _SCREENED_TILE:
        return [data.bind(kernel_of("sm50_partners", "find_partners", EACH=tile // _SIDE), blocks, THREADS, clusters)]
    kernel, screen = partial(data.plan.partner_kernel, data.problem), Screen.from_buffer_copy(data.screen)
    screen.centres = data.memory["totals"]  # It is idle until the next iteration.
    arguments, blocks = (THREADS, clusters, screen, data.memory["sketches"]), min(blocks, 2 * data.gpu.sm_count)
    return [
        data.bind(kernel("sketch_means"), ceil_div(most, THREADS // 32), *arguments),
        data.bind(kernel("bound_costs"), blocks, *arguments, shared=_SCREENED_SHARED),
        data.bind(kernel("screen_partners"), blocks, *arguments, shared=_SCREENED_SHARED),
    ]

"""Finding the cluster with which each is cheapest to merge."""

import math
from functools import partial

from gpulab.cuda.launch import Launch
from gpulab.cuda.tensor_map import LINE_BYTES
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.launches import kept_tile_map
from gpulab.kernels.kmeans.plan import MOST_QUEUES, kernel_of
from gpulab.kernels.kmeans.structs import Clusters, Maps, Queues, Screen
from gpulab.kernels.kmeans.workspace import THREADS
from gpulab.kernels.rounding import ceil_div

_SIDE, _SCREENED_TILE, _BOUNDING, _STAGES = 16, 128, 8, 4
_MOST_BLOCKS, _MEASURING_BLOCKS = 4096, 8
_SCREENED_WORK = 2**28
"""From this many clusters squared x features on, tensor cores repay their launches."""
_FEW, _SOME = 512, 1024
"""Up to these numbers of clusters, only tiles of a quarter and of half the usual side keep the GPU busy."""


def tile_for(data: Dataset, count: int) -> int:
    if data.plan.screens and count * count * data.problem.features >= _SCREENED_WORK:
        return _SCREENED_TILE
    return _SIDE * (1 if count <= _FEW else 2 if count <= _SOME else 4)


def finding_partners(data: Dataset, clusters: Clusters, most: int) -> list[Launch]:
    """The launches for up to `most` clusters."""
    tile = tile_for(data, most)
    blocks = min(math.comb(ceil_div(most, tile) + 1, 2), _MOST_BLOCKS)
    if tile < _SCREENED_TILE:
        return [data.bind(kernel_of("sm50_partners", "find_partners", EACH=tile // _SIDE), blocks, THREADS, clusters)]
    memory, kernel = data.memory, partial(data.plan.partner_kernel, data.problem)
    screen = Screen.from_buffer_copy(data.screen)
    screen.centres = memory["totals"]  # It is idle until the next iteration.
    if data.plan.path == "wgmma":
        threads, per_sm, shared = THREADS + 128, 1, 1024 + _STAGES * 3 * tile * LINE_BYTES
        sample, whole = ([_maps(screen, most, stride)] for stride in (_BOUNDING, 1))
    else:
        threads, per_sm, shared, sample, whole = THREADS, 2, _STAGES * 2 * tile * (64 + 16), [], []
    blocks = min(blocks, per_sm * data.gpu.sm_count, MOST_QUEUES)
    queues = Queues(memory["scratch"], memory["queued"], min(memory.sizes["scratch"] // (8 * blocks), 2**30))
    sketched = (clusters, screen, memory["sketches"])
    return [
        data.bind(kernel("sketch_means"), ceil_div(most, THREADS // 32), THREADS, *sketched),
        data.bind(kernel("bound_costs"), blocks, threads, *sample, *sketched, shared=shared),
        data.bind(kernel("screen_partners"), blocks, threads, *whole, *sketched, queues, shared=shared),
        data.bind(kernel("measure_pairs"), (blocks, _MEASURING_BLOCKS), THREADS, clusters, memory["sketches"], queues),
    ]


def _maps(screen: Screen, count: int, stride: int) -> Maps:
    """Of all the clusters' copies, and of one in `stride`."""
    rows, pitch = partial(kept_tile_map, screen.centres, 2), screen.pitch
    return Maps(
        rows(count, pitch, 2 * pitch, _SCREENED_TILE),
        rows(ceil_div(count, stride), pitch, 2 * pitch * stride, 2 * _SCREENED_TILE),
    )

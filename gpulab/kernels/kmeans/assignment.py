"""Giving each point its nearest centre."""

from gpulab.cuda.launch import Launch
from gpulab.cuda.tensor_map import tile_map
from gpulab.kernels.kmeans.dataset import THREADS, Dataset
from gpulab.kernels.kmeans.plan import RECHECK_BLOCKS, RECHECK_SPAN, span_for
from gpulab.kernels.kmeans.structs import Maps
from gpulab.kernels.rounding import ceil_div

DIRECT_THREADS = 128
_MMA_WARPS = 4


def assignment(data: Dataset) -> dict[str, Launch]:
    """The launches that fill the region "labels", in order."""
    problem, plan, memory = data.problem, data.plan, data.memory
    against, ends = (data.points, memory["centres"], problem.clusters), (memory["labels"], memory["progress"])
    if not plan.screens:
        kernel = plan.direct_kernel(problem, "label_points")
        return {"direct": kernel.bind(_direct_blocks(data), DIRECT_THREADS, *against, *ends)}
    span = span_for(problem.count, RECHECK_BLOCKS * data.gpu.sm_count, 32, RECHECK_SPAN)
    recheck = plan.recheck_kernel(problem)
    return {
        "screen": _screen(data, ends),
        "recheck": data.bind(recheck, ceil_div(problem.count, span), THREADS, *against, data.screen, *ends, span),
    }


def assign(data: Dataset) -> None:
    for launch in assignment(data).values():
        launch(data.stream)


def all_distances(data: Dataset, address: int, unit: float = 1.0) -> None:
    """Write the distance from each point to each centre, times `unit`, as a dense float32 matrix."""
    problem = data.problem
    arguments = (data.points, data.memory["centres"], problem.clusters, unit, address)
    kernel = data.plan.direct_kernel(problem, "all_distances")
    data.launch(kernel, _direct_blocks(data), *arguments, threads=DIRECT_THREADS)


def _direct_blocks(data: Dataset) -> int:
    return ceil_div(data.problem.count, DIRECT_THREADS * data.plan.each)


def _screen(data: Dataset, ends: tuple[int, int]) -> Launch:
    problem, plan, screen = data.problem, data.plan, data.screen
    kernel, arguments = plan.screen_kernel(problem), (screen, problem.count, *ends)
    if plan.path == "mma":
        return data.bind(kernel, ceil_div(problem.count, _MMA_WARPS * 16 * plan.rows), 32 * _MMA_WARPS, *arguments)
    points, pitch = 64 * plan.rows, problem.pitch
    maps = Maps(
        tile_map(screen.points, 2, problem.count, pitch, 2 * pitch, points),
        tile_map(screen.centres, 2, screen.padded, pitch, 2 * pitch, plan.tile),
    )
    *stages, shared = plan.stages(problem, data.gpu.shared_per_block)
    blocks = min(ceil_div(problem.count, points), data.gpu.sm_count)
    return data.bind(kernel, blocks, 128 * (plan.rows + 1), maps, *arguments, *stages, shared=shared)

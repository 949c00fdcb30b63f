"""Giving each point its nearest centre."""

from gpulab.cuda.launch import Launch
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.launches import kept_tile_map
from gpulab.kernels.kmeans.plan import HEAVY_POINT, RECHECK_BLOCKS, RECHECK_SPAN, kernel_of, span_for
from gpulab.kernels.kmeans.structs import Maps, Points, Selection
from gpulab.kernels.kmeans.workspace import THREADS
from gpulab.kernels.rounding import ceil_div

DIRECT_THREADS = 128
_MMA_WARPS, _SELECTED = 4, 8 * THREADS


def selections(data: Dataset) -> tuple[Selection, Selection]:
    """For a labelling of all the points, and for one that follows a move of the centres. Both keep the leads, if any.

    A listed point takes a shortlist's 16 bytes and 8 more, where every point has 16.
    """
    memory, count = data.memory, data.problem.count
    if "leads" not in memory.sizes:
        return Selection(points=count), Selection(points=count)
    heavy = data.problem.clusters * data.problem.features >= HEAVY_POINT
    room = 2 * count // 3 if heavy else count // 2
    leads, rest = memory["leads"], (memory["drift"], None, count, room, heavy)
    return Selection(leads, None, *rest), Selection(leads, memory["scratch"] + 16 * room, *rest)


def assignment(data: Dataset, selection: Selection | None = None) -> list[Launch]:
    """The launches that fill the region "labels", in order. By default they take all the points, and keep no leads."""
    problem, plan, memory = data.problem, data.plan, data.memory
    against, progress, launches = (memory["centres"], problem.clusters), memory["progress"], []
    if not plan.screens:
        kernel, arguments = plan.direct_kernel(problem, "label_points"), (*against, memory["labels"], progress)
        return [data.bind(kernel, _direct_blocks(data), DIRECT_THREADS, data.points, *arguments, dependent=False)]
    if selection and selection.list:
        kernel, blocks = kernel_of("select", "select_points"), ceil_div(problem.count, _SELECTED)
        launches.append(data.bind(kernel, blocks, THREADS, selection, data.screen.point_norms, progress))
    for first in range(0, problem.count, plan.part(problem)):
        points = data.part_from(first)
        ranges = selection and selection.ranges and selection.ranges + 4 * first
        taken = selection if selection and selection.leads else Selection(ranges=ranges, points=points.count)
        ends = (taken, memory["labels"] + 4 * first, progress)
        if plan.parts > 1:
            launches.append(data.bind_copy(points))
        span = span_for(points.count, RECHECK_BLOCKS * data.gpu.sm_count, 32, RECHECK_SPAN)
        blocks, recheck = ceil_div(points.count, span), plan.recheck_kernel(problem)
        launches.append(_screen(data, points, ends))
        launches.append(data.bind(recheck, blocks, THREADS, points, *against, data.screen, *ends))
    return launches


def assign(data: Dataset) -> None:
    for launch in assignment(data):
        launch(data.stream)


def all_distances(data: Dataset, address: int, unit: float = 1.0) -> None:
    """Write the distance from each point to each centre, times `unit`, as a dense float32 matrix.

    For the cosine it is the squared distance.
    """
    problem = data.problem
    arguments = (data.points, data.memory["centres"], problem.clusters, bool(data.sphere.scale), unit, address)
    kernel = data.plan.direct_kernel(problem, "all_distances")
    data.launch(kernel, _direct_blocks(data), *arguments, threads=DIRECT_THREADS)


def _direct_blocks(data: Dataset) -> int:
    return ceil_div(data.problem.count, DIRECT_THREADS * data.plan.each)


def _screen(data: Dataset, part: Points, ends: tuple[Selection, int, int]) -> Launch:
    problem, plan, screen = data.problem, data.plan, data.screen
    kernel, arguments = plan.screen_kernel(problem), (screen, *ends)
    if plan.path == "mma":
        return data.bind(kernel, ceil_div(part.count, _MMA_WARPS * 16 * plan.rows), 32 * _MMA_WARPS, *arguments)
    points, pitch = 64 * plan.rows, problem.pitch
    maps = Maps(
        kept_tile_map(screen.points, 2, part.count, pitch, 2 * pitch, points),
        kept_tile_map(screen.centres, 2, screen.padded, pitch, 2 * pitch, plan.tile),
    )
    *stages, shared = plan.stages(problem, data.gpu.shared_per_block)
    blocks = min(ceil_div(part.count, points), data.gpu.sm_count)
    return data.bind(kernel, blocks, 128 * (plan.rows + 1), maps, *arguments, *stages, shared=shared)

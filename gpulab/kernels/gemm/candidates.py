"""The plans worth considering for a problem."""

from collections.abc import Iterator
from itertools import product

from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.plan import HALF_AN_SM, MAX_CLUSTER, MAX_STAGES, Feed, Plan
from gpulab.kernels.gemm.problem import Problem, Side
from gpulab.kernels.rounding import ceil_div, round_up

MOST_BYTES_IN_HALVES = 2**32
"""Float16 parts are a copy of both operands. Speed is not worth more than a twentieth of the smallest Hopper."""
_FMA_TILES = ((128, 128), (64, 64), (64, 16))
_MMA_TILES = {2: ((128, 128), (64, 64), (64, 32)), 4: ((128, 64), (64, 32))}
_SPLIT_K_WIDTHS, _WIDE = tuple(range(8, 129, 8)), tuple(range(136, 257, 8))
_PERSISTENT_WIDTHS = {2: (*range(16, 129, 16), *_WIDE), 4: tuple(range(16, 129, 16))}
_AMPLE_STAGES = 6
_MULTICASTS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4))


def candidates(problem: Problem, chip: Chip, path: str) -> Iterator[Plan]:
    """Each is valid for the problem, and there is at least one."""
    for swap in (False, True):
        if path != "wgmma":
            yield from _before_hopper(problem, chip, path, swap)
            continue
        yield from _persistent(problem, chip, swap)
        yield from _split_k(problem, chip, swap)


def _before_hopper(problem: Problem, chip: Chip, path: str, swap: bool) -> Iterator[Plan]:
    x, y = problem.sides(swap)
    tiles, stages = _FMA_TILES if path == "portable" else _MMA_TILES[problem.itemsize], 3
    if path == "mma" and chip.has_many_small(problem):
        tiles, stages = ((round_up(x.rows, 32), round_up(y.rows, 32)),), 2 if problem.steps <= 2 else 3
    for tile_x, tile_y in tiles:
        plan = Plan("fma", swap, tile_x, tile_y)
        if path == "mma":
            plan = Plan("mma", swap, tile_x, tile_y, _aligned_feed(x), _aligned_feed(y), stages=stages)
        fills = (blocks * chip.sm_count // plan.clusters(problem) for blocks in (0, 1, 2, 4))
        for slices in sorted({max(1, min(fill, problem.steps)) for fill in fills}):
            yield plan._replace(slices=slices)


def _aligned_feed(side: Side) -> Feed:
    return "direct" if side.aligned else "packed"


def _widths(widths: tuple[int, ...], rows: int) -> list[int]:
    """Those from a quarter of the widest useful one up to it, and of those that take as many tiles the narrowest."""
    widest = next((width for width in widths if width >= rows), widths[-1])
    narrowest = {ceil_div(rows, width): width for width in reversed(widths) if widest <= 4 * width <= 4 * widest}
    return sorted(narrowest.values())


def _persistent(problem: Problem, chip: Chip, swap: bool) -> Iterator[Plan]:
    x, y = problem.sides(swap)
    feeds: list[tuple[Feed, Feed]] = [(_aligned_feed(x), "packed" if problem.float32 else _aligned_feed(y))]
    if problem.float32 and 4 * problem.depth * (x.matrices * x.rows + y.matrices * y.rows) <= MOST_BYTES_IN_HALVES:
        feeds.append(("halves", "halves"))
    for width in _widths(_PERSISTENT_WIDTHS[problem.itemsize], y.rows):
        for each in feeds:
            plan = Plan("persistent", swap, 128, width, *each)
            stages = _most_stages(plan, problem, chip.shared_per_block)
            yield from _multicasts(plan._replace(stages=stages), problem, chip)


def _multicasts(plan: Plan, problem: Problem, chip: Chip) -> Iterator[Plan]:
    tiles_x, tiles_y = plan.tiles(problem)
    for xs, ys in _MULTICASTS[:1] if plan.by_threads else _MULTICASTS:
        # Groups of SMs do not all divide by four, so such clusters leave some idle: too dear over many tiles.
        wasteful = xs * ys == 4 and problem.matrices * tiles_x * tiles_y > 3 * chip.sm_count
        fits = xs * ys * plan.cluster <= MAX_CLUSTER and chip.clusters[xs * ys * plan.cluster - 1]
        if not wasteful and fits and xs <= tiles_x and ys <= tiles_y:
            yield plan._replace(multicast_x=xs, multicast_y=ys)


def _split_k(problem: Problem, chip: Chip, swap: bool) -> Iterator[Plan]:
    x, y = problem.sides(swap)
    if y.rows > max(4 * x.rows, 128):
        return  # the other way round, the long side fills the tile's long side
    indirect: tuple[Feed, ...] = ("threads", "packed")
    x_feeds = ("direct",) if x.aligned else indirect
    y_feeds = ("direct",) if y.aligned else indirect
    if problem.float32:
        y_feeds = ("direct", "packed") if x.aligned and y.aligned and not y.mn_major else indirect
    for (height, width), x_feed, y_feed in product(_split_k_tiles(problem, swap), x_feeds, y_feeds):
        whole = Plan("split_k", swap, height, width, x_feed, y_feed)
        if whole.by_threads and (height > 128 or width > (64 if problem.float32 else 128)):
            continue  # the sums and the loader warps do not both fit in the registers
        for plan in _cuts_of_k(whole, problem, chip):
            yield from _rings(plan, problem, chip)


def _split_k_tiles(problem: Problem, swap: bool) -> Iterator[tuple[int, int]]:
    x, y = problem.sides(swap)
    widths = _widths(_SPLIT_K_WIDTHS, y.rows)
    if not problem.float32 and y.rows > _SPLIT_K_WIDTHS[-1]:
        widths += [width for width in _widths(_WIDE, y.rows) if ceil_div(y.rows, width) < ceil_div(y.rows, 128)]
    yield from product((64, 128) if x.rows > 64 else (64,), widths)
    if not problem.float32 and x.rows > 128:  # Three warpgroups have fewer registers each.
        yield from ((192, width) for width in widths if width <= 192)


def _rings(plan: Plan, problem: Problem, chip: Chip) -> Iterator[Plan]:
    """The split-K plan with as many stages as fit in an SM, and in half of one."""
    steps = ceil_div(problem.steps, plan.cluster * plan.slices)
    # Loader warps' reads pass through the L1 cache, which has only what shared memory leaves.
    budgets = {HALF_AN_SM if plan.by_threads else chip.shared_per_block}
    budgets |= {HALF_AN_SM} if plan.registers_fit_twice(problem) else set()
    found = set()
    for budget in budgets:
        stages = min(_most_stages(plan, problem, budget), steps)
        found.add(plan._replace(stages=stages))
        if plan.cluster > 1 and stages < min(steps, _AMPLE_STAGES):
            overlaid = plan._replace(overlaid=True)
            if (more := min(_most_stages(overlaid, problem, budget), steps)) > stages:
                found.add(overlaid._replace(stages=more))
    for each in sorted(found):
        if each.stages >= min(steps, 2) and each.shared_bytes(problem) <= chip.shared_per_block:
            yield each


def _cuts_of_k(plan: Plan, problem: Problem, chip: Chip) -> Iterator[Plan]:
    yield from _multicasts(plan, problem, chip)
    for cluster in range(2, min(MAX_CLUSTER, problem.steps) + 1):
        for cut in _multicasts(plan._replace(cluster=cluster), problem, chip):
            clusters, at_once = cut.clusters(problem), chip.clusters[cluster * cut.multicast - 1]
            if clusters <= (3 if cut.multicast == 1 else 1) * at_once:
                yield cut
            slices = min(at_once // clusters, problem.steps // (2 * cluster))
            if cluster in (2, 4) and slices > 1 and cluster * cut.multicast * slices > MAX_CLUSTER:
                yield cut._replace(slices=slices)


def _most_stages(plan: Plan, problem: Problem, budget: int) -> int:
    # Without a cluster, split-K stages its output where the operands were.
    single = plan._replace(stages=MAX_STAGES)
    stage = sum(plan.tile_bytes(problem))
    return min(MAX_STAGES, MAX_STAGES + (budget - single.shared_bytes(problem)) // stage)

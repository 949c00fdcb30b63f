"""Predicts a plan's time in microseconds, with operands in DRAM."""

from functools import lru_cache

from gpulab.kernels.gemm.candidates import candidates
from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Problem, ceil_div


@lru_cache(maxsize=4096)
def best_plan(problem: Problem, chip: Chip, path: str) -> Plan:
    return min(candidates(problem, chip, path), key=lambda plan: cost(plan, problem, chip))


def cost(plan: Plan, problem: Problem, chip: Chip) -> float:
    x, y = problem.sides(plan.swap)
    dram = 0.9e-6 * chip.bandwidth
    tiles_x, tiles_y = plan.tiles(problem)
    steps = ceil_div(problem.steps, plan.cluster * plan.slices)
    xb, yb = plan.tile_bytes(problem)
    math = plan.tile_x * max(plan.tile_y, 32) / (128 * 256) * 0.66 * (3 if problem.float32 else 1)
    if plan.schedule == "persistent":
        rounds = ceil_div(plan.clusters(problem), chip.clusters[plan.team - 1])
        step, end = max(math, (xb + yb) / 90e3), 0.5
    elif plan.schedule == "split_k":
        rounds = ceil_div(plan.clusters(problem) * plan.slices, chip.clusters[plan.cluster * plan.team - 1])
        threads = (plan.x_feed == "threads") * xb + (plan.y_feed == "threads") * yb / (1 + problem.float32)
        step = max(math + 0.15 * (problem.float32 and plan.tile_x == 64), (xb + yb) / 90e3, threads / 35e3)
        end = 0.3 + plan.tile_x * plan.tile_y * 4 / (40e3 if plan.cluster > 1 else 100e3)
    else:
        rounds = ceil_div(tiles_x * tiles_y * plan.slices, chip.sm_count)
        step, end = math * 3, 1
    total = 2 + max((x.rows + y.rows) * problem.depth * problem.itemsize / dram, rounds * steps * step) + rounds * end
    for side, feed, planes in ((x, plan.x_feed, 1), (y, plan.y_feed, 1 + plan.splits_y(problem))):
        if feed == "packed":
            total += 1.3 + side.rows * problem.depth * problem.itemsize * (1 + planes) / dram
    return total + (plan.slices > 1) * (1.5 + plan.slices * x.rows * y.rows * 8 / dram)

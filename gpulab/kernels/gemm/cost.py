"""Predicts a plan's time in microseconds, with operands in DRAM, and picks the quickest."""

from functools import lru_cache

import numpy as np

from gpulab.kernels.gemm.candidates import candidates
from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.hopper_cost import Demands, Rates, demands, predict
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Problem
from gpulab.kernels.rounding import ceil_div

_LAUNCH = 2.0
# What an SM does in a microsecond, roughly: multiply-adds by schedule and item size, and bytes fetched from L2.
_MULTIPLY_ADDS = {("fma", 2): 130e3, ("fma", 4): 130e3, ("mma", 2): 1200e3, ("mma", 4): 180e3}
_FETCHED_BYTES = 30e3
_STEP_LATENCY = 0.4
_RESIDENT_BLOCKS = 2
_MOST_TILES = 2**31 - 2**16  # Kernels count them in an int.


def best_plan(problem: Problem, chip: Chip, path: str) -> Plan:
    return _best_plan(problem._replace(bfloat16=False), chip, path)


@lru_cache(maxsize=4096)
def _best_plan(problem: Problem, chip: Chip, path: str) -> Plan:
    return ranked_plans(problem, chip, path)[0][1]


def ranked_plans(problem: Problem, chip: Chip, path: str) -> list[tuple[float, Plan]]:
    """Every candidate after its predicted time, quickest first."""
    plans = list(candidates(problem, chip, path))
    # An output that fits in any GPU's memory has a plan that is left.
    plans = [plan for plan in plans if plan.clusters(problem) * plan.cluster * plan.multicast <= _MOST_TILES] or plans
    if path == "wgmma":
        asked = Demands(*np.array([demands(plan, problem, chip) for plan in plans], float).T)
        times = predict(asked, Rates()).tolist()
    else:
        times = [_before_hopper(plan, problem, chip) for plan in plans]
    return sorted(zip(times, plans, strict=True))


def _before_hopper(plan: Plan, problem: Problem, chip: Chip) -> float:
    """A plain roofline by waves of blocks. It serves many kinds of card, so it is fitted to none."""
    x, y = problem.sides(plan.swap)
    dram = 0.9e-6 * chip.bandwidth
    per_sm = ceil_div(plan.clusters(problem) * plan.slices, chip.sm_count)
    step = plan.tile_x * plan.tile_y * problem.step / _MULTIPLY_ADDS[plan.schedule, problem.itemsize]
    step += (plan.tile_x + plan.tile_y) * problem.step * problem.itemsize / _FETCHED_BYTES
    busy = ceil_div(problem.steps, plan.slices) * (per_sm * step + ceil_div(per_sm, _RESIDENT_BLOCKS) * _STEP_LATENCY)
    moved = [side.matrices * side.rows * problem.depth * problem.itemsize / dram for side in (x, y)]
    packing = sum(2 * time for time, feed in zip(moved, (plan.x_feed, plan.y_feed), strict=True) if feed == "packed")
    partial_sums = (plan.slices > 1) * plan.slices * problem.matrices * x.rows * y.rows * 8 / dram
    return plan.launches * _LAUNCH + packing + max(busy, sum(moved)) + partial_sums

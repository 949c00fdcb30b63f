"""The aligned copies of operands that a plan may ask for: how they lie, and the launch that makes them (packing.cuh).

Side 0 is X, and side 1 is Y.
"""

import ctypes

from gpulab.cuda.launch import Launch
from gpulab.cuda.tensor_map import LINE_BYTES
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Operand, Problem
from gpulab.kernels.rounding import ceil_div, round_up

_PATCH_DEPTH = 64
_GROUP_LINES, _GROUPS_IN_A_BLOCK = 32, 4


class Packing(ctypes.Structure):
    _fields_ = (
        ("whole", Operand),
        ("packed", Operand),
        ("low_offset", ctypes.c_int64),
        ("blocks", ctypes.c_uint32),
        ("matrices", ctypes.c_uint32),
        ("mn_major", ctypes.c_int),
        ("tile_rows", ctypes.c_int),
    )


class Packings(ctypes.Structure):
    _fields_ = (("each", Packing * 2),)


def packed_bytes(side: int, plan: Plan, problem: Problem) -> int:
    """0 for an operand that is not packed."""
    if (plan.x_feed, plan.y_feed)[side] not in ("packed", "halves"):
        return 0
    lines, pitch = _lines(side, plan, problem)
    planes = 2 if side and plan.splits_y(problem) else 1
    return planes * problem.sides(plan.swap)[side].matrices * lines * pitch * problem.itemsize


def packed(whole: Operand, side: int, plan: Plan, problem: Problem) -> Operand:
    """Its copy. Until the scratch memory is known, that has some other aligned address."""
    lines, pitch = _lines(side, plan, problem)
    strides = (1, pitch) if plan.majors(problem)[side] else (pitch, 1)
    depth = pitch if plan.in_halves else whole.depth
    return Operand(whole.data - whole.data % LINE_BYTES, *strides, whole.rows, depth, whole.stack.packed(lines * pitch))


def packings(operands: list[Operand], plan: Plan, problem: Problem) -> Packings:
    jobs = Packings()
    for side, (whole, tile_rows) in enumerate(zip(operands, (plan.tile_x, plan.tile_y), strict=True)):
        if packed_bytes(side, plan, problem):
            (lines, pitch), matrices = _lines(side, plan, problem), whole.stack.distinct().matrices
            if plan.in_halves:
                blocks, mn_major = matrices * plan.tiles(problem)[side] * pitch // _PATCH_DEPTH, whole.mn_major
            else:
                groups = matrices * ceil_div(lines, _GROUP_LINES) * pitch // problem.step
                blocks, mn_major = ceil_div(groups, _GROUPS_IN_A_BLOCK), plan.majors(problem)[side]
            low_offset = matrices * lines * pitch if side and plan.splits_y(problem) else 0
            copy = packed(whole, side, plan, problem).once_each()
            jobs.each[side] = Packing(whole.once_each(), copy, low_offset, blocks, matrices, mn_major, tile_rows)
    return jobs


def bind_packing(jobs: Packings, plan: Plan, problem: Problem) -> Launch:
    blocks, threads = sum(job.blocks for job in jobs.each), 256 if plan.in_halves else 32 * _GROUPS_IN_A_BLOCK
    return plan.packer(problem).bind(blocks, threads, jobs, dependent=plan.on_hopper)


def _lines(side: int, plan: Plan, problem: Problem) -> tuple[int, int]:
    """How many the copy of one matrix has, and the elements between them."""
    rows = problem.sides(plan.swap)[side].rows
    if plan.in_halves:
        return rows + plan.tiles(problem)[side], round_up(problem.depth, _PATCH_DEPTH)
    lines, length = (problem.depth, rows) if plan.majors(problem)[side] else (rows, problem.depth)
    return lines, round_up(length, problem.step)

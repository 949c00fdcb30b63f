"""How Hopper's kernels deal out tiles and steps to their blocks, worked out here so that no block has to divide."""

from ctypes import Structure, c_int, c_uint

from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Problem

_BAND_TILES = 16


class Divisor(Structure):
    _fields_ = tuple((name, c_uint) for name in ("value", "multiplier", "shift"))

    @classmethod
    def of(cls, value: int) -> "Divisor":
        shift = (value - 1).bit_length()
        return cls(value, 2**32 * (2**shift - value) // value + 1, shift)


class Cuts(Structure):
    _fields_ = (
        *((name, Divisor) for name in ("together", "per_matrix", "across")),
        *((name, c_int) for name in ("down", "each", "longer")),
    )


class Bands(Structure):
    _fields_ = (
        *((name, Divisor) for name in ("per_matrix", "per_band", "height", "last_height")),
        *((name, c_int) for name in ("full", "across", "count")),
    )


def cuts_of(plan: Plan, problem: Problem) -> Cuts:
    down, across = plan.clusters_along(problem)
    divisors = map(Divisor.of, (plan.cluster * plan.multicast, down * across, across))
    return Cuts(*divisors, down, *divmod(problem.steps, plan.cluster * plan.slices))


def bands_of(plan: Plan, problem: Problem) -> Bands:
    down, across = plan.clusters_along(problem)
    height = min(_BAND_TILES // plan.multicast_x, down)
    divisors = map(Divisor.of, (down * across, height * across, height, down % height or height))
    return Bands(*divisors, down // height, across, plan.clusters(problem))

"""What the host works out for Hopper's blocks, checked with the kernels' own arithmetic."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from gpulab.kernels.gemm.grids import Divisor, bands_of
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Problem, Side

below_2_to_the_31 = st.integers(1, 31).flatmap(lambda bits: st.integers(2 ** (bits - 1), 2**bits - 1))


def divided(number, by):
    quotient = ((number * by.multiplier >> 32) + number) % 2**32 >> by.shift
    return quotient, number - quotient * by.value


@settings(derandomize=True, max_examples=500)
@given(below_2_to_the_31, below_2_to_the_31)
def test_a_divisor_is_exact(number, value):
    last_multiple = (2**31 - 1) // value * value
    for each in (0, number, value - 1, value, last_multiple - 1, last_multiple, 2**31 - 1):
        assert divided(each, Divisor.of(value)) == divmod(each, value)


@settings(derandomize=True, max_examples=100)
@given(st.integers(1, 9000), st.integers(1, 900), st.sampled_from([1, 2, 4]), st.sampled_from([1, 2]))
def test_the_bands_hold_each_cluster_once(rows, columns, xs, ys):
    problem = Problem(2, 64, Side(rows, False, 128), Side(columns, False, 128))
    plan = Plan("persistent", False, 128, 64, multicast_x=xs, multicast_y=ys)
    bands, places = bands_of(plan, problem), []
    for piece in range(bands.count):
        band, inside = divided(piece, bands.per_band)
        y, x = divided(inside, bands.height if band < bands.full else bands.last_height)
        places.append((band * bands.height.value + x, y))
    assert sorted(places) == list(product(*map(range, plan.clusters_along(problem))))

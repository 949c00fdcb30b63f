import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulab.timing.statistics import SEQUENTIAL_FROM, half_width, median, median_interval, ratio, ratio_interval

seeded = settings(derandomize=True, deadline=None, max_examples=60)
times = st.floats(1e-9, 1e3)


def test_the_chance_of_ever_excluding_the_median_is_under_one_percent():
    """Exact, over every path of 1,000 samples, looking after each."""
    alive = np.array([1.0])  # alive[k]: the chance that k samples lie below the median and no look has failed
    for count in range(1, 1001):
        alive = np.convolve(alive, [0.5, 0.5])
        if count >= SEQUENTIAL_FROM:
            low, high = map(int, median_interval(range(1, count + 1)))
            alive[:low] = alive[high:] = 0
    assert 0.003 < 1 - alive.sum() <= 0.01


@pytest.mark.parametrize("count", [2, 3, 5, 9])
def test_a_short_run_covers_the_median_99_times_in_100(count):
    runs = np.random.default_rng(count).lognormal(0, 0.1, (3000, count))
    missed = sum(not low <= 1 <= high for low, high in map(median_interval, runs))
    assert 12 <= missed <= 50


def test_one_sample_gives_no_interval():
    assert median_interval([1.0]) == (0, math.inf)
    assert half_width((0, math.inf)) == math.inf


def test_a_few_equal_readings_do_not_claim_certainty():
    low, high = ratio_interval([1.001] * 3, [1.0] * 3)
    assert low < 1 < high


def test_readings_of_zero_give_finite_answers():
    assert ratio([0.0] * 3, [0.0] * 3) == 1
    assert all(map(math.isfinite, median_interval([0.0, 1.0])))


def test_outliers_leave_the_interval_alone():
    assert median_interval([1.0] * 40 + [500.0] * 5) == (1, 1)


@seeded
@given(st.lists(times, min_size=3, max_size=40))
def test_the_interval_holds_the_median(values):
    low, high = median_interval(values)
    assert low <= median(values) <= high


@seeded
@given(st.lists(st.tuples(times, times), min_size=2, max_size=40))
def test_swapping_the_contenders_inverts_the_ratio(pairs):
    a, b = zip(*pairs, strict=True)
    low, high = ratio_interval(a, b)
    assert low <= ratio(a, b) * (1 + 1e-9) and ratio(a, b) <= high * (1 + 1e-9)
    assert ratio(b, a) == pytest.approx(1 / ratio(a, b))
    assert ratio_interval(b, a) == pytest.approx((1 / high, 1 / low))

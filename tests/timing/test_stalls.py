"""Slow calls that recur are part of the cost. A stray one, and warming up, are not."""

import itertools
import random
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gpulab

MS = 1e-3
seeded = settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck))
measure, race = partial(gpulab.measure, device="cpu"), partial(gpulab.race, device="cpu")


def calls(clock, cost, seed=0):
    """A callable whose n-th call takes about `cost(n)`."""
    numbers, rng = itertools.count(), random.Random(seed)
    return lambda: clock.spend(cost(next(numbers)) * rng.lognormvariate(0, 0.005)) and None


@seeded
@given(st.sampled_from([2, 3, 4, 10, 20]), st.integers(0, 19), st.sampled_from([3, 30]), st.sampled_from([MS, 10 * MS]))
def test_a_stall_that_recurs_counts(clock, period, phase, factor, quick):
    true = quick * (1 + (factor - 1) / period)

    def stalling():
        return calls(clock, lambda n: quick * (factor if (n + phase) % period == 0 else 1))

    timing = measure(stalling())
    assert (timing.seconds, timing.mean) == pytest.approx((true, true), rel=0.08)
    assert timing.interval[0] <= true * 1.005 and true <= timing.interval[1] * 1.005 and "recur" in timing.verdict
    result = race({"stalls": stalling(), "steady": calls(clock, lambda n: (quick + true) / 2, seed=1)})
    assert result.winner == "steady" and "Slow calls recur in stalls" in result.verdict
    assert result.speedup("steady", "stalls") == pytest.approx(2 * true / (quick + true), rel=0.08)


def test_a_small_stall_still_decides_a_close_race(clock):
    stalling = calls(clock, lambda n: MS * (1.8 if n % 20 == 7 else 1))
    assert race({"stalls": stalling, "steady": calls(clock, lambda n: 1.02 * MS)}).winner == "steady"


@seeded
@given(st.integers(1, 40), st.integers(1, 3), st.sampled_from([5, 50]))
def test_one_stray_stall_changes_nothing(clock, start, length, factor):
    def once():
        return calls(clock, lambda n: 2 * MS * (factor if start <= n < start + length else 1))

    timing = measure(once())
    assert timing.seconds == pytest.approx(2 * MS, rel=0.01) and "recur" not in timing.verdict
    assert race({"once": once(), "steady": calls(clock, lambda n: 2.06 * MS, seed=1)}).winner == "once"


def test_a_stray_stall_is_not_added_to_those_that_recur(clock):
    timing = measure(calls(clock, lambda n: 0.3 if n == 9 else MS * (5 if n % 4 == 3 else 1)))
    assert timing.seconds == pytest.approx(2 * MS, rel=0.1)


def test_a_diagnosis_goes_by_the_mean(clock):
    diagnosis = gpulab.explain(calls(clock, lambda n: MS * (9 if n % 2 else 1)), device="cpu")
    assert (diagnosis.wall, diagnosis.mean) == pytest.approx((5 * MS, 5 * MS), rel=0.03)
    assert "slow calls recur" in diagnosis.verdict


@pytest.mark.parametrize("ramp", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("cost", [0.5 * MS, 10 * MS])
@pytest.mark.parametrize("change", [-0.08, 0.08])
def test_the_time_is_the_one_that_lasts(clock, ramp, cost, change):
    timing = measure(calls(clock, lambda n: cost * (1 + change * max(1 - clock() / ramp, 0))))
    assert timing.seconds == pytest.approx(cost, rel=0.01)


def test_a_time_that_never_settles_says_so(clock):
    assert "still drifting" in measure(calls(clock, lambda n: MS * (1 + clock() / 5))).notes[0]
    assert clock() < 2.1


def test_a_call_that_waited_for_a_core_is_taken_again(clock, monkeypatch):
    queued = [0.0]
    monkeypatch.setattr("gpulab.timing.contender.time_queued", lambda: queued[0])

    def cost(number):
        queued[0] += (delay := 4 * MS * (number % 5 == 4))
        return MS + delay

    assert measure(calls(clock, cost), restore=False).mean == pytest.approx(MS, rel=0.01)


def test_a_few_brief_hiccups_at_odd_moments_are_the_machines(clock):
    timing = measure(calls(clock, lambda n: 1.5 * MS if n in (90, 420, 1300) else 0.01 * MS))
    assert not timing.uneven and timing.seconds == pytest.approx(0.01 * MS, rel=0.01)
    periodic = measure(calls(clock, lambda n: 1.01 * MS if n % 200 == 90 else 0.01 * MS))
    assert periodic.uneven and periodic.seconds == pytest.approx(0.015 * MS, rel=0.05)


@pytest.mark.parametrize(
    ("quick", "slow", "period"), [(10 * MS, 0.3, 30), (10 * MS, 1, 40), (100 * MS, 2, 20), (MS, 1.3 * MS, 3)]
)
@pytest.mark.parametrize("phase", [0, 1, 11])
def test_rare_slow_and_mild_stalls_count_too(clock, quick, slow, period, phase):
    timing = measure(calls(clock, lambda n: slow if (n + phase) % period == 0 else quick))
    assert timing.seconds == pytest.approx(quick + (slow - quick) / period, rel=0.07)


def test_a_loaders_full_queue_does_not_flatter_it(clock):
    timing = measure(calls(clock, lambda n: 0.24 if n > 32 and n % 8 == 0 else 0.02))
    assert timing.seconds == pytest.approx(0.0475, rel=0.07)


def test_a_throttled_gpu_is_sampled_through_the_swings_of_its_clock(clock, monkeypatch):
    monkeypatch.setattr("gpulab.timing.passes.read_state", lambda device: ({"throttled": "power cap"}, []))
    timing = measure(calls(clock, lambda n: 10 * MS * (0.93 if clock() < 0.6 else 1)))
    assert timing.seconds == pytest.approx(10 * MS, rel=0.01) and clock() < 2.5

import numpy as np
import pytest

from gpulab.batch.commands import notes
from gpulab.timing.statistics import ratio, ratio_interval


def noisy(seconds, count, seed, noise=0.02):
    return (seconds * np.exp(np.random.default_rng(seed).normal(0, noise, count))).tolist()


def test_steady_runs_raise_no_flag():
    for seed in range(50):
        times = noisy(1, 30, seed)
        assert not [*notes.outliers(times), *notes.drift(times)]


def test_an_outlier_is_named_and_is_not_drift():
    times = noisy(1, 20, 0)
    times[17] = 3
    (note,) = notes.outliers(times)
    assert "1 of 20 runs: run 18 took 3.00 s" in note
    assert not list(notes.drift(times))


@pytest.mark.parametrize(("end", "cause"), [(1.3, "heat"), (0.7, "--warmup")])
def test_drift_is_flagged_in_both_directions(end, cause):
    (note,) = notes.drift((np.linspace(1, end, 20) * noisy(1, 20, 0)).tolist())
    assert cause in note


def test_the_estimated_runs_settle_the_race():
    def pair(count, seed):
        return noisy(1.03, count, seed, 0.05), noisy(1, count, seed + 1000, 0.05)

    def wins(count):
        return sum(ratio_interval(*pair(count, seed))[0] > 1 for seed in range(100))

    # The estimate takes the gap that it sees for the real one, so this first race is scaled to show exactly that.
    a, b = pair(40, 0)
    needed = notes.runs_needed([each * 1.03 / ratio(a, b) for each in a], b)
    assert wins(needed) > 60
    assert wins(needed // 4) < 40


def test_equal_times_need_more_runs_than_anyone_has():
    assert notes.runs_needed(noisy(1, 20, 0), noisy(1, 20, 0)) == notes.MOST_RUNS

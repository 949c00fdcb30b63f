import math
import time

import numpy as np
import pytest

import gpulab
from gpulab.errors import CompileError, InputError


def measure(fn, **options):
    return gpulab.measure(fn, **{"device": "cpu", **options})


def test_a_real_sleep_takes_at_least_its_length():
    timing = measure(lambda: time.sleep(0.002), budget=0.05)
    assert 0.002 <= timing.wall == timing.seconds
    assert (timing.gpu, timing.samples.gpu, timing.device, timing.method) == (None, (), "cpu", "wall")


def test_the_first_call_is_kept_apart(clock):
    costs = iter([3.0])
    timing = measure(lambda: clock.spend(next(costs, 0.01)))
    assert timing.first_call == 3
    assert max(timing.samples.wall) == pytest.approx(0.01)


def test_defaults_answer_within_a_second_for_a_noisy_10_ms_call(clock):
    rng = np.random.default_rng(0)
    timing = measure(lambda: clock.spend(rng.uniform(0.005, 0.015)))
    assert clock() < 0.6
    assert any("interval is wide" in note for note in timing.notes)


def test_a_slow_call_gets_three_samples_unless_the_budget_is_the_users(clock):
    assert len(measure(clock.work(60)).samples.wall) == 3
    assert len(measure(clock.work(60), budget=1).samples.wall) == 2


def test_setup_runs_untimed_before_every_call(clock):
    log = []
    timing = measure(
        lambda: log.append(clock.spend(0.01)), setup=lambda: log.append(clock.spend(0.02)), budget=1, name="sort"
    )
    assert log == [0.02, 0.01] * (len(timing.samples.wall) + 1)
    assert (timing.contender, timing.wall, timing.first_call) == ("sort", pytest.approx(0.01), pytest.approx(0.01))


def test_a_cold_cache_is_emptied_after_setup_and_off_the_clock(clock, monkeypatch):
    log = []
    monkeypatch.setattr("gpulab.timing.session.evictor", lambda device: lambda: log.append(clock.spend(0.03)))
    timing = measure(lambda: log.append(clock.spend(0.01)), setup=lambda: log.append("setup"), cache="cold")
    assert log[:6] == ["setup", 0.03, 0.01] * 2
    assert (timing.cache, timing.wall) == ("cold", pytest.approx(0.01))


def test_calls_divides_every_time(clock):
    timing = measure(clock.work(0.01), calls=100)
    assert (timing.wall, timing.first_call, *timing.interval) == pytest.approx([1e-4] * 4)


def test_labels_become_plain_python():
    workload = measure(int, budget=0.01, workload={"n": np.int64(3), "op": "NT"}).workload
    assert workload == {"n": 3, "op": "NT"} and type(workload["n"]) is int


@pytest.fixture
def peaks(monkeypatch):
    known = {"memory": 1e9, "float32": 1e9, "float16": 1e10}
    monkeypatch.setattr("gpulab.timing.conditions.ceiling", lambda device, kind: known.get(kind))


def test_declared_work_becomes_shares_of_the_ceilings(clock, peaks):
    timing = measure(clock.work(0.01), flops=5e6, nbytes=8e6)
    assert timing.shares == pytest.approx({"memory": 0.8, "float32": 0.5, "float16": 0.05})
    assert "500 MFLOP/s (50% of float32, 5% of float16 peak)" in str(timing)
    assert "800 MB/s (80% of memory peak)" in str(timing)
    assert not timing.notes


def test_a_unit_too_slow_to_have_done_the_work_is_left_out(clock, peaks):
    assert measure(clock.work(0.01), flops=5e7).shares == pytest.approx({"float16": 0.5})


def test_impossible_rates_are_pointed_out(clock, peaks):
    notes = " ".join(measure(clock.work(0.01), flops=1e12, nbytes=1e12).notes)
    assert "Check flops" in notes and "cache='cold'" in notes


def test_a_timing_survives_ceilings_that_cannot_be_measured(clock, monkeypatch):
    def fail(device, kind):
        raise CompileError("nvcc was not found.")

    monkeypatch.setattr("gpulab.timing.conditions.ceiling", fail)
    timing = measure(clock.work(0.01), flops=1e6)
    assert not timing.shares and "nvcc was not found" in timing.notes[0]


def test_the_users_exception_stays_theirs():
    with pytest.raises(ZeroDivisionError, match="first call of 'broken'"):
        measure(lambda: 1 / 0, name="broken")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache": "hot"}, "'warm' or 'cold'"),
        ({"by": "cpu"}, "'wall' or 'gpu'"),
        ({"by": "gpu"}, "needs a GPU"),
        ({"device": "tpu"}, "Unknown device"),
        ({"budget": 0}, "budget is 0"),
        ({"budget": math.nan}, "budget is nan"),
        ({"budget": "1s"}, "seconds"),
        ({"flops": -1}, "flops is -1"),
        ({"calls": 0}, "calls is 0"),
        ({"calls": 1.5}, "calls is 1.5"),
        ({"setup": 3}, "setup must be a function"),
        ({"workload": 3}, "named labels"),
        ({"workload": {"shape": (1, 2)}}, "label 'shape'"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(options, message):
    with pytest.raises(InputError, match=message):
        measure(lambda: pytest.fail("it ran"), **options)


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("fn", "message"),
    [(np.ones(3), "not its result"), (lambda: (x for x in "a"), "generator"), (coroutine, "coroutine")],
)
def test_code_that_would_not_run_is_refused(fn, message):
    with pytest.raises(InputError, match=message):
        measure(fn)

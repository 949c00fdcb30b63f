"""`gpulab.tune`: its search, its failures and its result. test_tune_checks.py has the wrong points."""

import json
import math
import random
import threading
import time
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gpulab
from gpulab.cuda import compiler
from gpulab.errors import DeviceFaultError, InputError
from gpulab.results.encoding import decode, encode
from gpulab.results.records import RECORD_VARIABLE, load_record
from gpulab.timing import lock

tune = partial(gpulab.tune, device="cpu")
SPACE = {"a": range(6), "b": range(6), "c": range(6)}


def landscape(kind, rng):
    """Each point's time, as a multiple of the unit."""
    points = [(a, b, c) for a in range(6) for b in range(6) for c in range(6)]
    centre = rng.choice(points)
    shapes = {
        "bowl": lambda point: 1 + 0.06 * math.dist(point, centre) ** 2,
        "rugged": lambda point: math.exp(rng.uniform(0, 2)),
        "needle": lambda point: 1 if point == centre else rng.uniform(1.1, 1.3),
    }
    return {point: shapes[kind](point) for point in points}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("unit", [5e-4, 1e-2])
@pytest.mark.parametrize("kind", ["bowl", "rugged", "needle"])
def test_it_is_within_3_percent_in_a_fifth_of_the_time(clock, monkeypatch, kind, unit, seed):
    """With 3% of noise, stray stalls, and a machine whose speed swings by a third."""
    rng = random.Random(seed)
    monkeypatch.setattr(random, "Random", lambda: rng)
    times = landscape(kind, rng)

    def make(a, b, c):
        seconds = unit * times[a, b, c]

        def work():
            drift, stall = 1 + 0.15 * math.sin(clock.seconds / 2), 1 + 3 * (rng.random() < 0.005)
            clock.spend(seconds * drift * stall * rng.lognormvariate(0, 0.03))
            return 1

        return work

    found = tune(make, SPACE, 1, workers=1)
    searched = clock.seconds
    assert times[tuple(found.best.values())] <= 1.03 * min(times.values())
    some = rng.sample(sorted(times), 12)
    for point in some:
        gpulab.measure(make(*point), device="cpu")
    assert searched < (clock.seconds - searched) * len(times) / len(some) / 5


@pytest.mark.parametrize("seed", range(3))
def test_a_busy_machine_does_not_distort_the_space(clock, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(random, "Random", lambda: rng)
    times = landscape("bowl", rng)

    def make(a, b, c):
        seconds = 1e-3 * times[a, b, c]
        return lambda: clock.work(seconds * rng.lognormvariate(0, 0.02) + 6e-3 * (rng.random() < 0.2), 1)()

    found = tune(make, SPACE, 1, workers=1)
    assert times[tuple(found.best.values())] < 1.1
    assert np.quantile(np.abs(np.log(found.frame.relative / list(times.values()))), 0.9) < 0.2


def test_on_real_work_it_finds_a_point_as_good_as_the_best():
    x = np.random.default_rng(0).random(2**16)

    def make(chunk, passes):
        return lambda: [sum(x[i : i + chunk].sum() for i in range(0, len(x), chunk)) for _ in range(passes)][-1]

    found = tune(make, {"chunk": [2**n for n in range(9, 17)], "passes": [3, 1, 2]}, x.sum(), budget=1)
    assert found.best["passes"] == 1 and found.best["chunk"] >= 2**14
    assert len(found.timings) == 24


def test_a_clear_loser_is_called_a_few_times_and_let_go(clock):
    calls, alive, most = [], weakref.WeakSet(), [0]

    def make(n):
        def work():
            calls.append(n)
            most[0] = max(most[0], len(alive))
            return clock.work(1e-3 * n, 7)()

        alive.add(work)
        return work

    found = tune(make, {"n": range(1, 60)}, workers=1)
    assert found.best == {"n": 1} and found.race.winner == "n=1" and calls.count(59) == 3
    assert most[0] <= 18


def test_the_final_race_overrules_the_search(clock):
    last_made = []

    def make(n):
        last_made.append(n)
        return lambda: clock.work(1e-3 * (3 if n == 0 and 9 in last_made else 1 + n / 10), 7)()

    assert tune(make, {"n": range(10)}, workers=1).best == {"n": 1}


def test_a_load_that_slows_only_the_leader_for_a_while_does_not_cost_it_the_win(clock):
    made = []

    def make(n):
        made.append(n)
        return lambda: clock.work(1e-3 * (1 + n / 50) * (9 if n == 0 and max(made) == 7 else 1), 7)()

    assert tune(make, {"n": range(40)}, workers=1).best == {"n": 0}


def test_a_slow_make_runs_on_several_threads():
    together = threading.Barrier(4, timeout=20)

    def make(n):
        together.wait() if n else time.sleep(0.02)
        return lambda: 1

    assert not tune(make, {"n": range(9)}, workers=4, budget=0.01).skipped


def test_a_make_that_only_works_on_the_callers_thread_loses_no_point():
    local = threading.local()
    local.value = 1

    def make(n):
        time.sleep(0.02)
        return partial(int, local.value)

    assert len(tune(make, {"n": range(12)}, workers=2, budget=0.01).timings) == 12


def test_a_make_that_measures_does_not_wait_for_the_search(monkeypatch):
    waits, acquire = [], lock._lock.acquire

    def noting(timeout):
        waits.append(threading.current_thread())
        return acquire(timeout=0.1)

    def make(n):
        gpulab.measure(partial(time.sleep, 0.011), device="cpu", budget=0.001)
        return int

    monkeypatch.setattr(lock, "_lock", SimpleNamespace(acquire=noting, release=lock._lock.release))
    assert len(tune(make, {"n": range(6)}, workers=2, budget=0.01).timings) == 6
    assert set(waits) == {threading.current_thread()}


def test_kernels_compile_together_and_a_broken_one_only_once(nvcc, monkeypatch, tmp_path):
    monkeypatch.setenv("GPULAB_CACHE", str(tmp_path))
    together, compile_, built = threading.Barrier(3, timeout=20), compiler._compile, []
    monkeypatch.setattr(compiler, "_compile", lambda *args: (built.append(together.wait()), compile_(*args))[1])

    def make(n):
        kernel = gpulab.Kernel('__global__ void f() { static_assert(N != 2, "not two"); }', "f", {"N": n})
        return lambda: kernel.signature.name

    found = tune(make, {"n": [1, 2, 3]}, workers=3, budget=0.01)
    assert len(built) == 3 and list(found.skipped) == ["n=2"]
    assert found.skipped["n=2"].startswith("CompileError: f(1): error") and "not two" in found.skipped["n=2"]


def test_points_that_differ_only_in_their_launch_share_a_build(nvcc, monkeypatch, tmp_path):
    monkeypatch.setenv("GPULAB_CACHE", str(tmp_path))
    compile_, built = compiler._compile, []
    monkeypatch.setattr(compiler, "_compile", lambda *args: (built.append(args), compile_(*args))[1])

    def make(block):
        kernel = gpulab.Kernel("__global__ void f() {}", "f")
        return lambda: kernel.signature.name

    assert len(tune(make, {"block": [32, 64, 128]}, workers=3, budget=0.01).timings) == 3 and len(built) == 1


def failing(clock, error, after):
    """The fastest point, n=1, raises after so many calls."""

    def make(n):
        calls = iter(range(10**9))

        def work():
            if n == 1 and next(calls) >= after:
                raise error
            return clock.work(1e-3 * n, 7)()

        return work

    return make


@pytest.mark.parametrize("order", [[1, 2, 3, 4], [4, 2, 1, 3]])
@pytest.mark.parametrize("after", [0, 1, 2, 5, 23, 30, 60])
def test_a_point_that_raises_at_any_stage_is_skipped(clock, after, order):
    found = tune(failing(clock, OSError("no\nmore"), after), {"n": order}, workers=1)
    assert (found.best, found.skipped) == ({"n": 2}, {"n=1": "OSError: no"})


def test_when_every_leader_fails_late_the_next_ones_race(clock):
    last_made = []

    def make(n):
        last_made.append(n)
        return lambda: clock.work(1e-3 * n, 1 // (n > 14 or 20 not in last_made))()

    assert tune(make, {"n": range(1, 21)}, workers=1).best == {"n": 15}


def test_points_that_each_need_most_of_the_memory_are_not_lost(clock):
    alive = weakref.WeakSet()

    def make(n):
        if len(alive) >= 3:
            raise MemoryError
        alive.add(work := clock.work(1e-3 * (30 - n), 7))
        return work

    found = tune(make, {"n": range(20)}, workers=1)
    assert found.best == {"n": 19} and not found.skipped


@pytest.mark.parametrize("after", [0, 1, 3, 100])
def test_after_a_fault_the_measurements_are_kept_and_the_point_is_named(clock, after):
    found = tune(failing(clock, DeviceFaultError("Crashed."), after), {"n": [3, 2, 1, 4]}, workers=1)
    assert (found.fault, found.best, found.race) == ({"n": 1}, {"n": 2}, None)
    assert found.timings["n=3"].seconds == pytest.approx(3e-3)
    assert list(found.frame.status) == ["slower", "best", "fault", "slower" if after == 100 else "not run"]
    assert str(found).startswith("The GPU crashed at n=1") and "no race has confirmed" in found.verdict


def test_a_fault_at_the_first_point_still_shows(clock):
    found = tune(failing(clock, DeviceFaultError("Crashed."), 0), {"n": [1, 2]})
    assert found.best is None and "1 point not run" in found._repr_html_() and "crashed" in found.plot().get_label()


def test_a_space_in_which_nothing_works_says_why():
    with pytest.raises(InputError, match=r"(?s)No point.*n=1: TypeError.*'n'") as caught:
        tune(lambda m: m, {"n": [1, 2]})
    assert isinstance(caught.value.__cause__, TypeError)
    with pytest.raises(InputError, match="What make returns must be a function, not int"):
        tune(lambda n: n, {"n": [1, 2]})


@pytest.mark.parametrize(
    ("space", "options", "words"),
    [
        ({}, {}, "space is"),
        ([1, 2], {}, "space is"),
        (None, {}, "space is"),
        ({"n": 3}, {}, r"space\['n'\] is 3"),
        ({"n": "ab"}, {}, "Give a list"),
        ({"n": []}, {}, "one or more"),
        ([{"n": 1}, {"m": 1}], {}, "same names"),
        ({"n": range(1000), "m": range(1000)}, {}, "1,000,000 points"),
        ({"n": [1]}, {"workers": 0}, "workers is"),
        ({"n": [1]}, {"budget": -1}, "budget is"),
        ({"n": [1]}, {"reference": 1, "check": False}, "Leave one"),
        ({"n": [1]}, {"reference": object()}, "cannot be compared"),
    ],
)
def test_bad_input_is_refused(space, options, words):
    with pytest.raises(InputError, match=words):
        tune(lambda n: int, space, **options)


def test_a_space_may_be_a_table_and_hold_any_values(clock):
    table = pd.DataFrame({"n": [2, 1, 2], "x": [0.5, 0.5, 0.5]})
    found = tune(lambda n, x: clock.work(n), table)
    assert found.best == {"n": 1, "x": 0.5} and len(found.frame) == 2
    choices = [clock.work(2), clock.work(1)]
    found = tune(lambda f, block, kind: f, {"f": choices, "block": [(32, 8)], "kind": [np.float32]})
    assert found.best == {"f": choices[1], "block": (32, 8), "kind": np.float32}
    assert decode(encode(found)).best == {"f": "simulated", "block": (32, 8), "kind": "float32"}
    assert found.plot().axes[0].get_xlabel() == "f"


@pytest.fixture
def found(clock):
    def make(tile, status):
        return clock.work(1e-3 * (1 + abs(math.log2(tile / 16)) + len(status)), 64 // (64 - tile) and tile != 8)

    return tune(make, {"tile": [4, 8, 16, 32, 64], "status": ["a", "<b>"]}, True)


def test_the_result_shows_the_space(found):
    assert found.verdict == (
        "tile=16, status=a is the fastest of 6 points, at 2.00 ms. In a fresh race it is 1.50x as fast as "
        "tile=32, status=a. Skipped: 2 with a wrong result and 2 that failed."
    )
    assert "tile=64, status=a and 1 more: ZeroDivisionError" in str(found) and "<b></td>" not in found._repr_html_()
    own = found.frame.query("point_status == 'a'")
    assert list(own.status) == ["slower", "wrong", "best", "finalist", "failed"]
    assert list(own.relative) == pytest.approx([2, math.nan, 1, 1.5, math.nan], nan_ok=True)
    by_tile, _ = found.plot().axes
    assert list(by_tile.lines[1].get_ydata()) == pytest.approx([2, 1, 1.5])


def test_the_result_survives_a_record(found, tmp_path, monkeypatch):
    again = decode(json.loads(json.dumps(encode(found), allow_nan=False)))
    assert str(again) == str(found) and again.best == found.best
    pd.testing.assert_frame_equal(again.frame, found.frame)
    assert "Recorded on X." in str(decode(encode(found), ("Recorded on X.",)))
    monkeypatch.setenv(RECORD_VARIABLE, str(tmp_path / "record.json"))
    gpulab.record(found, verdict=found.verdict, figure=found.plot(), tables={"space": found.frame})
    assert [each.contender for each in load_record(tmp_path / "record.json").timings] == list(found.timings)

import threading

import pytest

import gpulab
from gpulab.errors import InputError
from gpulab.timing.phases import phase


def test_every_moment_is_booked_once(clock):
    with gpulab.phases(device="cpu", name="mine", workload={"n": 1}) as p:
        clock.spend(1)
        for _ in range(2):
            with p.phase("fit"):
                clock.spend(2)
                with phase("assign"):
                    clock.spend(4)
        clock.spend(8)
    clock.spend(100)
    assert list(p.seconds.items()) == [("fit", 4), ("fit/assign", 8), ("other", 9)]
    assert p.wall == 21
    timing = p.timings["fit/assign"]
    assert (timing.contender, timing.workload, timing.wall) == ("mine", {"n": 1, "phase": "fit/assign"}, 8)


def test_an_exception_keeps_what_was_measured_and_closes_the_block(clock):
    with pytest.raises(KeyError), gpulab.phases(device="cpu") as p, p.phase("load"):
        clock.spend(3)
        raise KeyError
    with phase("later"):
        clock.spend(5)
    assert p.seconds == {"load": 3, "other": 0}


def test_marks_go_to_the_innermost_block_of_their_own_thread(clock):
    def elsewhere():
        with phase("thread"):
            pass

    with gpulab.phases(device="cpu") as outer:
        with gpulab.phases(device="cpu") as inner, phase("in"):
            clock.spend(1)
        with phase("out"):
            thread = threading.Thread(target=elsewhere)
            thread.start()
            thread.join()
    assert (inner.seconds, outer.seconds) == ({"in": 1, "other": 0}, {"out": 0, "other": 1})


def test_a_mark_outside_any_block_reads_no_clock(monkeypatch):
    readings = []
    monkeypatch.setattr("gpulab.timing.phases.perf_counter", lambda: readings.append(1))
    with phase("unwatched"):
        pass
    assert not readings


def test_misuse_is_explained():
    with gpulab.phases(device="cpu") as p, pytest.raises(InputError, match="Give it a name"), p.phase(""):
        pass
    with pytest.raises(InputError, match="Move it inside"), p.phase("late"):
        pass

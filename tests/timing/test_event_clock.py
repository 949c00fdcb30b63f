"""How readings become GPU time, on a model of a GPU."""

from types import SimpleNamespace

import pytest

from gpulab.timing import events
from gpulab.timing.events import EventClock, Reading

IDLE = Reading(span=2e-6, tail=8e-6, queued=True)


def run(*, host=10e-6, default=0.0, side=0.0, obstacle=""):
    """A call that spends `host` seconds and then queues the given work."""

    def read(contender, hold):
        hold *= not obstacle
        queued_at = max(host - hold, 0)  # All times are from the end of the hold.
        end = queued_at + default + IDLE.span
        finished = max(end, queued_at + side)
        return Reading(end, finished - end + IDLE.tail, host < hold)

    stopwatch = SimpleNamespace(idle=IDLE, read=read, obstacle=obstacle)
    clock = EventClock(SimpleNamespace(quickest_return=host), stopwatch)
    seconds = clock.sample()
    assert clock.sample() == seconds
    return seconds, clock.notes(seconds)


def test_launch_time_is_left_out():
    assert run(host=400e-6, default=1e-3) == (pytest.approx(1.002e-3), [events.QUEUED])


def test_a_long_stay_on_the_host_is_included_and_declared():
    assert run(host=20e-3, default=1e-3) == (pytest.approx(21.002e-3), [events.HOST_PACED])


def test_work_that_is_all_on_other_streams_is_never_near_zero():
    assert run(side=50e-6) == (pytest.approx(60e-6), [events.UNSEEN])


def test_another_stream_that_outlasts_the_default_one_is_included():
    assert run(default=5e-6, side=1e-3) == (pytest.approx(1e-3), [events.OTHER_STREAMS])


def test_short_work_mentions_the_cost_of_the_events():
    assert "at least 2.00 µs" in run(default=5e-6)[1][1]


@pytest.mark.parametrize("obstacle", [events.NO_COMPILER, events.OLD_DRIVER])
def test_without_a_hold_the_launch_is_included_and_declared(obstacle):
    assert run(default=1e-3, obstacle=obstacle) == (pytest.approx(1.012e-3), [events.HOST_PACED, obstacle])

"""How readings become GPU time, on a model of a GPU."""

from types import SimpleNamespace

import pytest

from gpulab.timing import events
from gpulab.timing.events import EventClock, Reading

IDLE = Reading(span=2e-6, tail=8e-6, queued=True)


def run(*, host=10e-6, default=0.0, side_kernel=0.0, side_copy=0.0, can_hold=True):
    """A call that spends `host` seconds and then queues the given work."""

    def read(contender, hold):
        hold *= can_hold
        queued_at = max(host - hold, 0)  # All times are from the end of the hold.
        end = queued_at + default + IDLE.span
        finished = max(end, queued_at + side_kernel, host - hold + side_copy)
        return Reading(end, finished - end + IDLE.tail, host < hold)

    stopwatch = SimpleNamespace(idle=IDLE, read=read, can_hold=can_hold)
    clock = EventClock(SimpleNamespace(quickest_return=host), stopwatch)
    seconds = clock.sample()
    assert clock.sample() == seconds
    return seconds, clock.notes(seconds)


def test_launch_time_is_left_out():
    assert run(host=400e-6, default=1e-3) == (pytest.approx(1.002e-3), [events.QUEUED])


def test_a_long_stay_on_the_host_is_included_and_declared():
    assert run(host=20e-3, default=1e-3) == (pytest.approx(21.002e-3), [events.HOST_PACED])


@pytest.mark.parametrize("work", [{"side_kernel": 50e-6}, {"side_copy": 50e-6}])
def test_work_that_is_all_on_other_streams_is_never_near_zero(work):
    assert run(**work) == (pytest.approx(60e-6), [events.UNSEEN])


def test_another_stream_that_outlasts_the_default_one_is_included():
    assert run(default=5e-6, side_kernel=1e-3) == (pytest.approx(1e-3), [events.OTHER_STREAMS])


def test_short_work_mentions_the_events_and_the_host():
    notes = " ".join(run(host=1e-3, default=5e-6)[1])
    assert "at least 2.00 µs" in notes and "longer in the call (1.00 ms)" in notes


def test_without_nvcc_the_launch_is_included_and_declared():
    seconds, notes = run(default=1e-3, can_hold=False)
    assert seconds == pytest.approx(1.012e-3)
    assert notes[0] == events.HOST_PACED and "nvcc" in notes[1]

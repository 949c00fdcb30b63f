"""The choice between traces and events."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest

import gpulab
from gpulab.cuda.activity import Op
from gpulab.errors import InputError, TracingError
from gpulab.timing import gpu_time
from gpulab.timing.contender import Contender
from gpulab.timing.sampling import Budget
from gpulab.trace.trace import Trace

TWO_KERNELS = Trace(9, 1, (Op("kernel", "void ns::b<1>(int)", 1, 3), Op("kernel", "a", 5, 8)))


@pytest.fixture
def sample(monkeypatch):
    """Samples a call whose trace is given, or is an error. Events always read 7 seconds."""
    events = SimpleNamespace(sample=lambda: 7, notes=lambda seconds: [])
    monkeypatch.setattr(gpu_time, "Stopwatch", lambda device: None)
    monkeypatch.setattr(gpu_time, "EventClock", lambda contender, stopwatch: events)

    def run(trace, method):
        def tracing(calls, sustain):
            if isinstance(trace, Exception):
                raise trace
            return nullcontext(SimpleNamespace(trace=lambda contender: trace, warm_up=id))

        monkeypatch.setattr(gpu_time, "tracing", tracing)
        options = SimpleNamespace(method=method, device=None)
        return gpu_time.sample_gpu([Contender("f", int, int)], options, Budget(1e-9))["f"]

    return run


def test_a_trace_gives_busy_time_and_names_the_kernels(sample):
    assert sample(TWO_KERNELS, "auto") == ([5], "trace", [gpu_time.BUSY], ("a", "b"))


def test_events_can_be_asked_for(sample):
    assert sample(TWO_KERNELS, "events") == ([7], "events", [], ())


@pytest.mark.parametrize(("trace", "why"), [(TracingError("It is empty."), "empty"), (Trace(1, 1, repeats=3), "holds")])
def test_without_a_whole_trace_events_step_in_unless_a_trace_was_demanded(sample, trace, why):
    result = sample(trace, "auto")
    assert result[:2] == ([7], "events") and why in result.notes[0]
    with pytest.raises(TracingError, match=why):
        sample(trace, "trace")


@pytest.mark.parametrize(
    ("obstacle", "empty", "expected"),
    [("", False, (7, "events", 0)), ("old", False, (5, "trace", 1)), ("old", True, (7, "events", 0))],
)
def test_ranking_takes_traces_only_where_events_have_no_hold(monkeypatch, obstacle, empty, expected):
    attached = []

    def trace(contender):
        if empty:
            raise TracingError("It is empty.")
        return TWO_KERNELS

    @contextmanager
    def tracing(calls):
        attached.append(calls)
        try:
            yield gpu_time.CallTracer(SimpleNamespace(trace=lambda *_: trace(None)), sustain=False)
        finally:
            attached.pop()

    monkeypatch.setattr(gpu_time, "tracing", tracing)
    monkeypatch.setattr(gpu_time, "NOTHING", contender := Contender("f", int, int))
    monkeypatch.setattr(gpu_time.Stopwatch, "__init__", lambda self, device: setattr(self, "obstacle", obstacle))
    monkeypatch.setattr(gpu_time.EventClock, "sample", lambda self: 7)
    clock = gpu_time.RankingClock(None)
    clock.sampler(contender)
    assert (clock.sampler(contender)(), clock.method, len(attached)) == expected
    clock.release()
    assert not attached


def test_an_unknown_method_is_refused():
    with pytest.raises(InputError, match="'trace' or 'events'"):
        gpulab.measure(int, device="cpu", method="cupti")

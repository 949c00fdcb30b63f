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
    monkeypatch.setattr(gpu_time, "Stopwatch", lambda device, one_stream: None)
    monkeypatch.setattr(gpu_time, "EventClock", lambda contender, stopwatch: events)

    def run(trace, method):
        def tracing(calls, sustain):
            if isinstance(trace, Exception):
                raise trace
            return nullcontext(SimpleNamespace(trace=lambda contender: trace, warm_up=id))

        monkeypatch.setattr(gpu_time, "tracing", tracing)
        options = SimpleNamespace(method=method, device=None, graph=False)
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
    ("obstacle", "traces", "expected"),
    [
        ("", [], (7, "events", 0)),
        ("old", [Trace(1, 1), TWO_KERNELS], (5, "trace", 1)),
        ("old", [TracingError("It is empty.")], (7, "events", 0)),
        ("old", [Trace(1, 1), Trace(1, 1)], (7, "trace", 1)),
        ("old", [Trace(1, 1), TracingError("It holds too little.")], (7, "trace", 1)),
    ],
)
def test_ranking_takes_traces_that_show_work_where_events_have_no_hold(monkeypatch, obstacle, traces, expected):
    attached, coming = [], iter(traces)

    def trace(*_):
        if isinstance(found := next(coming), Exception):
            raise found
        return found

    @contextmanager
    def tracing(calls):
        attached.append(calls)
        try:
            yield gpu_time.CallTracer(SimpleNamespace(trace=trace), sustain=False)
        finally:
            attached.pop()

    monkeypatch.setattr(gpu_time, "tracing", tracing)
    monkeypatch.setattr(gpu_time.cupti, "discard", int)
    monkeypatch.setattr(gpu_time, "NOTHING", contender := Contender("f", int, int))
    monkeypatch.setattr(gpu_time.Stopwatch, "__init__", lambda self, device: setattr(self, "obstacle", obstacle))
    monkeypatch.setattr(gpu_time.EventClock, "sample", lambda self: 7)
    clock = gpu_time.RankingClock(None)
    clock.sampler(contender)
    assert (clock.sampler(contender)(), clock.method, len(attached)) == expected
    clock.close()
    assert not attached


def test_an_unknown_method_is_refused():
    with pytest.raises(InputError, match="'trace' or 'events'"):
        gpulab.measure(int, device="cpu", method="cupti")

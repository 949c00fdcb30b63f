"""GPU time: from traces where CUPTI works, taken under the conditions in which calls are timed, else from events."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from time import perf_counter
from typing import NamedTuple

from gpulab.cuda import cupti
from gpulab.cuda.devices import Device
from gpulab.errors import TracingError
from gpulab.timing.contender import Contender
from gpulab.timing.events import NOTHING, EventClock, Stopwatch
from gpulab.timing.options import Options
from gpulab.timing.sampling import Budget, sample_rounds, settled
from gpulab.timing.statistics import median
from gpulab.trace.names import short_name
from gpulab.trace.trace import Trace
from gpulab.trace.tracer import Tracer, attached

BUSY = "GPU time is the time in which a kernel or a copy ran, on any stream. It leaves out the gaps between them."
NO_WORK = "No kernel or copy ran on the GPU."
NOT_TRACED = "GPU time comes from events, because the call could not be traced."

MOST_NAMES = 20
"""A timing keeps the names of this many kernels, the first in alphabetical order."""
_AFTER_ATTACHING, _BEFORE_EACH = 0.12, 0.05  # Seconds of load.


class CallTracer:
    """With `sustain`, untraced calls fill the pauses between traces, so a throttled GPU stays as slow as it was."""

    def __init__(self, tracer: Tracer, sustain: bool) -> None:
        self._tracer, self._sustain = tracer, sustain

    @property
    def began(self) -> float:
        """When the last traced call began, by `perf_counter`."""
        return self._tracer.began

    def warm_up(self, contender: Contender) -> None:
        """Attaching has let the GPU rest."""
        self._load(contender, _AFTER_ATTACHING)

    def trace(self, contender: Contender, around: AbstractContextManager[object] | None = None) -> Trace:
        self._load(contender, _BEFORE_EACH)
        contender.prepare()
        return self._tracer.trace(contender.call, contender.wait, around)

    def _load(self, contender: Contender, seconds: float) -> None:
        deadline = perf_counter() + seconds
        while self._sustain and perf_counter() + contender.quickest / 2 < deadline:
            contender.timed_call()


@contextmanager
def tracing(*, calls: bool, sustain: bool = False) -> Iterator[CallTracer]:
    with attached(calls=calls) as tracer:
        yield CallTracer(tracer, sustain)


class GpuSamples(NamedTuple):
    seconds: list[float]
    method: str
    notes: list[str]
    kernels: tuple[str, ...] = ()


def sample_gpu(
    contenders: Sequence[Contender], options: Options, budget: Budget, *, sustain: bool = False
) -> dict[str, GpuSamples]:
    """Sample all the contenders by one method, so that their times can be compared. `sustain` is the tracer's."""
    why = []
    if options.method != "events":
        try:
            with tracing(calls=False, sustain=sustain) as tracer:
                traced = {each.name: _TraceClock(each, tracer) for each in contenders}
                tracer.warm_up(contenders[0])
                taken = settled(sample_rounds({name: each.sample for name, each in traced.items()}, **budget._asdict()))
            return {name: each.result(taken[name]) for name, each in traced.items()}
        except TracingError as error:
            if options.method == "trace":
                raise
            why = [f"{NOT_TRACED} {error}"]
    stopwatch = Stopwatch(options.device, one_stream=options.graph)
    clocks = {each.name: EventClock(each, stopwatch) for each in contenders}
    taken = settled(sample_rounds({name: each.sample for name, each in clocks.items()}, **budget._asdict()))
    return {name: GpuSamples(times, "events", clocks[name].notes(median(times)) + why) for name, times in taken.items()}


class RankingClock:
    """For many contenders in turn. Events cost least, but without a hold they would rank by the host's time."""

    def __init__(self, device: Device) -> None:
        self._device, self._attachment = device, ExitStack()
        self._stopwatch: Stopwatch | None = None
        self._tracer: CallTracer | None = None

    @property
    def method(self) -> str:
        return "trace" if self._tracer else "events"

    def sampler(self, contender: Contender) -> Callable[[], float]:
        if self._stopwatch is None:
            self._stopwatch = Stopwatch(self._device)
            self._tracer = self._attached() if self._stopwatch.obstacle else None
        by_events = EventClock(contender, self._stopwatch).sample
        if self._tracer is None:
            return by_events
        cupti.discard()  # Untraced calls have left records.
        by_trace = _TraceClock(contender, self._tracer).sample

        def sample() -> float:
            """A call that leaves the GPU alone is charged its host time, and one too long to trace its span."""
            try:
                return by_trace() or by_events()
            except TracingError:
                return by_events()

        return sample

    def close(self) -> None:
        """Let CUPTI go, until the next sampler."""
        self._stopwatch = self._tracer = None
        self._attachment.close()

    def _attached(self) -> CallTracer | None:
        with suppress(TracingError), ExitStack() as attachment:
            tracer = attachment.enter_context(tracing(calls=False))
            tracer.trace(NOTHING)  # Some machines' traces are empty.
            self._attachment = attachment.pop_all()
            return tracer
        return None


class _TraceClock:
    def __init__(self, contender: Contender, tracer: CallTracer) -> None:
        self._contender, self._tracer = contender, tracer
        self._last = Trace(0, 0)

    def sample(self) -> float:
        trace = self._tracer.trace(self._contender)
        if trace.repeats > 1:
            raise TracingError("It launches more kernels than a trace holds.")
        self._last = trace
        return trace.busy

    def result(self, seconds: list[float]) -> GpuSamples:
        return GpuSamples(seconds, "trace", [BUSY if any(seconds) else NO_WORK], kernel_names(self._last))


def kernel_names(trace: Trace) -> tuple[str, ...]:
    return tuple(sorted({short_name(op.name) for op in trace.kernels})[:MOST_NAMES])

"""Tracing a contender's calls, under the conditions in which they were timed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from time import perf_counter

from gpulab.timing.contender import Contender
from gpulab.trace.trace import Trace
from gpulab.trace.tracer import Tracer, attached

_AFTER_ATTACHING, _BEFORE_EACH = 0.12, 0.02  # Seconds of load.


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

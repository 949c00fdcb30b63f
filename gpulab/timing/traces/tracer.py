"""Tracing calls, one at a time."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter

import numpy as np

from gpulab.cuda import arrays, context, cupti
from gpulab.errors import TracingError
from gpulab.timing.contender import Contender
from gpulab.timing.traces.trace import Trace, assemble


class Tracer:
    """Traces calls in the current context, while CUPTI is attached."""

    def __init__(self) -> None:
        self._first_reading = _read_clocks()
        self.began = 0.0
        """When the last traced call began, by `perf_counter`."""

    def trace(self, contender: Contender, around: AbstractContextManager[object] | None = None) -> Trace:
        contender.prepare()
        cupti.collect(float)
        context.synchronize()  # Makes CUPTI ask for its next buffer now, not in the middle of the call.
        origin, self.began = _read_clocks()
        with around or nullcontext():
            result = contender.call()
        returned = perf_counter() - self.began
        context.synchronize()
        finished = perf_counter() - self.began
        tick = self._tick()
        records, dropped = cupti.collect(lambda stamp: (stamp - origin) * tick)
        del result  # Only now: freeing it is no part of the call.
        return assemble(records, dropped, returned, finished)

    def _tick(self) -> float:
        """The seconds in one unit of CUPTI's clock."""
        (first_stamp, first), (stamp, now) = self._first_reading, _read_clocks()
        measured = (now - first) / max(stamp - first_stamp, 1)
        return 1e-9 if abs(measured / 1e-9 - 1) < 0.02 else measured


def _read_clocks() -> tuple[int, float]:
    """CUPTI's clock and Python's at one moment, from the least disturbed of three tries."""
    tries = [(perf_counter(), cupti.timestamp(), perf_counter()) for _ in range(3)]
    before, stamp, after = min(tries, key=lambda each: each[2] - each[0])
    return stamp, (before + after) / 2


@contextmanager
def tracing(*, calls: bool) -> Iterator[Tracer]:
    """Attach CUPTI. Raises TracingError if it is unavailable, or fails to see work that is known to have run."""
    word = arrays.empty(1, np.uint32)
    known = Contender("memset", lambda: arrays.fill_bytes(int(word.ptr), 4, 0), context.synchronize)
    with cupti.attached(context.synchronize, calls=calls):
        tracer = Tracer()
        if not tracer.trace(known).ops:
            raise TracingError(
                "CUPTI's trace came back empty. On WSL2, allow access to the GPU's performance counters in the "
                "NVIDIA Control Panel."
            )
        yield tracer

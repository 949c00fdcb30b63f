"""GPU time from CUDA events.

One reading queues, on the default stream: a hold, the `start` event, the call's work, the `end` event. `after` follows
the work of every stream. The hold hides the launches, and a late `after` betrays work on other streams.

An old driver has no such `after`, and lets other streams pass under a hold. There only graphs are held, and the host's
clock times the wait for the other streams.
"""

from collections import Counter
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from gpulab.cuda import context
from gpulab.cuda.devices import Device, attribute
from gpulab.cuda.events import Event, can_order_every_stream
from gpulab.cuda.launch import RawKernel
from gpulab.errors import CompileError
from gpulab.timing.contender import Contender
from gpulab.timing.statistics import median
from gpulab.timing.units import format_seconds

HOLD = RawKernel(Path(__file__).with_name("hold.cu"), "hold")
NOTHING = Contender("nothing", lambda: None, context.synchronize)

_HOLD_BLOCK = 512  # Divides the thread slots of an SM on every GPU.
_SHORTEST_HOLD = 100e-6
_LONGEST_HIDDEN = 5e-3  # A call that keeps the host longer than this gets no hold, which would double its cost.
_LEAST_WORK = 0.75e-6  # No kernel or copy adds less than this to a pair of events.
_TAIL_NOISE = 3e-6  # Gathering idle streams varies by this, or with many by as much as it takes.

QUEUED = "GPU time runs from the first kernel or copy to the last, and leaves out the host's time to launch them."
HOST_PACED = (
    "GPU time includes moments when the GPU waited for the host, because the call synchronizes, keeps the host "
    "busy, or could not be queued in advance. The GPU may be busy for much less."
)
OTHER_STREAMS = "Work ran on other streams, so GPU time runs until all had finished and is good to about 10 µs."
UNSEEN = (
    "Nothing ran on the default stream, so GPU time spans the whole call, host time included. The call uses its own "
    "streams, another GPU, or no GPU."
)
OLD_DRIVER = "Launch time could not be hidden, because that takes driver 555 or later."
NO_COMPILER = "Launch time could not be hidden, because that takes nvcc or NVRTC."


class Reading(NamedTuple):
    span: float
    """From `start` to `end`."""
    tail: float
    """From `end` to `after`."""
    queued: bool
    """Whether the call had returned before the hold ended."""


class Stopwatch:
    """The events and the hold in the current context, and in `idle` what they read around no work at all.

    `one_stream` promises that all work runs on the default stream.
    """

    def __init__(self, device: Device, *, one_stream: bool = False) -> None:
        index = context.current_index()
        self._released, self._start, self._end, self._after = (Event() for _ in range(4))
        self._blocks = device.sm_count * (attribute(index, "MAX_THREADS_PER_MULTIPROCESSOR") // _HOLD_BLOCK)
        self._hertz = attribute(index, "CLOCK_RATE") * 1000
        self._orders = can_order_every_stream()
        self.obstacle = _obstacle_to_holding() if self._orders or one_stream else OLD_DRIVER
        """Why there is no hold, or nothing."""
        readings = [self.read(NOTHING, _SHORTEST_HOLD) for _ in range(9)]
        self.idle = Reading(median([each.span for each in readings]), median([each.tail for each in readings]), True)

    def read(self, contender: Contender, hold: float) -> Reading:
        held = hold > 0 and not self.obstacle
        contender.prepare()
        if held:
            HOLD(self._blocks, _HOLD_BLOCK, round(hold * self._hertz))
        if self._orders:
            self._released.record_before_every_stream()
        self._start.record()
        if not (self._orders or held):  # A copy does not wait its turn on a shared GPU, and could pass `start`.
            self._start.synchronize()
        result = contender.call()
        self._end.record()
        queued = held and not self._start.reached()
        tail = self._tail()
        del result  # Only now: freeing device memory can synchronize.
        return Reading(self._end.seconds_since(self._start), tail, queued)

    def _tail(self) -> float:
        if self._orders:
            self._after.record_after_every_stream()
            self._after.synchronize()
            return self._after.seconds_since(self._end)
        # An event recorded after the wait would also count the turn of any other process on the GPU.
        self._end.synchronize()
        ended = perf_counter()
        context.synchronize()
        return perf_counter() - ended


def _obstacle_to_holding() -> str:
    try:
        HOLD(1, _HOLD_BLOCK, 0)
    except CompileError:
        return NO_COMPILER
    return ""


class EventClock:
    """Samples one contender's GPU time, and says afterwards what the samples include."""

    def __init__(self, contender: Contender, stopwatch: Stopwatch) -> None:
        self._contender, self._stopwatch = contender, stopwatch
        self._unseen = False
        self._kinds: Counter[str] = Counter()

    def sample(self) -> float:
        idle, host = self._stopwatch.idle, self._contender.quickest_return
        hold = 0 if self._unseen or host > _LONGEST_HIDDEN else _SHORTEST_HOLD + 2 * host
        reading = self._stopwatch.read(self._contender, hold)
        if not self._unseen and reading.span < idle.span + _LEAST_WORK:
            # The default stream was empty. A hold would hide a call that uses no GPU, or another one.
            self._unseen = True
            return self.sample()
        if self._unseen or reading.tail > idle.tail + max(idle.tail, _TAIL_NOISE) + 0.01 * reading.span:
            self._kinds[UNSEEN if self._unseen else OTHER_STREAMS] += 1
            return reading.span + max(reading.tail - idle.tail, 0)
        self._kinds[QUEUED if reading.queued else HOST_PACED] += 1
        return reading.span

    def notes(self, seconds: float) -> list[str]:
        """What most samples include, given their median."""
        notes = [self._kinds.most_common(1)[0][0]]
        overhead = self._stopwatch.idle.span
        if overhead > 0.05 * seconds:
            notes.append(f"GPU time includes the events' own cost, at least {format_seconds(overhead)} per call.")
        if self._stopwatch.obstacle:
            notes.append(self._stopwatch.obstacle)
        return notes

"""A trace: plain data, so that everything derived from it can be tested without a GPU."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulab.cuda.activity import Call, Op
from gpulab.trace.calls import END_OF_CALL
from gpulab.trace.spans import length, union


class Range(NamedTuple):
    """A named stretch of the host's time."""

    name: str
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Trace:
    """One call. Times are seconds since it began, and both lists are in order of their start."""

    seconds: float
    """Until the GPU had finished, or until the trace was full."""
    returned: float
    """When the callable returned."""
    ops: tuple[Op, ...] = ()
    calls: tuple[Call, ...] = ()
    repeats: float = 1.0
    """How many times as many records one whole call makes.

    Above 1, the trace holds only a call's beginning. Below 1, it holds several calls, end to end.
    """
    host_lines: dict[str, float] = field(default_factory=dict)
    """The user's lines that kept the host busiest outside CUDA, each with its share of that time."""
    ranges: tuple[Range, ...] = ()
    """Those that matter even without a launch: compiling, compiled regions, loaders, optimizers and annotations."""

    @property
    def steps(self) -> int:
        """How many calls it holds."""
        return max(round(1 / self.repeats), 1)

    @property
    def kernels(self) -> list[Op]:
        return [op for op in self.ops if op.kind == "kernel"]

    @property
    def busy(self) -> float:
        """How long the GPU did anything at all. Work that overlaps counts once.

        A step's work on another stream can begin during the step before, which is no part of this trace's time.
        """
        return length(union((max(op.start, 0.0), op.end) for op in self.ops))


def assemble(records: Iterable[Op | Call], dropped: int, returned: float, finished: float) -> Trace:
    """A trace from CUPTI's records of a call that began at time 0."""
    ordered = sorted(records, key=lambda record: (record.start, -record.end))
    ops = [record for record in ordered if isinstance(record, Op)]
    calls = _outermost([record for record in ordered if isinstance(record, Call) and 0 <= record.start < returned])
    # The GPU's clock is mapped to the host's only to within microseconds, and no work starts before it is asked for.
    asked = {call.id: call.start for call in calls}
    early = max((asked.get(op.call, 0.0) - op.start for op in ops), default=0.0)
    if early > 0:
        ops = [op._replace(start=op.start + early, end=op.end + early) for op in ops]
    last = max((op.end for op in ops), default=0.0)
    if not dropped or not ops:
        return Trace(max(finished, last), returned, tuple(ops), tuple(calls))
    end = min(last, calls[-1].end) if calls else last
    ops = [op._replace(end=min(op.end, end)) for op in ops if op.start < end]
    calls = [call for call in calls if call.end <= end]
    return Trace(end, end, tuple(ops), tuple(calls), (len(ordered) + dropped) / max(len(ops) + len(calls), 1))


def joined(traces: Sequence[Trace], *, waits: bool = True) -> Trace:
    """Whole calls or steps as one trace. With `waits`, gpulab's wait at the end of each becomes a call."""
    if len(traces) == 1:
        return traces[0]
    ops, calls, start = list[Op](), list[Call](), 0.0
    ranges: list[Range] = []
    lines: dict[str, float] = defaultdict(float)
    idle = sum(trace.seconds - trace.busy for trace in traces) or 1
    for number, trace in enumerate(traces, 1):
        ops += (op._replace(start=op.start + start, end=op.end + start) for op in trace.ops)
        for call in trace.calls:  # Several may have their labels from one source.
            statement, invocation = (each and each + (number << 40) for each in (call.statement, call.invocation))
            moved = call._replace(start=call.start + start, end=call.end + start)
            calls.append(moved._replace(statement=statement, invocation=invocation))
        ranges += (Range(each.name, each.start + start, each.end + start) for each in trace.ranges)
        calls += [Call(END_OF_CALL, start + trace.returned, start + trace.seconds, -number)] * waits
        for line, share in trace.host_lines.items():
            lines[line] += share * (trace.seconds - trace.busy) / idle
        start += trace.seconds
    returned = start if waits else start - traces[-1].seconds + traces[-1].returned
    return Trace(start, returned, tuple(ops), tuple(calls), 1 / len(traces), dict(lines), tuple(ranges))


def _outermost(calls: list[Call]) -> list[Call]:
    """Without the driver calls that a runtime call made itself."""
    kept, busy_until = [], dict[int, float]()
    for call in calls:
        if call.end > busy_until.get(call.thread, -1.0):
            kept.append(call)
            busy_until[call.thread] = call.end
    return kept

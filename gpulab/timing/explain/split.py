"""The wall time of a call, split into parts that add up."""

from collections import defaultdict
from itertools import pairwise

from gpulab.cuda.activity import DOWNLOAD, UPLOAD, Call, Op
from gpulab.timing.traces import calls
from gpulab.timing.traces.spans import Span, length, overlap, union, without
from gpulab.timing.traces.trace import Trace

KERNELS, COPIES, ALLOCATION, COMPILATION, IDLE = "kernels", "copies", "allocation", "compilation", "GPU idle"
UNTRACED = "not traced"

BULK_BYTES = 2**16
"""From this size on, a copy's time depends more on its bytes than on its latency."""

_LIBRARY_OVERHEAD = 200e-6
_SLOWEST_MEMCPY = 1e9  # Bytes per second. Host time beyond that is not spent copying.


class Split:
    """Books each moment of a trace to the first part that claims it: kernels, copies, allocation, compilation, idle.

    So a copy call that waits for a kernel is kernel time, and so is any host work that a kernel hides.
    """

    def __init__(self, trace: Trace, wall: float) -> None:
        self.trace = trace
        self.calls = [call for call in trace.calls if calls.role(call) != calls.OTHER]
        """Without the many that only ask for a setting."""
        self.callers = {call.id: call for call in self.calls}
        self._awaited = {call.id for call, then in pairwise(self.calls) if calls.role(then) == calls.WAIT}
        self.queued: dict[int, list[Op]] = defaultdict(list)
        """The work that each call queued, by the call's id."""
        for op in trace.ops:
            self.queued[op.call].append(op)
        claims = {
            KERNELS: union(op for op in trace.ops if op.kind != "copy"),
            COPIES: self.copying([op for op in trace.ops if op.kind == "copy"]),
            ALLOCATION: union(self.with_role(calls.ALLOCATE)),
            COMPILATION: self._compiling(),
            IDLE: [(0.0, trace.seconds)],
        }
        self.spans: dict[str, list[Span]] = {}
        left = claims[IDLE]
        for part, claim in claims.items():
            rest = without(left, claim)
            self.spans[part], left = without(left, rest), rest
        traced = {part: length(spans) * trace.repeats for part, spans in self.spans.items()}
        self.seconds = _fitted(traced, wall, whole=trace.repeats == 1)
        """Each part's share of the untraced wall time."""
        self._scales = {part: self.seconds[part] / (length(spans) or 1) for part, spans in self.spans.items()}

    def with_role(self, role: str) -> list[Call]:
        return [call for call in self.calls if calls.role(call) == role]

    def is_wait(self, call: Call) -> bool:
        """Whether the host could not go on from this call until the GPU had caught up."""
        if calls.role(call) != calls.COPY:
            return calls.role(call) == calls.WAIT
        blocks = "Async" not in call.name or call.id in self._awaited
        return any(op.is_transfer and (blocks or (op.pageable and op.name == DOWNLOAD)) for op in self.queued[call.id])

    def staging(self, op: Op) -> Span | None:
        """When the host moved a large copy's pageable data through a pinned buffer: the driver's, or a library's."""
        call = self.callers.get(op.call)
        if not call or op.nbytes < BULK_BYTES:
            return None
        if op.pageable:
            return call.start, call.end
        if op.name == UPLOAD and call.lead > max(op.seconds / 2, _LIBRARY_OVERHEAD):
            return call.start - min(call.lead, op.nbytes / _SLOWEST_MEMCPY), call.end
        return None

    def copying(self, copies: list[Op]) -> list[Span]:
        """When these copies ran, or were being staged."""
        return union([*copies, *filter(None, map(self.staging, copies))])

    def cost(self, spans: list[Span], part: str) -> float:
        """The seconds of wall time that `part` has within these spans of the trace."""
        return self.scaled(overlap(spans, self.spans[part]), part)

    def scaled(self, seconds: float, part: str) -> float:
        """Seconds of one part of the trace, as seconds of wall time."""
        return seconds * self._scales[part]

    def line_of(self, op: Op) -> str:
        return self.callers[op.call].line if op.call in self.callers else ""

    def _compiling(self) -> list[Span]:
        """Compilers run on the host, unseen. What shows is the module that is loaded after a silence."""
        spans, quiet_since = [], 0.0
        for call in self.calls:
            if calls.role(call) == calls.LOAD:
                spans.append((call.start if "Unload" in call.name else min(quiet_since, call.start), call.end))
            quiet_since = max(quiet_since, call.end)
        return union(spans)


def _fitted(traced: dict[str, float], wall: float, *, whole: bool) -> dict[str, float]:
    """Tracing slows the host and not the GPU, so the excess comes out of idle time first and the GPU's time last."""
    parts, excess = dict(traced), sum(traced.values()) - wall
    if excess < 0:
        return (
            {part: each * wall / (wall + excess) for part, each in parts.items()}
            if whole
            else parts | {UNTRACED: -excess}
        )
    for group in ((IDLE,), (ALLOCATION, COMPILATION), (COPIES,), (KERNELS,)):
        total = sum(parts[part] for part in group)
        taken = min(excess, total)
        parts |= {part: parts[part] * (1 - taken / total) for part in group if total}
        excess -= taken
    return parts

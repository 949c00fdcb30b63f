"""A trace's kernels and copies, added up."""

from collections import defaultdict
from dataclasses import dataclass

from gpulab.cuda.activity import Op
from gpulab.trace.names import short_name
from gpulab.trace.trace import Trace


@dataclass(frozen=True)
class KernelTotal:
    name: str
    launches: float
    """Per call, so a fraction for a kernel that only some calls launch."""
    seconds: float


@dataclass(frozen=True)
class CopyTotal:
    direction: str
    memory: str
    """The host's side: "pinned" or "pageable". Empty for a copy that does not cross to the host."""
    copies: float
    nbytes: int
    seconds: float
    ceiling: float | None
    """The measured bytes per second of a large pinned copy in that direction."""

    @property
    def rate(self) -> float:
        return self.nbytes / self.seconds if self.seconds else 0.0


def kernel_totals(trace: Trace) -> list[KernelTotal]:
    """Longest first."""
    groups: dict[str, list[Op]] = defaultdict(list)
    for op in trace.kernels:
        groups[short_name(op.name)].append(op)
    sums = {name: _scaled(ops, trace) for name, ops in groups.items()}
    totals = (KernelTotal(name, count, seconds) for name, (count, _, seconds) in sums.items())
    return sorted(totals, key=lambda total: -total.seconds)


def copy_totals(trace: Trace, ceilings: dict[str, float]) -> list[CopyTotal]:
    """Longest first."""
    groups: dict[tuple[str, str], list[Op]] = defaultdict(list)
    for op in trace.ops:
        if op.kind == "copy":
            groups[op.name, "" if not op.is_transfer else "pageable" if op.pageable else "pinned"].append(op)
    totals = (CopyTotal(way, host, *_scaled(ops, trace), ceilings.get(way)) for (way, host), ops in groups.items())
    return sorted(totals, key=lambda total: -total.seconds)


def _scaled(ops: list[Op], trace: Trace) -> tuple[float, int, float]:
    """The count, bytes and seconds of some ops, for one whole call."""
    scale = trace.repeats
    count = len(ops) / trace.steps if len(ops) % trace.steps else round(len(ops) * scale)
    return count, round(sum(op.nbytes for op in ops) * scale), sum(op.seconds for op in ops) * scale

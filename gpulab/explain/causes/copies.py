"""Causes in copies between the host and the GPU, and from GPU to GPU."""

from gpulab.cuda.activity import DOWNLOAD, UPLOAD, Op
from gpulab.explain.causes.kernels import COLLECTIVE, lines_of, longest, named
from gpulab.explain.finding import Estimate, at_lines
from gpulab.explain.observation import Observation
from gpulab.explain.split import COPIES, KERNELS, Split
from gpulab.timing.units import format_bytes, format_rate, format_seconds
from gpulab.trace.spans import length, union, without


def transfers(seen: Observation, split: Split) -> Estimate | None:
    copies = _bulk(split)
    if not copies:
        return None
    seconds = split.cost(split.copying(copies), COPIES)
    up, down = (sum(op.nbytes for op in copies if op.name == way) * split.trace.repeats for way in (UPLOAD, DOWNLOAD))
    moved = " and ".join(
        f"{format_bytes(size)} went {way}" for size, way in ((up, "to the GPU"), (down, "to the host")) if size
    )
    evidence = f"No kernel ran for {format_seconds(seconds)} while {moved}, in {_count(copies, split)}."
    # Data that goes one way only is the call's input or its result, and pinning it is the nearer fix.
    if not (up and down) and (pageable := pageable_memory(seen, split)):
        seconds -= pageable.seconds
        evidence += f" Even from pinned memory that would take {format_seconds(seconds)}."
    return Estimate(seconds, evidence + at_lines((split.line_of(op), op.seconds) for op in copies))


def pageable_memory(seen: Observation, split: Split) -> Estimate | None:
    copies = [op for op in _bulk(split) if split.staging(op) and op.name in seen.ceilings]
    if not copies:
        return None
    spans, nbytes = split.copying(copies), sum(op.nbytes for op in copies)
    exposed, pinned = split.cost(spans, COPIES), sum(op.nbytes / seen.ceilings[op.name] for op in copies)
    taken = length(without(spans, split.spans[KERNELS])) or length(spans)
    return Estimate(
        max(exposed - pinned * split.trace.repeats, 0),
        f"{format_bytes(nbytes * split.trace.repeats)} of pageable memory moved at {format_rate(nbytes / taken, 'B')}, "
        f"in {_count(copies, split)}. Pinned memory would reach about {format_rate(nbytes / pinned, 'B')}."
        + at_lines((split.line_of(op), op.seconds) for op in copies),
    )


def communication(seen: Observation, split: Split) -> Estimate | None:
    collectives = [op for op in split.trace.kernels if named(op.name, COLLECTIVE)]
    if not collectives:
        return None
    spans, computing = union(collectives), union(set(split.trace.kernels) - set(collectives))
    exposed = split.cost(without(spans, computing), KERNELS)
    return Estimate(
        exposed,
        f"NCCL runs for {format_seconds(split.cost(spans, KERNELS))}, led by `{longest(collectives)}`, and for "
        f"{format_seconds(exposed)} of that nothing is computed. This includes waiting for the slowest GPU."
        + lines_of(collectives, split),
    )


def _bulk(split: Split) -> list[Op]:
    return [op for op in split.trace.ops if op.is_bulk and op.seconds]


def _count(copies: list[Op], split: Split) -> str:
    return split.count(len(copies), "copy", "copies")

"""What a diagnosis says beside its findings: where the time goes, what to look at next, and what only seems slow."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from gpulab.cuda.activity import DOWNLOAD, Op
from gpulab.explain.causes.kernels import PRODUCT, lines_of, longest, named, shapes_of
from gpulab.explain.causes.loads import NEAR, judge, roofline
from gpulab.explain.finding import at_lines
from gpulab.explain.observation import Observation
from gpulab.explain.split import COPIES, KERNELS, Split
from gpulab.timing.ceilings import ARITHMETIC
from gpulab.timing.units import format_rate, format_seconds, format_share
from gpulab.trace.spans import union

_MATRIX_PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")
_BESIDE_PRODUCTS = r"batchnorm|\bbn_[fb]w|pooling|nchwToNhwc|nhwcToNchw"  # Also cuDNN's.
_MUCH = 0.25  # Of the kernels' time.


def outlook(seen: Observation, split: Split) -> str:
    """For a call in which no cause was found."""
    if not split.trace.ops:
        return "It runs on the CPU alone, and is over before a GPU could have helped."
    part, seconds = max(split.seconds.items(), key=lambda item: item[1])
    share = format_share(seconds / seen.wall)
    if part == COPIES:
        return f"Copies take {share} of it, so only moving fewer bytes would help."
    if part != KERNELS:
        line = at_lines(split.trace.host_lines.items())
        return f"The largest part is {part}, at {share}. A Python profiler shows what the host does then.{line}"
    kernels = [op for op in split.trace.ops if op.kind != "copy"]
    products = [op for op in kernels if named(op.name, PRODUCT) and not named(op.name, _BESIDE_PRODUCTS)]
    in_products = split.cost(union(products), KERNELS)
    led = products if in_products > seconds / 2 else kernels
    most = f"matrix products and convolutions for {format_share(in_products / seen.wall)}, " * (led is products)
    return (
        f"Kernels run for {share} of it, {most}led by `{longest(led)}`.{lines_of(led, split)} {_ceiling(seen, split)}"
    )


def _ceiling(seen: Observation, split: Split) -> str:
    seconds, flops, what = split.seconds[KERNELS], seen.flops, "They reach"
    inside = judge(roofline(seen)[0]) if seen.counted else ""
    counted = {op: n for op in split.trace.kernels if (n := product_flops(op))}
    if not (flops or seen.nbytes) and (in_products := split.cost(union(counted), KERNELS)) > _MUCH * seconds:
        launches = Counter((op.shapes, op.name) for op in counted)  # One product may take several kernels.
        flops = sum({op.shapes: n * launches[op.shapes, op.name] for op, n in counted.items()}.values())
        what = f"The matrix products take {format_share(in_products / seen.wall)} and reach"
        seconds = sum(op.seconds for op in counted)
    rates = [(seen.nbytes / seconds, "B", "memory")] if seen.nbytes and "memory" in seen.ceilings else []
    if flops and (units := [kind for kind in ARITHMETIC if seen.ceilings.get(kind, 0) >= flops / seconds]):
        rates.append((flops / seconds, "FLOP", min(units, key=seen.ceilings.__getitem__)))
    if not rates:
        return (
            inside
            or "Nsight Compute shows how near that is to this GPU's ceilings. Declaring `flops=` or `nbytes=` does too."
        )
    rate, unit, kind = max(rates, key=lambda each: each[0] / seen.ceilings[each[2]])
    share = rate / seen.ceilings[kind]
    reached = f"{what} {format_rate(rate, unit)}, {format_share(share)} of the {kind} ceiling"
    if share >= NEAR:
        return f"{reached}, so only less work or fewer bits would help."
    return f"{reached}. {inside}" if inside else f"{reached}, so look inside it with Nsight Compute."


def product_flops(op: Op) -> float:
    """The operations of the matrix product that launched a kernel, where its shapes are known. Otherwise 0."""
    if op.operator not in _MATRIX_PRODUCTS or not named(op.name, PRODUCT) or len(shapes := shapes_of(op)) < 2:
        return 0
    return 2.0 * prod(shapes[-2]) * shapes[-1][-1]


def waits(seen: Observation, split: Split) -> Iterator[str]:
    """A note if a timer around one line would blame it for the kernels before it."""
    reads = [call for call in split.calls if split.is_wait(call)]
    copies = [op for op in split.trace.ops if op.name == DOWNLOAD]
    waited = split.cost(union(reads), KERNELS)
    if copies and waited > max(seen.wall / 4, 5 * (copying := split.cost(union(copies), COPIES))):
        yield (
            f"A read such as `.item()`, `.cpu()` or `.get()` seems to take {format_seconds(waited + copying)}, "
            f"but it only waits for the kernels before it. The copying takes {format_seconds(copying)}."
            + at_lines((call.line, call.seconds) for call in reads)
        )

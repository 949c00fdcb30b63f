"""Causes outside kernels and copies: a host that leaves the GPU idle, and a GPU that is throttled or shared."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from gpulab.cuda.activity import Op
from gpulab.explain.finding import Estimate, at_lines
from gpulab.explain.fixes import LIBRARYS_LOOP, LOADER, MANY_OPERATORS, PYTHON_LOOP
from gpulab.explain.observation import Observation
from gpulab.explain.split import ALLOCATION, IDLE, KERNELS, Split
from gpulab.timing.units import format_count, format_seconds, format_share
from gpulab.trace import calls
from gpulab.trace.spans import Span, union, without

TINY_KERNEL = 10e-6
"""About what one launch from Python costs."""

_LOOPING = re.compile(r"aten::_?(linalg_|svd|qr|geqrf|lu|cholesky|inverse|pinverse|matrix_exp|lstm|gru|rnn_|conv)")
_MANY = 10
_LONG_GAP = 200e-6  # No library needs this long between two launches, so the host is doing something else.
_SMALL_CALL = 500e-6
_USUAL_UNDER_LOAD = 0.6  # Any GPU at full stretch meets its power cap, and keeps more than this share of its clock.


def no_gpu_work(seen: Observation, split: Split) -> Estimate | None:
    if split.trace.ops or seen.wall < _LONG_GAP:
        return None
    return Estimate(seen.wall, "The trace works, and shows no kernel and no copy: the whole call runs on the CPU.")


def too_small(seen: Observation, split: Split | None) -> Estimate | None:
    if not split or seen.wall > _SMALL_CALL or (seen.cpu and seen.cpu.seconds > seen.wall):
        return None
    ops = split.trace.ops
    kernels = len(split.trace.kernels) / split.trace.steps
    if kernels >= _MANY or not all(map(_is_tiny, ops)) or split.seconds[KERNELS] > seen.wall / 2:
        return None
    return Estimate(
        seen.wall - (seen.cpu.seconds if seen.cpu else split.seconds[KERNELS]),
        f"Kernels run for {format_seconds(split.seconds[KERNELS])} of {format_seconds(seen.wall)}. The rest is the "
        "fixed cost of reaching the GPU and hearing back.",
    )


def allocations(seen: Observation, split: Split) -> Estimate | None:
    made = split.with_role(calls.ALLOCATE)
    return Estimate(
        split.seconds[ALLOCATION],
        f"The GPU sat idle through {split.count(len(made), 'call')} that allocate or free "
        f"memory ({', '.join(sorted({call.name for call in made}))})."
        + at_lines((call.line, call.seconds) for call in made),
    )


def tiny_launches(seen: Observation, split: Split) -> Estimate | None:
    runs = _tiny_pairs(split)
    if len(runs) / split.trace.steps < _MANY - 1:
        return None
    tiny = sorted({op for pair in runs for op in pair}, key=lambda op: op.seconds)
    gaps = without(union((first.end, second.start) for first, second in runs), _host_gaps(split))
    variant, whose = _whose_loop(tiny, split)
    return Estimate(
        split.cost(gaps, IDLE) + split.cost(union(tiny), KERNELS) / 2,
        f"{split.count(len(tiny), 'launch', 'launches')} typically keep the GPU busy for "
        f"{format_seconds(tiny[len(tiny) // 2].seconds)} each, which is less than it takes to make one.{whose}"
        + at_lines((split.line_of(op), 1) for op in tiny),
        (variant,),
    )


def _whose_loop(tiny: list[Op], split: Split) -> tuple[str, str]:
    """Which fix applies, and a sentence if the loop is not the user's own."""
    made = [split.callers[op.call] for op in tiny]
    outermost = Counter(next((name for name in op.ranges if name.startswith("aten::")), "") for op in tiny)
    operator, count = outermost.most_common(1)[0]
    if count > len(tiny) / 2 and _LOOPING.match(operator) and _crowd(x.invocation or x.statement for x in made):
        return LIBRARYS_LOOP, f" The loop is inside `{operator}`."
    if not _crowd(call.statement for call in made):
        return PYTHON_LOOP, ""
    if count > len(tiny) / 2 and not operator:
        return LIBRARYS_LOOP, " The loop is inside a library or compiled code: one line of yours makes most of them."
    return MANY_OPERATORS, ""


def _crowd(origins: Iterable[int]) -> bool:
    """Whether most launches share their origin with many others. 0 is an unknown one."""
    counts = Counter(origins)
    return sum(count for origin, count in counts.items() if origin and count >= _MANY) > counts.total() / 2


def host_bound(seen: Observation, split: Split) -> Estimate | None:
    seconds = split.cost(union([*_host_gaps(split), *_late_launches(split)]), IDLE)
    return Estimate(
        seconds,
        f"For {format_share(seconds / seen.wall)} of the call the GPU had nothing to do, because the host was busy "
        f"outside CUDA.{at_lines(split.trace.host_lines.items())}",
        (LOADER,) if any("DataLoader" in each.name for each in split.trace.ranges) else (),
    )


def throttled(seen: Observation) -> Estimate | None:
    reasons, now, most = (seen.clocks.get(name) for name in ("throttled", "sm_mhz", "max_sm_mhz"))
    if not (reasons and now and most and seen.gpu) or (reasons == "power cap" and now / most > _USUAL_UNDER_LOAD):
        return None
    return Estimate(seen.gpu * (1 - now / most), f"The GPU ran at {now} of {most} MHz, held down by: {reasons}.")


def shared_gpu(seen: Observation) -> Estimate | None:
    if not seen.other_processes:
        return None
    # The GPU takes turns between processes, so a neighbour that is always busy gets half of the time.
    return Estimate(
        seen.wall * seen.others_load / (1 + seen.others_load),
        f"{format_count(seen.other_processes, 'other process', 'other processes')} kept this GPU "
        f"{format_share(seen.others_load)} busy while your code was not running.",
    )


def _is_tiny(op: Op) -> bool:
    return op.seconds <= TINY_KERNEL or (op.is_transfer and not op.is_bulk)


def _host_gaps(split: Split) -> list[Span]:
    """Long stretches of the call without any use of CUDA."""
    quiet = without([(0.0, split.trace.returned)], union(split.calls))
    return [(start, end) for start, end in quiet if end - start > _LONG_GAP]


def _back_to_back(split: Split) -> list[tuple[Op, Op]]:
    """Neighbouring pieces of work, from separate calls that have no wait between them."""
    waits = split.waits_before
    return [
        (first, second)
        for first, second in pairwise(op for op in split.trace.ops if op.call in waits)
        if first.call != second.call
        and waits[first.call] == waits[second.call] + split.is_wait(split.callers[second.call])
    ]


def _tiny_pairs(split: Split) -> list[tuple[Op, Op]]:
    return [pair for pair in _back_to_back(split) if all(map(_is_tiny, pair))]


def _late_launches(split: Split) -> list[Span]:
    """Gaps in which the next sizeable kernel had not been launched yet."""
    pairs = [pair for pair in _back_to_back(split) if not all(map(_is_tiny, pair))]
    return [(first.end, split.callers[second.call].end) for first, second in pairs] if len(pairs) >= _MANY - 1 else []

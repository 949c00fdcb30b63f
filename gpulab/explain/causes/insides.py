"""Causes inside the kernels that matter. Each kernel gets only its worst, since that hides the others."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpulab.cuda.activity import Op
from gpulab.explain.causes.kernels import (
    FALLBACK_CONVOLUTION,
    is_from_a_library,
    is_near_a_ceiling,
    lines_of,
    named,
    narrow_kernels,
    sizeable,
)
from gpulab.explain.causes.launches import Fault, by_launch, describe_launch
from gpulab.explain.causes.loads import describe, loads_of, roofline
from gpulab.explain.causes.waste import by_counters, is_tuned
from gpulab.explain.finding import Estimate
from gpulab.explain.observation import Observation
from gpulab.explain.split import KERNELS, Split
from gpulab.trace.kernels import alike, alone, key_of, typical
from gpulab.trace.names import short_name
from gpulab.trace.spans import union

INSIDE = (
    *("uncoalesced", "bank_conflicts", "divergence", "atomic_contention"),
    *("register_spills", "low_occupancy", "host_memory"),
)

_MOST_NAMED, _MOST_DESCRIBED = 2, 3
_WORTH_A_NOTE = 0.2  # Of the call.
_BUSY = 0.6
# `layout` and `algorithm` say more of these.
_JUDGED_BY_NAME = rf"direct_copy_kernel|indexing_backward|(im|vol)2col|col2(im|vol)|{FALLBACK_CONVOLUTION}"


class Inside(NamedTuple):
    estimates: dict[str, Estimate]
    """By cause."""
    faulty: set[Op]
    """The kernels that have one."""
    busy: set[Op]
    """Those that keep another unit busier than memory."""
    measured: set[Op]
    """Those whose counters have shown what float32 would save."""


def look_inside(seen: Observation, split: Split) -> Inside:
    found: dict[str, list[Estimate]] = defaultdict(list)
    faulty, busy, measured = set[Op](), set[Op](), set[Op]()
    counted = {kernel.key: kernel for kernel in seen.counted}
    judged = set(sizeable(split)) - set(narrow_kernels(seen, split))
    for ops in alike(op for op in alone(split.trace) if op in judged).values():
        op = typical(ops)
        if kernel := counted.get(key_of(op)):
            by_name = named(op.name, _JUDGED_BY_NAME)
            faults = [] if by_name else by_counters(op, kernel, seen)
            if not (by_name or is_tuned(op, kernel, seen)):
                measured.update(ops)
            loads = loads_of(kernel, seen)
            if max(loads[unit] for unit in loads if unit != "memory") >= max(_BUSY, loads["memory"]):
                busy.update(ops)
        else:
            faults = _without_counters(op, seen, split)
        for fault in faults:
            faulty.update(ops)
            evidence = f"`{short_name(ops[0].name)}` {fault.evidence}{lines_of(ops, split)}"
            found[fault.cause].append(Estimate(fault.share * split.cost(union(ops), KERNELS), evidence, fault.variants))
    return Inside({cause: _together(parts) for cause, parts in found.items()}, faulty, busy, measured)


def notes_on_kernels(seen: Observation, split: Split) -> Iterator[str]:
    """What the counters show of the costliest kernels, or else what the launch shows of the user's own."""
    yield from map(describe, roofline(seen)[:_MOST_DESCRIBED])
    own = alike(op for op in sizeable(split) if not seen.counted and _is_users(op, seen))
    costs = {typical(ops): split.cost(union(ops), KERNELS) for ops in own.values()}
    if costs and costs[op := max(costs, key=costs.__getitem__)] > _WORTH_A_NOTE * seen.wall:
        yield from filter(None, [describe_launch(op, seen)])
        if seen.course:
            yield (
                f"Hardware counters would show what limits `{short_name(op.name)}`, but need repeated calls. Explain "
                "a function that launches it, or give the magic `--repeat`."
            )


def _is_users(op: Op, seen: Observation) -> bool:
    return not (is_from_a_library(op) or named(op.name, _JUDGED_BY_NAME) or op.name in seen.shipped)


def _without_counters(op: Op, seen: Observation, split: Split) -> list[Fault]:
    fault = _is_users(op, seen) and not is_near_a_ceiling(seen, split) and by_launch(op, seen)
    return [fault] if fault else []


def _together(parts: list[Estimate]) -> Estimate:
    told = Estimate.joined(sorted(parts, key=lambda each: -each.seconds)[:_MOST_NAMED])
    assert told
    return told._replace(seconds=sum(each.seconds for each in parts))

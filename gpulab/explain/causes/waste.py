"""Causes that counters show. Each rule says how busy the GPU's units would be without that waste.

A kernel takes as long as its busiest unit, so a fix saves what it takes off the busiest, down to the next.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpulab.cuda.activity import Op
from gpulab.explain.causes.kernels import is_from_a_library, is_named_double, is_vendors
from gpulab.explain.causes.launches import Fault, few_threads
from gpulab.explain.causes.loads import ARITHMETIC, SECTOR, Loads, loads_of, memory_share
from gpulab.explain.fixes import (
    FLOAT32,
    FLOAT32_INSIDE,
    GLOBAL_ATOMICS,
    LIBRARYS_ACCESS,
    LIBRARYS_ATOMICS,
    OWN_ACCESS,
    SHARED_ATOMICS,
)
from gpulab.explain.observation import Observation
from gpulab.timing.units import format_bytes, format_share
from gpulab.trace import counted
from gpulab.trace.counted import Counted

_WARP = 32
_WIDEST = 16  # The sectors of a warp's coalesced access, at 16 bytes a thread.
_LEAST_SAVED, _MOST_SAVED = 0.2, 0.95
_LIMITING = 0.4  # A unit that is less busy is only part of what a kernel waits for.
_REACHABLE = 0.8  # Of a unit's peak.
_WASTEFUL = 0.65  # The most that is of use, of sectors, of passes through shared memory or of a warp's threads.
_ATOMIC_CYCLES = 6  # For each in a queue for one line of the L2 cache.
_SOME_PRODUCTS = 0.25  # The compiler also moves constants through the tensor pipe.
_FEW_THREADS = 800  # On one SM.
_IDLE, _MANY_WARPS = 0.15, 12  # So many warps on each SM keep some unit busier than this, unless they queue.
_SOME_DOUBLES = 0.05  # Of the instructions.
_HOT = 2  # Times the average slice of L2.
_QUEUE = 8  # Turns for one atomic in shared memory. Random addresses take about four.


class Waste(NamedTuple):
    cause: str
    after: Loads
    """Of the units that the fix changes."""
    evidence: str
    variants: tuple[str, ...] = ()
    queue: float = 0.0
    """The load of something that is no unit, and that the fix removes."""


def by_counters(op: Op, kernel: Counted, seen: Observation) -> list[Fault]:
    """The worst, and beside it float64 that was asked for, which the user may need."""
    loads = loads_of(kernel, seen)
    rules: list[Callable[[Op, Counted, Loads], Waste | None]] = [_host_memory]
    plain, own = not is_tuned(op, kernel, seen), not is_from_a_library(op) and op.name not in seen.shipped
    rules += [_global_atomics, _uncoalesced, _float64] * plain
    rules += [_bank_conflicts, _local_memory] * own  # Nobody could mend these, or the next, from outside.
    rules += [_shared_atomics, _divergence] * (plain and own)
    wastes = {each.cause: each for rule in rules if (each := rule(op, kernel, loads))}
    faults = {cause: Fault(cause, _saved(loads, each), each.evidence, each.variants) for cause, each in wastes.items()}
    faults = {cause: each for cause, each in faults.items() if each.share >= _LEAST_SAVED}
    if root := faults.get("host_memory") or faults.get("atomic_contention"):  # The rest can be their symptoms.
        return [root]
    chosen = [faults.pop("precision")] if "precision" in faults and is_named_double(op) else []
    if plain and own and (few := few_threads(op, seen, _FEW_THREADS)):
        busiest = max(loads[unit] for unit in loads if unit != "blocks")  # Larger blocks are fewer to start.
        share = min(few.share, 1 - busiest / _REACHABLE)
        faults |= {few.cause: few._replace(share=share)} if share >= 2 * _LEAST_SAVED else {}
    return sorted(faults.values(), key=lambda each: -each.share)[:1] + chosen


def is_tuned(op: Op, kernel: Counted, seen: Observation) -> bool:
    """In such kernels, threads idle and loads stride by design."""
    products = kernel.total(*counted.TENSOR) or loads_of(kernel, seen)["tensor"] >= _SOME_PRODUCTS
    return bool(products) or is_vendors(op) or op.name in seen.shipped


def _saved(loads: Loads, waste: Waste) -> float:
    before, after = max(waste.queue, *loads.values()), max((loads | waste.after).values())
    return min((before - after) / max(before, _LIMITING), _MOST_SAVED)


def _scaled(loads: Loads, factor: float, *units: str) -> Loads:
    return {unit: loads[unit] * factor for unit in units}


def may_be_uncoalesced(kernel: Counted) -> bool:
    """Whether it matters how wide its accesses are."""
    return any(sectors > 5 * requests for _, sectors, requests in _accesses(kernel))


def _accesses(kernel: Counted) -> Iterator[tuple[str, float, float]]:
    for way, name in counted.REQUESTS.items():
        if requests := kernel.total(name):
            yield way, kernel.total(counted.SECTORS[way]), requests


def _uncoalesced(op: Op, kernel: Counted, loads: Loads) -> Waste | None:
    touched, needed, worst = 0.0, 0.0, (0.0, "")
    for way, sectors, requests in _accesses(kernel):
        used = kernel.total(*counted.USED[way]) / SECTOR
        # Where the widths were not counted, only more sectors than any width needs are taken for scattering.
        enough = (
            min(sectors, max(used, requests)) if used else sectors if sectors <= _WIDEST * requests else 4 * requests
        )
        words = f"Each {way} of a warp touches {sectors / requests:.0f} sectors of 32 bytes, where "
        words += f"{enough / requests:.0f} would do{'' if used else ' for 4-byte values'}."
        touched, needed, worst = touched + sectors, needed + enough, max(worst, (sectors - enough, words))
    if not touched or needed > _WASTEFUL * touched:
        return None
    others = 4 * kernel.total(counted.SHARED) + kernel.total(*counted.LOCAL)
    after = _scaled(loads, needed / touched, "L2") | _scaled(loads, (needed + others) / (touched + others), "L1")
    after["memory"] = min(loads["memory"], memory_share(SECTOR * (needed + kernel.total(*counted.LOCAL)), kernel))
    fix = LIBRARYS_ACCESS if is_from_a_library(op) else OWN_ACCESS
    return Waste("uncoalesced", after, f"scatters its accesses. {worst[1]}", (fix,))


def _bank_conflicts(op: Op, kernel: Counted, loads: Loads) -> Waste | None:
    passes, conflicts = kernel.total(counted.SHARED), kernel.total(*counted.CONFLICTS)
    if not passes or passes - conflicts > _WASTEFUL * passes:
        return None
    needed, others = (
        max(passes - conflicts, passes / _WARP),
        kernel.total(*counted.SECTORS.values(), *counted.LOCAL) / 4,
    )
    words = f"has threads that meet in one bank of shared memory, so its accesses take {passes / needed:.0f} turns "
    after = _scaled(loads, (needed + others) / (passes + others), "L1")
    return Waste("bank_conflicts", after, words + "where one would do.")


def _divergence(op: Op, kernel: Counted, loads: Loads) -> Waste | None:
    active = kernel.total(counted.THREAD_INSTRUCTIONS) / max(kernel.total(counted.INSTRUCTIONS), 1)
    if not 0 < active <= _WASTEFUL * _WARP:
        return None
    partly = f" Its blocks of {op.threads} threads leave part of a warp empty." * bool(op.threads % _WARP)
    words = f"runs each instruction on {active:.0f} of a warp's 32 threads, on average, while the rest wait.{partly}"
    return Waste("divergence", _scaled(loads, active / _WARP, *ARITHMETIC), words)


def _global_atomics(op: Op, kernel: Counted, loads: Loads) -> Waste | None:
    hottest, usual, total = (kernel.total(*counted.ATOMICS[rollup]) for rollup in ("max", "avg", "sum"))
    if not total:
        return None
    cycles = kernel.total(counted.CYCLES)
    left = 1 - usual / max(kernel.total(counted.L2_SECTORS), usual)
    queue, warps = min(_ATOMIC_CYCLES * (hottest - usual) / cycles, 1), kernel.total(counted.WARPS) / cycles
    if hottest >= _HOT * usual and queue >= _LIMITING:
        how = f"one slice of the L2 cache gets {hottest / usual:.0f} times its share of them"
    elif max(loads.values()) < _IDLE and warps >= _MANY_WARPS and left < 1 - _IDLE and _ATOMIC_CYCLES * total > cycles:
        # The busy addresses move on as the kernel runs, so no slice stands out in the end.
        queue, how = _LIMITING, f"they are {format_share(1 - left)} of its traffic, and every unit idles meanwhile"
    else:
        return None
    words = f"has atomics that queue for a few addresses of global memory: {how}."
    fix = LIBRARYS_ATOMICS if is_from_a_library(op) else GLOBAL_ATOMICS
    return Waste("atomic_contention", _scaled(loads, left, "L1", "L2"), words, (fix,), queue)


def _shared_atomics(op: Op, kernel: Counted, loads: Loads) -> Waste | None:
    """Integer atomics take turns in hardware. Those on floats are loops that try again."""
    atomics, turns, swaps = map(kernel.total, (counted.SHARED_ATOMICS, counted.SHARED_ATOMIC, counted.SHARED_SWAPS))
    tries = swaps / max(kernel.total(counted.REQUESTS["load"]), 1)
    if tries >= _QUEUE and swaps >= 0.05 * kernel.total(counted.INSTRUCTIONS):
        after, how = _scaled(loads, 1 / _QUEUE, "L1", *ARITHMETIC), f"are tried {tries:,.0f} times for each load"
    elif atomics and turns >= max(_QUEUE * atomics, kernel.total(counted.SHARED) / 2):
        after = _scaled(loads, 1 - (turns - atomics) / max(kernel.total(counted.SHARED), turns), "L1")
        how = f"take {turns / atomics:.0f} turns each"
    else:
        return None
    words = f"has threads that update the same places in shared memory, so its atomics {how}."
    return Waste("atomic_contention", after, words, (SHARED_ATOMICS,))


def _local_memory(op: Op, kernel: Counted, loads: Loads) -> Waste | None:
    local, wanted = kernel.total(*counted.LOCAL), kernel.total(*counted.SECTORS.values())
    if not local or (left := wanted / (wanted + local)) > _WASTEFUL:
        return None
    shared = 4 * kernel.total(counted.SHARED)
    after = _scaled(loads, left, "L2") | _scaled(loads, (wanted + shared) / (wanted + shared + local), "L1")
    after["memory"] = min(loads["memory"], memory_share(SECTOR * wanted, kernel))
    after |= _scaled(loads, max(1 - local / 4 / max(kernel.total(counted.INSTRUCTIONS), 1), 0.5), "issue")
    frame = f" Each thread has {format_bytes(op.local)} there, beside {op.registers} registers." * bool(op.local)
    words = (
        f"moves {format_bytes(SECTOR * local)} to and from local memory, which holds spilled registers and indexed "
        f"arrays, for {format_bytes(SECTOR * wanted)} of global loads and stores.{frame}"
    )
    return Waste("register_spills", after, words)


def _host_memory(op: Op, kernel: Counted, loads: Loads) -> Waste | None:
    nbytes = SECTOR * kernel.total(*counted.HOST)
    if loads["host"] < _LEAST_SAVED:
        return None
    after = {"host": 0.0, "memory": loads["memory"] + memory_share(nbytes, kernel)}
    words = f"reads or writes {format_bytes(nbytes)} in the host's memory, across the link to it."
    return Waste("host_memory", after, words)


def _float64(op: Op, kernel: Counted, loads: Loads) -> Waste | None:
    """Conversions and the longer routines of float64 take other units' time too, and its arrays twice the bytes."""
    doubles, declared = kernel.total(counted.FLOAT64), is_named_double(op)
    if not (doubles or declared):
        return None
    share, after = doubles / max(kernel.total(counted.THREAD_INSTRUCTIONS), 1), {"float64": 0.0}
    converting = loads["special"] * (share >= _SOME_DOUBLES)
    if max(loads["float64"], converting) >= _WASTEFUL * max(loads[unit] for unit in ARITHMETIC):
        after |= _scaled(loads, max(share, 0.4), "issue", "integer") | _scaled(loads, 0.25, "special")
    moves_doubles = _streams_doubles(op, kernel, loads) if declared else _loads_doubles(kernel)
    if moves_doubles:
        after |= _scaled(loads, 0.5, "memory", "L1", "L2")
    if declared:
        return Waste("precision", after, "works in float64.", (FLOAT32,))
    words = f"does {format_share(share)} of its instructions in float64, which its name does not show."
    fixes = [FLOAT32 if is_from_a_library(op) else FLOAT32_INSIDE]
    if moves_doubles:
        fixes.append(FLOAT32)
        words += " It loads float64 too, at twice the bytes."
    return Waste("precision", after, words, tuple(dict.fromkeys(fixes)))


def _streams_doubles(op: Op, kernel: Counted, loads: Loads) -> bool:
    """Whether its accesses are wide or its float64 comes without conversions, and scattering is not the limit."""
    unconverted = _WARP * kernel.total(counted.SPECIAL) < kernel.total(counted.FLOAT64) / 4
    scattered = (waste := _uncoalesced(op, kernel, loads)) and _saved(loads, waste) >= _LEAST_SAVED
    return (may_be_uncoalesced(kernel) or unconverted) and not scattered


def _loads_doubles(kernel: Counted) -> bool:
    """Whether its loads are wide, and reach the float64 unit without a conversion."""
    values = kernel.total(*counted.USED["load"]) / 8
    is_wide = values > 0.8 * _WARP * kernel.total(counted.REQUESTS["load"])
    return (
        is_wide and kernel.total(counted.FLOAT64) >= values / 4 and _WARP * kernel.total(counted.SPECIAL) < values / 2
    )

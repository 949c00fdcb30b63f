"""What a kernel's launch shows without counters: how many threads each SM gets, and its local memory."""

from typing import NamedTuple

from gpulab.cuda.activity import Op
from gpulab.cuda.footprint import Footprint, Occupancy, Sm, occupancy
from gpulab.explain.fixes import FEW_BLOCKS, MANY_REGISTERS, MUCH_SHARED, SMALL_BLOCKS
from gpulab.explain.observation import Observation
from gpulab.timing.units import format_bytes, format_count, format_share
from gpulab.trace.names import short_name

# Threads, blocks and KiB of shared memory on one SM, by compute capability, so that a saved trace can be judged too.
_SMS = {
    (50, 53, 60, 62): (2048, 32, 64),
    (52, 61, 70, 72): (2048, 32, 96),
    (75,): (1024, 16, 64),
    (80,): (2048, 32, 164),
    (86,): (1536, 16, 100),
    (87,): (1536, 16, 164),
    (89, 120, 121): (1536, 24, 100),
    (90, 100, 103): (2048, 32, 228),
}
_FEW_THREADS = 384  # On one SM.
_SMALL_JOB = 30e-6  # A shorter kernel has few blocks because it has little to do.
_SMALL_BLOCK, _GOOD_BLOCK = 64, 256
_BRIEF_BLOCK = 250e-9  # Between two blocks' starts on one SM. An SM cannot start them much faster.
_LIGHT_THREAD = 64  # Registers. Threads with more hide latency by their own independent work, as tuned kernels' do.
_LARGE_FRAME = 64  # Bytes. `sin` and `printf` have smaller ones, which they seldom touch.
_MOST_SAVED, _SAVED_BY_REGISTERS = 0.75, 0.6
_BY_LAUNCH = " That is judged from its launch alone."


class Fault(NamedTuple):
    """What is wrong inside one kernel."""

    cause: str
    share: float
    """Of the kernel's time, that the fix would save."""
    evidence: str
    """It follows the kernel's name."""
    variants: tuple[str, ...] = ()


def by_launch(op: Op, seen: Observation) -> Fault | None:
    if op.local >= _LARGE_FRAME:
        words = (
            f"keeps {format_bytes(op.local)} per thread in local memory, which is as slow as global memory, "
            f"beside {op.registers} registers.{_BY_LAUNCH}"
        )
        return Fault("register_spills", _SAVED_BY_REGISTERS, words)
    fault = few_threads(op, seen, _FEW_THREADS) if op.registers <= _LIGHT_THREAD else None
    return fault and fault._replace(share=min(fault.share, _MOST_SAVED), evidence=fault.evidence + _BY_LAUNCH)


def few_threads(op: Op, seen: Observation, few: int) -> Fault | None:
    """The saving is the most that more threads could bring, where an SM has under `few`."""
    if op.seconds < _SMALL_JOB or not (known := _fit(op, seen)):
        return None
    (sm, fit), offered = known, op.blocks / seen.sm_count
    threads = min(fit.blocks, offered) * op.threads
    grid = f"runs as {format_count(op.blocks, 'block')} of {format_count(op.threads, 'thread')}"
    if not 0 < threads < min(few, sm.threads / 2):
        if op.threads > _SMALL_BLOCK or op.seconds / offered > _BRIEF_BLOCK:
            return None
        words = f"{grid}, which end as fast as the GPU can start them."
        return Fault("low_occupancy", 1 - op.threads / _GOOD_BLOCK, words, (SMALL_BLOCKS,))
    if offered < fit.blocks:
        why, fix = f"{grid} on {seen.sm_count} multiprocessors", FEW_BLOCKS
    elif fit.limit == "shared memory":
        why, fix = f"takes {format_bytes(op.shared)} of shared memory per block of {op.threads} threads", MUCH_SHARED
    elif fit.limit == "registers":
        why, fix = f"takes {op.registers} registers per thread", MANY_REGISTERS
    else:
        why, fix = grid, SMALL_BLOCKS
    words = f"{why}, so a multiprocessor has {threads:,.0f} threads where it could hold {sm.threads:,}."
    return Fault("low_occupancy", 1 - threads / sm.threads, words, (fix,))


def describe_launch(op: Op, seen: Observation) -> str:
    """Empty where the trace does not tell."""
    if not (known := _fit(op, seen)):
        return ""
    sm, fit = known
    filled = min(fit.blocks, op.blocks / seen.sm_count) * op.threads / sm.threads
    local = f" and {format_bytes(op.local)} of local memory" * bool(op.local)
    return (
        f"`{short_name(op.name)}` has {op.registers} registers{local} per thread, and {format_bytes(op.shared)} of "
        f"shared memory per block. Its launch reaches an occupancy of {format_share(filled)}."
    )


def _fit(op: Op, seen: Observation) -> tuple[Sm, Occupancy] | None:
    sizes = next((sizes for capabilities, sizes in _SMS.items() if seen.capability in capabilities), None)
    if not (sizes and seen.sm_count and op.registers and op.blocks and op.threads):  # A saved trace may not tell.
        return None
    sm = Sm(seen.model, divmod(seen.capability, 10), sizes[0], sizes[1], sizes[2] * 1024)
    return sm, occupancy(Footprint(op.registers, op.shared, 0, 0, 0), op.threads, 0, sm)

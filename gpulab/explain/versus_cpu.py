"""The user's CPU version, and which of the two to use."""

import sys
from dataclasses import dataclass
from time import perf_counter, process_time

from threadpoolctl import threadpool_info

from gpulab.cuda.activity import DOWNLOAD
from gpulab.explain.observation import CpuRun, Observation
from gpulab.explain.split import COPIES, Split
from gpulab.timing.options import Work
from gpulab.timing.outputs import ResultChecker
from gpulab.timing.passes import time_contenders
from gpulab.timing.session import Session
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_bytes, format_count, format_ratio, format_seconds

CPU_NAME = "cpu"
_NOTHING = 1e-9  # Seconds.
_TIE = 1.05  # The two are not timed in interleaved rounds, so a smaller gap proves nothing.


def time_on_cpu(work: Work, session: Session, checker: ResultChecker | None, name: str) -> tuple[Timing, CpuRun]:
    """Time the CPU version, and let `checker` hold its result against the one that it has from `name`."""
    sizes, started = [], list[tuple[float, float]]()

    def on_result(_: str, result: object) -> None:
        sizes.append(getattr(result, "nbytes", 0))
        if checker:
            checker.check(CPU_NAME, result)
        started.append((process_time(), perf_counter()))

    timing = time_contenders({CPU_NAME: work}, session, on_result, on_cpu=True)[CPU_NAME]
    cores = (process_time() - started[0][0]) / (perf_counter() - started[0][1])
    checked = checker is not None and not checker.notes(CPU_NAME) and not checker.notes(name)
    return timing, CpuRun(
        seconds=timing.seconds, threads=_threads(), cores_busy=cores, checked=checked, result_bytes=sizes[0]
    )


def _threads() -> int:
    pools = [pool["num_threads"] for pool in threadpool_info()]
    if torch := sys.modules.get("torch"):
        pools.append(torch.get_num_threads())
    return int(max(pools, default=1))


@dataclass(frozen=True)
class VersusCpu:
    """Seconds per call. A figure is None where it cannot be known."""

    cpu: float
    threads: int
    with_transfers: float | None
    without_transfers: float | None
    verdict: str


def versus_cpu(seen: Observation, split: Split | None) -> VersusCpu | None:
    if not seen.cpu:
        return None
    run = seen.cpu
    copies = [op for op in split.trace.ops if op.is_transfer] if split else []
    moved = seen.nbytes or run.result_bytes
    loaded: float | None = seen.wall
    bare: float | None = seen.wall
    if split is None:
        bare, how = None, "Without a trace, the time of its transfers is unknown."
    elif any(op.is_bulk for op in copies) or len({op.name for op in copies}) > 1:
        bare = max(seen.wall - split.cost(split.copying(copies), COPIES), 0.0)
        without = f"it would take {_against(bare, run)}" if bare > _NOTHING else "nothing would be left"
        how = f"That includes its transfers. Without them {without}."
    elif moved and DOWNLOAD in seen.ceilings:
        loaded = seen.wall + moved / seen.ceilings[DOWNLOAD]
        what = ("the declared " if seen.nbytes else "the result's ") + format_bytes(moved)
        how = f"That is without transfers. Copying {what} makes it at least {_against(loaded, run)}."
    else:
        loaded, how = None, "That is without transfers. Declare nbytes= to see what they would add."
    sentences = [
        _advice(run.seconds, loaded or seen.wall, seen.wall if bare is None else bare)
        if seen.device != "cpu"
        else "Both ran on the CPU.",
        f"The CPU version takes {format_seconds(run.seconds)} with up to {format_count(run.threads, 'thread')} "
        f"({run.cores_busy:.1f} cores busy), and {seen.name} takes {_against(seen.wall, run)}.",
        how,
        "The results agree." if run.checked else "The results were not compared in full.",
    ]
    return VersusCpu(run.seconds, run.threads, loaded, bare, " ".join(sentences))


def _advice(on_cpu: float, loaded: float, bare: float) -> str:
    if loaded * _TIE < on_cpu:
        return "Use the GPU."
    return "Use the GPU only if the data can stay there." if bare * _TIE < on_cpu else "Stay on the CPU."


def _against(seconds: float, run: CpuRun) -> str:
    faster, slower = run.seconds / seconds, seconds / run.seconds
    gap = f"{format_ratio(faster)} as fast" if faster >= 1 else f"{format_ratio(slower)} as long"
    return f"{format_seconds(seconds)} ({gap})"

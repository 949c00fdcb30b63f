"""From what size the GPU stays ahead."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gpulab.studies.parallelism.contest import races
from gpulab.studies.parallelism.programs import NUMPY, ON_CPU, PROGRAMS, RESIDENT, TRANSFERRED
from gpulab.timing.timing import Timing

Curve = Mapping[int, float]
"""Seconds by size."""


def curves(timings: Sequence[Timing], program: str) -> dict[str, dict[int, float]]:
    found: dict[str, dict[int, float]] = {}
    for size, race in races(timings, "size", part="sizes", program=program).items():
        for name, timing in race.timings.items():
            found.setdefault(name, {})[size] = timing.seconds
    return found


def start_ups(timings: Sequence[Timing]) -> dict[str, Timing]:
    return {timing.contender: timing for timing in timings if timing.workload["part"] == "cold"}


def cold_curves(timings: Sequence[Timing], program: str, *, compiled: bool = False) -> dict[str, dict[int, float]]:
    """Each contender's start-up, plus its time in a running process. A new process has nothing resident.

    With `compiled`, Numba's code starts as quickly as NumPy's, as it would if it had been compiled ahead of time.
    """
    warm = curves(timings, program)
    if RESIDENT in warm:
        warm.setdefault(TRANSFERRED, warm[RESIDENT])
    starts = {name: timing.seconds for name, timing in start_ups(timings).items()}
    if compiled and NUMPY in starts:
        starts |= dict.fromkeys(ON_CPU, starts[NUMPY])
    return {
        name: {size: starts[name] + seconds for size, seconds in curve.items()}
        for name, curve in warm.items()
        if name in starts
    }


def crossing(gpu: Curve, cpu: Curve) -> str:
    """The size from which `gpu` stays ahead, in words.

    Between measured sizes the ratio is interpolated. Beyond them, the gap is taken to go on closing as it last did.
    """
    sizes = sorted(gpu.keys() & cpu.keys())
    behind = [size for size in sizes if gpu[size] >= cpu[size]]
    if not behind:
        return f"{sizes[0]:,} or less"
    if behind[-1] < sizes[-1]:
        around = behind[-1], sizes[sizes.index(behind[-1]) + 1]
        leads = [math.log(cpu[size] / gpu[size]) for size in around]
        return about(math.exp(np.interp(0, leads, np.log(around))))
    before, last = (gpu[size] - cpu[size] for size in (sizes[-2:] * 2)[:2])
    if last >= before:
        return "never"
    return f"{about(sizes[-1] + (sizes[-1] - sizes[-2]) * last / (before - last))} (extrapolated)"


def about(size: float) -> str:
    return f"{float(f'{size:.2g}'):,.0f}"


def table(timings: Sequence[Timing]) -> pd.DataFrame:
    rows = []
    for program in PROGRAMS:
        ways = (
            ("resident", curves(timings, program), RESIDENT),
            ("transferred", curves(timings, program), TRANSFERRED),
            ("cold process", cold_curves(timings, program), TRANSFERRED),
            ("cold, CPU code precompiled", cold_curves(timings, program, compiled=True), TRANSFERRED),
        )
        for situation, times, ours in ways:
            if ours in times:
                sizes = {rival: crossing(times[ours], times[rival]) for rival in ON_CPU if rival in times}
                rows.append({"program": program, "data": situation} | sizes)
    return pd.DataFrame(rows, columns=["program", "data", *ON_CPU])

"""The Collatz search on ever more GPU threads, beside what its work and span predict."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpulab.cuda.devices import Device
from gpulab.kernels.parallel.collatz import candidates, longest_collatz, resident_threads
from gpulab.kernels.parallel.jump_tables import JUMP_BITS, jump_tables
from gpulab.peers.threaded.collatz import Search
from gpulab.studies.parallelism.contest import Entrant, contest
from gpulab.studies.parallelism.limits import Limits
from gpulab.studies.parallelism.programs import COLLATZ, ONE_THREAD
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio, format_seconds

BELOW = 10**6
_CALIBRATIONS = (2, 2 * 10**4)
_THREADS = (1, 8, 64, 512, 4096, 32768)


@cache
def look_ups(below: int) -> NDArray[np.int64]:
    """For each start that is searched, its dependent table look-ups: one for each jump, and one to finish."""
    tables, values = jump_tables(), np.array(candidates(below))
    counts, running = np.ones(len(values), np.int64), np.flatnonzero(values >> JUMP_BITS)
    while running.size:
        high, low = np.divmod(values[running], 2**JUMP_BITS)
        values[running] = high * tables.factors[low] + tables.addends[low]
        counts[running] += 1
        running = running[values[running] >= 2**JUMP_BITS]
    return counts


def time_threads(gpu: Device) -> list[Timing]:
    timings = []
    for below in (*_CALIBRATIONS, BELOW):
        on_cpu = partial(Search(jump_tables()).longest, candidates(below), threaded=False)
        counts = {*(n for n in _THREADS if n < resident_threads(gpu)), resident_threads(gpu)} if below == BELOW else {1}
        entrants = {
            _name(n): Entrant(partial(longest_collatz, below, device=gpu, threads=n), gpu) for n in sorted(counts)
        }
        if below == BELOW:
            entrants[ONE_THREAD] = Entrant(on_cpu)
        timings += contest(entrants, on_cpu(), {"part": "threads", "program": COLLATZ, "size": below})
    return timings


def by_threads(timings: Sequence[Timing], limits: Limits) -> pd.DataFrame:
    """Measured and predicted seconds. The prediction's two constants come from two small searches on one thread."""
    times = {(t.contender, t.workload["size"]): t for t in timings if t.workload["part"] == "threads"}
    idle, small = (times[_name(1), below].seconds for below in _CALIBRATIONS)
    step = (small - idle) / look_ups(_CALIBRATIONS[1]).sum()
    work, span = look_ups(BELOW).sum(), look_ups(BELOW).max()
    rows = []
    for (name, below), timing in times.items():
        if below == BELOW and name != ONE_THREAD:
            threads = int(name.split()[1])
            predicted = idle + step * (work / min(threads, limits["lanes"]) + span)
            rows.append((threads, timing.seconds, timing.interval, predicted))
    frame = pd.DataFrame(rows, columns=["threads", "measured", "interval", "predicted"])
    return frame.assign(one_cpu_thread=times[ONE_THREAD, BELOW].seconds, step=step, idle=idle)


def table(timings: Sequence[Timing], limits: Limits) -> pd.DataFrame:
    frame = by_threads(timings, limits)
    serial, parallel = frame.iloc[0], frame.iloc[-1]
    rows = {
        "work": f"{look_ups(BELOW).sum():,} look-ups",
        "span": f"{look_ups(BELOW).max():,} look-ups",
        "arithmetic lanes": f"{limits['lanes']:,.0f}",
        "one look-up on one GPU thread": format_seconds(serial["step"]),
        "a search with nothing to do": format_seconds(serial["idle"]),
        "one CPU thread": format_seconds(serial["one_cpu_thread"]),
    }
    for name, row in (("one GPU thread", serial), (f"{parallel['threads']:,.0f} GPU threads", parallel)):
        rows[name] = f"{format_seconds(row['measured'])} (predicted {format_seconds(row['predicted'])})"
    gaps = (format_ratio(serial[kind] / parallel[kind]) for kind in ("measured", "predicted"))
    rows["the gap between them"] = "{} (predicted {})".format(*gaps)
    return pd.DataFrame(rows.items(), columns=[f"search below {BELOW:,}", "value"])


def _name(threads: int) -> str:
    return f"gpulab, {threads} thread{'s' * (threads > 1)}"

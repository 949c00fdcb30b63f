"""How far single runs scatter, and how often one would name the wrong winner."""

import math
from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from gpulab.batch.commands.notes import MOST_RUNS, runs_needed
from gpulab.cuda.devices import Device
from gpulab.studies.parallelism.contest import races
from gpulab.studies.parallelism.programs import ALL_THREADS, COLLATZ, ON_GPU, ONE_THREAD, SUM, time_program
from gpulab.timing.race_result import Race
from gpulab.timing.statistics import SEQUENTIAL_FROM, ratio_interval
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio

RUNS = 100
BENDS, CLOSEST = "spread", "spread, closest"
TIED = "too close to call"
_LONGEST_ROUND = 0.02


def time_closest(timings: Sequence[Timing], device: Device) -> list[Timing]:
    """Run afresh the short sum or search in which all threads came closest to the GPU, or else to one thread."""
    gaps = {}
    for program in (SUM, COLLATZ):
        for size, race in races(timings, "size", part="sizes", program=program).items():
            rivals = race.timings.keys() & set(ON_GPU if device.is_gpu else [ONE_THREAD])
            slow = sum(timing.seconds for timing in race.timings.values()) > _LONGEST_ROUND
            gap = min((abs(math.log(race.speedup(ALL_THREADS, rival))) for rival in rivals), default=math.inf)
            gaps[program, size] = (slow, gap)
    return time_program(*min(gaps, key=gaps.__getitem__), device, CLOSEST, RUNS) if gaps else []


def repeated_races(timings: Sequence[Timing]) -> dict[str, Race]:
    """The races of RUNS rounds, by their titles."""
    found = {}
    for part in (BENDS, CLOSEST):
        for size, race in races(timings, "size", part=part).items():
            program = next(iter(race.timings.values())).workload["program"]
            found[f"{program} of {size:,}" + ", the closest race" * (part == CLOSEST)] = race
    return found


def wrong_share(race: Race, faster: str, slower: str) -> float:
    """The share of rounds whose two runs, taken alone, contradict the race as a whole."""
    return float(np.mean(np.greater(race.timings[faster].counted, race.timings[slower].counted)))


def ordered(race: Race, a: str, b: str) -> tuple[str, str]:
    return (a, b) if race.speedup(a, b) >= 1 else (b, a)


def table(timings: Sequence[Timing]) -> pd.DataFrame:
    """Each contender against the next slower one."""
    rows = []
    for title, race in repeated_races(timings).items():
        for faster, slower in (ordered(race, *pair) for pair in pairwise(race.ranking)):
            low, high = race.interval(faster, slower)
            gap = f"{format_ratio(race.speedup(faster, slower))} ({format_ratio(low)} to {format_ratio(high)})"
            rows.append(
                (title, faster, slower, gap, f"{wrong_share(race, faster, slower):.0%}", _runs(race, faster, slower))
            )
    return pd.DataFrame(
        rows, columns=["race", "faster", "slower", "by (99% interval)", "one run is wrong", "runs to know"]
    )


def least_reliable(timings: Sequence[Timing]) -> tuple[float, str, str, str]:
    """The highest wrong share among pairs with a clear winner: (share, faster, slower, the race's title)."""
    found = [(0.0, "", "", "")]
    for title, race in repeated_races(timings).items():
        for faster, slower in (ordered(race, *pair) for pair in combinations(race.timings, 2)):
            if race.interval(faster, slower)[0] > 1:
                found.append((wrong_share(race, faster, slower), faster, slower, title))
    return max(found)


def _runs(race: Race, faster: str, slower: str) -> str:
    """How many rounds it took until the interval left 1 behind, or else about how many it would take."""
    quick, slow = race.timings[faster].counted, race.timings[slower].counted
    for rounds in range(SEQUENTIAL_FROM, len(quick) + 1):
        if ratio_interval(slow[:rounds], quick[:rounds])[0] > 1:
            return f"{rounds}" + " or fewer" * (rounds == SEQUENTIAL_FROM)
    needed = runs_needed(quick, slow)
    return f"{TIED}: {'over' if needed >= MOST_RUNS else 'about'} {needed:,}"

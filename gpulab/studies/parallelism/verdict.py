"""The study's findings in words."""

from collections.abc import Sequence

import pandas as pd

from gpulab.studies.parallelism import break_even, libraries, spread
from gpulab.studies.parallelism.contest import races
from gpulab.studies.parallelism.programs import ALL_THREADS, ON_CPU, ONE_THREAD, PROGRAMS, RESIDENT
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio, format_seconds


def at_largest(timings: Sequence[Timing], leader: str) -> pd.DataFrame:
    """`leader` against every other CPU contender, at the largest size that both ran."""
    rows = {}
    for program in PROGRAMS:
        for size, race in races(timings, "size", part="sizes", program=program).items():
            for rival in (name for name in race.timings if name != leader and name in ON_CPU):
                low, high = map(format_ratio, race.interval(leader, rival))
                times = (format_seconds(race.timings[name].seconds) for name in (leader, rival))
                rows[program, rival] = (
                    program,
                    f"{size:,}",
                    rival,
                    *times,
                    format_ratio(race.speedup(leader, rival)),
                    f"{low} to {high}",
                )
    columns = ["program", "size", "rival", f"time of {leader}", "time of rival", "speed-up", "99% interval"]
    return pd.DataFrame(rows.values(), columns=columns)


def on_gpu(timings: Sequence[Timing]) -> str:
    evens = break_even.table(timings).query("data == 'resident'")
    sizes = ", ".join(f"{row['program']} {row[ALL_THREADS]}" for row in evens.to_dict("records"))
    sentences = [
        f"With its data resident, the GPU overtakes all CPU threads at these sizes: {sizes}.",
        f"At the largest sizes its speed-up is {_speed_ups(timings, RESIDENT, ALL_THREADS)}.",
    ]
    if radix := libraries.radix_takes_over(timings):
        sizes = ", ".join(f"{name} {size}" for name, size in radix.items())
        sentences.append(f"Radix sort overtakes bitonic at these numbers of keys: {sizes}.")
    return " ".join([*sentences, _single_runs(timings)])


def on_cpu(timings: Sequence[Timing], threads: int) -> str:
    gains = _speed_ups(timings, ALL_THREADS, ONE_THREAD)
    return f"On this CPU, the speed-up of all {threads} threads over one is {gains}. {_single_runs(timings)}"


def _speed_ups(timings: Sequence[Timing], leader: str, rival: str) -> str:
    rows = at_largest(timings, leader).to_dict("records")
    return ", ".join(f"{row['speed-up']} on the {row['program']}" for row in rows if row["rival"] == rival)


def _single_runs(timings: Sequence[Timing]) -> str:
    share, faster, slower, title = spread.least_reliable(timings)
    upsets = f"a single run named the other up to {share:.0%} of the time (“{faster}” against “{slower}”; {title})"
    sentence = f"Where {spread.RUNS} runs found a clear winner, {upsets if share else 'every single run agreed'}."
    ties = [row for row in spread.table(timings).to_dict("records") if row["runs to know"].startswith(spread.TIED)]
    still = [f"They could not separate “{row['faster']}” from “{row['slower']}” ({row['race']})." for row in ties]
    return " ".join([sentence, *still[:1]])

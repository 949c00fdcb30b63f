"""The study's pictures. `source` names the machine, and says so if its figures are recorded ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gpulab.results.style import captioned, colour, figure, mark_intervals, seconds_log
from gpulab.studies.parallelism import break_even, libraries, spread
from gpulab.studies.parallelism.contest import races
from gpulab.studies.parallelism.programs import COLLATZ, ONE_THREAD, PROGRAMS, SORT, SUM, TRANSFERRED
from gpulab.timing.statistics import median_interval
from gpulab.timing.timing import Timing

_SIZE_MEANS = {SUM: "int32 values", SORT: "int32 keys", COLLATZ: "starts below"}


def against_size(timings: Sequence[Timing], source: str, *, cold: bool = False) -> Figure:
    fig, axes = figure(1, len(PROGRAMS), size=(10, 4.2), sharey=True)
    for ax, program in zip(axes, PROGRAMS, strict=True):
        by_size = races(timings, "size", part="sizes", program=program)
        for name, curve in (break_even.cold_curves if cold else break_even.curves)(timings, program).items():
            (line,) = ax.plot(list(curve), list(curve.values()), label=name, **_look(name))
            if cold:
                start_up = break_even.start_ups(timings)[name]
                mark_intervals(
                    ax, line, (np.add(start_up.interval, each - start_up.seconds) for each in curve.values())
                )
            else:
                mark_intervals(ax, line, (by_size[size].timings[name].interval for size in curve))
        ax.set(title=program, xscale="log", xlabel=_SIZE_MEANS[program])
    if cold:
        axes[0].set(ylabel="start-up and one run (s)", ylim=(0, None))
    else:
        _time_axis(axes[0], "wall time")
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    when = (
        "from a cold process, with the start-up's 99% interval" if cold else "in a running process, with 99% intervals"
    )
    return captioned(fig, f"Median time against size, {when}", source)


def against_radix(timings: Sequence[Timing], source: str) -> Figure:
    fig, axes = figure(1, 2, size=(9, 4), sharey=True)
    for ax, clock, title in zip(axes, ("wall", "gpu"), ("wall time", "GPU time"), strict=True):
        for name, curve in libraries.sort_curves(timings).items():
            label = f"{name} ({'bitonic' if name == libraries.OURS else 'radix'})"
            (line,) = ax.plot(list(curve), [getattr(t, clock) for t in curve.values()], label=label, **_look(name))
            mark_intervals(ax, line, (median_interval(getattr(t.samples, clock)) for t in curve.values()))
        ax.set(title=title, xlabel="int32 keys")
        ax.set_xscale("log", base=2)
    _time_axis(axes[0], "time")
    axes[0].legend()
    return captioned(fig, "The bitonic network against radix sorts, on resident keys, with 99% intervals", source)


def against_threads(frame: pd.DataFrame, source: str) -> Figure:
    fig, ax = figure(size=(7, 4.2))
    (line,) = ax.plot(frame["threads"], frame["measured"], label="measured on the GPU", **_look("gpulab"))
    mark_intervals(ax, line, frame["interval"])
    ax.plot(frame["threads"], frame["predicted"], ":", color="black", label="predicted from work and span")
    ax.plot(frame["threads"], frame["one_cpu_thread"], "--", color=colour(ONE_THREAD), label="one CPU thread")
    ax.set(xscale="log", xlabel="GPU threads")
    _time_axis(ax, "wall time")
    ax.legend()
    return captioned(fig, "The same Collatz search on ever more GPU threads, with 99% intervals", source)


def single_runs(timings: Sequence[Timing], source: str) -> Figure:
    repeated = spread.repeated_races(timings)
    fig, axes = figure(max(len(repeated), 1), size=(9, 5), squeeze=False)
    for ax, (title, race) in zip(axes[:, 0], repeated.items(), strict=False):
        for row, name in enumerate(race.ranking):
            times = race.timings[name].counted
            ax.plot(times, row + np.linspace(-0.3, 0.3, len(times)), ".", ms=3, alpha=0.7, color=colour(name))
            ax.vlines(race.timings[name].seconds, row - 0.4, row + 0.4, color="black", linewidth=1)
        ax.set(title=title, xscale="log", yticks=range(len(race.ranking)), yticklabels=race.ranking)
        ax.invert_yaxis()
        seconds_log(ax.xaxis)
    axes[-1, 0].set_xlabel("wall time of each run, first to last from the top of its row; the bar is the median")
    return captioned(fig, f"{spread.RUNS} interleaved runs of each contender", source)


def _look(name: str) -> dict[str, Any]:
    second = name in (ONE_THREAD, TRANSFERRED)  # each shares its colour with a faster relative
    return {"color": colour(name), "marker": "o", "ms": 4} | ({"linestyle": "--", "mfc": "white"} if second else {})


def _time_axis(ax: Any, label: str) -> None:
    ax.set(yscale="log", ylabel=label)
    seconds_log(ax.yaxis)

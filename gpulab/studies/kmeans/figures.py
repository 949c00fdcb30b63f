"""The study's charts. `source` names the machine, and says so if its figures are recorded ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from gpulab.results.style import captioned, colour, figure, seconds_log, whiskers
from gpulab.studies.kmeans import fits, iterations
from gpulab.studies.kmeans.cases import Shape, part_of
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_seconds

_ONE_TIMER = '"transfer time"'
_PHASE_COLOURS = {
    _ONE_TIMER: colour("published"),
    "allocate": "C4",
    "upload": "C1",
    "prepare": "C5",
    "initialize": "C3",
    "iterate": "C0",
    "download": "C2",
    "other": "#BBBBBB",
}


def one_timer(timings: Sequence[Timing], source: str) -> Figure:
    seconds = fits.phase_seconds(timings, fits.MISLEADING)
    fig, (left, right) = figure(1, 2, size=(9, 3.8), sharey=True)
    _stack(left, seconds.sum(axis=1).to_frame(_ONE_TIMER), "What one timer reports")
    _stack(right, seconds, "What it encloses")
    right.set_ylabel("")
    return captioned(fig, f"An upload and an initialization on the CPU, {_data(timings, fits.MISLEADING)}", source)


def true_phases(timings: Sequence[Timing], source: str) -> Figure:
    seconds, name = fits.phase_seconds(timings, fits.SWEEP), part_of(timings, fits.SWEEP)[0].contender
    fig, ax = figure(size=(7, 4.2))
    _stack(ax, seconds, "")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    return captioned(fig, f"The phases of a whole fit by {name}, {_data(timings, fits.SWEEP)}", source)


def per_iteration(timings: Sequence[Timing], source: str) -> Figure:
    seconds = iterations.seconds(timings)
    ends = [iterations.seconds(timings, read) for read in (lambda t: t.interval[0], lambda t: t.interval[1])]
    types = seconds.index.unique("type")
    fig, axes = figure(1, len(types), size=(4 + 3 * len(types), 4.2), sharex=True, sharey=True, squeeze=False)
    shapes, offsets = list(seconds.index.unique("shape")), 0.14 * np.arange(seconds.shape[1])
    for ax, dtype in zip(axes[0], types, strict=True):
        for (name, column), offset in zip(seconds.xs(dtype, level="type").items(), offsets, strict=True):
            rows = [shapes.index(shape) + offset - offsets.mean() for shape in column.index]
            hollow = {"mfc": "white"} if name == iterations.WITH_SET_UP else {}
            spread = whiskers(column, np.column_stack([end.xs(dtype, level="type")[name] for end in ends]))
            ax.errorbar(column, rows, xerr=spread, fmt="o", ms=6, color=colour(name), label=name, **hollow)
        ax.set(title=dtype, xscale="log", xlabel="time per iteration", ylim=(len(shapes) - 0.5, -0.5))
        ax.set_yticks(range(len(shapes)), shapes)
    decades = np.log10([seconds.min(axis=None) / 1.2, seconds.max(axis=None) * 1.2])
    axes[0, 0].set_xlim(10 ** np.floor(decades[0]), 10 ** np.ceil(decades[1]))
    seconds_log(axes[0, 0].xaxis)
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return captioned(fig, "One iteration on normal data, with 99% intervals where there are enough samples", source)


def _data(timings: Sequence[Timing], part: str) -> str:
    shape = Shape.of(part_of(timings, part)[0])
    return f"{shape.points:,} x {shape.features}"


def _stack(ax: Any, seconds: pd.DataFrame, title: str) -> None:
    places, top = [str(clusters) for clusters in seconds.index], np.zeros(len(seconds))
    for name, column in seconds.items():
        bars = ax.bar(places, column, 0.6, top, label=name, color=_PHASE_COLOURS[name])
        top = top + column.to_numpy()
    ax.bar_label(bars, list(map(format_seconds, top)), padding=2)
    ax.set(title=title, xlabel="k", ylabel="wall time", ylim=(0, 1.1 * top.max()))
    ax.yaxis.set_major_formatter(EngFormatter("s"))
    ax.grid(visible=False, axis="x")
    ax.legend(loc="upper left", reverse=True)

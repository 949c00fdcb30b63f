"""The study's pictures. `source` names the machine, and says so if its figures are recorded ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gpulab.results.style import captioned, colour, figure, mark_intervals, plain_log, whiskers
from gpulab.studies.gemm.cases import CLASSES, TYPES
from gpulab.studies.gemm.contest import OURS, PADDED, THEIRS
from gpulab.studies.gemm.tables import peak, races
from gpulab.timing.timing import Timing


def ratios(shapes: pd.DataFrame, source: str) -> Figure:
    fig, axes = figure(2, 1, size=(9, 6.2), sharex=True)
    names = [name for name in CLASSES if (shapes["class"] == name).any()]
    for ax, dtype in zip(axes, TYPES, strict=True):
        rows = pd.concat([shapes[(shapes["type"] == dtype) & (shapes["class"] == name)] for name in names] or [shapes])
        # Each class gets the same width, however many shapes it has.
        groups = rows.groupby("class")
        x = rows["class"].map(names.index) + 0.9 * ((groups.cumcount() + 0.5) / groups["M"].transform("size") - 0.5)
        spread = whiskers(rows["ratio"], rows[["low", "high"]].to_numpy())
        ax.errorbar(x, rows["ratio"], spread, fmt="o", ms=3.5, capsize=0, color=colour(OURS), label="over cuBLAS")
        padded = "over cuBLAS on operands padded beforehand"
        ax.plot(x, rows[PADDED] / rows[OURS], label=padded, **_marks(THEIRS))
        ax.axhline(1, color="black", linewidth=1)
        ax.set(title=dtype, yscale="log", ylabel="gpulab's speed-up (x)")
        ax.set_xticks(range(len(names)), names)
        ax.set_xticks(np.arange(len(names) + 1) - 0.5, minor=True)
        ax.grid(False, axis="x")
        ax.grid(True, axis="x", which="minor")
        plain_log(ax.yaxis, (1, 1.5, 2, 3, 5, 8))
    _legend_below(fig, axes[0])
    return captioned(fig, "gpulab's speed-up over cuBLAS on each shape, with 99% intervals. Above 1 it wins", source)


def roofline(shapes: pd.DataFrame, ceilings: Mapping[str, float], source: str) -> Figure:
    fig, axes = figure(1, 2)
    for ax, dtype in zip(axes, TYPES, strict=True):
        rows = shapes[shapes["type"] == dtype]
        intensity = rows["flops"] / rows["nbytes"]
        x = np.geomspace(min([4, *intensity]) / 1.5, max([1000, *intensity]) * 1.5, 200)
        ax.plot(x, np.minimum(x * ceilings["memory"], peak(ceilings, dtype)) / 1e12, color="black", label="ceiling")
        if dtype == "float32":
            ax.axhline(ceilings["float32"] / 1e12, color="black", linestyle=":", label="without tensor cores")
        for who in (THEIRS, OURS):
            rates = rows[[who, f"{who} high", f"{who} low"]].rdiv(rows["flops"] / 1e12, axis=0).to_numpy()
            (line,) = ax.plot(intensity, rates[:, 0], label=who, **_marks(who))
            mark_intervals(ax, line, rates[:, 1:])
        ax.set(title=dtype, xscale="log", yscale="log", xlabel="arithmetic per byte (FLOP/B)", ylabel="rate (TFLOP/s)")
        plain_log(ax.yaxis, (1, 3))
        plain_log(ax.xaxis, (1,))
    _legend_below(fig, axes[0])
    return captioned(fig, "Roofline: each shape's rate under the ceilings, with 99% intervals", source)


def errors(shapes: pd.DataFrame, source: str) -> Figure:
    fig, axes = figure(1, 2)
    for ax, dtype in zip(axes, TYPES, strict=True):
        rows = shapes[shapes["type"] == dtype]
        for who in (THEIRS, OURS):
            ax.plot(rows["K"], rows[f"{who} error"], label=who, **_marks(who))
        ax.set(title=dtype, xscale="log", xlabel="K (terms in each sum)", ylabel="worst row's relative error")
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
        ax.ticklabel_format(axis="y", scilimits=(0, 0))
        plain_log(ax.xaxis, (1,) if rows["K"].max() > 30 * rows["K"].min() else (1, 2, 3, 5))
    _legend_below(fig, axes[0])
    return captioned(fig, "Each result's relative error against float64, by the depth of its sums", source)


def steps(timings: list[Timing], source: str) -> Figure:
    climbs = races(timings, "steps")
    names = list(dict.fromkeys(labels["class"] for labels, _ in climbs))
    fig, axes = figure(max(len(names), 1), 2, size=(9, 0.7 + 2 * max(len(names), 1)), squeeze=False, sharey=True)
    for labels, contenders in climbs:
        ax = axes[names.index(labels["class"]), TYPES.index(labels["type"])]
        times = np.array([(timing.seconds, *timing.interval) for timing in contenders.values()]) * 1e6
        spread = whiskers(times[:, 0], times[:, 1:])
        colours = [colour(THEIRS if name == THEIRS else OURS) for name in contenders]
        bars = ax.barh(list(contenders), times[:, 0], xerr=spread, color=colours)
        ax.bar_label(bars, [f"{time:,.1f}" for time in times[:, 0]], padding=3, fontsize=8)
        ax.set_title("{class}, {type}: {M} x {N} x {K} {op}".format(**labels), fontsize=9)
        ax.set(xlabel="time (µs)", xlim=(0, times[:, 0].max() * 1.2))
    axes[0, 0].invert_yaxis()
    return captioned(fig, "One shape of each class after each technique, beside cuBLAS, with 99% intervals", source)


def _marks(who: str) -> dict[str, Any]:
    """cuBLAS's cross is the larger, so that it shows under a dot in the same place."""
    marker, size = ("x", 6) if who == THEIRS else ("o", 3.5)
    return {"marker": marker, "ms": size, "linestyle": "", "color": colour(who)}


def _legend_below(fig: Figure, ax: Any) -> None:
    fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)

"""The study's pictures. `source` names the machine, and says so if its figures are recorded ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from gpulab.results.style import colour, describe, figure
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
        spread = [rows["ratio"] - rows["low"], (rows["high"] - rows["ratio"]).replace(np.inf, np.nan)]
        ax.errorbar(
            x, rows["ratio"], np.abs(spread), fmt="o", ms=3.5, capsize=0, color=colour(OURS), label="over cuBLAS"
        )
        padded = "over cuBLAS on operands padded beforehand"
        ax.plot(x, rows[PADDED] / rows[OURS], "x", ms=4, color=colour(THEIRS), label=padded)
        ax.axhline(1, color="black", linewidth=1)
        ax.set(title=dtype, ylabel="gpulab's speed-up (x)", xticks=range(len(names)), xticklabels=names)
        ax.set_xticks(np.arange(len(names) + 1) - 0.5, minor=True)
        ax.grid(False, axis="x")
        ax.grid(True, axis="x", which="minor")
        _plain_log(ax, (1, 1.5, 2, 3, 5, 7))
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    fig.suptitle(f"One dot per shape, with its 99% interval. Above 1, gpulab is faster.\n{source}", fontsize=10)
    return describe(fig, f"gpulab's speed-up over cuBLAS for each shape, by class, in float32 and float16. {source}")


def roofline(shapes: pd.DataFrame, ceilings: Mapping[str, float], source: str) -> Figure:
    fig, axes = figure(1, 2)
    for ax, dtype in zip(axes, TYPES, strict=True):
        rows = shapes[shapes["type"] == dtype]
        intensity = rows["flops"] / rows["nbytes"]
        x = np.geomspace(min([4, *intensity]) / 1.5, max([1000, *intensity]) * 1.5, 200)
        ax.plot(x, np.minimum(x * ceilings["memory"], peak(ceilings, dtype)) / 1e12, color="black", label="ceiling")
        if dtype == "float32":
            ax.axhline(ceilings["float32"] / 1e12, color="black", linestyle=":", label="without tensor cores")
        for who, marker in ((THEIRS, "x"), (OURS, "o")):
            ax.plot(intensity, rows["flops"] / rows[who] / 1e12, marker, ms=3.5, color=colour(who), label=who)
        ax.set(title=dtype, xscale="log", xlabel="arithmetic per byte (FLOP/B)", ylabel="rate (TFLOP/s)")
        _plain_log(ax, (1, 3))
        ax.legend(loc="lower right")
    fig.suptitle(source, fontsize=10)
    return describe(fig, f"Roofline: each shape's rate under the ceilings of memory and arithmetic. {source}")


def errors(shapes: pd.DataFrame, source: str) -> Figure:
    fig, axes = figure(1, 2)
    for ax, dtype in zip(axes, TYPES, strict=True):
        rows = shapes[shapes["type"] == dtype]
        for who, marker in ((THEIRS, "x"), (OURS, "o")):
            ax.plot(rows["K"], rows[f"{who} error"], marker, ms=3.5, color=colour(who), label=who)
        ax.set(title=dtype, xscale="log", xlabel="K (terms in each sum)", ylabel="worst row's relative error")
        ax.set_ylim(bottom=0)
        ax.ticklabel_format(axis="y", scilimits=(0, 0))
        ax.legend()
    fig.suptitle(source, fontsize=10)
    return describe(fig, f"Each result's relative error against float64, by the depth of its sums. {source}")


def steps(timings: list[Timing], source: str) -> Figure:
    climbs = races(timings, "steps")
    names = list(dict.fromkeys(labels["class"] for labels, _ in climbs))
    fig, axes = figure(max(len(names), 1), 2, size=(9, 0.7 + 2 * max(len(names), 1)), squeeze=False, sharey=True)
    for labels, contenders in climbs:
        ax = axes[names.index(labels["class"]), TYPES.index(labels["type"])]
        times = np.array([(timing.seconds, *timing.interval) for timing in contenders.values()]) * 1e6
        spread = np.nan_to_num(np.abs(times[:, 1:] - times[:, :1]).T, posinf=0)
        colours = [colour(THEIRS if name == THEIRS else OURS) for name in contenders]
        bars = ax.barh(list(contenders), times[:, 0], xerr=spread, color=colours)
        ax.bar_label(bars, [f"{time:,.1f}" for time in times[:, 0]], padding=3, fontsize=8)
        ax.set_title("{class}, {type}: {M} x {N} x {K} {op}".format(**labels), fontsize=9)
        ax.set(xlabel="time (µs)", xlim=(0, times[:, 0].max() * 1.2))
    axes[0, 0].invert_yaxis()
    fig.suptitle(source, fontsize=10)
    return describe(fig, f"The time of one shape of each class after each technique, with cuBLAS's beside it. {source}")


def _plain_log(ax: Any, marks: tuple[float, ...]) -> None:
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(LogLocator(subs=marks))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())

"""The timers study's pictures."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from gpulab.results import style
from gpulab.studies.timers.readings import TRUTH
from gpulab.timing.units import format_bytes

_ENDS = ["low", "high"]


def readings(rows: pd.DataFrame, source: str) -> Figure:
    """`rows` has one for each timer and kernel."""
    kernels = rows.groupby("microseconds")
    fig, axes = style.figure(1, len(kernels), size=(10, 1.5 + 0.33 * rows["timer"].nunique()), sharey=True)
    for ax, (length, own) in zip(axes, kernels, strict=True):
        read = own.set_index("timer").reindex(columns=["seconds", *_ENDS]) * 1e6
        timers = read.drop(TRUTH)
        colours = [style.colour("gpulab" if name.startswith("gpulab") else "published") for name in timers.index]
        spread = style.whiskers(timers["seconds"], timers[_ENDS].to_numpy())
        bars = ax.barh(timers.index, timers["seconds"], xerr=spread, color=colours)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        ax.bar_label(bars, [f"{each:,.1f}" for each in timers["seconds"]], padding=3, fontsize=8, bbox=backing)
        ax.axvline(read.at[TRUTH, "seconds"], color=style.colour("python"), linestyle="--", linewidth=1, zorder=1.5)
        ax.set(title=f"{length:,} µs kernel", xlabel="reading (µs)", xlim=(0, 1.4 * read.max(axis=None)))
        ax.grid(axis="y", visible=False)
    axes[0].invert_yaxis()
    return style.captioned(
        fig,
        f"What each timer reads for kernels of known length, with 99% intervals. The dashed line is {TRUTH}",
        source,
    )


def transfers(table: pd.DataFrame, source: str) -> Figure:
    fig, axes = style.figure(1, 2, sharey=True)
    for ax, (direction, rows) in zip(axes, table.groupby("direction", sort=False), strict=True):
        for memory, line in rows.groupby("memory", sort=False):
            (drawn,) = ax.plot(line["bytes"], line["rate"] / 1e9, marker="o", label=memory)
            style.mark_intervals(ax, drawn, line.reindex(columns=_ENDS).to_numpy() / 1e9)
        ax.set(title=direction.capitalize(), xlabel="size of one copy", xscale="log")
        ax.xaxis.set_major_formatter(
            FuncFormatter(lambda size, _: format_bytes(size).replace(".00", "").replace(".0", ""))
        )
    axes[0].set(ylabel="speed (GB/s)", ylim=(0, None))
    axes[0].legend(title="host memory")
    return style.captioned(fig, "Transfer speed by size and kind of host memory, with 99% intervals", source)

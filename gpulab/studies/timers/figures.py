"""The timers study's pictures."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from gpulab.results import style
from gpulab.studies.timers.readings import TRUTH
from gpulab.timing.units import format_bytes


def readings(table: pd.DataFrame, source: str) -> Figure:
    """`table` has a row for each timer and a column of microseconds for each kernel."""
    fig, axes = style.figure(1, len(table.columns), size=(10, 1.5 + 0.33 * len(table)), sharey=True)
    timers = table.drop(TRUTH)
    colours = [style.colour("gpulab" if name.startswith("gpulab") else "published") for name in timers.index]
    for ax, length in zip(axes, table.columns, strict=True):
        bars = ax.barh(timers.index, timers[length], color=colours)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        ax.bar_label(bars, fmt="{:,.1f}", padding=3, fontsize=8, bbox=backing)
        ax.axvline(table.loc[TRUTH, length], color=style.colour("python"), linestyle="--", linewidth=1, zorder=1.5)
        ax.set(title=f"{length:,} µs kernel", xlabel="reading (µs)", xlim=(0, 1.4 * table[length].max()))
        ax.grid(axis="y", visible=False)
    axes[0].invert_yaxis()
    return style.captioned(
        fig, f"What each timer reads for kernels of known length. The dashed line is {TRUTH}", source
    )


def transfers(table: pd.DataFrame, source: str) -> Figure:
    fig, axes = style.figure(1, 2, sharey=True)
    for ax, (direction, rows) in zip(axes, table.groupby("direction", sort=False), strict=True):
        for memory, line in rows.groupby("memory", sort=False):
            ax.plot(line["bytes"], line["rate"] / 1e9, marker="o", label=memory)
        ax.set(title=direction.capitalize(), xlabel="size of one copy", xscale="log")
        ax.xaxis.set_major_formatter(
            FuncFormatter(lambda size, _: format_bytes(size).replace(".00", "").replace(".0", ""))
        )
    axes[0].set(ylabel="speed (GB/s)", ylim=(0, None))
    axes[0].legend(title="host memory")
    return style.captioned(fig, "Median transfer speed by size, from pinned and from pageable memory", source)

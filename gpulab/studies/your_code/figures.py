"""The pictures of the study of the reader's code."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gpulab.results import style
from gpulab.timing.explain.diagnosis import Diagnosis
from gpulab.timing.explain.split import UNTRACED
from gpulab.timing.explain.timeline import COLOURS
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_seconds


def parts(versions: Mapping[str, Diagnosis], source: str) -> Figure:
    """A row for each version: its wall time, and the share that each part has in it."""
    fig, (times, shares) = style.figure(1, 2, size=(9, 1.9 + 0.4 * len(versions)), sharey=True)
    labels, walls = [name.replace("$", r"\$") for name in versions], [each.wall for each in versions.values()]
    bars = times.barh(labels, [1000 * wall for wall in walls], color=style.colour("python"))
    times.bar_label(bars, map(format_seconds, walls), padding=3)
    times.set(title="Wall time", xlabel="ms", xlim=(0, 1250 * max(walls)))
    splits, left = [each.parts or {UNTRACED: each.wall} for each in versions.values()], [0.0] * len(versions)
    for part, colour in COLOURS.items():
        widths = [split.get(part, 0) / wall for split, wall in zip(splits, walls, strict=True)]
        if any(widths):
            shares.barh(labels, widths, left=left, color=colour, label=part)
            left = [start + width for start, width in zip(left, widths, strict=True)]
    shares.set(title="Where it goes", xlim=(0, 1))
    shares.xaxis.set_major_formatter(PercentFormatter(1))
    shares.legend(loc="upper left", bbox_to_anchor=(1.02, 1))
    for ax in (times, shares):
        ax.grid(axis="y", visible=False)
    times.invert_yaxis()
    fig.supxlabel(f"{source}.", fontsize=9)
    return style.describe(fig, f"The wall time of {', '.join(versions)}, and its split into parts. {source}.")


def sizes(timings: Sequence[Timing], source: str) -> Figure:
    fig, ax = style.figure()
    for name, colour, label in (("NumPy", "numpy", "NumPy"), ("GPU", "gpulab", "GPU, with transfers")):
        points = [(each.workload["size"], 1000 * each.wall) for each in timings if each.contender == name]
        ax.loglog(*zip(*points, strict=True), marker="o", color=style.colour(colour), label=label)
    sides = sorted({each.workload["size"] for each in timings})
    ax.set(title="From what size does the GPU pay?", xlabel="side of the grid", ylabel="wall time (ms)")
    ax.set_xticks(sides, map(str, sides))
    ax.set_xticks([], minor=True)
    ax.legend()
    fig.supxlabel(f"{source}.", fontsize=9)
    return style.describe(fig, f"The time of NumPy and of the GPU version, by the size of the grid. {source}.")

"""The pictures of the study of the reader's code."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.split import UNTRACED
from gpulab.explain.timeline import COLOURS
from gpulab.results import style
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_seconds


def parts(versions: Mapping[str, Diagnosis], source: str) -> Figure:
    """A row for each version: its wall time, and the share that each part has in it."""
    fig, (times, shares) = style.figure(1, 2, size=(9, 2.1 + 0.4 * len(versions)), sharey=True)
    labels, walls = [name.replace("$", r"\$") for name in versions], [each.wall for each in versions.values()]
    spread = style.whiskers(walls, [next(iter(each.timings.values())).interval for each in versions.values()])
    times.errorbar(walls, labels, xerr=spread, fmt="o", color=style.colour("python"))
    for row, wall in enumerate(walls):
        times.annotate(format_seconds(wall), (wall, row), (0, 5), textcoords="offset points", ha="center", fontsize=9)
    times.set(title="How long it takes", xlabel="wall time", xscale="log", xlim=(min(walls) / 4, max(walls) * 4))
    style.seconds_log(times.xaxis)
    splits, left = [each.parts or {UNTRACED: each.wall} for each in versions.values()], [0.0] * len(versions)
    for part, colour in COLOURS.items():
        widths = [split.get(part, 0) / wall for split, wall in zip(splits, walls, strict=True)]
        if any(widths):
            shares.barh(labels, widths, left=left, color=colour, label=part)
            left = [start + width for start, width in zip(left, widths, strict=True)]
    shares.set(title="Where it goes", xlabel="share of the wall time", xlim=(0, 1))
    shares.xaxis.set_major_formatter(PercentFormatter(1))
    shares.legend(loc="upper left", bbox_to_anchor=(1.02, 1))
    for ax in (times, shares):
        ax.grid(axis="y", visible=False)
    times.invert_yaxis()
    return style.captioned(fig, "Wall time, with its 99% interval, and its split into parts", source)


def sizes(timings: Sequence[Timing], source: str) -> Figure:
    fig, ax = style.figure()
    for name, colour, label in (("NumPy", "numpy", "NumPy"), ("GPU", "gpulab", "GPU, with transfers")):
        own = [each for each in timings if each.contender == name]
        points = [each.workload["size"] for each in own], [each.wall for each in own]
        (line,) = ax.loglog(*points, marker="o", color=style.colour(colour), label=label)
        style.mark_intervals(ax, line, (each.interval for each in own))
    sides = sorted({each.workload["size"] for each in timings})
    ax.set(xlabel="side of the grid (cells)", ylabel="wall time")
    style.seconds_log(ax.yaxis)
    ax.set_xticks(sides, map(str, sides))
    ax.set_xticks([], minor=True)
    ax.legend()
    return style.captioned(fig, "NumPy against the GPU by the size of the grid, with 99% intervals", source)

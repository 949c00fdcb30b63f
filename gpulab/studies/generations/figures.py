"""The study's pictures. `source` names the machine, and says so if its figures are recorded ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from gpulab.results.compare.effects import Effect
from gpulab.results.compare.experiment import joined
from gpulab.results.style import captioned, colour, figure, mark_intervals, plain_log, seconds_log, whiskers
from gpulab.studies.generations import tables
from gpulab.studies.generations.training import LAYERS, stack_of
from gpulab.timing.statistics import rate_interval
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio

_MARKERS = "osD^vP"
_LONGEST = 30


def steps(timings: Sequence[Timing], source: str) -> Figure:
    rates = {str(stack): tables.images_per_second(step) for stack, step in tables.steps(timings).items()}
    fig, ax = figure(size=(7.5, 1.5 + 0.4 * len(rates)))
    _bars(ax, rates, colour("PyTorch"), "{:,.0f}")
    ax.set_xlabel("training speed (images per second of GPU time)")
    return captioned(fig, "AlexNet under each stack, with 99% intervals", source)


def layers(timings: Sequence[Timing], source: str) -> Figure:
    parts = [timing for timing in timings if timing.contender == LAYERS]
    names, stacks = (list(dict.fromkeys(each)) for each in ([t.workload["layer"] for t in parts], map(stack_of, parts)))
    fig, axes = figure(2, 1, size=(9, 6.4), sharex=True, sharey=True)
    for ax, direction in zip(axes, ("forward", "backward"), strict=True):
        for number, stack in enumerate(stacks):
            own = [each for each in parts if stack_of(each) == stack and each.workload["pass"] == direction]
            x = [names.index(each.workload["layer"]) + 0.7 * ((number + 0.5) / len(stacks) - 0.5) for each in own]
            (line,) = ax.plot(x, [t.seconds for t in own], _MARKERS[number], color=f"C{number}", label=str(stack))
            mark_intervals(ax, line, (each.interval for each in own))
        ax.set(title=direction, yscale="log", ylabel="GPU time" if parts[0].by == "gpu" else "wall time")
        ax.set_xticks(range(len(names)), names)
        ax.set_xticks(np.arange(len(names) + 1) - 0.5, minor=True)
        ax.grid(False, axis="x")
        ax.grid(True, axis="x", which="minor")
    seconds_log(axes[0].yaxis)
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return captioned(fig, "Each layer alone, with 99% intervals", source)


def builds(timings: Sequence[Timing], source: str) -> Figure:
    products = tables.products(timings)
    fig, axes = figure((len(products) + 1) // 2, 2, size=(9, 4.6), squeeze=False)
    for ax, (product, each) in zip(axes.flat, products.items(), strict=False):
        rates = {}
        for build, timing in each.items():
            teraflops = (timing.flops or 0) / 1e12
            rates[f"built for {build}"] = (teraflops / timing.seconds, *rate_interval(teraflops, timing.interval))
        _bars(ax, rates, colour("gpulab"), "{:,.1f}")
        ax.set(title=product, xlabel="rate (TFLOP/s)")
    return captioned(fig, "One library's builds on one card, with 99% intervals", source)


def effects(reported: Sequence[Effect], measured: Sequence[Effect], source: str) -> Figure:
    """A row for each change: the card's in one colour, and the stack's in another."""
    rows = [*reported, *measured]
    fig, ax = figure(size=(9.5, 1.9 + 0.48 * len(rows)))
    for row, effect in enumerate(rows):
        look = {"color": "C1", "marker": "s"} if "gpu" in effect.before else {"color": "C0", "marker": "o"}
        if len(effect.pairs) > 1:
            ax.plot([pair.speedup for pair in effect.pairs], [row] * len(effect.pairs), "|", color=look["color"])
        spread = whiskers([effect.speedup], [effect.interval]) if effect.interval else None
        kind = "the card changed" if "gpu" in effect.before else "the card is the same"
        ax.errorbar(effect.speedup, row, xerr=spread, linestyle="", capsize=0, label=kind, **look)
        above = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center", "fontsize": 8}
        above["bbox"] = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        ax.annotate(format_ratio(effect.speedup), (effect.speedup, row), **above)
    ends = [1, *(end for effect in rows for end in effect.range)]
    ax.axvline(1, color="black", linewidth=1, zorder=1)
    ax.set(xscale="log", xlim=(min(ends) / 1.3, max(ends) * 1.3), ylim=(len(rows) - 0.5, -0.7))
    ax.set_xlabel("speed after the change (x): the geometric mean of the ticks,\nwhich are matched pairs on any card")
    ax.set_yticks(range(len(rows)), map(_change, rows), parse_math=False, fontsize=9)
    plain_log(ax.xaxis, (1, 2, 5) if max(ends) > 8 * min(ends) else (1, 1.2, 1.5, 2, 3, 4, 6, 8))
    kinds = {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    fig.legend(kinds.values(), kinds, loc="outside lower center", ncols=2)
    return captioned(fig, "What each change does to the speed, with 99% intervals where there are samples", source)


def _change(effect: Effect) -> str:
    before, after = (_cut(joined(side)) for side in (effect.before, effect.after))
    return f"{effect.subject or 'The reported case'}: {_cut(effect.factor)}\n{before} to {after}"


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def _bars(ax: Any, rates: dict[str, Any], shade: str, form: str) -> None:
    """`rates` holds each bar's length and the two ends of its interval."""
    lengths = [rate for rate, *_ in rates.values()]
    bars = ax.barh(list(rates), lengths, xerr=whiskers(lengths, [ends for _, *ends in rates.values()]), color=shade)
    ax.bar_label(bars, map(form.format, lengths), padding=3, fontsize=8)
    ax.set_xlim(0, 1.15 * ax.get_xlim()[1])
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ax.grid(False, axis="y")
    ax.invert_yaxis()

"""The study's pictures. `source` names the machine, and says so if its figures are recorded ones."""

from collections.abc import Sequence

import numpy as np
from gensim.models import KeyedVectors
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter
from numpy.typing import NDArray
from sklearn.manifold import TSNE

from gpulab.results.style import captioned, colour, figure, mark_intervals, whiskers
from gpulab.studies.word2vec.benchmark import GENSIM, SKIP_GRAM, TRAINING
from gpulab.studies.word2vec.tables import climb, format_words, rate, select
from gpulab.studies.word2vec.tutorial import BATCHES, ON_CPU, ON_GPU
from gpulab.timing.statistics import rate_interval
from gpulab.timing.timing import Timing

_RATE = "words/s, before subsampling"
_UNTIMED = "Only the tutorial's times leave out making the pairs."
_NEIGHBOURS = 7
_LABEL = (0.12, 0.045)  # its width and height, as shares of the map's


def against_batch(timings: Sequence[Timing], source: str) -> Figure:
    fig, ax = figure(size=(7, 4.2))
    for name, look in ((ON_GPU, {}), (ON_CPU, {"linestyle": "--", "mfc": "white"})):
        if swept := select(timings, name):
            batches = [each.workload["batch"] for each in swept]
            (line,) = ax.loglog(
                batches, list(map(rate, swept)), marker="o", color=colour("tutorial"), label=name, **look
            )
            mark_intervals(ax, line, map(_words_interval, swept))
    for each in select(timings, GENSIM, case=SKIP_GRAM.name, clock=TRAINING):
        ax.axhline(rate(each), color=colour(GENSIM), label=f"{GENSIM}, all cores")
    low, high = ax.get_ylim()
    ax.set(xlabel=f"pairs in a batch\n{_UNTIMED}", ylabel=_RATE)
    ax.set_ylim(10 ** np.floor(np.log10(low)), 10 ** np.ceil(np.log10(high)))
    ax.set_xticks(BATCHES, [f"{batch:,}" for batch in BATCHES])
    ax.set_xticks([], minor=True)
    if high < 30 * low:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    ax.legend(loc="upper left")
    return captioned(
        fig, "Words trained per second with the tutorial's design, by batch size, with 99% intervals", source
    )


def ladder(timings: Sequence[Timing], source: str) -> Figure:
    steps = climb(timings)
    rates = {name: rate(timing) for name, timing in steps.items()}
    fig, ax = figure(size=(8.5, 1.5 + 0.4 * len(rates)))
    colours = [colour(name.partition(",")[0]) for name in rates]
    spread = whiskers(list(rates.values()), list(map(_words_interval, steps.values())))
    ax.barh(list(rates), list(rates.values()), xerr=spread, color=colours, log=True)
    for row, value in enumerate(rates.values()):  # `bar_label` would follow a wide interval out of the picture.
        ax.annotate(format_words(value), (value, row), (3, 3), textcoords="offset points")
    ax.set(xlabel=f"{_RATE}\n{_UNTIMED}", xlim=(min(rates.values()) / 4, max(rates.values()) * 3))
    ax.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    ax.grid(axis="y", visible=False)
    ax.invert_yaxis()
    return captioned(fig, "Words trained per second by each design, on a logarithmic scale, with 99% intervals", source)


def _words_interval(timing: Timing) -> tuple[float, float]:
    return rate_interval(timing.metrics["words"], timing.interval)


def word_map(vectors: KeyedVectors, words: Sequence[str], trainer: str) -> Figure:
    """Each of `words` with its nearest neighbours in one colour, laid flat by t-SNE."""
    groups = {word: number for number, word in enumerate(words)}
    for number, word in enumerate(words):
        for near, _ in vectors.most_similar(word, topn=_NEIGHBOURS):
            groups.setdefault(near, number)
    units = np.array([vectors.get_vector(word, norm=True) for word in groups])
    flatten = TSNE(perplexity=min(20, len(groups) - 1), method="exact", init="random", random_state=0)
    points = flatten.fit_transform(units) if len(groups) > 1 else np.zeros((1, 2))
    fig, ax = figure(size=(9, 6.5))
    for (word, number), (x, y) in zip(groups.items(), _spread_out(points), strict=True):
        tint = {"facecolor": f"C{number}", "alpha": 0.25, "edgecolor": "none", "boxstyle": "round,pad=0.2"}
        look = {"fontsize": 9, "weight": "bold" if word in words else "normal", "parse_math": False}
        ax.text(x, y, word[:30], ha="center", va="center", bbox=tint, **look)
        ax.update_datalim([(x, y)])
    ax.margins(0.08)
    ax.autoscale()
    ax.set(xticks=[], yticks=[])
    return captioned(
        fig, "A map of chosen words, each among its neighbours", f"{trainer}'s vectors, laid flat by t-SNE"
    )


def _spread_out(points: NDArray[np.floating]) -> NDArray[np.floating]:
    """The points in a unit square, each moved down as far as it takes for its label to clear those above."""
    placed = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    order = np.argsort(-placed[:, 1])
    for done, index in enumerate(order):
        while (np.abs(placed[order[:done]] - placed[index]) < _LABEL).all(axis=1).any():
            placed[index, 1] -= _LABEL[1] / 8
    return np.asarray(placed)

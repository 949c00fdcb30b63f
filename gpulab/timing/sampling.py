"""The stopping rule. It knows nothing of clocks: a sampler is any function that runs once and returns seconds."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import TypeVar

from gpulab.timing.statistics import SEQUENTIAL_FROM, half_width, median, median_interval, ratio, ratio_interval

PRECISION = 0.005
"""Sampling stops once the interval is within this share of the median, or of a close race's ratio."""
MOST_ROUNDS = 2000

_LOOSEST = 0.03  # A lopsided race needs its ratio no more exactly than this.
_SETTLING = 0.1  # Seconds. Samples taken in one short burst agree with each other better than with the truth.
_Name = TypeVar("_Name")


def sample_rounds(
    samplers: Mapping[str, Callable[[], float]],
    *,
    budget: float,
    least: int = 2,
    most: int = MOST_ROUNDS,
    rng: random.Random | None = None,
) -> dict[str, list[float]]:
    """Run every sampler once per round, until the answer is precise or another round would overrun `budget` seconds.

    There are always between `least` and `most` rounds. Set them equal, for a fixed count.
    """
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    orders = round_orders(list(samplers), rng or random.Random())
    started, next_look = perf_counter(), max(least, SEQUENTIAL_FROM)
    for rounds in range(1, most + 1):
        for name in next(orders):
            samples[name].append(samplers[name]())
        spent = perf_counter() - started
        if rounds >= least and spent + spent / rounds > budget:
            break
        if rounds >= next_look and spent >= min(budget / 4, _SETTLING):
            if is_precise(samples):
                break
            next_look = rounds + 1 + rounds // 8  # Looking sorts every sample, so look less often as they pile up.
    return samples


def is_precise(samples: Mapping[str, Sequence[float]]) -> bool:
    """Whether a lone contender's median, or the fastest contender's ratio to each other one, is known well enough."""
    fastest, *others = sorted(samples.values(), key=median)
    if not others:
        return half_width(median_interval(fastest)) <= PRECISION
    return all(half_width(ratio_interval(other, fastest)) <= _wanted(ratio(other, fastest)) for other in others)


def _wanted(speedup: float) -> float:
    return min(max(abs(math.log(speedup)) / 20, PRECISION), _LOOSEST)


def round_orders(names: list[_Name], rng: random.Random) -> Iterator[list[_Name]]:
    """A fresh random order for each round, so that whatever else the machine does is as likely to hit any contender.

    The second round reverses the first, or a short race could by chance keep one contender in the better place.
    Reversing every other round would not do: a periodic load would then hit the same contender twice running.
    """
    first = rng.sample(names, len(names))
    yield first
    yield first[::-1]
    while True:
        yield rng.sample(names, len(names))

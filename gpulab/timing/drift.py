"""Times that are still changing, as a heavy kernel's do while a rested GPU lowers its clock to the power limit."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gpulab.timing.stalls import stalls

_FEWEST = 9
_MATTERS = 0.005


def drifts(values: Sequence[float], *, steadily: bool = False) -> bool:
    """Whether the last third differs from the first by more than noise. `steadily` asks the same of each step."""
    if len(values) < _FEWEST:
        return False
    first, middle, last = (float(np.median(part)) for part in np.array_split(values, 3))
    noise = 4.5 * float(np.quantile(np.abs(np.diff(values)), 0.6)) / math.sqrt(len(values) / 3)
    least = max(_MATTERS * middle, noise)
    if steadily:
        return min(middle - first, last - middle) > least / 3 or max(middle - first, last - middle) < -least / 3
    return abs(last - first) > least


def settled(samples: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
    """Without the rounds of warming up, which are the same for every contender and at most half of them."""
    rounds = min(map(len, samples.values()))
    # The second and third calls can still compile, tune or capture.
    slow_start = max((each.stop for values in samples.values() for each in stalls(values) if not each.start), default=0)
    starts = [start for start in (0, rounds // 4) if not any(drifts(values[start:]) for values in samples.values())]
    start = min(max(min(starts, default=rounds), slow_start * (rounds >= _FEWEST)), rounds // 2)
    return {name: list(values[start:]) for name, values in samples.items()}

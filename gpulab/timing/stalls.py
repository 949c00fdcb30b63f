"""The time per call over a run, for code whose slow calls recur and so hide from the median.

A stall is a stretch of consecutive slow calls. One stall may be an accident of the machine, and so may a few brief ones
at odd moments. Others are part of the cost.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.timing.statistics import SHORTEST, Interval, student_reach

_SLOW = 1.5  # Times as long as a quick call.
_MATTERS = 0.05  # Of the time per call.
_LEAST_LOSS = 1.5e-6  # Seconds per call. Interrupts and cold caches cost any code this much.
_ALIKE = 2.0  # Stalls whose costs are within this factor are of one kind.
_LONG, _OFTEN = 5e-3, 1 / 50  # Seconds, and a share of the calls. The machine's own hiccups are neither.
_ENOUGH_CYCLES = 3


class Stall(NamedTuple):
    start: int
    stop: int
    excess: float
    """Seconds beyond what quick calls would have taken."""


def stalls(values: Sequence[float] | NDArray[np.float64]) -> list[Stall]:
    """The costliest first."""
    times = np.asarray(values)
    if len(times) < 3:
        return []
    quick = np.sort(times)[max(len(times) // 10, 1)]
    edges = np.flatnonzero(np.diff(times > _SLOW * quick, prepend=False, append=False))
    excess = np.cumsum(np.append(0, times - quick))
    found = (Stall(start, stop, excess[stop] - excess[start]) for start, stop in edges.reshape(-1, 2).tolist())
    return sorted(found, key=lambda stall: -stall.excess)


def recurring(values: Sequence[float]) -> list[Stall]:
    """The costliest kind of stall that is no accident, after any stray ones that cost more."""
    found, second = stalls(values), 1
    while second < len(found):
        kind = [stall for stall in found if stall.excess >= found[second].excess / _ALIKE]
        gaps = np.diff(sorted(stall.stop for stall in kind))
        periodic = len(gaps) > 2 and np.mean(np.abs(gaps - np.median(gaps)) <= 1) > 2 / 3
        if periodic or found[second].excess > _LONG or len(kind) >= _OFTEN * len(values):
            return kind
        second = len(kind)
    return []


def recur(values: Sequence[float]) -> bool:
    """Whether there are stalls enough for the median to misstate the time per call."""
    if not recurring(values):
        return False
    true, ordered = mean(values), sorted(values)
    # Where every other call is slow, the median of an even count lies between the two kinds.
    middles = ordered[(len(values) - 1) // 2], ordered[len(values) // 2]
    return any(abs(true - middle) > max(_MATTERS * true, _LEAST_LOSS) for middle in middles)


def mean(values: Sequence[float]) -> float:
    """The mean, with stray stalls counted as no costlier than those that recur."""
    return max(float(_without_stray(values).mean()), SHORTEST)


def mean_interval(values: Sequence[float]) -> Interval:
    """The 99% interval of `mean`.

    Each cycle, from the end of one large stall to the end of the next, is one observation. So a stall that comes
    every so many calls is known well after a few, and one that comes at random is not.
    """
    centre = mean(values)
    low, high = _over_cycles(values)
    return min(low, centre), max(high, centre)


def ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> Interval:
    """The 99% interval of the ratio of the means of two series, taken in the same rounds."""
    a, b = mean(numerators), mean(denominators)
    reaches = [
        [abs(math.log(end / centre)) for end in mean_interval(values)]
        for values, centre in ((numerators, a), (denominators, b))
    ]
    # Where both are slow in the same rounds, pairing tells more than their two intervals do.
    paired = _reach(_without_stray(numerators) / a - _without_stray(denominators) / b)
    down, up = (min(math.hypot(reaches[0][side], reaches[1][1 - side]), paired) for side in (0, 1))
    return a / b * math.exp(-down), a / b * math.exp(up)


def unexplained(values: Sequence[float]) -> int | None:
    """Where a stray stall that would matter ended. More calls will show whether it comes again."""
    return stalls(values)[0].stop if np.mean(values) > (1 + _MATTERS) * mean(values) + SHORTEST else None


def well_sampled(values: Sequence[float]) -> bool:
    """Whether there are several cycles, and the part cycles at the two ends do not bend the mean."""
    low, high = _over_cycles(values)
    return len(cycle_ends(values)) > _ENOUGH_CYCLES and 0.98 * low <= mean(values) <= 1.02 * high


def cycle_ends(values: Sequence[float]) -> list[int]:
    """Where each of the large stalls ended, in order."""
    return sorted(stall.stop for stall in recurring(values))


def _over_cycles(values: Sequence[float]) -> Interval:
    """With few cycles, taking each call for an observation can say more."""
    totals, intervals = np.cumsum(np.append(0, _without_stray(values))), []
    for cuts in (cycle_ends(values), range(len(totals))):
        if len(cuts) > 2:
            seconds, calls = np.diff(totals[cuts]), np.diff(cuts)
            centre = max(seconds.sum() / calls.sum(), SHORTEST)
            reach = _reach((seconds / centre - calls) / calls.mean())
            intervals.append((centre * math.exp(-reach), centre * math.exp(reach)))
    return min(intervals, key=lambda each: each[1] / each[0], default=(SHORTEST, math.inf))


def _reach(deviations: NDArray[np.float64]) -> float:
    """As a logarithm. A few large stalls skew a mean, so this is the longer side of Student's interval."""
    return -math.log(max(1 - student_reach(deviations), SHORTEST))


def _without_stray(values: Sequence[float]) -> NDArray[np.float64]:
    times = np.array(values, float)
    kind = recurring(values)
    usual = max((stall.excess for stall in kind[1:] if stall.excess <= _ALIKE * kind[-1].excess), default=0.0)
    for stall in takewhile(lambda stall: stall.excess > _ALIKE * usual, stalls(times)):
        during = times[stall.start : stall.stop]
        during[:] = during.mean() - (stall.excess - usual) / len(during)
    return times

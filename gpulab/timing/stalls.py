"""The time per call over a run, for code whose slow calls recur and so hide from the median.

A stall is a stretch of consecutive slow calls. One stall may be an accident of the machine; two are part of the cost.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.timing.statistics import SHORTEST, Interval, student_reach

_SLOW = 1.5  # Times as long as a quick call.
_MATTERS = 0.05  # Of the time per call.
_STRAY = 2.0  # Times as costly as any other stall.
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


def recur(values: Sequence[float]) -> bool:
    """Whether there are stalls enough for the median to misstate the time per call."""
    if len(stalls(values)) < 2:
        return False
    true, ordered = mean(values), sorted(values)
    # Where every other call is slow, the median of an even count lies between the two kinds.
    middles = ordered[(len(values) - 1) // 2], ordered[len(values) // 2]
    return any(abs(true - middle) > _MATTERS * true for middle in middles)


def mean(values: Sequence[float]) -> float:
    """The mean, with a stray stall counted as no costlier than the next."""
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
    found = stalls(values)
    return sorted(stall.stop for stall in found if stall.excess >= found[min(len(found) - 1, 1)].excess / 2)


def _over_cycles(values: Sequence[float]) -> Interval:
    ends = cycle_ends(values)
    cuts = np.array(ends if len(ends) > 2 else range(len(values) + 1))
    seconds, calls = np.diff(np.cumsum(np.append(0, _without_stray(values)))[cuts]), np.diff(cuts)
    centre = max(seconds.sum() / calls.sum(), SHORTEST)
    reach = _reach((seconds / centre - calls) / calls.mean())
    return centre * math.exp(-reach), centre * math.exp(reach)


def _reach(deviations: NDArray[np.float64]) -> float:
    """As a logarithm. A few large stalls skew a mean, so this is the longer side of Student's interval."""
    return -math.log(max(1 - student_reach(deviations), SHORTEST))


def _without_stray(values: Sequence[float]) -> NDArray[np.float64]:
    times = np.array(values, float)
    first, second, *_ = (*stalls(times), Stall(0, 0, 0), Stall(0, 0, 0))
    if first.excess > _STRAY * second.excess:
        during = times[first.start : first.stop]
        during[:] = during.mean() - (first.excess - second.excess) / len(during)
    return times

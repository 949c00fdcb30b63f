"""The figures that verdicts go by: medians, or means where slow calls recur."""

from collections.abc import Sequence

from gpulab.timing import stalls, statistics
from gpulab.timing.statistics import Interval


def per_call(values: Sequence[float]) -> float:
    return stalls.mean(values) if stalls.recur(values) else statistics.median(values)


def per_call_interval(values: Sequence[float]) -> Interval:
    return stalls.mean_interval(values) if stalls.recur(values) else statistics.median_interval(values)


def by_means(a: Sequence[float], b: Sequence[float]) -> bool:
    """Whether slow calls recur in either, or cost enough to turn the medians' order round."""
    if stalls.recur(a) or stalls.recur(b):
        return True
    typical = statistics.ratio(a, b)
    if (typical < 1) == (stalls.mean(a) < stalls.mean(b)) or not stalls.recurring(a if typical < 1 else b):
        return False
    low, high = stalls.ratio_interval(a, b)
    return not low <= typical <= high


def ratio(a: Sequence[float], b: Sequence[float]) -> float:
    """How many times as long `a` takes as `b`, from samples of the same rounds."""
    return stalls.mean(a) / stalls.mean(b) if by_means(a, b) else statistics.ratio(a, b)


def ratio_interval(a: Sequence[float], b: Sequence[float]) -> Interval:
    return stalls.ratio_interval(a, b) if by_means(a, b) else statistics.ratio_interval(a, b)

"""Logarithms of speeds with their uncertainty. On this scale ratios are differences, and variances add."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from scipy.special import stdtrit

from gpulab.timing.statistics import CONFIDENCE, SEQUENTIAL_FROM, Interval, half_width, median, median_interval

_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_LEAST_VARIANCE = 1e-8  # Equal readings show how they were rounded, not an absence of noise.
_WIDEST = 50.0  # Keeps exp() finite.


@dataclass(frozen=True, slots=True)
class Estimate:
    log: float
    variance: float  # NaN where a value was measured once, which carries into everything derived from it
    doubt: float = 0.0  # the sum of variance^2 / degrees of freedom, for Welch's approximation

    @staticmethod
    def of_median(values: Sequence[float]) -> "Estimate":
        log, count = math.log(median(values)), len(values)
        if count == 1:
            return Estimate(log, math.nan)
        if count >= SEQUENTIAL_FROM:
            # From the timers' own interval, which holds however their stopping rule chose the count.
            return Estimate(log, max((half_width(median_interval(values)) / _Z) ** 2, _LEAST_VARIANCE))
        logs = [math.log(value) for value in values]
        centre = fmean(logs)
        variance = sum((each - centre) ** 2 for each in logs) / (count - 1)
        # The median of normal noise has up to pi/2 times the variance of the mean.
        spread = max(math.pi / 2 * variance / count, _LEAST_VARIANCE)
        return Estimate(log, spread, spread**2 / (count - 1))

    @staticmethod
    def mean(parts: Sequence["Estimate"]) -> "Estimate":
        """The geometric mean of independent ratios."""
        n = len(parts)
        return Estimate(
            sum(p.log for p in parts) / n, sum(p.variance for p in parts) / n**2, sum(p.doubt for p in parts) / n**4
        )

    def __neg__(self) -> "Estimate":
        return Estimate(-self.log, self.variance, self.doubt)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.log - other.log, self.variance + other.variance, self.doubt + other.doubt)

    @property
    def ratio(self) -> float:
        return math.exp(self.log)

    def interval(self, *, among: int = 1) -> Interval | None:
        """The ratio's 99% interval, or None without samples. `among` widens it to hold for so many ratios at once."""
        if math.isnan(self.variance):
            return None
        freedom = self.variance**2 / self.doubt if self.doubt else math.inf
        quantile = float(stdtrit(min(freedom, 1e9), 1 - (1 - CONFIDENCE) / (2 * among)))
        reach = min(quantile * math.sqrt(self.variance), _WIDEST)
        return math.exp(self.log - reach), math.exp(self.log + reach)

    def within_noise(self, *, among: int = 1) -> bool:
        """Whether the samples leave room for a ratio of 1. False where there are none."""
        interval = self.interval(among=among)
        return interval is not None and interval[0] <= 1 <= interval[1]

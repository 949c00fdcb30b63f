"""What a pass over the data tells: whether it can be clustered, and how to scale it. Nothing here needs a GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.errors import InputError

LARGEST, LEAST_SPREAD = 1e15, 1e-15
"""Beyond these, squared distances leave the range of float32."""
LENGTH_ERROR = 2**-22
"""How far float32 can leave two unit vectors of one direction apart."""
_DIGIT_BITS, _FLOAT32_BITS = 30, 24


class FixedPoint(NamedTuple):
    """The format of the clusters' sums, as common.cuh describes."""

    scales: NDArray[np.float32]
    digits: int
    rounding_error: float
    """The most squared distance by which rounding the sums can move a mean."""


@dataclass(frozen=True)
class FeatureStatistics:
    """The arrays have a value for each feature, as summary.cu describes."""

    count: int
    origin: NDArray[np.float64]
    small: NDArray[np.float64]
    mass: NDArray[np.float64]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    radius: NDArray[np.float64]

    def require_usable(self) -> None:
        if LEAST_SPREAD <= self.radius.max() <= LARGEST >= np.abs(self.origin).max() and np.isfinite(self.sums).all():
            return
        if (bad := np.flatnonzero(~np.isfinite(self.sums))).size:
            raise InputError(
                f"Column {bad[0]} of X contains NaN, infinity or a value too large for float32. Drop those rows, or "
                "fill them in with sklearn.impute.SimpleImputer."
            )
        if (bad := np.flatnonzero(np.maximum(np.abs(self.origin), self.radius) > LARGEST)).size:
            raise InputError(
                f"Column {bad[0]} of X has values beyond {LARGEST:.0e}, whose squares float32 cannot add up. "
                "Scale the data down."
            )
        if 0 < self.radius.max() < LEAST_SPREAD:
            raise InputError(
                f"The points of X all lie within {LEAST_SPREAD:.0e} of each other, and float32 cannot square such "
                "distances. Scale the data up."
            )

    @property
    def variance(self) -> float:
        """The mean over the features, which is the unit of `tol`."""
        return float(np.maximum(self.squares / self.count - (self.sums / self.count) ** 2, 0).mean())

    def screen_scale(self, ends: Sequence[NDArray[Any]] = (), beyond: float = 0) -> float:
        """The power of two that takes the points, their means and these rows to just under 2^15 from the origin.

        A centre may lie as far as `beyond` from its mean.
        """
        radius = max([self.radius.max() + beyond, *(np.abs(end - self.origin).max() for end in ends)])
        return math.ldexp(1, min(15 - math.frexp(radius)[1], 126))

    def off_sphere(self, scale: float) -> float:
        """How far rounding can leave a point from the unit sphere, if the data was centred and scaled by `scale`."""
        reach = float(np.linalg.norm(np.abs(self.origin) + self.radius))
        return LENGTH_ERROR * min(reach, 2 * scale) + 2**-48 * scale

    def inside_sphere(self, scale: float) -> float:
        """The same for a mean, whose depth is at most its points' variance."""
        return min(float(self.radius @ self.radius) / scale, scale) + self.off_sphere(scale)

    def fixed_point(self, weights: NDArray[np.float32] | None) -> FixedPoint:
        """Room for the sum of all points, and digits enough for a small value of the lightest one."""
        total = self.count if weights is None else weights.sum(dtype=np.float64)
        lightest = 1.0 if weights is None else float(weights.min(where=weights > 0, initial=np.inf))
        masses = np.concatenate([self.mass, [total]])
        scales = np.ldexp(1.0, np.minimum(61 - np.frexp(masses)[1], 126))
        steps = (self.mass > 0) / (scales[:-1] * lightest)
        small = np.where(np.isinf(self.small), self.small.min(), self.small)  # for a feature sampled as all zeros
        coarsest = max((steps / small).max(), 1 / (scales[-1] * lightest)) * 2.0**_FLOAT32_BITS
        further = math.ceil(math.log2(max(coarsest, 1)) / _DIGIT_BITS)
        finest = steps * 2.0 ** (-_DIGIT_BITS * further)
        return FixedPoint(scales.astype(np.float32), 1 + further, float(finest @ finest))

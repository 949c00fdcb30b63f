"""What a pass over the data tells: whether it can be clustered, and how to scale it. Nothing here needs a GPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.errors import InputError

LARGEST, LEAST_SPREAD = 1e15, 1e-15
"""Beyond these, squared distances leave the range of float32."""


def origin_of(sample: NDArray[Any]) -> NDArray[np.float32]:
    """A point amid the data, which outliers do not drag away.

    It is rounded to about half of each feature's spread. So it is 0 for centred data, and whole numbers or float16
    values usually lose no bits when it is subtracted.
    """
    with np.errstate(all="ignore"):
        middle = np.median(sample.astype(np.float64), axis=0)
        spread = np.median(np.abs(sample - middle), axis=0)
        grid = np.ldexp(0.5, np.frexp(spread)[1])
        return np.where(spread > 0, np.round(middle / grid) * grid, middle).astype(np.float32)


@dataclass(frozen=True)
class Survey:
    """`mass`, `sums`, `squares` and `reach` have a value for each feature, as passes.cu describes."""

    count: int
    origin: NDArray[np.float32]
    mass: NDArray[np.float64]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    reach: NDArray[np.float64]

    def require_usable(self) -> None:
        if (bad := np.flatnonzero(~np.isfinite(self.squares))).size:
            raise InputError(
                f"Column {bad[0]} of X contains NaN, infinity or a value too large for float32. Drop those rows, or "
                "fill them in with sklearn.impute.SimpleImputer."
            )
        if (bad := np.flatnonzero(np.maximum(np.abs(self.origin), self.reach) > LARGEST)).size:
            raise InputError(
                f"Column {bad[0]} of X has values beyond {LARGEST:.0e}, whose squares float32 cannot add up. "
                "Scale the data down."
            )
        if 0 < self.reach.max() < LEAST_SPREAD:
            raise InputError(
                f"The points of X all lie within {LEAST_SPREAD:.0e} of each other, and float32 cannot square such "
                "distances. Scale the data up."
            )

    @property
    def variance(self) -> float:
        """The mean over the features, which is the unit of `tol`."""
        return float(np.maximum(self.squares / self.count - (self.sums / self.count) ** 2, 0).mean())

    def screen_scale(self, centres: NDArray[Any] | None) -> float:
        """The power of two that takes the points, their means and these centres to just under 2^15 from the origin."""
        reach = max(self.reach.max(), 0 if centres is None else np.abs(centres - self.origin).max())
        return float(_scale_to(reach, 15))

    def sum_scales(self, total_weight: float) -> NDArray[np.float32]:
        """The fixed-point scale of each feature, then of the weights."""
        return _scale_to(np.append(self.mass, total_weight), 61)


def _scale_to(values: Any, exponent: int) -> NDArray[np.float32]:
    return np.asarray(np.ldexp(1.0, np.minimum(exponent - np.frexp(values)[1], 126)), np.float32)

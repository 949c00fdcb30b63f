"""Centring and scaling data before it is rounded to float32, so that the bits go to what differs between points.

k-means finds the same clusters after a shift and a uniform scale. So does spherical k-means, if the points are made
unit vectors first and the sphere moves with them. Nothing here needs a GPU.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.kernels.kmeans.plan import ELEMENTS

_FAR = 8
"""A feature is shifted if it lies this many spreads from zero."""
_ORDINARY_BITS = 20
"""Data is scaled if its spread is beyond 2 to this power, either way."""
_MOST_SPHERE_BITS = 40
"""Scaled by 2 to this power, the whole unit sphere is still within the kernels' range."""


@dataclass(frozen=True, eq=False)
class Centring:
    """The kernels see `(x - offset) * scale`, worked out in float64. The scale is a power of two."""

    offset: NDArray[np.float64] | None = None
    exponent: int = 0
    spherical: bool = False
    """Whether the x of a point is its unit vector."""

    @property
    def scale(self) -> float:
        return 2.0**self.exponent

    @property
    def changes_values(self) -> bool:
        return self.offset is not None or self.exponent != 0 or self.spherical

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        shifted = values if self.offset is None else values - self.offset
        return np.multiply(shifted, np.float64(self.scale)) if self.exponent else shifted

    def of_points(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.apply(unit_rows(rows) if self.spherical else rows)

    def undo(self, values: NDArray[Any]) -> NDArray[Any]:
        unscaled = values / np.float64(self.scale) if self.exponent else values
        return unscaled if self.offset is None else unscaled + self.offset

    def undo_squares(self, inertia: float) -> float:
        return inertia / self.scale / self.scale

    def keeps(self, centres: NDArray[Any]) -> bool:
        """Whether rounding loses nothing of these centres, as is true of those that were found under this centring."""
        with np.errstate(all="ignore"):
            return np.array_equal(self.undo(self.apply(centres).astype(np.float32, copy=False)), centres)


UNCHANGED = Centring()


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether the kernels read this type as it is."""
    return dtype in ELEMENTS


def unit_rows(rows: NDArray[Any]) -> NDArray[np.float64]:
    """In float64. A row without a direction gets NaN."""
    with np.errstate(all="ignore"):
        units = rows.astype(np.float64)
        squares = np.einsum("ij,ij->i", units, units)
        if (extreme := np.flatnonzero((squares < 1e-200) | (squares > 1e200))).size:
            units[extreme] /= np.abs(units[extreme]).max(axis=1, keepdims=True)
            squares[extreme] = np.square(units[extreme]).sum(axis=1)
        units /= np.sqrt(squares)[:, None]
    return units


def suited_to(rows: NDArray[np.float64], spherical: bool = False) -> Centring:
    """For data of which these rows are typical."""
    rows = unit_rows(rows) if spherical else rows
    middle, spread = _middle_and_spread(rows)
    far = np.isfinite(middle) & (np.abs(middle) / _FAR > spread)
    offset = np.where(far, middle, 0) if far.any() else None
    with np.errstate(all="ignore"):
        bits = math.frexp(_usual_reach(Centring(offset).apply(rows)))[1]
    most = _MOST_SPHERE_BITS if spherical else 1000
    return Centring(offset, 0 if abs(bits) <= _ORDINARY_BITS else min(max(-bits, -1000), most), spherical)


def for_predicting(
    centres: NDArray[Any], fitted: Centring | None, dtype: np.dtype[Any], cosine: bool = False
) -> Centring:
    """It depends on the model alone, so a point's result does not depend on the rest of its batch.

    The fit's own gives the fit's labels again, bit for bit. It will not do for centres that were set afterwards.
    """
    if is_narrow(dtype) and UNCHANGED.keeps(centres):
        return UNCHANGED
    return fitted if fitted and fitted.keeps(centres) else suited_to(centres.astype(np.float64), cosine)


def _middle_and_spread(rows: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each feature's median, and its median distance from that. The first is rounded to about half of the second."""
    with np.errstate(all="ignore"):
        middle = np.sort(rows, axis=0)[len(rows) // 2]
        spread = np.sort(np.abs(rows - middle), axis=0)[len(rows) // 2]
        grid = np.ldexp(0.5, np.frexp(spread)[1])
        return np.where(spread > 0, np.round(middle / grid) * grid, middle), spread


def _usual_reach(rows: NDArray[np.float64]) -> float:
    """How far out nine in ten rows stay. Scaling down to fit a wild value would round all the others to zero."""
    reaches = np.abs(rows).max(axis=1)
    reaches = np.sort(reaches[np.isfinite(reaches) & (reaches > 0)])
    return float(reaches[9 * (len(reaches) - 1) // 10]) if len(reaches) else 0.0

"""Holding results against float64 arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.kernels.rounding import ceil_div
from gpulab.studies.jobs import WrongResultError

_CHECKED_POINTS = 5000
_FLOAT32_TIE = 2e-6


def share_nearest(points: NDArray[Any], centres: NDArray[Any], labels: NDArray[Any]) -> float:
    """Of a sample of the points, the share whose centre is the nearest, or as near as float32 can tell."""
    step = _step(points)
    distances = _squared_distances(points[::step], centres)
    limits = distances.min(axis=1) * (1 + _FLOAT32_TIE) + 1e-13 * distances.max(axis=1)
    chosen = labels[::step, None] == np.arange(len(centres))  # A label out of range chooses nothing.
    return float(np.mean((chosen & (distances <= limits[:, None])).any(axis=1)))


def require_nearest(points: NDArray[Any], centres: NDArray[Any], labels: NDArray[Any], name: str) -> None:
    if (share := share_nearest(points, centres, labels)) < 1:
        raise WrongResultError(f"{name} gave only {share:.2%} of {points.shape} points their nearest centre.")


def require_as_good(points: NDArray[Any], centres: NDArray[Any], reference: NDArray[Any], name: str) -> None:
    """Runs from one start drift apart at the first near tie, so their centres are compared by inertia."""
    sample = points[:: _step(points)]
    inertia, expected = (_squared_distances(sample, each).min(axis=1).sum() for each in (centres, reference))
    if not abs(inertia / expected - 1) < 0.005:
        raise WrongResultError(f"{name} reached {inertia / expected:.3f} of scikit-learn's inertia on {points.shape}.")


def _step(points: NDArray[Any]) -> int:
    return ceil_div(len(points), _CHECKED_POINTS)


def _squared_distances(points: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.float64]:
    origin = centres.mean(axis=0, dtype=np.float64)
    x, c = points - origin, centres - origin
    return np.asarray((x * x).sum(axis=1)[:, None] - 2 * x @ c.T + (c * c).sum(axis=1))

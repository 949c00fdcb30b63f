"""Whether two arrays differ by more than honest arithmetic would.

A bound on each element's relative error is not enough: it lets anything pass where the values lie far from zero and
close together. So errors are also held against how much the values vary, as far as their type can resolve that.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Precision(NamedTuple):
    """What a type excuses. They sort from the finest to the coarsest."""

    relative: float
    """Of an element's size."""
    scatter: float
    """Of the values' standard deviation, for the errors' own."""
    resolution: float
    """Of an element's size. An error this small is rounding, however little the values vary."""
    last_bits: float
    """Of an element's size: a few steps of its type."""


EXACT = Precision(0, 0, 0, 0)
# Each leaves room for another order of summation. float32's admits TF32, and float16's admits sums in float16.
PRECISIONS = {
    "float64": Precision(1e-7, 0.05, 1e-10, 2**-48),
    "float": Precision(3e-6, 0.05, 1e-10, 2**-48),  # Python's, which may have been worked out from float32's.
    "float32": Precision(3e-3, 0.05, 2e-5, 2**-19),
    "float16": Precision(5e-2, 0.35, 2**-10, 2**-8),
    "bfloat16": Precision(5e-2, 0.35, 2**-7, 2**-5),
    "float8": Precision(0.25, 0.5, 2**-3, 2**-2),
}

_FEWEST = 16  # Elements. Fewer say too little of how the values vary.
_WORST = 4  # The largest of many honest errors, over their standard deviation.
_BIAS = 0.5  # Standard deviations. Rounding toward zero moves every element the same way.
_LONG_SUM, _MOST_SCATTER = 10, 0.35
_SAMPLED = 100_003


def differing(a: NDArray[Any], b: NDArray[Any], allowed: Precision | float) -> NDArray[np.bool_]:
    """Which elements disagree. NaN agrees only with NaN, and an infinity only with the same infinity."""
    unequal = np.asarray((a != b) & ((a == a) | (b == b)))
    if allowed in (0, EXACT) or not unequal.any() or not {a.dtype.kind, b.dtype.kind} <= set("biufc"):
        return unequal
    wide = np.result_type(a, b, np.float32)
    finite = np.asarray(np.isfinite(a) & np.isfinite(b))
    x, y = ((each.ravel() if finite.all() else each[finite]).astype(wide, copy=False) for each in (a, b))
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(y - x)
        if not isinstance(allowed, Precision):
            wrong = error > allowed * (np.abs(x) + _typical(x))
        else:
            wrong = error > allowed.relative * (np.abs(x) + _typical(x) if x.size > 1 else np.abs(x) / 3)
            if x.size > 1 and not wrong.any():
                wrong = _rearranged(x, y, allowed)
            if x.size >= _FEWEST and not wrong.any():
                wrong = _beyond_variation(x, y, allowed)
    unequal[finite] = wrong
    return unequal


def _rearranged(x: NDArray[Any], y: NDArray[Any], precision: Precision) -> NDArray[np.bool_]:
    """The same values in another order are no accident of rounding, unless they differ in their last bits alone."""
    moved = np.asarray(np.abs(x - y) > precision.last_bits * np.abs(x))
    same = moved.any() and (x.min(), x.max()) == (y.min(), y.max()) and np.array_equal(np.sort(x), np.sort(y))
    return moved & bool(same)


def _beyond_variation(x: NDArray[Any], y: NDArray[Any], precision: Precision) -> NDArray[np.bool_]:
    unit = max(float(np.abs(x).max()), float(np.finfo(x.dtype).tiny))  # Squares must neither overflow nor vanish.
    centre = x.mean(dtype=np.result_type(x, np.float64)).astype(x.dtype)
    error, size = (y - x) / unit, np.abs(x) / unit
    deviation = np.minimum(np.abs(x - centre), np.abs(y - centre)) / unit
    bias, spread = error.mean(), min(((each - centre) / unit).std() for each in (x, y))
    scatter, rounding = np.abs(error - bias), precision.resolution * np.sqrt(np.mean(size**2))
    # A long sum's errors are a few times its resolution, and are honest while the values vary well beyond them.
    usual = max(precision.scatter * spread, min(_LONG_SUM * rounding, _MOST_SCATTER * spread))
    if error.std() > max(usual, rounding):
        return np.asarray(scatter > max(usual, rounding))
    if abs(bias) > max(_BIAS * spread, rounding):
        return np.asarray(np.abs(error) > rounding)
    own = np.maximum(precision.scatter * (deviation + _typical(deviation)), precision.resolution * size)
    return np.asarray(scatter > _WORST * np.maximum(own, usual))


def _typical(values: NDArray[Any]) -> float:
    """Cancellation leaves small elements with the absolute error of large ones, so a typical size sets a floor.

    The largest counts for little, or one outlier would excuse every other element.
    """
    sizes = np.abs(values if values.all() else values[values != 0])
    some = sizes[:: (sizes.size // _SAMPLED) | 1]
    return float(max(np.quantile(some, 0.75), sizes.max() / 1000)) if sizes.size else 0.0

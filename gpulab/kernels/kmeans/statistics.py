"""What a pass over the data tells, and why data that the GPU has refused cannot be clustered."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.errors import InputError

LARGEST, LEAST_SPREAD = 1e15, 1e-15
"""The limits of conclude.cu."""


class FeatureStatistics(NamedTuple):
    """Each has a value for each feature, as summary.cuh describes."""

    origin: NDArray[np.float64]
    small: NDArray[np.float64]
    mass: NDArray[np.float64]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    radius: NDArray[np.float64]
    reach: NDArray[np.float64]

    def refusal(self) -> InputError:
        if (bad := np.flatnonzero(~np.isfinite(self.sums))).size:
            return InputError(
                f"Column {bad[0]} of X contains NaN, infinity or a value too large for float32. Drop those rows, or "
                "fill them in with sklearn.impute.SimpleImputer."
            )
        if (bad := np.flatnonzero(np.maximum(np.abs(self.origin), self.radius) > LARGEST)).size:
            return InputError(
                f"Column {bad[0]} of X has values beyond {LARGEST:.0e}, whose squares float32 cannot add up. "
                "Scale the data down."
            )
        return InputError(
            f"The points of X all lie within {LEAST_SPREAD:.0e} of each other, and float32 cannot square such "
            "distances. Scale the data up."
        )

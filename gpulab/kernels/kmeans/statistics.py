"""What a pass over the data tells, and why data that the GPU has refused cannot be clustered."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.errors import InputError
from gpulab.kernels.kmeans.memory import summary_slices
from gpulab.kernels.kmeans.plan import kernel_of
from gpulab.kernels.kmeans.structs import Points
from gpulab.kernels.kmeans.workspace import THREADS, Workspace
from gpulab.kernels.rounding import ceil_div

LARGEST, LEAST_SPREAD = 1e15, 1e-15
"""Beyond these, squared distances leave the range of float32."""


def summarize(space: Workspace, points: Points, centres: NDArray[Any] | None) -> None:
    """Fill the regions "origin" and "summary", and "centres" if they are given."""
    problem, memory, slices = space.problem, space.memory, summary_slices(space.problem)
    kernel, features = partial(problem.row_kernel, "summary"), problem.features
    origin, parts, whole = memory["origin"], memory["scratch"], memory["summary"]
    space.launch(kernel("sample_features"), features, points, origin, whole)
    blocks = ceil_div(slices * ceil_div(features, 4), THREADS)
    space.launch(kernel("summarize_slices"), blocks, points, origin, slices, parts)
    if centres is not None:  # while the GPU reads the data
        memory.write("centres", centres, np.float32)
    given = (memory["centres"], 0 if centres is None else problem.clusters)
    space.launch(kernel("summarize_features"), features, parts, slices, *given, whole)


def conclude(space: Workspace, weights: NDArray[np.float32] | None, sphere: float) -> None:
    """`sphere` is the scale of unit vectors that were centred, and otherwise 0."""
    problem, memory = space.problem, space.memory
    total = problem.count if weights is None else weights.sum(dtype=np.float64)
    lightest = 1.0 if weights is None else float(weights.min(where=weights > 0, initial=np.inf))
    points = (problem.features, problem.count, total, lightest, problem.cosine, sphere)
    results = (memory["scales"], memory["rounding"], memory["conclusion"], memory["progress"])
    space.launch(kernel_of("conclude", "conclude"), 1, memory["summary"], *points, LARGEST, LEAST_SPREAD, *results)
    memory.mark()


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

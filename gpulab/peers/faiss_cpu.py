"""FAISS's k-means on the CPU, where it is installed."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray


def contenders(
    points: NDArray[Any], clusters: int, iterations: int, start: NDArray[Any] | None = None
) -> dict[str, Callable[..., tuple[Any, Any]]]:
    """A call that returns the centres and each point's nearest, by name. It takes other `iterations` by keyword.

    From a `start` it iterates on all the points. Without one it keeps its defaults: random points, and a sample.
    """
    try:
        faiss = import_module("faiss")
    except ImportError:
        return {}
    return {"FAISS (CPU)": partial(_fit, faiss, points, clusters, start, iterations=iterations)}


def _fit(
    faiss: Any, points: NDArray[Any], clusters: int, start: NDArray[Any] | None, iterations: int
) -> tuple[Any, Any]:
    values, everything = np.ascontiguousarray(points, np.float32), {"max_points_per_centroid": len(points)}
    model = faiss.Kmeans(
        values.shape[1], clusters, niter=iterations, min_points_per_centroid=1, **({} if start is None else everything)
    )
    model.train(values, init_centroids=start)
    return model.centroids, model.assign(values)[1]

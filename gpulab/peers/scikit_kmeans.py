"""scikit-learn's k-means at its quickest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans, kmeans_plusplus

from gpulab.timing.phases import phase

NAME = "scikit-learn"


def seed(points: NDArray[Any], clusters: int, random_state: int) -> Any:
    """k-means++. Given float32, scikit-learn would widen all the points anew in every round."""
    return kmeans_plusplus(points.astype(np.float64), clusters, random_state=random_state)[0].astype(np.float32)


def iterate(points: NDArray[Any], start: NDArray[Any], most: int) -> Any:
    """An estimator fitted until no label changes, or for `most` iterations."""
    return KMeans(len(start), init=start, n_init=1, max_iter=most, tol=0).fit(points)


def fit(points: NDArray[Any], clusters: int, most: int, random_state: int) -> Any:
    with phase("initialize"):
        start = seed(points, clusters, random_state)
    with phase("iterate"):
        return iterate(points, start, most)

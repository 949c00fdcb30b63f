"""The leaner forms of a fit, which short rows get, against the usual one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpulab import KMeans
from gpulab.kernels.kmeans import dataset

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("features", "dtype", "clusters", "metric"),
    [
        (1, "f4", 9, "euclidean"),
        (2, "f4", 9, "cosine"),
        (3, "f2", 300, "euclidean"),
        (10, "f2", 10, "euclidean"),
        (17, "f2", 300, "cosine"),
        (32, "f2", 10, "euclidean"),
    ],
)
def test_short_rows_get_the_same_fit_within_two_and_a_half_times_the_data(
    normal, assert_nearest, monkeypatch, features, dtype, clusters, metric
):
    points = normal(2**23 // (features * np.dtype(dtype).itemsize) + 7, features, dtype=dtype)
    lean, usual = (KMeans(clusters, metric=metric, max_iter=4, random_state=0) for _ in range(2))
    assert lean.fit(points).gpu_bytes_ <= 2.5 * points.nbytes
    assert lean.labels_.dtype == np.int32
    assert_array_equal(lean.predict(points), lean.labels_)
    if metric == "euclidean":
        assert_nearest(points[::-97], lean.cluster_centers_, lean.labels_[::-97])
    monkeypatch.setattr(dataset, "economized", lambda problem, plan, *_: (problem, plan))
    assert usual.fit(points).gpu_bytes_ > lean.gpu_bytes_
    assert_array_equal(lean.labels_, usual.labels_)
    assert_array_equal(lean.cluster_centers_, usual.cluster_centers_)

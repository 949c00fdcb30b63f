"""The leaner forms of a fit, which short rows get, against the usual one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpulab import KMeans
from gpulab.cuda import arrays
from gpulab.cuda.arrays import DeviceArray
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


@pytest.mark.parametrize(("features", "dtype", "clusters"), [(128, "f4", 100), (64, "f2", 20), (96, "f4", 300)])
def test_a_seed_gives_a_strided_array_the_fit_of_its_dense_copy(gpu, normal, features, dtype, clusters):
    base = normal(100_000, 2 * features, dtype=dtype)
    base[:60_000] = base[:60_000].round()  # The screen's copy of the first part is then exact, and of the last not.
    host, kept = base[:, ::2], arrays.to_device(base)
    strided, dense = DeviceArray(kept.ptr, host.shape, host.strides, host.dtype), arrays.to_device(host.copy())
    assert dataset.Dataset(strided, clusters, gpu, seeded=True).plan.parts > 1
    assert dataset.Dataset(arrays.layout_of(dense), clusters, gpu, seeded=True).plan.parts == 1
    for seed in range(3):
        one, other = (KMeans(clusters, max_iter=1, random_state=seed).fit(each) for each in (strided, dense))
        assert_array_equal(one.cluster_centers_, other.cluster_centers_)
        assert_array_equal(one.labels_, other.labels_)

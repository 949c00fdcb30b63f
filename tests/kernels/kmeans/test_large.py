"""Sizes at which 32-bit indices, float32 counters or the GPU's memory give out."""

import numpy as np
import pytest

from gpulab import KMeans
from gpulab.errors import OutOfMemoryError

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("features", [3, 32])
def test_points_times_clusters_past_2_to_the_31(normal, assert_nearest, features):
    points = normal(1_100_000, features)
    fitted = KMeans(2000, init="random", max_iter=3, random_state=0).fit(points)
    assert_nearest(points[::-199], fitted.cluster_centers_, fitted.labels_[::-199])


def test_points_times_features_past_2_to_the_31(normal, gpu):
    if gpu.memory < 12e9:
        pytest.skip("not run: needs 12 GB on the GPU")
    row, count = normal(128, dtype=np.float16), 2**24 + 2**20
    ramp = np.concatenate([np.zeros(2**24, np.float16), np.ones(2**20 + 127, np.float16)])
    points = np.lib.stride_tricks.sliding_window_view(ramp, len(row))
    fitted = KMeans(40, init=np.vstack([points[0], points[-1], np.tile(9 + row, (38, 1))]), max_iter=1).fit(points)
    assert len(points) == count
    assert (fitted.labels_[: 2**24 - 128] == 0).all()
    assert (fitted.labels_[2**24 :] == 1).all()


def test_a_cluster_of_more_than_2_to_the_24_points(normal):
    points = normal(2**24 + 2**22, 1) + 1000
    points[:100] += 500
    fitted = KMeans(2, init=[[990], [1400]]).fit(points)
    means = [part.mean(dtype=np.float64) for part in (points[100:], points[:100])]
    np.testing.assert_array_equal(fitted.cluster_centers_.ravel(), np.float32(means))


def test_data_too_large_for_the_gpu_is_refused_before_it_is_read():
    points = np.broadcast_to(np.float32(1), (10**9, 1000))
    with pytest.raises(OutOfMemoryError, match=r"GB was asked for.*Fit a sample"):
        KMeans(2).fit(points)


def test_distances_too_many_for_the_gpu_are_refused_before_the_data_is_read():
    fitted = KMeans(100_000)
    fitted.cluster_centers_ = np.ones((100_000, 3), np.float32)
    with pytest.raises(OutOfMemoryError, match="GB was asked for"):
        fitted.transform(np.broadcast_to(np.float32(np.nan), (10**7, 3)))

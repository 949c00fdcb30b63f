"""The pass that summarizes the data, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpulab.kernels.kmeans.dataset import Dataset

pytestmark = pytest.mark.gpu


def test_the_origin_ignores_outliers_and_is_zero_for_centred_data(gpu, normal):
    points = normal(255, 3) + np.float32([0, 10_000, 0])
    points[:20, 2] = -9999
    assert Dataset(points, 1, gpu).statistics.origin.tolist() == [0, 10_000, 0]


@pytest.mark.parametrize(("count", "features"), [(1, 3), (2, 32), (255, 150), (20_001, 32), (5000, 3)])
def test_every_feature_is_summarized(gpu, normal, count, features):
    points, weights = normal(count, features) + 1000, np.abs(normal(count)) / 4
    points[:, 1] = 0
    found = Dataset(points, 1, gpu, weights=weights).statistics
    assert np.abs(found.origin - points.mean(axis=0)).max() < 4
    assert_allclose(found.small, np.where(points[0], 1000, np.inf), atol=4)
    assert_allclose(found.mass, weights @ points.astype(float), rtol=1e-6)
    assert_allclose(found.radius, np.abs(points - found.origin).max(axis=0))
    assert found.variance == pytest.approx(points.var(axis=0, dtype=float).mean(), rel=1e-6)

"""The pass that summarizes the data, against NumPy, and the scales that follow from it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpulab.errors import InputError
from gpulab.kernels.kmeans.arguments import MOST_POINTS
from gpulab.kernels.kmeans.dataset import Dataset

pytestmark = pytest.mark.gpu


def test_the_origin_ignores_outliers_and_is_zero_for_centred_data(gpu, normal):
    points = normal(255, 3) + np.float32([0, 10_000, 0])
    points[:20, 2] = -9999
    assert Dataset(points, 1, gpu).statistics().origin.tolist() == [0, 10_000, 0]


@pytest.mark.parametrize(("count", "features"), [(1, 3), (2, 32), (255, 150), (20_001, 32), (5000, 3)])
def test_every_feature_is_summarized(gpu, normal, count, features):
    points, weights = normal(count, features) + 1000, np.abs(normal(count)) / 4
    points[:, 1] = 0
    data = Dataset(points, 1, gpu, weights=weights, centres=points[:1] + 50)
    found = data.statistics()
    assert np.abs(found.origin - points.mean(axis=0)).max() < 4
    assert_allclose(found.small, np.where(points[0], 1000, np.inf), atol=4)
    assert_allclose(found.mass, weights @ points.astype(float), rtol=1e-6)
    assert_allclose(found.radius, np.abs(points - found.origin).max(axis=0))
    assert_allclose(found.reach, np.abs(points[0] + 50 - found.origin))
    assert data.conclusion.variance == pytest.approx(points.var(axis=0, dtype=float).mean(), rel=1e-6)


@pytest.fixture
def concluded(gpu):
    """Gives a data set of two features, as if they had been summarized so."""

    def make(count=10, weights=None, **columns):
        data = Dataset(np.eye(3, 2, dtype=np.float32), 1, gpu, weights=weights)
        usual = data.statistics()._make(np.ones((7, 2)))
        data.memory.write("summary", np.transpose(usual._replace(**columns)), np.float64)
        data.problem = replace(data.problem, count=count)
        data.conclude()
        return data

    return make


def test_scales_fill_float16_and_64_bits_without_overflow(concluded):
    memory = concluded(mass=[3e20, 0], radius=[5, 700]).memory
    assert 2**14 <= 700 * memory.read("rounding", np.float32, 4)[3] < 2**15
    assert 2**14 <= 1e6 * concluded(reach=[0, 1e6]).memory.read("rounding", np.float32, 4)[3] < 2**15
    scales = memory.read("scales", np.float32, 3).astype(float)
    assert 2**60 <= 3e20 * scales[0] < 2**61
    assert np.isfinite(scales).all()
    with pytest.raises(InputError, match="Scale the data up"):
        _ = concluded(radius=[1e-20, 1e-20]).conclusion


def test_sums_get_further_digits_only_for_outliers_or_light_weights(concluded):
    def digits(weights=None, mass=(MOST_POINTS, 0)):
        return concluded(MOST_POINTS, weights, small=[0.125, np.inf], mass=mass).conclusion.digits

    assert digits() == digits(np.float32([0, 1, 2])) == 1
    assert digits(mass=[1, 1e15]) == 2
    assert digits(np.float32([1e-15, 1, 1])) == 3

"""`metric="cosine"`, against spherical k-means in float64."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpulab import KMeans
from gpulab.errors import InputError
from gpulab.kernels.kmeans.arguments import directions


def unit(rows):
    return rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)


def test_centres_of_any_length_become_unit_vectors_once(normal):
    centres = normal(5, 40, dtype=float) * np.array([[1e-300], [1e-20], [1], [1e30], [1e300]])
    units = directions(centres, "init")
    assert_allclose(units, unit(centres / np.abs(centres).max(axis=1, keepdims=True)), rtol=1e-7)
    assert directions(units, "init").tobytes() == units.tobytes()


@pytest.mark.gpu
@pytest.mark.parametrize(("weighted", "dtype"), [(False, np.float32), (True, np.float64), (False, np.float16)])
@pytest.mark.parametrize(("features", "clusters"), [(3, 9), (32, 10), (128, 100)])
def test_from_the_same_start_it_follows_spherical_k_means(normal, features, clusters, weighted, dtype):
    points = (normal(1500, features) * np.exp(normal(1500, 1))).astype(dtype)
    weights = np.abs(normal(1500, dtype=float)) if weighted else np.ones(1500)
    given = weights if weighted else None
    ours = KMeans(clusters, metric="cosine", init=points[:clusters], max_iter=4, tol=0).fit(points, sample_weight=given)
    centres = points[:clusters].astype(float)
    for _ in range(ours.n_iter_):
        members = cdist(points, centres, "cosine").argmin(axis=1) == np.arange(clusters)[:, None]
        centres = unit(members * weights @ unit(points))
    distances, ours = cdist(points, centres, "cosine"), pickle.loads(pickle.dumps(ours))
    assert_allclose(ours.cluster_centers_, centres, atol=2e-7)
    assert_array_equal(ours.labels_, distances.argmin(axis=1))
    assert_array_equal(ours.predict(4 * points), ours.labels_)
    assert_allclose(ours.transform(points), distances, atol=1e-6)
    assert ours.inertia_ == pytest.approx(weights @ distances.min(axis=1), rel=1e-6)
    assert ours.score(points, sample_weight=given) == -ours.inertia_


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [0, 100, 10_000])
@pytest.mark.parametrize(("features", "clusters"), [(3, 9), (32, 10), (128, 100)])
def test_labels_are_the_nearest_however_small_the_angles(normal, assert_nearest, features, clusters, offset):
    points = (normal(3000, features) + offset) * 10 ** (4 * normal(3000, 1))
    fitted = KMeans(clusters, metric="cosine", max_iter=5, random_state=0).fit(points)
    assert_allclose(np.linalg.norm(fitted.cluster_centers_.astype(float), axis=1), 1, rtol=1e-7)
    assert_nearest(unit(points), unit(fitted.cluster_centers_), fitted.labels_)


@pytest.mark.gpu
def test_the_seeding_finds_every_direction_whatever_the_lengths(normal):
    groups = np.arange(3000) % 30
    points = (normal(30, 32)[groups] + 0.1 * normal(3000, 32)) * np.exp(3 * normal(3000, 1))
    assert adjusted_rand_score(groups, KMeans(30, metric="cosine", max_iter=1, random_state=0).fit_predict(points)) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_directions_than_clusters(normal, init):
    points = np.vstack([normal(4, 32)] * 30)[np.arange(120) % 4] * 2.0 ** (np.arange(120)[:, None] // 4)
    with pytest.warns(ConvergenceWarning, match="only 4 distinct"):
        assert KMeans(7, metric="cosine", init=init, random_state=0).fit(points).n_iter_ < 10


@pytest.mark.gpu
def test_points_that_cancel_leave_a_unit_centre():
    fitted = KMeans(1, metric="cosine", random_state=0).fit(np.float32([[0, 0, 2], [0, 0, -5]]))
    assert (np.linalg.norm(fitted.cluster_centers_), fitted.inertia_) == pytest.approx((1, 2))


@pytest.mark.gpu
@pytest.mark.parametrize(("value", "words"), [(0, "Row 7 of X is all zeros"), (np.nan, "NaN"), (np.inf, "infinity")])
def test_a_row_without_a_direction_is_named(normal, value, words):
    points = normal(100, 32)
    points[[7, 50]] = value
    with pytest.raises(InputError, match=words):
        KMeans(3, metric="cosine").fit(points)

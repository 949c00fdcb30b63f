"""`metric="cosine"`, against spherical k-means in float64."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpulab import KMeans
from gpulab.cuda import arrays
from gpulab.errors import InputError
from gpulab.kernels.kmeans.arguments import directions
from gpulab.kernels.kmeans.centring import for_predicting, suited_to


def unit(rows):
    return rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)


def test_centres_of_any_length_become_unit_vectors_once(normal):
    centres = normal(5, 40, dtype=float) * np.array([[1e-300], [1e-20], [1], [1e30], [1e300]])
    units = directions(centres, "init")
    assert_allclose(units, unit(centres / np.abs(centres).max(axis=1, keepdims=True)), rtol=1e-7)
    assert directions(units, "init").tobytes() == units.tobytes()


def narrow_cone(normal, features, angle):
    """float64 points of many lengths, whose directions differ by about `angle`."""
    axis, lengths = unit(3 + normal(1, features)), 10.0 ** (40 * normal(3000, 1, dtype=float))
    return (axis + angle * normal(3000, features, dtype=float)) * lengths


@pytest.mark.parametrize("angle", [1e-5, 1e-9, 1e-13])
def test_centring_the_unit_vectors_leaves_float32_their_angles(normal, angle):
    points = narrow_cone(normal, 5, angle)
    chosen = suited_to(points[::13], spherical=True)
    rounded = chosen.of_points(points).astype(np.float32)
    assert_allclose(chosen.undo(rounded), unit(points), rtol=0, atol=1e-6 * angle + 5e-16)
    assert_array_equal(directions(points[:5], "init", chosen), rounded[:5])
    assert for_predicting(chosen.undo(rounded[:5]), chosen, points.dtype, cosine=True) is chosen


@pytest.mark.gpu
@pytest.mark.parametrize("place", [np.asarray, arrays.to_device], ids=["host", "device"])
@pytest.mark.parametrize("angle", [1e-4, 1e-7, 1e-10])
@pytest.mark.parametrize(("features", "clusters"), [(3, 9), (32, 10), (128, 100)])
def test_float64_keeps_angles_that_float32_cannot(gpu, normal, assert_nearest, features, clusters, angle, place):
    points = narrow_cone(normal, features, angle)
    given, fetch = place(points), lambda result: result if isinstance(result, np.ndarray) else result.get()
    fitted = KMeans(clusters, metric="cosine", max_iter=5, random_state=0).fit(given)
    assert_allclose(np.linalg.norm(fitted.cluster_centers_, axis=1), 1, rtol=1e-6 * angle + 1e-15)
    assert_nearest(unit(points), unit(fitted.cluster_centers_), fitted.labels_)
    distances = cdist(unit(points), unit(fitted.cluster_centers_), "sqeuclidean") / 2
    assert fitted.inertia_ == pytest.approx(distances.min(axis=1).sum(), rel=1e-5, abs=0)
    assert_array_equal(fetch(fitted.predict(given)), fitted.labels_)
    assert_allclose(fetch(fitted.transform(given)), distances, rtol=1e-4, atol=1e-5 * angle**2)
    fitted.cluster_centers_ = points[:clusters]
    assert_nearest(unit(points), unit(points[:clusters]), fetch(fitted.predict(given)))


@pytest.mark.gpu
def test_in_a_narrow_cone_it_follows_spherical_k_means_too(normal):
    points = narrow_cone(normal, 32, 1e-9)[:1000]
    ours = KMeans(10, metric="cosine", init=points[:10], max_iter=4, tol=0).fit(points)
    centres = unit(points[:10])
    for _ in range(4):
        centres = unit((cdist(unit(points), centres).argmin(axis=1) == np.arange(10)[:, None]) @ unit(points))
    assert_allclose(ours.cluster_centers_, centres, rtol=0, atol=1e-14)


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "then"), [("f8", "f4"), ("f4", "f8"), ("i4", "f2")])
@pytest.mark.parametrize("offset", [0, 10_000])
def test_predicting_on_another_type_than_was_fitted(normal, assert_nearest, first, then, offset):
    points = 100 * normal(500, 32, dtype=float) + offset
    fitted, others = KMeans(10, metric="cosine", random_state=0).fit(points.astype(first)), points.astype(then)
    assert_nearest(unit(others), unit(fitted.cluster_centers_), fitted.predict(others))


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
@pytest.mark.parametrize("offset", [0, 100, 10_000, 1_000_000])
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
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float64, 0), (np.float64, 1e9)])
def test_fewer_directions_than_clusters(normal, init, dtype, offset):
    points = (normal(4, 32, dtype=dtype) + dtype(offset))[np.arange(120) % 4] * dtype(
        2.0 ** (np.arange(120)[:, None] // 4)
    )
    with pytest.warns(ConvergenceWarning, match="only 4 distinct"):
        assert KMeans(7, metric="cosine", init=init, random_state=0).fit(points).n_iter_ < 10


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_points_that_cancel_leave_a_unit_centre(dtype):
    fitted = KMeans(1, metric="cosine", random_state=0).fit(dtype([[0, 0, 2], [0, 0, -5]]))
    assert (np.linalg.norm(fitted.cluster_centers_), fitted.inertia_) == pytest.approx((1, 2))


@pytest.mark.gpu
@pytest.mark.parametrize(("value", "words"), [(0, "Row 7 of X is all zeros"), (np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize(("dtype", "place"), [("f4", np.asarray), ("f8", np.asarray), ("f8", arrays.to_device)])
def test_a_row_without_a_direction_is_named(gpu, normal, value, words, dtype, place):
    points = normal(100, 32, dtype=dtype)
    points[[7, 50]] = value
    with pytest.raises(InputError, match=words):
        KMeans(3, metric="cosine").fit(place(points))

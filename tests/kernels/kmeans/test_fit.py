"""Whole fits, against scikit-learn and against first principles."""

import numpy as np
import pytest
import sklearn.cluster
from sklearn.datasets import load_digits, load_sample_image, make_blobs
from sklearn.exceptions import ConvergenceWarning

import gpulab
from gpulab import KMeans
from gpulab.cuda import driver
from gpulab.errors import InputError
from gpulab.kernels.kmeans import upload

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("weighted", "dtype"), [(False, np.float32), (True, np.float32), (False, np.float16)])
@pytest.mark.parametrize(("features", "clusters", "tol"), [(1, 4, 0), (3, 9, 1e-2), (32, 10, 0), (150, 40, 1e-4)])
def test_from_the_same_start_it_follows_scikit_learn(normal, features, clusters, tol, weighted, dtype):
    points = normal(1500, features, dtype=dtype)
    weights = np.random.default_rng(1).uniform(0, 50, len(points)) if weighted else None
    options = {"init": points[:clusters].astype(np.float64), "tol": tol, "max_iter": 40}
    ours = KMeans(clusters, **options).fit(points, sample_weight=weights)
    theirs = sklearn.cluster.KMeans(clusters, **options).fit(points.astype(np.float64), sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-6)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-6)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("offset", [100, 10_000])
def test_offset_data_gets_exact_labels_and_means(normal, assert_nearest, offset):
    points = normal(1500, 32) + offset
    fitted = KMeans(40, tol=0, random_state=0).fit(points)
    assert_nearest(points, fitted.cluster_centers_, fitted.labels_)
    means = [points[fitted.labels_ == label].mean(axis=0, dtype=np.float64) for label in range(40)]
    np.testing.assert_array_equal(fitted.cluster_centers_, np.float32(means))


@pytest.mark.parametrize(("outlier", "light"), [(9e14, None), (50, 1e-14), (50, 1e-25), (1e12, 1e-36)])
def test_means_are_exact_beside_outliers_and_far_heavier_points(normal, outlier, light):
    points = normal(400, 3)
    points[::4, 0] = outlier
    weights = np.ones(400) if light is None else np.float32(np.where(points[:, 0] == points[0, 0], 1, light))
    estimator = KMeans(6, init=points[:6], tol=0).fit(points, sample_weight=None if light is None else weights)
    members = [estimator.labels_ == label for label in range(6)]
    means = [np.average(points[each].astype(np.float64), axis=0, weights=weights[each]) for each in members]
    np.testing.assert_allclose(estimator.cluster_centers_, means, rtol=1e-7, atol=1e-8)
    assert 2 < estimator.n_iter_ < 100


def test_more_clusters_than_accumulating_has_buckets(normal):
    points = normal(5000, 12)
    ours = KMeans(2100, init=points[:2100], max_iter=2).fit(points)
    theirs = sklearn.cluster.KMeans(2100, init=points[:2100], max_iter=2).fit(points.astype(np.float64))
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-6)


def test_thousands_of_features(normal, assert_nearest):
    points = normal(200, 5001)
    fitted = KMeans(5, random_state=0).fit(points)
    assert_nearest(points, fitted.cluster_centers_, fitted.labels_)
    np.testing.assert_allclose(fitted.cluster_centers_[0], points[fitted.labels_ == 0].mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_seed_repeats_bit_for_bit_and_another_differs(normal, init):
    points = normal(2000, 32)
    first, again, other = (KMeans(12, init=init, max_iter=5, random_state=seed).fit(points) for seed in (1, 1, 2))
    assert first.cluster_centers_.tobytes() == again.cluster_centers_.tobytes()
    assert first.inertia_ == again.inertia_ != other.inertia_


def test_a_fit_of_changed_values_at_the_same_address_owes_nothing_to_the_one_before(gpu, normal, assert_nearest):
    points = normal(2000, 32)
    resident = gpulab.to_device(points)
    for changed in (points, points[::-1].copy(), 1e6 * points + 3e7):
        resident.set(changed)
        fitted = KMeans(40, max_iter=3, random_state=0).fit(resident)
        assert_nearest(changed, fitted.cluster_centers_, fitted.labels_)


def test_more_starts_keep_the_best(normal):
    points = normal(500, 3)
    fits = [[KMeans(9, n_init=starts, random_state=seed).fit(points) for starts in (1, 3, 6)] for seed in range(5)]
    assert all(one.inertia_ >= three.inertia_ >= six.inertia_ for one, three, six in fits)
    assert any(six.inertia_ < one.inertia_ for one, _, six in fits)
    assert all(six.score(points) == -six.inertia_ for *_, six in fits)


def test_the_seeding_puts_a_centre_in_every_blob():
    points, blobs = make_blobs(1500, 32, centers=40, cluster_std=0.05, random_state=0)
    labels = KMeans(40, max_iter=1, random_state=0).fit_predict(points)
    assert len(set(zip(blobs, labels, strict=True))) == len(set(labels)) == 40


@pytest.mark.parametrize("name", ["digits", "photo"])
def test_inertia_on_real_data_is_within_1_percent_of_scikit_learns(name):
    photo = load_sample_image("china.jpg")[::4, ::4].reshape(-1, 3)
    points, clusters = (np.float32(load_digits().data), 10) if name == "digits" else (np.float32(photo), 32)
    # One start's inertia on the digits varies by 2%, so five could not show a difference of 1%.
    ours, theirs = (
        np.mean([kind(clusters, random_state=seed).fit(points).inertia_ for seed in range(30 if clusters == 10 else 5)])
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert ours <= 1.01 * theirs


@pytest.mark.parametrize("features", [3, 32])
def test_empty_clusters_are_refilled(normal, assert_nearest, features):
    points, start = normal(400, features), normal(8, features)
    start[2], start[5], start[7] = 1e6, -1e6, start[0]
    fitted = KMeans(8, init=start).fit(points)
    assert set(fitted.labels_) == set(range(8))
    assert_nearest(points, fitted.cluster_centers_, fitted.labels_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize(("features", "distinct"), [(3, 1), (3, 4), (32, 4)])
def test_fewer_distinct_points_than_clusters(normal, init, features, distinct):
    points = normal(distinct, features).repeat(100, axis=0)
    with pytest.warns(ConvergenceWarning, match=f"only {distinct} distinct"):
        fitted = KMeans(7, init=init, random_state=0).fit(points)
    np.testing.assert_array_equal(fitted.cluster_centers_[fitted.labels_], points)
    assert fitted.inertia_ == 0
    assert fitted.n_iter_ < 10


def test_duplicates_with_a_value_finer_than_the_sums_end_too(normal):
    points = normal(20, 3)
    points[0, 0] = 1.2345e-12
    with pytest.warns(ConvergenceWarning, match="only 20 distinct"):
        assert KMeans(22, random_state=0).fit(points.repeat(40, axis=0)).n_iter_ < 10


def test_an_empty_cluster_takes_the_farthest_of_many_points(normal):
    points = normal(20_000, 32)
    points[[15_000, 17]] *= 5
    start = np.vstack([np.zeros(32), np.full((2, 32), 1e3)])
    np.testing.assert_array_equal(
        KMeans(3, init=start, max_iter=1).fit(points).cluster_centers_[1:], points[[15_000, 17]]
    )


def test_as_many_clusters_as_points(normal):
    assert sorted(KMeans(33, random_state=0).fit_predict(normal(33, 32))) == list(range(33))


def test_points_without_weight_move_no_centre(normal):
    points = np.vstack([normal(300, 32), 1e9 + normal(300, 32)])
    fitted = KMeans(5, random_state=0).fit(points, sample_weight=np.repeat([1e-30, 0], 300))
    assert np.abs(fitted.cluster_centers_).max() < 5
    assert 0 < fitted.inertia_ < 300 * 32e-30


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.nan, "Column 2 .* NaN"),
        (-np.inf, "Column 2 .* infinity"),
        (1e300, "too large"),
        (1e20, "Scale the data down"),
    ],
)
@pytest.mark.parametrize("row", [0, 601])
def test_values_that_cannot_be_clustered_are_refused(normal, value, words, row):
    points = normal(1000, 3, dtype=np.float64)
    points[row, 2] = value
    with pytest.raises(InputError, match=words):
        KMeans(3).fit(points)


@pytest.mark.parametrize("features", [3, 32, 128])
@pytest.mark.parametrize("use", ["k-means++", "random", "given", "predict", "transform", "score"])
def test_nan_is_refused_however_the_data_is_used(normal, features, use):
    points = normal(1000, features)
    estimator = KMeans(40, init=use if use in ("k-means++", "random") else points[:40].copy(), max_iter=2).fit(points)
    points[::2, 2] = np.nan
    with pytest.raises(InputError, match=r"Column 2 .* NaN"):
        getattr(estimator, use, estimator.fit)(points)


def test_an_upload_in_many_pieces_converts_type_and_strides(normal, monkeypatch):
    points = normal(2002, 32, dtype=np.float64)[::-2]
    whole = KMeans(5, max_iter=2, random_state=0).fit(np.ascontiguousarray(points, np.float32))
    monkeypatch.setattr(upload, "PIECE_BYTES", 10_000)
    pieces = KMeans(5, max_iter=2, random_state=0).fit(points)
    np.testing.assert_array_equal(pieces.cluster_centers_, whole.cluster_centers_)


def test_a_fit_reports_the_memory_that_it_allocated(normal, monkeypatch):
    points, sizes, call = normal(5000, 64), [], driver.call

    def noting(name, *args):
        sizes.extend(args[: name.startswith("cuMemAlloc")])
        return call(name, *args)

    monkeypatch.setattr(driver, "call", noting)
    for outlier in (0, 1e14):  # An outlier adds a second block, for wider sums.
        sizes.clear()
        points[1] = outlier
        assert KMeans(3, max_iter=2).fit(points).gpu_bytes_ == sum(sizes) > 1.5 * points.nbytes


def test_a_fit_names_its_phases(normal):
    with gpulab.phases() as split:
        KMeans(3, max_iter=2).fit(normal(100, 3))
    assert list(split.seconds) == ["allocate", "upload", "prepare", "initialize", "iterate", "download", "other"]

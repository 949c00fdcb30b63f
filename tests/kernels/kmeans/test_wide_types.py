"""Data whose precision float32 cannot hold as it stands, against scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from gpulab import KMeans
from gpulab.cuda import arrays
from gpulab.kernels.kmeans import centring, upload

GROUPS = 6
# The type, each feature's offset, and the distance between neighbouring groups.
DATA = {
    "seconds": ("float64", [1.7e9, 0], 60),
    "int32 seconds": ("int32", [1_700_000_000, -2_000_000_000], 200),
    "milliseconds": ("int64", [1_700_000_000_000, 5], 60_000),
    "nanoseconds over years": ("int64", [1_500_000_000 * 10**9], 3e16),
    "uint64": ("uint64", [2**63, 0, 2**40], 1e7),
    "degrees": ("float64", [48.8584, -122.2945], 1e-6),
    "many features": ("float64", np.linspace(-1e8, 1e8, 40), 1),
    "tiny": ("float64", [1e-20, 0], 1e-27),
}
each_kind = pytest.mark.parametrize("name", DATA)


def grouped(name, count=3000):
    (dtype, offsets, gap), random = DATA[name], np.random.default_rng(0)
    groups = np.arange(count) % GROUPS
    moves = gap * (1 + groups[:, None] + random.normal(0, 0.05, (count, len(offsets))))
    return np.array(offsets, dtype) + moves.astype(dtype), groups, gap


@each_kind
def test_centring_leaves_float32_the_bits_that_matter(name):
    points, _, gap = grouped(name)
    chosen = centring.suited_to(points[::13].astype(float))
    narrowed = chosen.apply(points).astype(np.float32)
    assert 1e-6 < np.abs(narrowed).max() < 1e7
    assert_allclose(chosen.undo(narrowed), points, rtol=0, atol=1e-6 * gap)
    assert centring.for_predicting(chosen.undo(narrowed[:5]), chosen, points.dtype) is chosen


def test_ordinary_data_is_left_alone_and_a_wild_value_sets_no_scale(normal):
    sample = normal(255, 5, dtype=float) + 3
    assert not centring.suited_to(sample).changes_values
    sample[0, 0], sample[1, 1], sample[:, 2] = 1e300, np.nan, np.where(np.arange(255) % 50, 3, np.inf)
    assert centring.suited_to(sample).exponent == 0


@pytest.mark.gpu
@each_kind
@pytest.mark.parametrize("place", [np.asarray, pd.DataFrame, arrays.to_device], ids=["host", "frame", "device"])
def test_every_method_agrees_with_scikit_learn(gpu, name, place, monkeypatch):
    monkeypatch.setattr(upload, "PIECE_BYTES", 10_000)
    points, groups, gap = grouped(name)
    given, start, exact = place(points), points[:GROUPS], points.astype(float)
    assert adjusted_rand_score(groups, KMeans(GROUPS, random_state=0, n_init=3).fit(given).labels_) == 1
    ours = pickle.loads(pickle.dumps(KMeans(GROUPS, init=start).fit(given)))
    theirs = sklearn.cluster.KMeans(GROUPS, init=start).fit(points)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-15, atol=1e-6 * gap)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5, abs=0)
    assert ours.score(given) == pytest.approx(-ours.inertia_, rel=1e-5, abs=0)

    def fetch(result):
        return result if isinstance(result, np.ndarray) else result.get()

    assert_array_equal(fetch(ours.predict(given)), ours.labels_)
    assert_array_equal(fetch(ours.predict(place(points[3:4]))), ours.labels_[3:4])
    assert_allclose(fetch(ours.transform(given)), cdist(exact, ours.cluster_centers_), rtol=1e-6, atol=3e-6 * gap)


@pytest.mark.gpu
def test_rows_of_zeros_among_timestamps_get_a_cluster_and_spoil_no_other():
    points, groups, _ = grouped("seconds")
    points[::50], groups[::50] = 0, GROUPS
    assert adjusted_rand_score(groups, KMeans(GROUPS + 1, random_state=0, n_init=3).fit_predict(points)) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("fitted_as", [np.float32, np.float64])
def test_centres_that_are_set_afterwards_are_used_in_full(fitted_as):
    points, groups, _ = grouped("seconds")
    fitted = KMeans(GROUPS, random_state=0).fit((points - [1.7e9, 1e4]).astype(fitted_as))
    fitted.cluster_centers_ = points[:GROUPS]
    assert_array_equal(fitted.predict(points), groups)


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "then"), [("f8", "f4"), ("f4", "f8"), ("f8", "f2")])
def test_predicting_on_another_type_than_was_fitted(gpu, normal, first, then):
    points = normal(500, 3, dtype=float) + 1000
    fitted, others = KMeans(5, random_state=0).fit(points.astype(first)), points.astype(then)
    distances = cdist(others.astype(float), fitted.cluster_centers_)
    assert_allclose(fitted.transform(others), distances, atol=2e-6)
    assert_allclose(fitted.transform(arrays.to_device(others)).get(), distances, atol=2e-6)

"""`KMeans` among scikit-learn's tools and other libraries' arrays."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gpulab import KMeans
from gpulab.cuda import arrays
from gpulab.cuda.arrays import BFLOAT16, DeviceArray
from gpulab.cuda.streams import new_stream
from gpulab.errors import InputError

pytestmark = pytest.mark.gpu


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass_but_for_the_one_that_its_own_kmeans_fails():
    results = check_estimator(KMeans(2, n_init=2, max_iter=5), on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    failed.pop("check_sample_weight_equivalence_on_dense_data", None)
    assert len(results) > 40
    assert failed == {}


def test_with_a_fixed_start_whole_weights_are_repeated_points(normal):
    points, weights = normal(300, 32), np.random.default_rng(0).integers(4, size=300)
    estimator = KMeans(5, init=0.1 * normal(5, 32), tol=0)
    weighted = estimator.fit(points, sample_weight=weights).cluster_centers_
    np.testing.assert_allclose(weighted, estimator.fit(points.repeat(weights, axis=0)).cluster_centers_, atol=1e-7)


@pytest.mark.parametrize("features", [3, 32])
def test_predict_transform_and_score_agree_with_numpy_after_pickling(normal, features):
    fitted = pickle.loads(pickle.dumps(KMeans(21, max_iter=3, random_state=0).fit(normal(500, features))))
    points, weights = normal(333, features), np.arange(333)
    distances = cdist(points, fitted.cluster_centers_)
    np.testing.assert_allclose(fitted.transform(points), distances, rtol=1e-6)
    np.testing.assert_array_equal(fitted.predict(points), distances.argmin(axis=1))
    np.testing.assert_array_equal(fitted.predict(points[:1]), distances[:1].argmin(axis=1))
    assert fitted.score(points, sample_weight=weights) == pytest.approx(-weights @ distances.min(axis=1) ** 2)


def test_fits_on_several_threads_agree(normal):
    points = normal(500, 32)
    with ThreadPoolExecutor(3) as pool:
        inertias = set(pool.map(lambda _: KMeans(5, random_state=0).fit(points).inertia_, range(4)))
    assert inertias == {KMeans(5, random_state=0).fit(points).inertia_}


def test_a_pipeline_of_data_frames(normal):
    frame = pd.DataFrame(normal(200, 3), columns=["a", "b", "c"])
    pipeline = make_pipeline(StandardScaler(), KMeans(2, random_state=0)).set_output(transform="pandas")
    assert list(pipeline.fit_transform(frame).columns) == ["kmeans0", "kmeans1"]
    assert list(pipeline[-1].feature_names_in_) == ["a", "b", "c"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int16])
@pytest.mark.parametrize(
    "view",
    [lambda a: a[:, :32], lambda a: a[::-2, 1:33], lambda a: a[:, :64:2], lambda a: a[:32].T],
    ids=["pitched", "reversed", "gaps", "transposed"],
)
def test_a_device_array_gives_what_its_host_twin_does(gpu, normal, dtype, view):
    base = (10 * normal(200, 101)).astype(dtype)
    host, kept = view(base), arrays.to_device(base)
    device = DeviceArray(kept.ptr + host.ctypes.data - base.ctypes.data, host.shape, host.strides, host.dtype)
    estimator = KMeans(5, max_iter=3, random_state=0)
    labels, distances = estimator.fit_predict(host), estimator.transform(host)
    np.testing.assert_array_equal(estimator.fit_predict(device).get(), labels)
    np.testing.assert_array_equal(estimator.predict(device).get(), labels)
    np.testing.assert_array_equal(estimator.transform(device).get(), distances)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("features", "step"), [(3, 1), (128, 1), (128, 2)])
def test_bfloat16_gives_what_its_float32_twin_does_without_such_a_copy(gpu, normal, features, step, metric):
    bits = (1e6 * normal(20_000, features * step)).view(np.uint32) >> 16  # past the range of float16
    twin, kept = (bits << 16).view(np.float32)[:, ::step], arrays.to_device(bits.astype(np.uint16))
    device = DeviceArray(kept.ptr, twin.shape, (2 * features * step, 2 * step), BFLOAT16)
    for ours, theirs in (("k-means++", "k-means++"), (replace(device, shape=(9, features)), twin[:9])):
        narrow, wide = (KMeans(9, metric=metric, init=init, max_iter=3, random_state=0) for init in (ours, theirs))
        np.testing.assert_array_equal(narrow.fit(device).cluster_centers_, wide.fit(twin).cluster_centers_)
        np.testing.assert_array_equal(narrow.predict(device).get(), wide.labels_)
        np.testing.assert_array_equal(narrow.transform(device).get(), wide.transform(twin))
        assert wide.gpu_bytes_ - narrow.gpu_bytes_ >= twin.nbytes // step - 256


def test_arrays_on_a_stream_of_their_own_with_weights_and_a_start_on_the_gpu(gpu, normal):
    points, weights, stream = normal(300, 32), np.abs(normal(300)), new_stream()
    kept = arrays.to_device(points)
    interface = kept.__cuda_array_interface__ | {"stream": stream.handle}
    device = type("OnStream", (), {"__cuda_array_interface__": interface})()
    ours = KMeans(5, init=arrays.to_device(points[:5])).fit(device, sample_weight=arrays.to_device(weights))
    assert ours.inertia_ == KMeans(5, init=points[:5]).fit(points, sample_weight=weights).inertia_


def test_a_bfloat16_tensor_with_a_start_and_weights_of_its_own_type(normal):
    torch = pytest.importorskip("torch")
    points = torch.tensor(normal(2000, 128), device="cuda").bfloat16()
    narrow, wide = (
        KMeans(9, init=each[:9], max_iter=3).fit_predict(each, sample_weight=each[:, 0].abs())
        for each in (points, points.float())
    )
    assert narrow.is_cuda
    assert torch.equal(narrow, wide)
    with pytest.raises(InputError, match="Move it to the GPU"):
        KMeans(9).fit(points.cpu())

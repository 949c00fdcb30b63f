"""Bad input is refused before a GPU is needed, plans fit the hardware, and every kernel compiles."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpulab import KMeans
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.launch import RawKernel
from gpulab.errors import InputError
from gpulab.kernels.kmeans.arguments import MOST_CLUSTERS, MOST_FEATURES, MOST_POINTS, generator_of, weights_of
from gpulab.kernels.kmeans.memory import TINY_DATA, Needs, economized, regions, starts_of
from gpulab.kernels.kmeans.plan import ELEMENTS, MOST_STAGES, Problem, choose_plan, plan_on, span_for
from tools import tune_kmeans

X = np.arange(20.0).reshape(10, 2)
seeded = settings(derandomize=True, database=None)


def on_gpu(shape, dtype="f4", pointer=4096):
    return DeviceArray(pointer, shape, (np.dtype(dtype).itemsize,) * len(shape), np.dtype(dtype))


@pytest.mark.parametrize(
    ("options", "points", "words"),
    [
        ({"n_clusters": 0}, X, "n_clusters is 0"),
        ({"n_clusters": 2.0}, X, "whole number"),
        ({"n_clusters": MOST_CLUSTERS + 1}, X, "from 1 to"),
        ({"n_clusters": 11}, X, "n_samples=10, fewer than n_clusters=11"),
        ({"max_iter": 0}, X, "max_iter is 0"),
        ({"n_init": "many"}, X, "n_init is 'many'"),
        ({"tol": -1}, X, "tol is -1"),
        ({"tol": np.nan}, X, "tol is nan"),
        ({"random_state": "seed"}, X, "random_state is 'seed'"),
        ({"random_state": -1}, X, "random_state is -1"),
        ({"init": "kmeans++"}, X, "Use 'k-means"),
        ({"init": X[:3]}, X, r"init has shape \(3, 2\)"),
        ({"init": np.full((8, 2), np.nan)}, X, "init must be an array of finite numbers"),
        ({"init": np.full((8, 2), 1e30)}, X, "Scale it"),
        ({"init": np.full((8, 2), np.nan, "f4")}, X, "init must be an array of finite numbers"),
        ({"init": np.full((8, 2), 1e30, "f4")}, X, "Scale it"),
        ({"metric": "dot"}, X, "Use 'euclidean' or 'cosine'"),
        ({"metric": "cosine", "init": X[:8] * (X[:8, :1] != 4)}, X, "Row 2 of init is all zeros"),
        ({"device": "cpu"}, X, "GPU only"),
        ({}, X.ravel(), "Reshape your data"),
        ({}, X[:0], "0 sample"),
        ({}, X * 1j, "Complex"),
        ({}, [["a", "b"]] * 10, "strings"),
        ({}, pd.DataFrame(X).assign(day=pd.Timestamp(0)).rename(columns=str), "columns of dates"),
        ({}, np.ma.masked_equal(X, 3), "masked"),
        ({}, np.broadcast_to(0.0, (10, MOST_FEATURES + 1)), "limits are"),
        ({}, on_gpu((MOST_POINTS + 1, 2)), "limits are"),
        ({}, on_gpu((10,)), "Reshape it"),
        ({}, on_gpu((10, 2), "c8"), "holds complex64"),
        ({}, on_gpu((10, 2), pointer=4098), "unaligned"),
    ],
)
def test_bad_input_is_named(options, points, words):
    with pytest.raises(InputError, match=words):
        KMeans(**options).fit(points)


@pytest.mark.parametrize(
    ("weights", "words"),
    [([1, 2], "one weight for each"), (-X[:, 0], "negative"), (0, "zero everywhere"), ([np.inf] * 10, "finite")],
)
def test_bad_weights_are_named(weights, words):
    with pytest.raises(InputError, match=words):
        KMeans().fit(X, sample_weight=weights)


def test_a_sparse_matrix_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="toarray"):
        KMeans().fit(scipy.sparse.csr_array(X))


def test_a_refused_fit_leaves_it_unfitted():
    estimator = KMeans(11)
    with pytest.raises(InputError):
        estimator.fit(X)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_clones_and_pickles_keep_the_parameters():
    estimator = KMeans(3, init="random", tol=0, random_state=5, device="cuda:1")
    assert pickle.loads(pickle.dumps(clone(estimator))).get_params() == estimator.get_params()


def test_parameters_live_on_the_instance_alone():
    assert not KMeans().get_params().keys() & vars(KMeans).keys()


def test_a_seed_draws_as_its_random_state_does():
    given = (5, np.uint8(5), np.random.RandomState(5), 6)
    first, *same, other = (generator_of(each).random() for each in given)
    assert same == [first, first] != [other, other]


@pytest.mark.parametrize("scale", [1e-300, 1, 1e308])
def test_weights_of_any_size_fit_float32(scale):
    weights, unit = weights_of(scale * np.array([0, 0.3, 1]), 3)
    assert 1 <= weights.max() <= 2
    np.testing.assert_allclose(weights.astype(float) * unit, scale * np.array([0, 0.3, 1]), rtol=1e-7)


@seeded
@given(st.integers(1, 1000) | st.integers(1, MOST_FEATURES), st.integers(1, 1000) | st.integers(1, MOST_CLUSTERS))
def test_the_rings_fit_shared_memory_and_cannot_deadlock(features, clusters):
    problem = Problem(1, features, clusters)
    plan, steps = plan_on("wgmma", problem), -(-features // 64)
    points, centres, shared = plan.stages(problem, 232_448)
    assert shared <= 232_448
    assert (steps if plan.held else 2) <= points <= MOST_STAGES
    assert min(2, steps * -(-clusters // plan.tile)) <= centres <= MOST_STAGES


@seeded
@given(st.integers(1, MOST_POINTS), st.integers(1, 2000))
def test_a_span_fits_its_block(count, blocks):
    assert 256 <= span_for(count, blocks, 256, 8192) <= 8192


def times_the_data(problem, architecture="sm_90a", weighted=False, copied=True, resident=False):
    needs, size = Needs(copied, weighted, seeded=True), problem.dtype.itemsize
    form = economized(problem, choose_plan(problem, architecture), needs, size, resident)
    return resident + starts_of(regions(*form, needs))[-1] / (problem.count * problem.features * size)


@pytest.mark.parametrize("architecture", ["sm_50", "sm_90a"])
@pytest.mark.parametrize("dtype", ELEMENTS)
@pytest.mark.parametrize(("weighted", "cosine"), [(False, False), (True, False), (False, True), (True, True)])
def test_memory_is_at_most_two_and_a_half_times_the_data_from_the_shortest_rows_on(
    architecture, dtype, weighted, cosine
):
    for features in range((4 + 4 * weighted + 4 * cosine) // dtype.itemsize, 70):
        for size in (TINY_DATA, 2**30):
            for clusters in (1, 30, 256, 1000):
                problem = Problem(-(-size // (features * dtype.itemsize)), features, clusters, dtype, cosine)
                assert times_the_data(problem, architecture, weighted) <= 2.5, problem


@settings(seeded, max_examples=500)
@given(
    st.integers(1, 20) | st.integers(1, MOST_FEATURES),
    st.integers(1, 100_000),
    st.integers(0, 10**5),
    st.sampled_from(ELEMENTS),
    st.booleans(),
    st.booleans(),
)
def test_and_so_it_is_on_the_documented_terms(features, clusters, spare, dtype, cosine, weighted):
    features = max(features, 4 * (1 + cosine + weighted + (clusters > 4000)) // dtype.itemsize)
    least = max(1000, 64 * clusters, -(-max(TINY_DATA, 2048 * clusters) // (features * dtype.itemsize)))
    assert times_the_data(Problem(least + spare, features, clusters, dtype, cosine), weighted=weighted) <= 2.5


@seeded
@given(
    st.integers(128, 2000), st.integers(2000, 100_000), st.integers(32, 400), st.sampled_from(ELEMENTS), st.booleans()
)
def test_and_with_32_to_many_centres(features, clusters, each, dtype, cosine):
    assert times_the_data(Problem(clusters * each, features, clusters, dtype, cosine), weighted=True) <= 2.5


@pytest.mark.parametrize("dtype", ELEMENTS)
def test_and_for_a_strided_device_array_beside_its_dense_copy(dtype):
    assert times_the_data(Problem(10**6, 128, 100, dtype), resident=True) <= 2.5


def test_a_problem_that_fits_keeps_the_fastest_plan():
    for problem in (Problem(4_000_000, 32, 10, ELEMENTS[1]), Problem(10**7, 3, 16), Problem(100, 10, 50, ELEMENTS[1])):
        plan = choose_plan(problem, "sm_90a")
        assert economized(problem, plan, Needs(seeded=True), problem.dtype.itemsize, True) == (problem, plan)


@pytest.mark.parametrize(
    ("architecture", "paths"),
    [("sm_50", "ddd"), ("sm_75", "ddd"), ("sm_86", "dmm"), ("sm_90a", "dmw"), ("compute_90", "dmm"), ("sm_120", "dmm")],
)
def test_each_gpu_gets_a_path_that_it_has(architecture, paths):
    problems = [Problem(1000, 3, 100), Problem(1000, 32, 10), Problem(1000, 32, 100)]
    assert "".join(choose_plan(problem, architecture).path[0] for problem in problems) == paths


@pytest.mark.parametrize("architecture", ["sm_50", "sm_75", "sm_86", "sm_90a", "sm_120"])
def test_every_kernel_builds(architecture, build_for):
    problem = Problem(
        1000, 298, 1000, ELEMENTS[{"sm_50": 2, "sm_86": 1, "sm_90a": 2}.get(architecture, 0)], architecture == "sm_75"
    )
    kernels = choose_plan(problem, architecture).kernels(problem)
    if architecture in ("sm_50", "sm_90a"):
        kernels.append(choose_plan(problem, architecture).accumulate_kernel(problem, plain=False))
        short = replace(problem, features=2, short_labels=True)
        kernels += [
            plan_on("direct", short).direct_kernel(short, "label_points"),
            short.row_kernel("seeding", "draw_batch"),
        ]
    if architecture == "sm_90a":
        for other in (replace(problem, features=128), replace(problem, features=768)):
            kernels.append(choose_plan(other, architecture).screen_kernel(other))
        kernels += [problem.gather_kernel(problem.dtype), *plan_on("direct", problem).kernels(problem)]
        kernels.append(plan_on("mma", problem).screen_kernel(problem))
        kernels.append(plan_on("mma", problem).partner_kernel(problem, "screen_partners"))
    for kernel, image in zip(kernels, build_for(architecture, kernels), strict=True):
        assert kernel.name.encode() in image


def test_the_tuner_builds_the_usual_kernels_and_their_variants_ahead(monkeypatch):
    built, problem = set(), tune_kmeans.REPORTED
    monkeypatch.setattr(RawKernel, "build", lambda kernel, _: built.add(kernel))
    tune_kmeans.build("sm_90a", [problem], ["sums"])
    usual = choose_plan(problem, "sm_90a")
    assert built >= {*usual.kernels(problem), replace(usual, accumulate_threads=1024).accumulate_kernel(problem, True)}

"""The default seeding, step by step and against scikit-learn's greedy k-means++."""

from dataclasses import replace

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gpulab import KMeans
from gpulab.kernels.kmeans import merging
from gpulab.kernels.kmeans.arguments import MOST_CLUSTERS
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.means import Means
from gpulab.kernels.kmeans.memory import has_ranges
from gpulab.kernels.kmeans.plan import OVERSAMPLING, Problem, choose_plan, paths_of, plan_on
from gpulab.kernels.kmeans.seeding import oversample

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(
    st.integers(1, 600) | st.integers(1, MOST_CLUSTERS), st.integers(0, 20) | st.integers(0, 10**6), st.integers(1, 300)
)
def test_a_batch_suits_the_plan_and_the_memory_of_the_centres(clusters, spare, features):
    problem = Problem(clusters + spare, features, clusters)
    plan, batch = choose_plan(problem, "sm_90a"), replace(problem, clusters=problem.batch)
    assert not plan.screens or plan.screen_kernel(batch) == plan.screen_kernel(problem)
    assert plan.padded(batch) <= plan.padded(problem)
    assert problem.batch <= problem.count
    assert problem.candidates >= OVERSAMPLING * clusters


@seeded
@given(st.integers(1, 100) | st.integers(1, MOST_CLUSTERS), st.floats(0, 1))
def test_the_passes_do_not_grow_with_k_and_merge_at_most_half(wanted, share):
    most = Problem(10**9, 1, wanted).candidates
    counts = np.array(merging.counts_of_passes(wanted + int(share * (most - wanted)), wanted))
    assert counts[-1] == wanted
    assert len(counts) <= 24
    assert (counts[:-1] > counts[1:]).all()
    assert (counts[:-1] <= 2 * counts[1:]).all()


@pytest.mark.gpu
@pytest.mark.parametrize("apart", [0, 5, 1000])
@pytest.mark.parametrize(("features", "clusters"), [(3, 5), (32, 5), (32, 300), (150, 40)])
def test_every_point_ends_with_its_nearest_candidate(gpu, normal, assert_nearest, features, clusters, apart):
    points = normal(2001, features) + 1000 + apart * normal(23, features).repeat(87, axis=0)
    data = Dataset(points, clusters, gpu, seeded=True)
    drawn = oversample(data, np.random.default_rng(0))
    candidates = points[data.memory.read("drawn", np.int32, drawn)]
    assert len({*map(bytes, candidates)}) >= 0.99 * drawn >= 0.99 * OVERSAMPLING * clusters
    assert_nearest(points, candidates, data.memory.read("before", np.int32, len(points)))
    if has_ranges(data.problem, data.plan):
        start, steps = np.divmod(data.memory.read("ranges", np.uint32, 2, len(points))[1], 2048)
        low, high = ((bits << 10).view(np.float32) for bits in (start, start + steps))
        least = cdist(points, candidates, "sqeuclidean").min(axis=1)
        assert ((low <= least * (1 + 2e-6)) & (least * (1 - 2e-6) <= high)).all()
        assert apart or np.mean(steps[least > 0] > 1) > 0.5, "most rows were read"


@pytest.mark.gpu
@pytest.mark.parametrize(("features", "clusters"), [(3, 5), (1500, 130)], ids=["at once", "in parts"])
def test_every_candidate_moves_to_the_mean_of_its_points(gpu, normal, features, clusters):
    points = normal(1500, features)
    data = Dataset(points, clusters, gpu, seeded=True)
    drawn = oversample(data, np.random.default_rng(0))
    members = data.memory.read("before", np.int32, len(points)) == np.arange(drawn)[:, None]
    Means(data).of_candidates(drawn)
    masses, means = (
        data.memory.read("masses", np.float32, drawn, 1),
        data.memory.read(data.candidates, np.float32, drawn, features),
    )
    np.testing.assert_array_equal(masses.ravel(), members.sum(axis=1))
    np.testing.assert_allclose(np.where(masses, masses * means, 0), members @ points.astype(float), atol=1e-4)


@pytest.mark.gpu
def test_the_first_batch_goes_by_weight_and_by_the_seed(gpu, normal):
    kinds = np.arange(200_000) // 50_000
    data = Dataset(normal(200_000, 1), 4000, gpu, weights=np.float32([2, 1, 0.5, 0])[kinds], seeded=True)
    batches = []
    for seed in (0, 0, 1):
        oversample(data, np.random.default_rng(seed))
        batches.append(set(data.memory.read("drawn", np.int32, data.problem.batch)))
    assert batches[0] == batches[1]
    assert len(batches[0] & batches[2]) < 0.05 * len(batches[0]) == 0.05 * data.problem.batch
    np.testing.assert_allclose(np.bincount(kinds[list(batches[0])]) / 2000, np.array([2, 1, 0.5]) / 3.5, atol=0.035)


@pytest.mark.gpu
def test_a_bucket_draws_in_proportion_to_weight_and_squared_distance(gpu):
    kinds = np.arange(40_000) // 10_000
    points, weights = np.float32([[1], [2], [-3], [4]])[kinds], np.float32([2, 1, 0.5, 0])[kinds]
    points[-1] = 0
    data = Dataset(points, 4000, gpu, weights=weights, seeded=True)
    memory, buckets = data.memory, data.problem.batch
    for name, word in (("drawn", len(points) - 1), ("labels", 0), ("winners", 0), ("seed", 7)):
        memory.fill(name, word)
    among = (memory["drawn"], 0, buckets, memory["labels"], memory["before"], None)
    data.bind_sum(
        data.problem.row_kernel("seeding", "draw_batch"), *among, memory["seed"], memory["winners"], buckets
    )()
    assert data.sums() == 105_000
    drawn = memory.read("winners", np.uint32, buckets, 2)[:, 0]
    assert len(set(drawn)) == buckets
    np.testing.assert_allclose(np.bincount(kinds[drawn]) / buckets, np.array([2, 4, 4.5]) / 10.5, atol=0.035)


def plan_for(gpu, path, points, clusters):
    """On the path of this index, or on the newest that the GPU has."""
    return plan_on(paths_of(gpu.architecture)[: path + 1][-1], Problem(*points.shape, clusters))


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "features", "wanted"), [(2, 1, 1), (65, 33, 20), (330, 300, 100), (1700, 32, 430)])
@pytest.mark.parametrize(("path", "apart"), [(0, 0), (1, 0), (1, 1000), (2, 0), (2, 1000)])
def test_merging_follows_wards_costs_in_float64(gpu, normal, monkeypatch, count, features, wanted, path, apart):
    """Groups that lie far apart leave more pairs than the queues hold."""
    monkeypatch.setattr("gpulab.kernels.kmeans.partners._SCREENED_WORK", 0)
    monkeypatch.setattr("gpulab.kernels.kmeans.partners._MOST_BLOCKS", 2)
    monkeypatch.setattr(merging, "_PRICED_ALONE", 200)
    means, weights = normal(count, features) + 100, np.exp(2 * normal(count))
    means[::3] += apart
    data = Dataset(means, wanted, gpu, seeded=True, plan=plan_for(gpu, path, means, wanted))
    data.memory.fill("masses")
    data.memory.write(data.candidates, means, np.float32)
    data.memory.write("masses", weights, np.float32)
    merging.merge(data, count)
    means, weights = means.astype(float), weights.astype(float)
    for left in merging.counts_of_passes(count, wanted)[1:]:
        costs, roots = (
            cdist(means, means, "sqeuclidean") / np.add.outer(1 / weights, 1 / weights),
            np.arange(len(means)),
        )
        np.fill_diagonal(costs, np.inf)
        partners = costs.argmin(axis=1)
        caution = np.where(
            partners[partners] == roots, np.where(roots < partners, np.inf, 1), 1 + weights / weights[partners]
        )
        joining = np.argsort(costs.min(axis=1) * caution)[: len(means) - left]
        roots[joining] = partners[joining]
        while (roots[roots] != roots).any():
            roots = roots[roots]
        shares = weights * (roots == np.unique(roots)[:, None])
        means, weights = shares @ means / shares.sum(axis=1, keepdims=True), shares.sum(axis=1)
    np.testing.assert_allclose(data.centres(), means, rtol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("spacing", [0, 1, 2], ids=["all equal", "ties", "one chain"])
def test_merging_ends_with_as_many_as_are_wanted_whatever_the_ties(gpu, spacing):
    means = np.arange(2500, dtype=np.float32)[:, None] ** spacing
    data = Dataset(means, 700, gpu, seeded=True)
    data.memory.fill("masses")
    data.memory.write(data.candidates, means, np.float32)
    data.memory.write("masses", np.ones(2500), np.float32)
    merging.merge(data, 2500)
    weights = data.memory.read("masses", np.float32, 2500)[data.memory.read("drawn", np.int32, 700)]
    assert weights.sum() == 2500
    assert weights @ data.centres().astype(float) == pytest.approx(means.sum(dtype=float))


@pytest.mark.gpu
def test_merging_gives_the_same_where_shared_memory_has_no_room_for_a_pass(gpu, normal):
    means, weights, results = normal(6000, 3), np.exp(normal(6000)), []
    for device in (gpu, replace(gpu, shared_per_block=24_000)):
        data = Dataset(means, 1500, device, seeded=True)
        data.memory.write(data.candidates, means, np.float32)
        data.memory.write("masses", weights, np.float32)
        merging.merge(data, 6000)
        results.append(data.centres())
    np.testing.assert_array_equal(*results)


@pytest.mark.gpu
@pytest.mark.parametrize("path", [1, 2])
@pytest.mark.parametrize(("count", "features"), [(9000, 96), (2500, 712), (21_001, 16)])
def test_tensor_cores_miss_no_partner_among_many_tiles_whatever_their_memory_held(gpu, path, count, features):
    """Sums of small whole numbers are exact in any order, so one pass must agree bit for bit, ties included."""
    random, results = np.random.default_rng(0), []
    means, weights = np.float32(random.integers(-9, 9, (count, features))), random.integers(0, 30, count)
    wanted = int(np.count_nonzero(weights)) - count // 50
    for each in (0, path):
        data = Dataset(means.repeat(8, axis=0), wanted, gpu, seeded=True, plan=plan_for(gpu, each, means, wanted))
        data.memory.fill("totals", 0xFC007E00)
        data.memory.write(data.candidates, means, np.float32)
        data.memory.write("masses", weights, np.float32)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(merging, "counts_of_passes", lambda *ends: ends)
            merging.merge(data, count)
        results.append(data.centres())
    np.testing.assert_array_equal(*results)


@pytest.mark.gpu
@pytest.mark.parametrize("filled", [1, 7, 20, 21, 45])
def test_candidates_without_points_are_left_out_and_too_few_are_repeated(gpu, normal, filled):
    means, weights = normal(80, 3), np.random.default_rng(0).permutation(80) < filled
    data = Dataset(means, 20, gpu, seeded=True)
    data.memory.write(data.candidates, np.where(weights[:, None], means, np.nan), np.float32)
    data.memory.write("masses", weights, np.float32)
    merging.merge(data, 80)
    if filled <= 20:
        np.testing.assert_array_equal(data.centres(), np.resize(means[weights], (20, 3)))
    else:
        merged = data.memory.read("masses", np.float32, 80)[data.memory.read("drawn", np.int32, 20)]
        np.testing.assert_allclose(merged @ data.centres(), weights @ means, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "home"), [(2000, "half_points"), (50_000, "candidates")])
def test_labels_are_exact_wherever_the_candidates_were_kept(gpu, normal, assert_nearest, count, home):
    points = normal(count, 32)
    assert Dataset(points, 40, gpu, seeded=True).candidates == home
    fitted = KMeans(40, n_init=2, max_iter=1, random_state=0).fit(points)
    assert_nearest(points, fitted.cluster_centers_, fitted.labels_)


def groups(sizes, spread, features=32, distances=1):
    random = np.random.default_rng(len(sizes))
    middles = np.reshape(distances, (-1, 1)) * random.standard_normal((len(sizes), features))
    return np.float32(middles.repeat(sizes, axis=0) + spread * random.standard_normal((sum(sizes), features)))


KINDS = {
    "no groups": lambda: (groups([3000], 1), 40),
    "very unequal groups": lambda: (groups([2 + 3000 // rank**2 for rank in range(1, 41)], 0.2), 40),
    "more groups than centres": lambda: (groups([20] * 160, 0.3), 40),
    "a few too many tight groups": lambda: (groups([4 + rank % 17 for rank in range(450)], 0.05, 64), 300),
    "small far groups": lambda: (groups([200] * 25 + [2] * 15, 0.3, distances=[1] * 25 + [50] * 15), 40),
    "large groups at many scales": lambda: (groups([200] * 14, 0.1, 3, 3.0 ** np.arange(14)), 14),
    "far groups among many": lambda: (groups([12] * 460 + [2] * 60, 0.3, distances=[1] * 460 + [50] * 60), 520),
    "hundreds of centres": lambda: (groups([2 + 600 // rank for rank in range(1, 301)], 0.3), 300),
}


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_inertia_is_within_1_percent_of_greedy_k_means_plus_plus(kind):
    points, clusters = KINDS[kind]()

    def inertia(estimator, given, seed):
        centres = np.float32(estimator(clusters, max_iter=20, random_state=seed).fit(given).cluster_centers_)
        return cdist(points, centres, "sqeuclidean").min(axis=1).sum()

    ours, theirs = (
        np.mean([inertia(estimator, given, seed) for seed in range(3)])
        for estimator, given in ((KMeans, points), (sklearn.cluster.KMeans, points.astype(float)))
    )
    assert ours <= 1.01 * theirs

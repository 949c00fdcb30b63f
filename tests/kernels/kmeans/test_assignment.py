"""Every path gives each point its nearest centre."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpulab.kernels.kmeans.assignment import assign, assignment, selections
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.placing import problem_of
from gpulab.kernels.kmeans.plan import paths_of, plan_on
from gpulab.kernels.kmeans.structs import NEAR_TIE

pytestmark = pytest.mark.gpu


@pytest.fixture(params=[0, 1, 2], ids=paths_of("sm_90a"))
def place(request, gpu):
    """Puts points and centres on the GPU for one path, or for the newest that this GPU has."""
    path = paths_of(gpu.architecture)[: request.param + 1][-1]

    def make(points, centres, device=gpu):
        plan = plan_on(path, problem_of(points, len(centres)))
        return Dataset(points, len(centres), device, centres=centres, plan=plan)

    return make


def labels_of(data, tight=0):
    """`tight` picks the error bound's form for tight groups. A second labelling writes leads, which are checked."""
    if data.plan.screens:
        data.memory.write("rounding", [*data.memory.read("rounding", np.float32, 2), tight], np.float32)
    data.memory.fill("labels", 0x7F7F7F7F)
    assign(data)
    labels = data.labels()
    data.memory.fill("labels", 0x7F7F7F7F)
    for launch in assignment(data, selections(data)[0]):
        launch(data.stream)
    np.testing.assert_array_equal(data.labels(), labels)
    if data.plan.skips and data.problem.clusters > 1:
        distances = np.sort(cdist(data._matrix.astype(float), data.centres().astype(float)), axis=1)
        assert (leads_of(data) <= distances[:, 1] - distances[:, 0]).all()
    return labels


def leads_of(data):
    bits = data.memory.read("leads", np.uint16, data.problem.count).astype(np.uint32) << 16
    return bits.view(np.float32) / float(data.memory.read("rounding", np.float32, 4)[3])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("count", "features", "clusters"),
    [(1, 1, 1), (777, 1, 5), (1000, 32, 10), (513, 17, 31), (900, 100, 64), (1201, 128, 100), (700, 298, 300)],
)
def test_shapes(place, normal, assert_nearest, count, features, clusters, dtype):
    points, centres = normal(count, features, dtype=dtype), 0.3 * normal(clusters, features)
    assert_nearest(points, centres, labels_of(place(points, centres)))


@pytest.mark.parametrize(
    ("features", "clusters"),
    [(64, 100), (128, 256), (128, 1000), (704, 100), (704, 140), (712, 700), (4032, 16)],
    ids=[
        "one tile",
        "centres stay",
        "points stay",
        "points pass once",
        "both stream",
        "zigzag",
        "thousands of features",
    ],
)
def test_a_block_that_takes_many_tiles_of_points(place, gpu, normal, assert_nearest, features, clusters):
    points, centres = normal(2000, features), 0.3 * normal(clusters, features)
    data = place(points, centres, replace(gpu, sm_count=1))
    assert_nearest(points, centres, labels := labels_of(data))
    if not data.plan.skips:
        return
    # Then those of the points whose lead runs out, unless the list has no room for them.
    for share in (0, 0.001, 0.45, 0.8):
        spent = np.random.default_rng(0).random(len(points)) < share
        data.memory.write("leads", np.float32(np.where(spent, 1, 3)).view(np.uint32) >> 16, np.uint16)
        data.memory.write("drift", [np.float32(1).view(np.int32), 0, 1], np.int32)
        data.memory.fill("labels", 12345)
        for launch in assignment(data, selections(data)[1]):
            launch(data.stream)
        np.testing.assert_array_equal(data.labels(), np.where(spent | (share > 2 / 3), labels, 12345))


@pytest.mark.parametrize("offset", [100, 10_000])
def test_offset_data(place, normal, assert_nearest, offset):
    points, centres = normal(1500, 48) + offset, 0.3 * normal(200, 48) + offset
    assert_nearest(points, centres, labels_of(place(points, centres)))


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_tiny_and_vast_data(place, normal, assert_nearest, scale):
    points, centres = normal(500, 48) * scale, normal(40, 48) * scale
    assert_nearest(points, centres, labels_of(place(points, centres)))


def test_groups_too_far_apart_for_float16_to_see_inside(place, normal, assert_nearest):
    points, centres = normal(300, 48), normal(300, 48)
    points[::2] += 1e4
    centres[::3] += 1e4
    assert_nearest(points, centres, labels_of(place(points, centres)))


def test_an_outlier_that_makes_the_rest_subnormal_in_float16(place, normal, assert_nearest):
    points, centres = normal(300, 48), normal(70, 48)
    points[7] *= 1e10
    assert_nearest(points, centres, labels_of(place(points, centres)))


def test_points_all_but_midway_between_two_centres(place, normal, assert_nearest):
    centres, pairs = normal(300, 48), np.random.default_rng(1).integers(300, size=(2, 1500))
    share = 0.5 + 2e-5 * normal(1500, 1)
    points = share * centres[pairs[0]] + (1 - share) * centres[pairs[1]]
    assert_nearest(points, centres, labels_of(place(points, centres)))


def test_long_rows_that_float16_holds_exactly_so_that_only_the_tensor_cores_round(place, assert_nearest):
    random = np.random.default_rng(3)
    points, centres = (random.integers(3, size=(rows, 4032)).astype(np.float32) for rows in (90, 40))
    distant = random.integers(1000, 2000, 4032)
    points[::3] += distant
    centres[::2] += distant
    assert_nearest(points, centres, labels_of(place(points, centres)))


def test_a_tie_goes_to_the_lower_index(place):
    random = np.random.default_rng(2)
    points, centres = (random.integers(2, size=(rows, 12)).astype(np.float32) for rows in (600, 500))
    expected = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(labels_of(place(points, centres)), expected)


def test_more_groups_of_centres_than_a_shortlist_can_name(place, normal, assert_nearest):
    centres = normal(9000, 16)
    centres[8500:] = centres[:500] + 1e-4 * normal(500, 16)
    points = centres[:200] + 0.1 * normal(200, 16)
    labels = labels_of(place(points, centres))
    assert_nearest(points, centres, labels)
    assert (labels >= 8500).any()


@pytest.mark.parametrize("apart", [3, 30, 300])
@pytest.mark.parametrize(("features", "clusters"), [(16, 1000), (128, 1000), (712, 700)])
@pytest.mark.parametrize("tight", [0, 1])
def test_many_centres_in_each_tight_group(place, normal, assert_nearest, features, clusters, apart, tight):
    middles, groups = apart * normal(20, features), np.random.default_rng(4).integers(20, size=1000 + clusters)
    points, centres = (
        middles[groups[:1000]] + normal(1000, features),
        middles[groups[1000:]] + 0.2 * normal(clusters, features),
    )
    assert_nearest(points, centres, labels_of(place(points, centres), tight))


@pytest.mark.parametrize("tight", [0, 1])
@pytest.mark.parametrize("distance", [0.02, 0.1, 0.5, 1.5])
def test_roundings_that_all_favour_the_wrong_centre(place, assert_nearest, distance, tight):
    """Each point is rounded towards its second centre, that centre towards the point, and the nearest away from it."""
    random, step = np.random.default_rng(5), 2.0**-10
    signs, towards = random.choice([-1, 1], (2, 128, 16))
    gap = step * np.round(distance / step / 4)
    places = (0.49 * step, gap + 0.51 * step, -gap - 0.49 * step)
    points, nearest, second = (np.float32(1.5 * signs + place * towards) for place in places)
    centres = np.vstack([second, nearest])
    points = np.vstack([points, np.zeros((400, 16), np.float32)])  # These hold the origin at zero.
    assert_nearest(points, centres, labels_of(place(points, centres), tight))


def test_the_screen_sees_inside_tight_groups(place, normal):
    middles, groups = 6 * normal(100, 128), np.arange(1500) % 100
    data = place(middles[groups] + normal(1500, 128), middles[groups[:200]] + 0.5 * normal(200, 128))
    assignment(data)[0](data.stream)
    assert np.mean(data.labels() == NEAR_TIE) < 0.3


def test_the_screen_settles_most_points_though_some_centres_are_distant(place, normal):
    points, centres = normal(1500, 128) + 100, 0.28 * normal(500, 128) + 100
    centres[::5] = 100 + 30 * normal(100, 128)
    data = place(points, centres)
    assignment(data)[0](data.stream)
    assert np.mean(data.labels() == NEAR_TIE) < 0.1

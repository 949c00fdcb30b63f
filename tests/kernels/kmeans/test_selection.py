"""Skipping the points that keep a lead changes no result."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpulab.kernels.kmeans.assignment import selections
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.lloyd import Lloyd
from gpulab.kernels.kmeans.placing import problem_of
from gpulab.kernels.kmeans.plan import paths_of, plan_on

pytestmark = pytest.mark.gpu


@pytest.fixture(params=[1, 2], ids=paths_of("sm_90a")[1:])
def fit_both_ways(request, gpu):
    """Holds a fit against one that screens every point. Gives the share that its last labelling screened."""
    path = paths_of(gpu.architecture)[: request.param + 1][-1]

    def fit(points, start, most, tol=None, cosine=False):
        plan, results = plan_on(path, problem_of(points, len(start))), []
        for skipping in (False, True):
            data = Dataset(points, len(start), gpu, centres=start, plan=replace(plan, leads=skipping), cosine=cosine)
            lloyd = Lloyd(data, tol)
            results.append((lloyd.run(most), *lloyd.result()))
        for plain, skipped in zip(*results, strict=True):
            assert_array_equal(skipped, plain)
        listed = data.memory.read("drift", np.int32, 2)[1] if plan.skips else 0
        return listed / len(points) if listed <= selections(data)[1].room else 1

    return fit


def grouped(normal, count, features, groups):
    return 6 * normal(groups, features)[np.random.default_rng(1).integers(groups, size=count)] + normal(count, features)


@pytest.mark.parametrize("most", [3, 25])
@pytest.mark.parametrize(("features", "clusters"), [(32, 10), (17, 31), (128, 100), (298, 300), (712, 700)])
def test_on_groups(fit_both_ways, normal, features, clusters, most):
    points = grouped(normal, 20_001, features, 2 * clusters)
    screened = fit_both_ways(points, points[:clusters], most)
    assert most == 3 or screened < 0.6


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e4), (1e-13, 0), (1e12, 0)])
def test_while_centres_creep_through_points_that_form_no_groups(fit_both_ways, normal, scale, offset):
    points = normal(50_000, 32) * np.float32(scale * 0.7 ** np.arange(32)) + np.float32(offset)
    assert fit_both_ways(points, points[:10], 80) < 0.5


def test_where_no_lead_lasts_every_point_is_screened(fit_both_ways, normal, gpu):
    points = normal(5000, 128)
    assert fit_both_ways(points, points[:100], 6) == (len(paths_of(gpu.architecture)) > 1)


def test_with_the_cosine(fit_both_ways, normal):
    points = grouped(normal, 20_000, 32, 20)
    start = points[:10] / np.linalg.norm(points[:10], axis=1, keepdims=True)
    assert fit_both_ways(points, start, 20, cosine=True) < 0.6


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2, 10])
def test_when_a_fit_stops_early_and_refills_clusters(fit_both_ways, normal, tol):
    points = grouped(normal, 20_000, 32, 12)
    start = points[:10].copy()
    start[3], start[7] = 100, start[6]
    fit_both_ways(points, start, 50, tol)


def test_with_one_centre(fit_both_ways, normal):
    points = normal(1000, 32)
    assert fit_both_ways(points, points[:1], 3) == 0

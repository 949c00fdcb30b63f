"""At the edge of float32's range, every kernel gives what exact arithmetic rounds to."""

import numpy as np
import pytest

import gpulab
from gpulab.cuda import arrays
from gpulab.cuda.streams import DEFAULT
from gpulab.kernels.gemm.chip import PATHS, chip_of
from gpulab.kernels.gemm.launches import Call
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Product

pytestmark = pytest.mark.gpu
LARGEST = np.finfo(np.float32).max
PLANS = [
    Plan("fma", False, 64, 16, slices=2),
    Plan("fma", True, 128, 128),
    Plan("mma", False, 128, 64, stages=3),
    Plan("mma", True, 64, 32, "packed", "packed", stages=3, slices=2),
    Plan("persistent", False, 128, 128, "direct", "packed"),
    Plan("persistent", True, 128, 16, "packed", "packed", multicast_x=2),
    Plan("persistent", False, 128, 128, "halves", "halves", stages=4, multicast_x=2),
    Plan("split_k", False, 128, 128),
    Plan("split_k", False, 64, 16, multicast_x=2, multicast_y=2),
    Plan("split_k", True, 64, 16, cluster=3),
    Plan("split_k", True, 128, 80, cluster=2, overlaid=True),
    Plan("split_k", True, 64, 16, "direct", "packed", cluster=2, slices=2),
    Plan("split_k", False, 64, 8, "threads", "threads"),
]


def edge_cases(m=150, n=139, k=228):
    """Pairs of A and B transposed."""
    random = np.random.default_rng(0)

    def pair(low, high):
        return [random.uniform(low, high, (rows, k)).astype(np.float32) for rows in (m, n)]

    a, b = pair(1e20, 1e21)
    yield a * random.choice(np.float32([-1, 1]), (m, 1)), b
    yield pair(-1e21, 1e21)
    yield pair(-1e19, 1e19)  # some sums overflow, and others only on the way
    a, b = pair(-100, 100)
    a[1, 0], a[5, -1], a[9, 7], a[-1, 3], a[20, 3:5] = np.inf, -np.inf, np.nan, np.inf, (np.inf, -np.inf)
    b[4, 0], b[6, 0], b[8, -1], b[12, 20], b[-1, 21] = 0, 1e-44, np.inf, np.nan, -np.inf
    yield a, b
    a, b = np.zeros((m, k), np.float32), np.zeros((n, k), np.float32)
    a[:, 40] = LARGEST * (1 - 2.0**-24 * np.arange(m) ** 2) * (-1) ** np.arange(m)
    b[:, 40] = 1 + 2.0**-23 * np.arange(-60, n - 60) ** 3
    yield a, b


def assert_as_exact_arithmetic(got, a, b, alpha=1.0):
    with np.errstate(all="ignore"):
        a, b = a.astype(float), b.astype(float)
        want, room = alpha * np.einsum("ik,jk->ij", a, b).astype(np.float32), 1e-6 * abs(a) @ abs(b).T
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (abs(got[finite].astype(float) - want[finite]) <= room[finite]).all()


@pytest.mark.parametrize("plan", PLANS, ids=str)
def test_every_kind_of_plan(gpu, plan):
    chip = chip_of(gpu, gpu.architecture)
    if {"fma": "portable", "mma": "mma"}.get(plan.schedule, "wgmma") not in chip.paths:
        pytest.skip("not run: needs a newer GPU")
    for a, b in edge_cases():
        held = [arrays.to_device(x) for x in (a, b.T, np.full((len(a), len(b)), 7, np.float32))]
        Call(Product(*map(arrays.layout_of, held), alpha=-0.5), plan, chip, gpu.index)(DEFAULT)
        assert_as_exact_arithmetic(held[2].get(), a, b, -0.5)


@pytest.mark.parametrize("path", PATHS)
def test_as_a_user_calls_it(path):
    for a, b in edge_cases(k=227):
        assert_as_exact_arithmetic(gpulab.matmul(a, b.T, path=path), a, b)


def test_blocks_that_take_several_tiles_go_on_after_an_overflow():
    random = np.random.default_rng(0)
    a, b = (random.uniform(-1, 1, (rows, 256)).astype(np.float32) for rows in (4096, 2048))
    a[::37] *= np.float32(1e21)
    b[::29] *= np.float32(1e21)
    assert_as_exact_arithmetic(gpulab.matmul(a, b.T), a, b)

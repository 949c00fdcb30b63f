"""float32 loses nothing to the range of its parts: each output is held to 1e-6 of its terms' magnitudes."""

import numpy as np
import pytest

import gpulab
from gpulab.cuda import arrays
from gpulab.cuda.streams import DEFAULT
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.launches import Call
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.planning import paths, precompile
from gpulab.kernels.gemm.problem import Product

pytestmark = pytest.mark.gpu
PLANS = [
    Plan("persistent", False, 128, 128, "halves", "halves", stages=4, multicast_x=2),
    Plan("persistent", True, 128, 48, "halves", "halves", stages=3, multicast_y=2),
    Plan("persistent", False, 128, 128, "direct", "packed"),
    Plan("split_k", False, 128, 128),
    Plan("split_k", False, 64, 8, "threads", "threads"),
    Plan("mma", False, 128, 64, stages=3),
]


def hard_cases(m=264, n=200, k=420):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(m, k)), random.normal(size=(k, n))
    along_k = np.logspace(-12, 12, k)
    shuffled, picks = random.permutation(along_k), np.eye(k)[:, random.integers(0, k, max(m, n))]

    def wild(x, decades):
        return x * 10 ** random.uniform(-decades, decades, x.shape)

    def sprinkled(x, *values):
        return np.where(random.random(x.shape) < 3e-4, random.choice(values, x.shape), x)

    yield "opposite scales along K", a * along_k, b / along_k[:, None]
    yield "the same, shuffled", a * shuffled, b / shuffled[:, None]
    yield "scales along K in A alone", a * shuffled, b * (shuffled < 1e-6)[:, None]
    yield "scales along K in B alone", a * (shuffled < 1e-6), b * shuffled[:, None]
    for decades in (2, 2.5, 3, 4, 30):
        yield f"single values of A over {2 * decades} decades", wild(a, decades), picks[:, :n] * b
        yield f"single values of B over {2 * decades} decades", picks.T[:m] * a, wild(b, decades)
    yield "scaled rows and columns", a * np.logspace(-15, 15, m)[:, None], b * np.logspace(15, -15, n)
    yield "results near the least normal", a * 1e-19, b * 1e-19
    yield "denormal results", a * 1e-21, b * 1e-21
    yield "tiny by huge", a * 1e-36, b * 1e36
    yield "huge by tiny", a * 1e37, b * 1e-36
    yield "denormal by huge", a * 1e-40, b * 1e25
    yield "huge by denormal", a * 1e25, b * 1e-40
    yield "zeros", np.maximum(a, 0) * (along_k > 1), b * (along_k < 1e6)[:, None]
    edges = (np.inf, -np.inf, np.nan, 1e-40, -1e-45, 0)
    yield "edges", sprinkled(a, *edges), sprinkled(b, *edges)
    yield "edges among scales", sprinkled(a * shuffled, *edges), sprinkled(b / shuffled[:, None], *edges)


def assert_float32(got, a, b, name):
    with np.errstate(all="ignore"):
        a, b = a.astype(float), b.astype(float)
        finite = np.isfinite(a).all(1)[:, None] & np.isfinite(b).all(0)
        want = a @ b if finite.all() else np.einsum("ik,kj->ij", a, b)
        room = 1e-6 * abs(a) @ abs(b) + len(b) * 2.0**-150  # Each float32 addition may round a denormal.
        np.testing.assert_array_equal(got[~finite], want[~finite], name)
        assert (abs(got - want) / room)[finite].max() <= 1, name


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("plan", PLANS, ids=str)
def test_every_kind_of_plan(gpu, plan, order):
    chip = chip_of(gpu, gpu.architecture)
    if "wgmma" not in chip.paths:
        pytest.skip("not run: needs Hopper")
    for name, *operands in hard_cases():
        b_order = "F" if plan.schedule == "split_k" and plan.y_feed == "direct" else order
        a, b = (x.astype(np.float32, each) for x, each in zip(operands, (order, b_order), strict=True))
        held = [arrays.to_device(x) for x in (a, b, np.full((len(a), b.shape[1]), 7, np.float32))]
        Call(Product(*map(arrays.layout_of, held)), plan, chip, gpu.index)(DEFAULT)
        assert_float32(held[2].get(), a, b, name)


def test_as_a_user_calls_it(gpu):
    m, n, k = 2816, 2304, 1024
    assert precompile([{"M": m, "N": n, "K": k, "type": "float32"}])[0].in_halves or "wgmma" not in paths()
    for name, *operands in hard_cases(m, n, k):
        a, b = (x.astype(np.float32) for x in operands)
        assert_float32(gpulab.matmul(a, b)[::61, ::7], a[::61], b[:, ::7], name)

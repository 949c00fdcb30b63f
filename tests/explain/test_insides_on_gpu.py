"""`explain` inside real kernels. It needs permission to read counters, and the GPU to itself."""

from importlib import import_module

import numpy as np
import pytest

import gpulab
from gpulab.cuda import counters
from gpulab.explain.causes.insides import INSIDE
from tools.insides import CASES
from tools.insides.launches import LARGE, MEDIUM, bound, kernel_named, over

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]
import_module("tools.insides.planted")

ONE_OF_EACH = ["transpose", "tile", "ragged_loops", "bins_256", "moments", "one_block_each", "host_input", "long_gelu"]


def explain(work, **options):
    return gpulab.explain(work, budget=0.02, **options)


def steady(diagnosis):
    return [each for each in diagnosis.findings if each.cause != "first_call"]


def check(name):
    make, cause, _ = CASES[name]
    slow, fixed = explain(make(False)), explain(make(True))
    assert [each.cause for each in steady(slow)][:1] == [cause], slow
    assert 0.5 <= steady(slow)[0].seconds / (slow.gpu - fixed.gpu) <= 2, f"The twin takes {fixed.gpu}.\n{slow}"
    assert cause not in [each.cause for each in fixed.findings], fixed
    return slow


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_counters_show_the_planted_cause(name):
    assert check(name).observation.counted


@pytest.fixture(params=["ProfilerInitialize", "ProfilerGetCounterAvailability", "RangeProfilerEnable"])
def denied(request, monkeypatch):
    """The driver's setting cannot be changed from here, so one function answers as it does where they are denied."""
    monkeypatch.setattr(counters._library(), f"cupti{request.param}", lambda _: 35)


@pytest.mark.parametrize("name", ["capped_registers", "much_shared_memory"])
def test_where_counters_are_denied_the_launch_shows_it(name, denied):
    slow = check(name)
    (note,) = [note for note in slow.notes if "counters" in note]
    assert not slow.observation.counted and "NVreg_RestrictProfilingToAdminUsers=0" in note


def test_a_copy_is_at_the_ceiling_with_nothing_declared():
    diagnosis = explain(bound(over(LARGE // 4, "wide_copy")))
    (place,) = diagnosis.roofline.itertuples()
    assert place.limit == "memory" and place.nbytes == pytest.approx(2 * 2**28, rel=0.15), diagnosis
    assert not steady(diagnosis) and "near the ceiling of memory bandwidth" in diagnosis.verdict, diagnosis


@pytest.mark.parametrize(("kernel", "each"), [("wide_copy", 0), ("twice", 1), ("chains", 2 * 256)])
def test_operations_are_those_of_the_source(kernel, each):
    diagnosis = explain(bound(over(MEDIUM, kernel, MEDIUM)))
    assert diagnosis.roofline.operations.tolist() == [pytest.approx(each * MEDIUM, rel=0.01)], diagnosis


CHASE = """__global__ void chase(const double* __restrict__ next, double* __restrict__ ends) {
    double at = blockIdx.x;
    for (int hop = 0; hop < 1000; ++hop) at = next[int(at)];
    ends[blockIdx.x * blockDim.x + threadIdx.x] = at;
}"""


def test_a_float64_kernel_that_only_waits_is_promised_nothing_from_float32():
    order = gpulab.to_device(np.random.default_rng(0).permutation(2**20).astype(float))
    chase, ends = gpulab.Kernel(CHASE, "chase"), gpulab.to_device(np.zeros(128 * 128))
    diagnosis = explain(lambda: chase(128, 128, order, ends))
    assert diagnosis.observation.counted and "precision" not in [each.cause for each in diagnosis.findings], diagnosis


def test_counting_leaves_the_data_as_one_call_does_and_tracing_usable():
    x, y = (gpulab.to_device(np.ones(2**24, np.float32)) for _ in range(2))
    add = kernel_named("add_to")
    diagnosis = explain(lambda: add(2**16, 256, int(x.gpudata), int(y.gpudata), 0))
    assert diagnosis.observation.counted and (y.get() == 2).all(), diagnosis
    with gpulab.watch() as watched:
        add(2**16, 256, int(x.gpudata), int(y.gpudata), 0)
    assert (y.get() == 3).all() and watched.diagnosis.kernels[0].launches == 1


@pytest.mark.parametrize(("library", "dtype"), [("cublas", "float32"), ("gpulab", "float16")])
def test_a_tuned_product_is_placed_by_its_operations_and_gets_no_finding_inside(torch, library, dtype):
    a = torch.rand(4096, 4096, device="cuda", dtype=getattr(torch, dtype))
    multiply = gpulab.matmul if library == "gpulab" else torch.mm
    diagnosis = explain(lambda: multiply(a, a))
    assert diagnosis.roofline.operations[0] == pytest.approx(2 * 4096**3, rel=0.1), diagnosis
    assert not {each.cause for each in diagnosis.findings} & set(INSIDE), diagnosis


def test_a_contended_index_add_gets_another_operator(torch):
    values, index = torch.rand(2**20, device="cuda"), torch.randint(4, (2**20,), device="cuda")
    diagnosis = explain(lambda: torch.zeros(4, device="cuda").index_add_(0, index, values))
    assert steady(diagnosis)[0].cause == "atomic_contention" and "one_hot" in steady(diagnosis)[0].fix, diagnosis


def test_a_contended_scatter_in_jax_gets_a_fix_in_its_terms():
    jax = pytest.importorskip("jax")
    values, index = jax.numpy.ones(2**22), jax.numpy.arange(2**22) % 4
    add = jax.jit(lambda values, index: jax.numpy.zeros(4).at[index].add(values))
    first = steady(explain(lambda: add(values, index)))[0]
    assert first.cause == "atomic_contention" and "jax.nn.one_hot" in first.fix, first


def test_kernels_of_the_backward_thread_and_of_a_side_stream_are_counted(torch):
    x, side = torch.rand(2**25, device="cuda", requires_grad=True), torch.cuda.Stream()

    def step():
        with torch.cuda.stream(side):
            return torch.autograd.grad(x.tanh().sum(), x)

    diagnosis = explain(step)
    assert any("tanh_backward" in each.name for each in diagnosis.observation.counted), diagnosis


def test_a_graph_that_was_captured_before_still_replays(torch):
    x, graph = torch.zeros(2**24, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
    diagnosis = explain(lambda: (graph.replay(), x.sqrt())[1], restore=False)
    assert ["sqrt" in each.name for each in diagnosis.observation.counted] == [True], diagnosis
    x.zero_()
    graph.replay()
    assert (x == 1).all()

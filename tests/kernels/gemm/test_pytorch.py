"""`matmul` as a PyTorch operator. On the CPU, PyTorch's own product stands in for the kernels."""

import subprocess
import sys
from functools import partial

import pytest

import gpulab
from gpulab.errors import InputError

SHAPES = [
    ((24, 40), (40, 16)),
    ((3, 24, 40), (40, 16)),
    ((24, 40), (3, 40, 16)),
    ((2, 1, 24, 40), (3, 40, 16)),
    ((40,), (3, 40, 16)),
    ((3, 24, 40), (40,)),
    ((40,), (40,)),
    ((2, 0, 40), (40, 16)),
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch(request, monkeypatch):
    torch = pytest.importorskip("torch")
    if request.param == "cpu":

        def stand_in(a, b, out, alpha, beta, *_):
            b = torch.as_tensor(b)
            assert all(x.data_ptr() or not x.numel() for x in (a, b)), "The kernel would read address 0."
            product = alpha * torch.matmul(a.detach(), b.detach()).contiguous()
            return product if out is None else out.copy_(product + beta * out if beta else product)

        for module in ("matmul", "pytorch"):
            monkeypatch.setattr(f"gpulab.kernels.gemm.{module}.multiply", stand_in)
    torch.manual_seed(0)
    monkeypatch.setattr(torch, "whole", partial(whole, torch, request.param), raising=False)
    yield torch
    torch.compiler.reset()


on_gpu = pytest.mark.parametrize("torch", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)


def whole(torch, device, *shape, dtype="float32"):
    """Small whole numbers, so that every answer is exact."""
    return torch.randint(-2, 3, shape, device=device).to(getattr(torch, dtype)).requires_grad_()


def assert_same_with_gradients(torch, ours, theirs, *inputs):
    got, want = ours(*inputs), theirs(*inputs)
    weights = torch.randint_like(want, -1, 2)
    both = [(each, *torch.autograd.grad(each, inputs, weights)) for each in (got, want)]
    torch.testing.assert_close(*both, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_gradients(torch, shapes, dtype):
    inputs = [torch.whole(*shape, dtype=dtype) for shape in shapes]
    assert_same_with_gradients(torch, partial(gpulab.matmul, alpha=2), lambda a, b: 2 * (a @ b), *inputs)


def test_a_transposed_weights_gradient_needs_no_copy_and_only_what_is_asked_for_is_made(torch):
    x, weight = torch.whole(3, 24, 40).detach(), torch.nn.Parameter(torch.whole(16, 40))
    (grad,) = torch.autograd.grad(gpulab.matmul(x, weight.T).sum(), weight)
    assert grad.is_contiguous() and torch.equal(grad, x.sum((0, 1)).expand(16, 40))
    with torch.no_grad():
        assert not gpulab.matmul(x, weight.T).requires_grad
    with torch.inference_mode():
        assert torch.equal(gpulab.matmul(x, weight.T, torch.empty_like(x @ weight.T)), x @ weight.T)


def test_second_and_forward_derivatives(torch):
    def second(multiply, a, b):
        return torch.autograd.grad(multiply(a, b).square().sum(), a, create_graph=True)[0]

    a, b = torch.whole(24, 40), torch.whole(40, 16)
    assert_same_with_gradients(torch, partial(second, gpulab.matmul), partial(second, torch.matmul), a, b)
    duals = torch.autograd.forward_ad
    with duals.dual_level():
        tangent = duals.unpack_dual(gpulab.matmul(duals.make_dual(a.detach(), 3 * a.detach()), b.detach())).tangent
    assert torch.equal(tangent, 3 * a @ b)


def test_autograds_zeros_without_memory(torch):
    def penalty(multiply, a, b):
        (slope,) = torch.autograd.grad(multiply(a, b).abs().sum(), a, create_graph=True)
        return slope.square() + multiply(a, b).sgn().sum()

    inputs = torch.whole(24, 40), torch.whole(40, 16)
    assert_same_with_gradients(torch, partial(penalty, gpulab.matmul), partial(penalty, torch.matmul), *inputs)


def test_functorch(torch):
    a, b = torch.whole(3, 24, 40).detach(), torch.whole(40, 3, 16).detach()

    def per_sample(multiply):
        return torch.vmap(torch.func.grad_and_value(lambda a, b: multiply(a, b).square().sum(), (0, 1)), (0, 1))(a, b)

    torch.testing.assert_close(per_sample(gpulab.matmul), per_sample(torch.matmul), rtol=0, atol=0)


def test_a_forward_derivative_of_a_forward_derivative_is_refused_and_a_hessian_is_right(torch):
    def square(multiply, x):
        return multiply(x, x.T).sum()

    x, func = torch.whole(2, 8).detach(), torch.func
    assert torch.equal(*(func.hessian(partial(square, each))(x) for each in (gpulab.matmul, torch.matmul)))
    with pytest.raises(InputError, match="Use jacrev"):
        func.jacfwd(func.jacfwd(partial(square, gpulab.matmul)))(x)


def test_a_frozen_layers_input_may_be_overwritten(torch):
    def residual(multiply, x):
        hidden = x * 1
        hidden += multiply(hidden, frozen)
        return hidden

    frozen = torch.whole(40, 40).detach()
    assert_same_with_gradients(
        torch, *(partial(residual, each) for each in (gpulab.matmul, torch.matmul)), torch.whole(24, 40)
    )


def test_its_operations_are_counted(torch):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        gpulab.matmul(torch.whole(3, 24, 40), torch.whole(40, 16)).sum().backward()
    assert counter.get_total_flops() == 3 * (2 * 3 * 24 * 40 * 16)


def test_what_would_lose_a_gradient_is_refused(torch):
    a, b, out = torch.whole(24, 40), torch.whole(40, 16), torch.whole(24, 16)
    for args in ((a, b, out.detach()), (a.detach(), b.detach(), out), (a, b.detach().cpu().numpy())):
        with pytest.raises(InputError, match="requires gradients"):
            gpulab.matmul(*args)
    with pytest.raises(InputError, match="current stream"):
        gpulab.matmul(a, b, stream=0)
    for right in (b.detach(), b.detach().cpu().numpy()):
        loss = (out * (saved := out.detach().clone())).sum()
        gpulab.matmul(a.detach(), right, saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_the_operator_passes_pytorchs_own_checks(torch):
    gpulab.matmul(a := torch.whole(3, 24, 40), b := torch.whole(40, 16))
    torch.library.opcheck(torch.ops.gpulab.matmul.default, (a, b, 2.0))
    assert gpulab.matmul(a.to("meta"), b.to("meta")).shape == (3, 24, 16)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiling_as_one_graph(torch, dynamic):
    def layer(multiply, x, weight):
        return multiply(multiply(x, weight.T).relu(), weight) + x

    backend = "inductor" if torch.whole(1).is_cuda else "aot_eager"
    compiled = torch.compile(
        lambda *inputs: layer(gpulab.matmul, *inputs), fullgraph=True, dynamic=dynamic, backend=backend
    )
    for rows in (24, 8)[: 1 + dynamic]:
        assert_same_with_gradients(
            torch, compiled, partial(layer, torch.matmul), torch.whole(3, rows, 40), torch.whole(16, 40)
        )


def test_compiling_with_out(torch):
    a, b, out = (torch.whole(*shape).detach() for shape in ((24, 40), (40, 16), (24, 16)))
    want = 2 * a @ b - out
    torch.compile(lambda: gpulab.matmul(a, b, out, alpha=2, beta=-1), fullgraph=True, backend="aot_eager")()
    assert torch.equal(out, want)


def test_the_first_use_may_be_inside_the_compiler():
    pytest.importorskip("torch")
    program = """
import gpulab, torch
x = torch.ones(4, 4, device="meta")
assert torch.compile(lambda x: gpulab.matmul(x, x[0]), fullgraph=True, backend="eager")(x).shape == (4,)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)


def test_the_first_use_may_be_inside_a_counter_of_operations():
    pytest.importorskip("torch")
    program = """
import gpulab, torch
from torch.utils.flop_counter import FlopCounterMode
x = torch.ones(4, 4, device="meta")
with FlopCounterMode(display=False) as counter:
    gpulab.matmul(x, x)
assert counter.get_total_flops() == 2 * 4**3
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)


@on_gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_autocast(torch, dtype):
    cast = torch.autocast("cuda", getattr(torch, dtype))
    inputs = torch.whole(3, 24, 40), torch.whole(40, 16)
    compiled = torch.compile(cast(lambda a, b: gpulab.matmul(a, b)), fullgraph=True, backend="aot_eager")
    for ours in (cast(gpulab.matmul), compiled, cast(lambda a, b: torch.ops.gpulab.matmul(a, b))):
        assert_same_with_gradients(torch, ours, cast(torch.matmul), *inputs)
    a, b = (each.detach() for each in inputs)
    for ours in (cast(gpulab.matmul), torch.compile(cast(gpulab.matmul), fullgraph=True, backend="aot_eager")):
        assert torch.equal(ours(a, b, torch.zeros_like(a @ b)), a @ b)


@on_gpu
def test_a_backward_pass_is_tuned_while_it_is_measured(torch, tmp_path, monkeypatch):
    monkeypatch.setattr("gpulab.kernels.gemm.tuning.cache_folder", lambda: tmp_path)
    monkeypatch.setattr("gpulab.kernels.gemm.tuning._FINALISTS", 2)
    monkeypatch.setattr("gpulab.timing.lock.PATIENCE", 1)
    a, b = torch.whole(24, 40).detach(), torch.whole(40, 16)
    gpulab.measure(lambda: gpulab.matmul(a, b, tune=True).sum().backward(), budget=0.01)
    assert len(list(tmp_path.rglob("*.json"))) == 2


@on_gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_training_step_in_a_cuda_graph(torch, dtype):
    def make():
        return torch.whole(1300, 40, dtype=dtype), torch.whole(40, 515, dtype=dtype)

    graphed = torch.cuda.make_graphed_callables(lambda a, b: gpulab.matmul(a, b), make())
    for _ in range(2):
        assert_same_with_gradients(torch, graphed, lambda a, b: (a.float() @ b.float()).to(a.dtype), *make())

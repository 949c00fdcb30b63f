"""`matmul` as the PyTorch operator `gpulab::matmul`. Importing this registers it.

The dispatcher takes longer than a launch, so a call goes through it only when something there would act on it.
"""

# mypy: disable-error-code="no-untyped-call, no-any-return, misc, override"
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils.flop_counter import FlopCounterMode, register_flop_formula

from gpulab.errors import InputError
from gpulab.kernels.gemm.arguments import check_factors, check_path, check_types, refuse_gradients
from gpulab.kernels.gemm.batches import product_shape
from gpulab.kernels.gemm.multiply import multiply

_PLAIN = (Tensor, torch.nn.Parameter)


def on_tensors(
    a: Tensor, b: Tensor, out: Any, alpha: float, beta: float, stream: Any, device: Any, path: str, tune: bool
) -> Any:
    watched = _watched(a, b)
    if watched and not is_compiling():
        _tell_flop_counters()
    if out is None and torch.is_autocast_enabled():
        a, b = _autocast(a), _autocast(b)
    differentiated = _differentiated(a, b)
    if not (watched or differentiated):
        if not isinstance(out, Tensor):
            return multiply(a, b, out, alpha, beta, stream, device, path, tune)
        if out.requires_grad and torch.is_grad_enabled():
            refuse_gradients(out)
        torch.autograd.graph.increment_version(out)  # so that a backward pass that needs the old values says so
        return multiply(a, b, out, alpha, beta, stream, device, path, tune)
    if stream is not None or (device != "auto" and not a.is_cuda):
        raise InputError(
            "With gradients or under a tracer, matmul runs on the tensors' GPU and PyTorch's current stream. Leave out "
            "stream= and device=, and use `with torch.cuda.stream(...)`."
        )
    if type(alpha) is not float or beta != 0:
        check_factors(alpha, beta, out)
    if out is None:
        if not watched:
            return _apply(a, b, float(alpha), path, tune)
        check_path(path)
        return _product(a, b, float(alpha), path, bool(tune))
    if differentiated:
        refuse_gradients(a, b)
    with torch.autocast("cuda", enabled=False):
        product = torch.ops.gpulab.matmul.default(a, b, float(alpha), path, bool(tune))
    if (out.shape, out.dtype) != (product.shape, product.dtype):
        raise InputError("out has another shape or type than the product. Pass one that matches.")
    return out.copy_(product.add(out, alpha=beta) if beta else product)


def _watched(a: Tensor, b: Tensor) -> bool:
    """Whether a compiler, a tracer, a transform or a subclass has to see the operator."""
    return bool(
        is_compiling()
        or type(a) not in _PLAIN
        or type(b) not in _PLAIN
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _get_tracing_state()
        or a.is_meta
        or a._is_zerotensor()  # Autograd's zeros have no memory, until the dispatcher gives them some.
        or b._is_zerotensor()
    )


def _tell_flop_counters() -> None:
    """A counter copies the formulas when it is made, which can be before this module was imported."""
    for mode in _get_current_dispatch_mode_stack():
        if isinstance(counter := getattr(mode, "counter", mode), FlopCounterMode):
            counter.flop_registry.setdefault(torch.ops.gpulab.matmul, _flops)


def _differentiated(a: Tensor, b: Tensor) -> bool:
    return ((a.requires_grad or b.requires_grad) and torch.is_grad_enabled()) or forward_ad._current_level >= 0


def _autocast(x: Tensor) -> Tensor:
    eligible = x.is_cuda and x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype("cuda")) if eligible else x


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, alpha: float, path: str, tune: bool) -> Any:
        _remember(ctx, a, b, (alpha, path, tune), forward=forward_ad._current_level >= 0)
        return _below_autograd(a, b, alpha, path, tune)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (a, b), (a_like, b_like) = ctx.saved_tensors, ctx.layouts
        a_is_vector, b_is_vector = len(a_like[0]) == 1, len(b_like[0]) == 1
        grad = grad.unsqueeze(-1) if b_is_vector else grad
        grad = grad.unsqueeze(-2) if a_is_vector else grad
        of_a = of_b = None
        if ctx.needs_input_grad[0]:
            of_a = _gradient(a_like, grad, b.unsqueeze(0) if b_is_vector else b.mT, ctx.options)
        if ctx.needs_input_grad[1]:
            of_b = _gradient(b_like, a.unsqueeze(-1) if a_is_vector else a.mT, grad, ctx.options)
        return of_a, of_b, None, None, None

    @staticmethod
    def jvp(ctx: Any, of_a: Tensor, of_b: Tensor, *_: None) -> Any:
        a, b = ctx.saved_tensors
        return _product(of_a, b, *ctx.options) + _product(a, of_b, *ctx.options)


class _Transformable(_Product):
    """The same in the form that `torch.func` asks for, which is slower to call."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor, alpha: float, path: str, tune: bool) -> Any:
        return _below_autograd(a, b, alpha, path, tune)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _remember(ctx, inputs[0], inputs[1], inputs[2:], forward=True)


class _Unwatched(_Product):
    """The same where `_watched` has been asked already."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, alpha: float, path: str, tune: bool) -> Any:
        _remember(ctx, a, b, (alpha, path, tune), forward=forward_ad._current_level >= 0)
        return multiply(a, b, None, alpha, 0.0, None, "auto", path, tune)


# Function.apply first looks for functorch's transforms, as `_watched` has done.
_apply = super(torch.autograd.Function, _Unwatched).apply


def _remember(ctx: Any, a: Tensor, b: Tensor, options: tuple[Any, ...], *, forward: bool) -> None:
    """An operand is kept only for the other's gradient, so a frozen layer's input may be freed or overwritten."""
    for_a, for_b = (True, True) if forward else ctx.needs_input_grad[:2]
    ctx.save_for_backward(a if for_b else None, b if for_a else None)
    ctx.options, ctx.layouts = options, ((a.shape, a.stride()), (b.shape, b.stride()))
    if forward:
        ctx.save_for_forward(a, b)


def _gradient(layout: Any, left: Tensor, right: Tensor, options: tuple[float, str, bool]) -> Tensor:
    """`left @ right` for an operand of this layout: summed over the axes along which that was broadcast."""
    shape, strides = layout
    if len(shape) <= 2 and left.ndim > 2:  # The sum over the batch is one product with a deeper K.
        left, right = left.mT.flatten(0, -2).mT, right.flatten(0, -2)
    transposed = len(shape) > 1 and strides[-2] == 1 and strides[-1] != 1
    whole = _product(right.mT, left.mT, *options).mT if transposed else _product(left, right, *options)
    return whole if len(shape) == 2 else whole.flatten() if len(shape) == 1 else whole.sum_to_size(shape)


def _product(a: Tensor, b: Tensor, alpha: float, path: str, tune: bool) -> Any:
    if _watched(a, b):
        if is_compiling() or not _are_functorch_transforms_active():
            return torch.ops.gpulab.matmul.default(a, b, alpha, path, tune)
        if sum(each.key().name == "Jvp" for each in torch._C._functorch.get_interpreter_stack()) > 1:
            # PyTorch runs a Function's jvp with forward mode off, so the outer derivative would be zero.
            raise InputError("matmul has no forward derivative of a forward derivative. Use jacrev for one of them.")
        return _Transformable.apply(a, b, alpha, path, tune)
    return (_apply if _differentiated(a, b) else _run)(a, b, alpha, path, tune)


def _run(a: Tensor, b: Tensor, alpha: float = 1.0, path: str = "auto", tune: bool = False) -> Any:
    return multiply(a, b, None, alpha, 0.0, None, "auto", path, tune)


def _below_autograd(a: Tensor, b: Tensor, *options: Any) -> Any:
    if not _watched(a, b):
        return _run(a, b, *options)
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.gpulab.matmul.default(a, b, *options)


def _with_autograd(a: Tensor, b: Tensor, alpha: float = 1.0, path: str = "auto", tune: bool = False) -> Any:
    return (_Product.apply if _differentiated(a, b) else _below_autograd)(a, b, alpha, path, tune)


def _with_autocast(a: Tensor, b: Tensor, *options: Any) -> Any:
    a, b = _autocast(a), _autocast(b)
    with torch.autocast("cuda", enabled=False):
        return torch.ops.gpulab.matmul.default(a, b, *options)


def _fake(a: Tensor, b: Tensor, *options: Any) -> Tensor:
    check_types(a=a, b=b)
    return (a if a.is_cuda else b).new_empty(product_shape(tuple(a.shape), tuple(b.shape)))


def _vmapped(info: Any, axes: tuple[int | None, ...], a: Tensor, b: Tensor, *options: Any) -> tuple[Tensor, int]:
    a, b = (x.unsqueeze(0) if axis is None else x.movedim(axis, 0) for x, axis in zip((a, b), axes, strict=False))
    vectors = [side for side, x in ((-2, a), (-1, b)) if x.ndim == 2]
    a, b = a.unsqueeze(-2) if a.ndim == 2 else a, b.unsqueeze(-1) if b.ndim == 2 else b
    a, b = (x.unflatten(0, (len(x), *[1] * (max(a.ndim, b.ndim) - x.ndim))) for x in (a, b))
    return torch.ops.gpulab.matmul.default(a, b, *options).squeeze(vectors), 0


_library = torch.library.Library("gpulab", "DEF")
_library.define('matmul(Tensor a, Tensor b, float alpha=1.0, str path="auto", bool tune=False) -> Tensor')
for _key, _kernel in (
    ("CompositeExplicitAutograd", _run),
    ("Autograd", _with_autograd),
    ("AutocastCUDA", _with_autocast),
):
    _library.impl("matmul", _kernel, _key)
torch.library.register_fake("gpulab::matmul", _fake, lib=_library)
if hasattr(torch.library, "register_vmap"):  # Before PyTorch 2.5, vmap loops over the operator.
    torch.library.register_vmap("gpulab::matmul", _vmapped, lib=_library)
_flops = register_flop_formula(torch.ops.gpulab.matmul)(lambda a, *_, out_shape, **__: 2 * a[-1] * prod(out_shape))

"""`gpulab.matmul`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpulab.cuda import arrays, context
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.glance import choose_stream, glance
from gpulab.cuda.placement import device_for
from gpulab.cuda.streams import DEFAULT, Stream
from gpulab.errors import InputError
from gpulab.kernels.gemm.arguments import check_layouts
from gpulab.kernels.gemm.chip import PATHS, chip_of
from gpulab.kernels.gemm.cost import best_plan
from gpulab.kernels.gemm.launches import Call, scale_only
from gpulab.kernels.gemm.problem import Product
from gpulab.kernels.gemm.tuning import tuned_plan
from gpulab.timing.phases import phase

# Calls that have been checked and bound, by everything that went into them.
_repeats: dict[tuple[Any, ...], Callable[[Stream], None]] = {}
_MOST_REPEATS = 4096


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    stream: Any = None,
    device: "str | Device" = "auto",
    path: str = "auto",
    tune: bool = False,
) -> Any:
    """`alpha * a @ b + beta * out` for float16 or float32 matrices, accumulated in float32.

    Operands are NumPy arrays or any library's device arrays, with any strides: pass `a.T` to transpose. The result is
    `out` if given, a NumPy array if both operands are, and a PyCUDA GPUArray otherwise. On device arrays the call is
    asynchronous, and with `out` it can be captured in a CUDA graph.

    stream: where to run; by default the arrays' own stream, or PyTorch's current one for tensors.
    device: where NumPy operands go. Device arrays run where they are.
    path: "portable", "mma" or "wgmma" forces one family of kernels.
    tune: time the likeliest kernels once, remember the fastest on disk, and use it.
    """
    glances = glance(a), glance(b), glance(out)
    identities, handles = (glances[0][0], glances[1][0], glances[2][0]), (glances[0][1], glances[1][1], glances[2][1])
    key = None
    if None not in identities:
        key = (identities, alpha, beta, device, path, tune, context.current_id())
        try:
            repeat = _repeats.get(key)
        except TypeError:  # something unhashable: the checks below will name it, if it is wrong
            key = repeat = None
        if repeat is not None:
            with phase("multiply"):
                repeat(choose_stream(stream, (a, b, out), handles))
            return out

    on_device = [identity is not None for identity in identities]
    given = [_layout(a), _layout(b), None if out is None else _layout(out, writes=True)]
    check_layouts(given[0], given[1], given[2], alpha, beta)
    if path != "auto" and path not in PATHS:
        raise InputError(f"Unknown path {path!r}. Use 'auto' or one of {PATHS}.")
    gpu = device_for(given, device)
    before = context.current_id() if key else None
    with context.activate(gpu):
        chosen = choose_stream(stream, (a, b, out), handles)
        with phase("upload"):
            kept = [arrays.to_device(array) if isinstance(array, np.ndarray) else array for array in given[:2]]
            target = _target(given, beta)
        left, right, into = map(arrays.layout_of, (*kept, target))
        product = Product(left, right, into, float(alpha), float(beta))
        with phase("multiply"):
            call = _run(product, gpu, path, tune, chosen)
        if key and before == context.current_id():
            if len(_repeats) >= _MOST_REPEATS:
                _repeats.clear()
            _repeats[key] = call
        if on_device[2]:
            if not all(on_device[:2]):
                chosen.synchronize()  # the uploaded copy is about to be freed
            return out
        if out is None and any(on_device):
            if not all(on_device[:2]):
                chosen.synchronize()
            elif chosen.handle:
                DEFAULT.wait_for(chosen)  # a GPUArray names no stream, so its readers will use the default one
            return target
        with phase("download"):
            chosen.synchronize()
            result = arrays.to_host(product.out)
    if out is None:
        return result
    out[...] = result
    return out


def _layout(array: Any, writes: bool = False) -> Any:
    layout = arrays.describe(array)
    if layout is not None:
        return layout
    if writes and not isinstance(array, np.ndarray):
        raise InputError(f"out must be a NumPy array or a device array, not {type(array).__name__}.")
    if not writes and np.ma.is_masked(array):
        raise InputError("An operand has masked elements, which a kernel would not skip. Pass its .filled(0).")
    return np.asarray(array)


def _target(given: list[Any], beta: float) -> Any:
    a, b, out = given
    if isinstance(out, DeviceArray):
        return out
    return arrays.to_device(out) if beta != 0 else arrays.empty((a.shape[0], b.shape[1]), a.dtype)


def _run(product: Product, gpu: Device, path: str, tune: bool, stream: Stream) -> Callable[[Stream], None]:
    """Launch the product, and return what repeats it."""
    assert gpu.index is not None
    chip, problem = chip_of(gpu, gpu.architecture), product.problem
    path = chip.choose_path(path, problem.float32)
    call: Callable[[Stream], None]
    if not product.out.size:
        return lambda stream: None
    if not problem.depth:
        call = scale_only(product)
    else:
        call = Call(
            product, tuned_plan(product, chip, path, gpu) if tune else best_plan(problem, chip, path), chip, gpu.index
        )
    call(stream)
    return call

"""Checks what was passed to `matmul`."""

from numbers import Real
from typing import Any

import numpy as np

from gpulab.cuda.arrays import DeviceArray, type_name
from gpulab.errors import InputError
from gpulab.inputs.shapes import MAX_SIDE
from gpulab.kernels.gemm.batches import product_shape
from gpulab.kernels.gemm.chip import PATHS

TYPES = ("float16", "bfloat16", "float32")
TAKES = "matmul takes float16, bfloat16 or float32"
_OVERLAP_EFFORT = 100_000


def check_layouts(a: Any, b: Any, out: Any) -> None:
    """`a`, `b` and `out` are NumPy arrays or DeviceArrays; `out` may be None."""
    given = {"a": a, "b": b} | ({} if out is None else {"out": out})
    check_types(**given)
    for name, array in given.items():
        if max(array.shape, default=0) > MAX_SIDE:
            raise InputError(f"{name} is {array.shape}, but a side can be at most {MAX_SIDE:,}. Multiply it in parts.")
    shape = product_shape(a.shape, b.shape)
    if out is None:
        return
    if out.shape != shape:
        raise InputError(f"out is {out.shape}, but the product is {shape}. Pass that shape.")
    if out.readonly if isinstance(out, DeviceArray) else not out.flags.writeable:
        raise InputError("out is read-only. Pass a writable array.")
    if _repeats_elements(out):
        raise InputError("Several elements of out share one address, as in a broadcast view. Pass a plain array.")
    for name, array in (("a", a), ("b", b)):
        if overlap(out, array):
            raise InputError(
                f"out overlaps {name}, which would be overwritten while it is read. Pass a separate array."
            )


def check_factors(alpha: Any, beta: Any, out: Any) -> None:
    for name, value in (("alpha", alpha), ("beta", beta)):
        if not isinstance(value, Real):
            raise InputError(f"{name} must be a real number, not {type(value).__name__}.")
    if out is None and beta != 0:
        raise InputError("beta scales what `out` already holds, so pass `out` too, or leave beta at 0.")


def check_types(**given: Any) -> None:
    first = type_name(given["a"].dtype)
    for name, array in given.items():
        if (kind := type_name(array.dtype)) not in TYPES:
            raise InputError(f"{name} is {kind}, but {TAKES}. Convert it first.")
        if kind != first:
            raise InputError(f"a is {first} but {name} is {kind}. Convert them to one type.")


def check_path(path: Any) -> None:
    if path != "auto" and path not in PATHS:
        raise InputError(f"Unknown path {path!r}. Use 'auto' or one of {PATHS}.")


def refuse_gradients(*given: Any) -> None:
    for array in given:
        if getattr(array, "requires_grad", False):
            raise InputError(
                "A tensor requires gradients, which matmul gives only for two tensors and no `out`. Call it that way, "
                "or pass the tensor's .detach()."
            )


def _repeats_elements(out: Any) -> bool:
    """Two elements that share an address differ in some first axis, and can be shifted so that one has 0 there."""
    view = out.phantom() if isinstance(out, DeviceArray) else out
    while view.size > 1:
        if _shares_memory(view[:1], view[1:]):
            return True
        view = view[0, ...]
    return False


def overlap(out: Any, array: Any) -> bool:
    if isinstance(out, DeviceArray) != isinstance(array, DeviceArray):
        return False
    if isinstance(out, DeviceArray):
        if out.span[0] >= array.span[1] or array.span[0] >= out.span[1]:
            return False
        # Column blocks of one matrix interleave without touching, so spans alone would refuse too much.
        out, array = out.phantom(), array.phantom()
    return _shares_memory(out, array)


def _shares_memory(first: Any, second: Any) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))
    except np.exceptions.TooHardError:
        return True

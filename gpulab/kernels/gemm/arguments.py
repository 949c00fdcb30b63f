"""Checks what was passed to `matmul`."""

from numbers import Real
from typing import Any

import numpy as np

from gpulab.cuda.arrays import DeviceArray
from gpulab.errors import InputError
from gpulab.inputs.shapes import MAX_SIDE

TAKES = "matmul takes float16 or float32"
_OVERLAP_EFFORT = 100_000


def check_layouts(a: Any, b: Any, out: Any, alpha: Any, beta: Any) -> None:
    """`a`, `b` and `out` are NumPy arrays or DeviceArrays; `out` may be None."""
    for name, value in (("alpha", alpha), ("beta", beta)):
        if not isinstance(value, Real):
            raise InputError(f"{name} must be a real number, not {type(value).__name__}.")
    for name, array in (("a", a), ("b", b), ("out", out)):
        if array is not None:
            _check_matrix(name, array, a.dtype)
    if a.shape[1] != b.shape[0]:
        raise InputError(
            f"a is {a.shape} and b is {b.shape}, but a needs as many columns as b has rows. Is a transpose missing?"
        )
    if out is None:
        if beta != 0:
            raise InputError("beta scales what `out` already holds, so pass `out` too, or leave beta at 0.")
        return
    if out.shape != (a.shape[0], b.shape[1]):
        raise InputError(f"out is {out.shape}, but the product is {(a.shape[0], b.shape[1])}. Pass that shape.")
    if out.readonly if isinstance(out, DeviceArray) else not out.flags.writeable:
        raise InputError("out is read-only. Pass a writable array.")
    if _repeats_elements(out):
        raise InputError("Several elements of out share one address, as in a broadcast view. Pass a plain array.")
    for name, array in (("a", a), ("b", b)):
        if _overlap(out, array):
            raise InputError(
                f"out overlaps {name}, which would be overwritten while it is read. Pass a separate array."
            )


def _check_matrix(name: str, array: Any, dtype: np.dtype[Any]) -> None:
    if len(array.shape) != 2:
        raise InputError(f"{name} has shape {array.shape}, but matmul takes matrices. Reshape it to two dimensions.")
    if array.dtype not in (np.float16, np.float32):
        raise InputError(f"{name} is {array.dtype}, but {TAKES}. Convert it first.")
    if array.dtype != dtype:
        raise InputError(f"a is {dtype} but {name} is {array.dtype}. Convert them to one type.")
    if max(array.shape) > MAX_SIDE:
        raise InputError(f"{name} is {array.shape}, but a side can be at most {MAX_SIDE:,}. Multiply it in parts.")


def _repeats_elements(out: Any) -> bool:
    (rows, columns), (down, across) = out.shape, map(abs, out.strides)
    if not out.size or (rows > 1 and not down) or (columns > 1 and not across):
        return bool(out.size)
    # The first repeat is after the least common multiple of the two strides.
    common = np.gcd(down, across)
    return bool(down and across and across // common < rows and down // common < columns)


def _overlap(out: Any, array: Any) -> bool:
    if isinstance(out, DeviceArray) != isinstance(array, DeviceArray):
        return False
    if isinstance(out, DeviceArray):
        if out.span[0] >= array.span[1] or array.span[0] >= out.span[1]:
            return False
        # Column blocks of one matrix interleave without touching, so spans alone would refuse too much.
        out, array = out.phantom(), array.phantom()
    try:
        return bool(np.shares_memory(out, array, max_work=_OVERLAP_EFFORT))
    except np.exceptions.TooHardError:
        return True

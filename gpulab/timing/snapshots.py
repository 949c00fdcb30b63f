"""Host copies of what a contender returns, whichever library made it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays

# Each leaves room for a different order of summation. float32's also admits TF32, and 16 bits' admits bfloat16.
_TOLERANCES = {1: 0.25, 2: 5e-2, 4: 3e-3}
_DOUBLE_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Values:
    """An array, and the relative error that its precision excuses."""

    array: NDArray[Any]
    tolerance: float


@dataclass(frozen=True)
class Opaque:
    """An object that cannot be compared."""

    kind: str


def snapshot(result: Any) -> Any:
    """A copy made of dicts, lists, Values, Opaques and plain constants, safe from later calls that reuse a buffer."""
    if result is None or isinstance(result, str | bytes):
        return result
    if isinstance(result, set | frozenset):
        return frozenset(result)
    if isinstance(result, Mapping):
        return {key: snapshot(value) for key, value in result.items()}
    if isinstance(result, Number) and not isinstance(result, np.generic):
        return _python_numbers(result)
    if isinstance(result, list | tuple | range):
        flat = all(type(item) in (bool, int, float, complex) for item in result)
        return _python_numbers(result) if flat else [snapshot(item) for item in result]
    if (values := _array(result)) is not None:
        return values
    if is_dataclass(result):
        return {each.name: snapshot(getattr(result, each.name)) for each in fields(result)}
    return Opaque(type(result).__name__)


def _python_numbers(numbers: Any) -> Values:
    # A Python float is often a float32 result that went through .item().
    return _values(np.array(numbers), itemsize=4)


def _array(result: Any) -> Values | None:
    torch = sys.modules.get("torch")
    if torch and isinstance(result, torch.Tensor):
        tensor = result.detach().cpu().to_dense()
        if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16.
            return _values(tensor.float().numpy(), tensor.element_size())
        return _values(tensor.numpy(force=True).copy())
    # JAX's arrays copy themselves to the host, also in types that the CUDA interface cannot name.
    if not hasattr(result, "block_until_ready") and (layout := arrays.describe(result)):
        return _values(arrays.to_host(layout))
    if not hasattr(result, "__array__"):
        return None
    array = np.array(result)
    if array.dtype.name.startswith(("bfloat", "float8")):
        return _values(array.astype(np.float32), array.itemsize)
    return _values(array)


def _values(array: NDArray[Any], itemsize: int | None = None) -> Values:
    if array.dtype.kind not in "fc":
        return Values(array, 0.0)
    return Values(array, _TOLERANCES.get(itemsize or array.real.itemsize, _DOUBLE_TOLERANCE))

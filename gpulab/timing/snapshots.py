"""Host copies of what a contender returns, whichever library made it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays
from gpulab.timing.closeness import EXACT, PRECISIONS, Precision


@dataclass(frozen=True)
class Values:
    """An array, and the error that its type excuses."""

    array: NDArray[Any]
    precision: Precision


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
    """Floats that float32 holds exactly have most likely come from one, through `.item()`."""
    array = np.array(numbers)
    with np.errstate(over="ignore"):
        narrow = array.dtype.kind == "f" and np.array_equal(array, array.astype(np.float32), equal_nan=True)
    return _values(array, "float32" if narrow else None)


def _array(result: Any) -> Values | None:
    torch = sys.modules.get("torch")
    if torch and isinstance(result, torch.Tensor):
        tensor = result.detach().cpu().to_dense()
        if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16.
            return _values(tensor.float().numpy(), str(tensor.dtype))
        return _values(tensor.numpy(force=True).copy())
    # JAX's arrays copy themselves to the host, also in types that the CUDA interface cannot name.
    if not hasattr(result, "block_until_ready") and (layout := arrays.describe(result)):
        return _values(arrays.to_host(layout))
    if not hasattr(result, "__array__"):
        return None
    array = np.array(result)
    if array.dtype.name.startswith(("bfloat", "float8")):
        return _values(array.astype(np.float32), array.dtype.name)
    return _values(array)


def _values(array: NDArray[Any], kind: str | None = None) -> Values:
    """`kind` names the type that it had before it was widened."""
    if array.dtype.kind not in "fc":
        return Values(array, EXACT)
    name = (kind or array.real.dtype.name).removeprefix("torch.")
    narrowest = PRECISIONS["float8"] if name.startswith(("float8", "float4")) else PRECISIONS["float64"]
    return Values(array, PRECISIONS.get(name, narrowest))

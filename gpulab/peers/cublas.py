"""cuBLASLt, at its best: every algorithm that its heuristic offers, with a 32 MB workspace."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from typing import Any

import numpy as np

from gpulab.cuda import arrays, context, exchange, libraries
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.graphs import Graph
from gpulab.cuda.ordering import run_ordered
from gpulab.cuda.streams import Stream
from gpulab.errors import CudaError, InputError
from gpulab.peers.gemm_reference import matrix_layouts

WORKSPACE_BYTES = 32 * 2**20
_MOST_ALGORITHMS = 16
_MOST_REPLAYS, _SECONDS_EACH = 5, 3e-3
_COMPUTE_32F = 68  # float32 accumulation, and no TF32
_TYPES = {np.dtype("float32"): 0, np.dtype("float16"): 2, arrays.BFLOAT16: 14}
_TRANSPOSE_FIRST, _TRANSPOSE_SECOND, _MAX_WORKSPACE = 3, 4, 1

Algorithm = Callable[[DeviceArray, DeviceArray, DeviceArray, Stream], object]


class _Heuristic(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("state", c_int), ("rest", c_int * 5))


@cache
def _library() -> ctypes.CDLL | None:
    return libraries.load("cublasLt")


def version() -> str | None:
    """None where cuBLAS is not installed."""
    library = _library()
    if library is None:
        return None
    number = library.cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def algorithms(sets: Sequence[tuple[Any, Any, Any]]) -> list[Callable[[Any, Any, Any], Any]]:
    """cuBLAS's ways to compute `out = a @ b`, the fastest on these sets of `(a, b, out)` first. It overwrites each out.

    Each takes such a set, of device arrays in the current context, and returns `out`. There are none without cuBLAS.
    """
    if version() is None:
        return []
    layouts = [_layouts(*each) for each in sets]
    if len({_form(each) for each in layouts}) != 1:
        raise InputError("cuBLAS takes one or more sets of (a, b, out), all of the same shapes, strides and type.")

    def seconds(algorithm: Algorithm) -> float:
        replays = Graph(lambda stream: [algorithm(*each, stream) for each in layouts]).replay_seconds()
        times: list[float] = []
        while len(times) < _MOST_REPLAYS and sum(times) < _SECONDS_EACH:
            times.append(next(replays))
        return min(times)

    context.synchronize()
    return [partial(_multiply, each, _form(layouts[0])) for each in sorted(Gemm(*layouts[0]).algorithms(), key=seconds)]


def _multiply(algorithm: Algorithm, form: object, a: Any, b: Any, out: Any) -> Any:
    layouts = _layouts(a, b, out)
    if _form(layouts) != form:
        raise InputError("This algorithm of cuBLAS was chosen for other shapes, strides or types. Ask for another.")
    run_ordered(partial(algorithm, *layouts), None, exchange.homes_of(a, b, out))
    return out


def _layouts(*matrices: Any) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    a, b, out = matrix_layouts(*matrices)
    if not (a and b and out and all(map(_suits, (a, b, out))) and a.dtype == b.dtype == out.dtype):
        raise InputError("cuBLAS takes device matrices, all float16, bfloat16 or float32, dense and 256-byte aligned.")
    if (a.shape[0], a.shape[1], b.shape[1]) != (out.shape[0], b.shape[0], out.shape[1]) or not out.contiguous:
        raise InputError(f"a is {a.shape}, b is {b.shape} and out is {out.shape}. Pass a row-major out that fits.")
    return a, b, out


def _suits(x: DeviceArray) -> bool:
    return len(x.shape) == 2 and x.dtype in _TYPES and x.pointer % 256 == 0 and (x.contiguous or x.T.contiguous)


def _form(layouts: Sequence[DeviceArray]) -> object:
    return tuple((x.shape, x.strides, x.dtype) for x in layouts)


def _call(name: str, *args: Any) -> None:
    library = _library()
    if library is None:
        raise CudaError("cuBLAS was not found. Install libcublas (environment.yml has it), or the CUDA toolkit.")
    if status := getattr(library, f"cublasLt{name}")(*args):
        raise CudaError(f"cublasLt{name} failed with status {status}. Check that cuBLAS supports this GPU and driver.")


@cache
def _session(context_id: int | None) -> tuple[c_void_p, Any]:
    handle = c_void_p()
    _call("Create", byref(handle))
    return handle, arrays.empty(WORKSPACE_BYTES, np.uint8)


class Gemm:
    """out = a b in the current context, for 256-byte aligned matrices laid out like these. `out` is row-major."""

    def __init__(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        self._handle, workspace = _session(context.current_id())
        self._workspace = c_void_p(workspace.ptr)
        self._operation = self._create("MatmulDesc", _COMPUTE_32F, _TYPES[np.dtype("float32")])
        # cuBLAS is column-major, so it computes the transposed product, with b first.
        self._layouts = [self._layout(b, _TRANSPOSE_FIRST), self._layout(a, _TRANSPOSE_SECOND), self._layout(out, 0)]

    def algorithms(self) -> list[Algorithm]:
        """In the heuristic's order. Each takes (a, b, out, stream)."""
        preference = self._create("MatmulPreference")
        _call("MatmulPreferenceSetAttribute", preference, _MAX_WORKSPACE, byref(c_uint64(WORKSPACE_BYTES)), c_size_t(8))
        found, count = (_Heuristic * _MOST_ALGORITHMS)(), c_int()
        layouts = (*self._layouts, self._layouts[2])
        _call(
            "MatmulAlgoGetHeuristic",
            self._handle,
            self._operation,
            *layouts,
            preference,
            len(found),
            found,
            byref(count),
        )
        return [partial(self._run, choice) for choice in found[: count.value] if choice.state == 0]

    def _run(self, choice: _Heuristic, a: DeviceArray, b: DeviceArray, out: DeviceArray, stream: Stream) -> None:
        first, second, result = zip((c_void_p(x.pointer) for x in (b, a, out)), self._layouts, strict=True)
        operands = (byref(c_float(1)), *first, *second, byref(c_float(0)), *result, *result)
        workspace = (self._workspace, c_size_t(WORKSPACE_BYTES))
        _call("Matmul", self._handle, self._operation, *operands, byref(choice), *workspace, c_void_p(stream.handle))

    def _layout(self, array: DeviceArray, transpose_attribute: int) -> c_void_p:
        if array.strides[1] != array.dtype.itemsize:
            array = array.T
            _call("MatmulDescSetAttribute", self._operation, transpose_attribute, byref(c_int(1)), c_size_t(4))
        rows, columns = array.shape
        pitch = max(array.strides[0] // array.dtype.itemsize, columns)
        return self._create("MatrixLayout", _TYPES[array.dtype], c_uint64(columns), c_uint64(rows), c_int64(pitch))

    def _create(self, kind: str, *args: Any) -> c_void_p:
        made = c_void_p()
        _call(f"{kind}Create", byref(made), *args)
        weakref.finalize(self, _call, f"{kind}Destroy", made)
        return made

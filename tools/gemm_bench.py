"""A quick timer for thousands of GEMM plans: a few cold calls in a graph, and no statistics."""

import statistics
from collections.abc import Callable
from itertools import islice

import numpy as np

from gpulab.cuda import arrays, driver
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.graphs import Graph
from gpulab.cuda.streams import Stream
from gpulab.inputs.shapes import Shape
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.launches import Call
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Product
from gpulab.kernels.rounding import ceil_div
from gpulab.peers.gemm_reference import error_of, random_matrices, worst_row_error
from gpulab.timing.conditions import evictor

_COLD_BYTES = 250_000_000
_MOST_CALLS = 16
_REPLAYS = 3


class Bench:
    """Lives in the current context. `load` a case, then time any number of plans on it."""

    def __init__(self, device: Device) -> None:
        self._device, self._evict = device, evictor(device)
        one = arrays.empty(1, np.float32)
        self._overhead = min(
            self._replay(lambda stream: driver.call("cuMemsetD8Async", one.ptr, 0, 1, stream.handle)) for _ in range(9)
        )

    def load(self, shape: Shape, dtype: np.dtype) -> None:
        m, n, k, op = shape
        count = min(max(ceil_div(_COLD_BYTES, (m * k + k * n + m * n) * dtype.itemsize), 2), _MOST_CALLS)
        a = random_matrices(count, (m, k), dtype, transposed=op[0] == "T", seed=1)
        b = random_matrices(count, (k, n), dtype, transposed=op[1] == "T", seed=2)
        self._sets = list(zip(a, b, random_matrices(count, (m, n), dtype), strict=True))
        self._limit = (2e-3 if dtype == np.float16 else 1e-7 * (20 + k**0.5)) * (100 if n < 8 else 1)
        self._product = Product(*map(arrays.layout_of, self._sets[0]))
        self._addresses = [tuple(matrix.ptr for matrix in each) for each in self._sets]
        self._right: np.ndarray | None = None

    def microseconds(self, plan: Plan) -> float:
        """Of one call. A plan whose result is wrong ends the program."""
        call = Call(self._product, plan, chip_of(self._device, self._device.architecture), self._device.index)
        out = self._product.out
        arrays.fill_bytes(out.pointer, out.size * out.dtype.itemsize, 0xFF)
        time = self._replay(lambda stream: [call.at((*addresses, 1.0, 0.0), stream) for addresses in self._addresses])
        rows = [out.pointer + row * out.strides[0] for row in (0, out.shape[0] // 2, out.shape[0] - 1)]
        got = np.array(
            [arrays.to_host(DeviceArray(row, out.shape[1:], out.strides[1:], out.dtype)) for row in rows], float
        )
        if self._right is None:  # The first plan is held against float64, and the others against it.
            error, self._right = error_of(lambda *_: call(Stream()), *self._sets[0], rows=6), got
        else:
            error = worst_row_error(got, self._right)
        if not error <= self._limit:
            raise SystemExit(f"{plan!r} is off by {error:.2g} on {[each.shape for each in self._sets[0]]}.")
        return (time - self._overhead) / len(self._sets)

    def _replay(self, work: Callable[[Stream], object]) -> float:
        # Evicting also keeps the GPU busy while the graph is queued.
        return 1e6 * statistics.median(islice(Graph(work).replay_seconds(self._evict), _REPLAYS))

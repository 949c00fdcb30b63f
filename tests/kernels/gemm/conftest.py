import numpy as np
import pytest

from gpulab.cuda import arrays, context
from gpulab.cuda.arrays import BFLOAT16, DeviceArray, as_floats
from gpulab.cuda.streams import DEFAULT
from gpulab.kernels.gemm.arguments import TYPES
from gpulab.kernels.gemm.chip import Chip, chip_of
from gpulab.kernels.gemm.launches import Call
from gpulab.kernels.gemm.problem import Product

GUARD = 64


def rounded(values, name):
    """To the nearest, or toward zero for bfloat16."""
    if name != "bfloat16":
        return values.astype(name)
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)


class Arena:
    """Runs many products on views of one input buffer, and checks them all, and the gaps between, in one download."""

    def __init__(self, gpu, dtype, inputs=2**22, outputs=2**23):
        self.gpu, self.dtype, self.chip = gpu, arrays.numpy_type(dtype), chip_of(gpu, gpu.architecture)
        self.random = np.random.default_rng(0)
        self.inputs = rounded(self.random.uniform(-1, 1, inputs), dtype)
        self.old = rounded(self.random.uniform(-1, 1, outputs), dtype)
        self.nan = rounded(np.array([np.nan]), dtype)[0]
        self.device_inputs = arrays.to_device(self.inputs)
        self.device_outputs = arrays.empty(outputs, self.dtype)
        self.queue, self.cursor = [], GUARD

    def view(self, buffer, start, shape, transposed=False, slack=0, step=1):
        """Matrices from element `start`, with `slack` unused elements after each line and `step` within one."""
        shape = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
        size = self.dtype.itemsize
        strides = (*arrays.dense_strides((*shape[:-1], shape[-1] * step + slack), self.dtype)[:-1], step * size)
        view = DeviceArray(buffer.ptr + start * size, shape, strides, self.dtype)
        assert view.span[1] <= buffer.ptr + buffer.nbytes
        return view.mT if transposed else view

    def operands(self, m, n, k, op, offset=0, batches=((), ()), **layout):
        a = self.view(self.device_inputs, offset, (*batches[0], m, k), op[0] == "T", **layout)
        b = self.view(self.device_inputs, self.inputs.size // 2 + offset, (*batches[1], k, n), op[1] == "T", **layout)
        for x in (a, b):
            whole = np.broadcast_to(x.phantom(), (*np.broadcast_shapes(*batches), *x.shape[-2:]))
            yield DeviceArray(x.pointer, whole.shape, whole.strides, x.dtype)

    def problem(self, a, b):
        return Product(a, b, a).problem

    def add(self, a, b, plan, alpha=1.0, beta=0.0, offset=0, **layout):
        shape = (*a.shape[:-1], b.shape[-1])
        extent = self.view(self.device_outputs, offset, shape, **layout).span[1] - self.device_outputs.ptr
        room = (extent // self.dtype.itemsize // GUARD + 2) * GUARD
        if self.cursor + room > self.old.size:
            self.check()
        out = self.view(self.device_outputs, self.cursor + offset, shape, **layout)
        self.cursor += room
        self.queue.append((Product(a, b, out, alpha, beta), plan))

    def check(self):
        before = np.full(self.cursor, self.nan)
        for product, _ in self.queue:
            if product.beta:
                self._host(before, self.device_outputs, product.out)[...] = self._host(
                    self.old, self.device_outputs, product.out
                )
        self.device_outputs[: self.cursor].set(before)
        for product, plan in self.queue:
            Call(product, plan, self.chip, self.gpu.index)(DEFAULT)
        context.synchronize()
        after = self.device_outputs[: self.cursor].get()
        wrong, inputs = [], None
        for product, plan in self.queue:
            if inputs != product[:2]:
                inputs = product[:2]
                a, b = (as_floats(self._host(self.inputs, self.device_inputs, x)).astype(float) for x in inputs)
                exact, magnitude = a @ b, abs(a) @ abs(b)
            got = self._host(after, self.device_outputs, product.out)
            old = as_floats(self._host(before, self.device_outputs, product.out)).astype(float) if product.beta else 0
            want = product.alpha * exact + product.beta * old
            limits = np.finfo(np.float32 if self.dtype is BFLOAT16 else self.dtype)
            rounding = abs(want) * (2**-7 if self.dtype is BFLOAT16 else limits.eps) / 2 + limits.smallest_subnormal
            if not (
                abs(as_floats(got) - want)
                <= rounding + 1e-6 * (abs(product.alpha) * magnitude + abs(product.beta * old))
            ).all():
                wrong.append(f"{plan!r} {self.problem(*inputs)} out strides {product.out.strides} beta {product.beta}")
            got[...] = self.nan
        count, self.queue, self.cursor = len(self.queue), [], GUARD
        assert not wrong, f"{len(wrong)} of {count} are wrong:\n" + "\n".join(wrong[:12])
        assert np.isnan(as_floats(after)).all(), "a kernel wrote outside its output"

    def _host(self, copy, buffer, view):
        return np.ndarray(view.shape, self.dtype, copy, view.pointer - buffer.ptr, view.strides)


@pytest.fixture(params=TYPES)
def arena(request, gpu):
    return Arena(gpu, request.param)


@pytest.fixture(scope="session")
def chips():
    return {
        "Maxwell": Chip("sm_50", 5, 49152, 86e9),
        "Ampere": Chip("sm_86", 82, 101376, 936e9),
        "Hopper": Chip("sm_90a", 132, 232448, 3352e9, (132, 66, 39, 30, 22, 17, 15, 15)),
    }


@pytest.fixture(params=TYPES)
def large_arena(request, gpu):
    return Arena(gpu, request.param, inputs=2**25, outputs=2**25)

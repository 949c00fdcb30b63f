"""Reading other libraries' arrays, and choosing what to wait for. None of it needs a GPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpulab
from gpulab.cuda import dlpack, driver, exchange
from gpulab.cuda.arrays import BFLOAT16, DeviceArray, as_floats
from gpulab.cuda.ordering import HIDDEN, run_ordered
from gpulab.cuda.streams import Stream
from gpulab.errors import InputError

KERNELS = {
    "matmul": lambda x: gpulab.matmul(x, x),
    "out": lambda x: gpulab.matmul(np.eye(2, dtype="f"), np.eye(2, dtype="f"), x),
    "sum": gpulab.parallel.sum,
    "sort": gpulab.parallel.sort,
    "fit": lambda x: gpulab.KMeans(1).fit(x),
    "init": lambda x: gpulab.KMeans(2, init=x).fit(np.eye(2)),
}
each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


class SaysItIsOnGpu:
    """A host tensor that has nothing but DLPack. It is refused or described, and never read."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        return self.tensor.__dlpack__()


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8"]),
    hnp.basic_indices((4, 5, 6), min_dims=1),
    st.booleans(),
)
def test_a_capsule_gives_the_layout_and_lets_go_of_the_array(dtype, index, readonly):
    view = np.zeros((4, 5, 6), dtype)[index].T
    view.flags.writeable, references = not readonly, sys.getrefcount(view)
    layout = dlpack.layout_in(dlpack.export(view))
    assert (layout.shape, layout.dtype, layout.readonly) == (view.shape, view.dtype, readonly)
    assert layout.span == DeviceArray(view.ctypes.data, view.shape, view.strides, view.dtype).span or not view.size
    assert sys.getrefcount(view) == references


def test_a_producer_from_before_dlpack_1_is_read_too():
    base = np.zeros((4, 6), np.float32)
    key, home = exchange.identify(SaysItIsOnGpu(base[1:, ::2]))
    assert (key, home) == ((base.ctypes.data + 24, DeviceArray(0, (3, 3), (24, 8), base.dtype)), HIDDEN)


@each_kernel
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_type_that_numpy_lacks_is_named(kernel, name):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(2, 2, dtype=getattr(torch, name))
    taken = name == "bfloat16" and kernel not in (KERNELS["sum"], KERNELS["sort"])  # but only from a GPU
    words = "holds bfloat16 on the host" if taken else f"holds {name}, but .* takes .*float32"
    for array in [tensor] if taken else [tensor, SaysItIsOnGpu(tensor)]:
        with pytest.raises(InputError, match=words):
            kernel(array)


def test_bfloat16_widens_as_in_pytorch():
    torch = pytest.importorskip("torch")
    bits = np.arange(2**16, dtype=np.uint16).reshape(256, 256).T
    expected = torch.from_numpy(bits.view(np.int16)).view(torch.bfloat16).float().numpy()
    np.testing.assert_array_equal(as_floats(bits.view(BFLOAT16)), expected)
    assert as_floats(expected) is expected


def test_bfloat16_is_taken_from_a_device_array_by_a_kernel_that_asks():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(2, 3, dtype=torch.bfloat16).T
    layout = DeviceArray(tensor.data_ptr(), (3, 2), (2, 6), BFLOAT16)
    by_interface = SimpleNamespace(__cuda_array_interface__=layout.__cuda_array_interface__, dtype="bfloat16")
    for array in (SaysItIsOnGpu(tensor), layout, by_interface):
        assert exchange.operand(array, "x", "", bfloat16=True) == layout
    with pytest.raises(InputError, match="bfloat16 on the host"):
        exchange.operand(tensor, "x", "", bfloat16=True)


@each_kernel
@pytest.mark.parametrize(("extra", "words"), [({"dtype": "bf16"}, "holds bf16"), ({}, "untyped elements of 2 bytes")])
def test_the_array_interfaces_void_type_is_never_shown(kernel, extra, words):
    interface = {"data": (4096, False), "shape": (2, 2), "typestr": "|V2", "version": 3}
    with pytest.raises(InputError, match=words):
        kernel(SimpleNamespace(__cuda_array_interface__=interface, **extra))


@each_kernel
def test_tensors_that_are_not_plain_are_refused_with_the_fix(kernel):
    torch = pytest.importorskip("torch")
    eye = torch.eye(2)
    odd = {"detach": eye.clone().requires_grad_(), "to_dense": eye.to_sparse(), "resolve_neg": (eye * 1j).conj().imag}
    if kernel is KERNELS["matmul"]:  # It gives gradients.
        del odd["detach"]
    for fix, tensor in odd.items():
        with pytest.raises(InputError, match=fix):
            kernel(tensor)


def test_a_host_array_that_dlpack_cannot_hold_is_read_by_numpy():
    assert exchange.operand(pa.array([True, False]), "x", "").tolist() == [True, False]


def test_a_host_tensor_gets_a_host_tensor():
    torch = pytest.importorskip("torch")
    assert torch.equal(exchange.host_result(torch.zeros(1), np.arange(3)), torch.arange(3))


BLOCKING, SIDE, OTHER, CAPTURING, ALSO_CAPTURING = 10, 20, 30, 40, 50


@pytest.mark.parametrize(
    ("stream", "homes", "expected"),
    [
        (None, (SIDE, SIDE), [SIDE]),
        (None, (None, None), [0]),
        (SIDE, (SIDE, None), [SIDE]),
        (SIDE, (None,), [SIDE]),
        (SIDE, (0, 0), [(SIDE, 0), SIDE, (0, SIDE)]),
        (0, (SIDE,), [(0, SIDE), 0, (SIDE, 0)]),
        (None, (0, SIDE), [(SIDE, 0), SIDE, (0, SIDE)]),
        (None, (SIDE, OTHER), [(SIDE, OTHER), SIDE, (OTHER, SIDE)]),
        (BLOCKING, (0,), [BLOCKING]),
        (None, (HIDDEN, HIDDEN), [0, "host waits"]),
        (SIDE, (HIDDEN,), [(SIDE, 0), SIDE, (0, SIDE), "host waits"]),
        (CAPTURING, (0, SIDE, HIDDEN), [CAPTURING]),
        (CAPTURING, (ALSO_CAPTURING,), [(CAPTURING, ALSO_CAPTURING), CAPTURING, (ALSO_CAPTURING, CAPTURING)]),
    ],
)
def test_a_call_forks_from_and_joins_only_the_streams_that_need_it(monkeypatch, stream, homes, expected):
    answers = {"cuStreamIsCapturing": lambda each: each >= CAPTURING, "cuStreamGetFlags": lambda each: each != BLOCKING}
    steps = []
    monkeypatch.setattr(driver, "call", lambda name, handle: answers[name](handle))
    monkeypatch.setattr(Stream, "wait_for", lambda self, other: steps.append((self.handle, other.handle)))
    monkeypatch.setattr(Stream, "synchronize", lambda self: steps.append("host waits"))
    run_ordered(lambda chosen: steps.append(chosen.handle), stream, homes)
    assert steps == expected

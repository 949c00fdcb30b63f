"""Refusals, which all come before a GPU is needed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpulab
from gpulab.cuda.arrays import DeviceArray
from gpulab.errors import InputError
from gpulab.kernels.gemm.arguments import check_layouts

F32 = np.dtype("float32")
A, B = np.ones((3, 4), F32), np.ones((4, 5), F32)
SQUARE = np.ones((4, 4), F32)


def on_device(pointer, shape, strides, readonly=False):
    return DeviceArray(pointer, shape, strides, F32, readonly)


@pytest.mark.parametrize(
    ("args", "options", "cause"),
    [
        ((A, B.T), {}, "Is a transpose missing"),
        ((A[0, 0], B), {}, "no scalars"),
        ((np.stack([A] * 2), np.stack([B] * 3)), {}, "do not broadcast"),
        ((np.stack([A] * 2), B, np.ones((3, 5), F32)), {}, r"the product is \(2, 3, 5\)"),
        ((np.stack([A] * 2), B, on_device(512, (2, 3, 5), (40, 20, 4))), {}, "share one address"),
        ((A.astype(float), B), {}, "bfloat16 or float32"),
        ((A, B.astype("float16")), {}, "one type"),
        ((A, B, np.ones((3, 5), "float16")), {}, "one type"),
        ((A, B, np.ones((5, 3), F32)), {}, r"the product is \(3, 5\)"),
        ((A, B, [[0.0] * 5] * 3), {}, "not list"),
        ((A, B, np.broadcast_to(np.float32(0), (3, 5))), {}, "read-only"),
        ((A, B, on_device(512, (3, 5), (20, 4), readonly=True)), {}, "read-only"),
        ((A, B, on_device(512, (3, 5), (0, 4))), {}, "share one address"),
        ((on_device(514, (3, 4), (16, 4)), B), {}, "not aligned"),
        ((on_device(512, (2**31, 4), (16, 4)), B), {}, "at most"),
        ((SQUARE, SQUARE.copy(), SQUARE.T), {}, "out overlaps a"),
        ((A, on_device(512, (4, 5), (20, 4)), on_device(588, (3, 5), (20, 4))), {}, "out overlaps b"),
        ((np.ma.masked_array(A, mask=True), B), {}, "masked elements"),
        ((A, B), {"beta": 1}, "pass `out` too"),
        ((A, B), {"alpha": "2"}, "real number"),
        ((A, B), {"path": "fast"}, "Unknown path"),
        ((A, B), {"device": "cpu"}, "GPU only"),
    ],
)
def test_bad_arguments_are_refused(args, options, cause):
    with pytest.raises(InputError, match=cause):
        gpulab.matmul(*args, **options)


def addresses(array):
    return [array.pointer + i * array.strides[0] + j * array.strides[1] for i, j in np.ndindex(array.shape)]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(-20, 20), st.lists(st.integers(-9, 9), min_size=4, max_size=4))
def test_out_is_refused_exactly_when_its_elements_are_not_its_own(m, n, offset, steps):
    a = on_device(4096, (m, 2), (4 * steps[0], 4 * steps[1]))
    out = on_device(4096 + 4 * offset, (m, n), (4 * steps[2], 4 * steps[3]))
    try:
        check_layouts(a, np.ones((2, n), F32), out)
        accepted = True
    except InputError:
        accepted = False
    assert accepted == (len(set(addresses(out)) - set(addresses(a))) == m * n)

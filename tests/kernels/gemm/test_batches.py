"""NumPy's rules for shapes, and the views that the kernels get. No GPU is needed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from gpulab.cuda.arrays import DeviceArray, dense
from gpulab.errors import InputError
from gpulab.kernels.gemm.batches import as_batches, product_shape

F32 = np.dtype("float32")
shapes = mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=4, max_side=3)


def scattered(shape, random):
    """Small whole numbers, perhaps with their axes shuffled, reversed or sliced."""
    order = random.permutation(len(shape)) if random.random() < 0.3 else np.arange(len(shape))
    steps = random.choice([1, 1, 1, 1, 1, 2, -1], len(shape))
    whole = random.integers(-9, 9, [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)])
    return whole.astype(F32)[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))


@settings(derandomize=True, max_examples=500, deadline=None)
@given(shapes, st.integers(0, 99))
def test_the_views_give_numpys_product(shapes, seed):
    random = np.random.default_rng(seed)
    assert product_shape(*shapes.input_shapes) == shapes.result_shape
    a, b, out = held = [scattered(shape, random) for shape in (*shapes.input_shapes, shapes.result_shape)]
    views = as_batches(*(DeviceArray(x.ctypes.data, x.shape, x.strides, F32) for x in held))
    left, right, result = (
        np.lib.stride_tricks.as_strided(x, v.shape, v.strides) for x, v in zip(held, views, strict=True)
    )
    assert left.shape[:-2] == right.shape[:-2] == result.shape[:-2]
    result[...] = left @ right
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize(
    ("a", "b", "out"),
    [
        ((4, 5, 6, 7), (7, 8), (120, 8)),
        ((4, 1, 7), (1, 7, 8), (4, 8)),
        ((6, 7), (4, 7, 1), (6, 4)),
        ((4, 5, 6, 7), (4, 5, 7, 8), (20, 6, 8)),
        ((4, 5, 6, 7), (4, 1, 7, 8), (4, 30, 8)),
        ((4, 1, 6, 7), (5, 7, 8), (4, 5, 6, 8)),
    ],
)
def test_dense_batches_take_the_fewest_axes(a, b, out):
    assert as_batches(*(dense(0, shape, F32) for shape in (a, b, product_shape(a, b))))[2].shape == out


@pytest.mark.parametrize(("a", "b"), [((2, 1) * 4 + (2, 2), (1, 2) * 4 + (2, 2)), ((2**16, 2**15, 1, 1),) * 2])
def test_too_large_a_batch_is_refused(a, b):
    with pytest.raises(InputError, match="Multiply it in parts"):
        as_batches(*(dense(0, shape, F32) for shape in (a, b, product_shape(a, b))))

"""cuBLAS, and the float64 check that every matrix product has to pass."""

from functools import partial

import numpy as np
import pytest

import gpulab
from gpulab.cuda.arrays import as_floats
from gpulab.errors import InputError
from gpulab.peers import cublas
from gpulab.peers.gemm_reference import (
    EXACT,
    as_graph,
    as_tensor,
    error_of,
    random_matrices,
    worst_row_error,
)


def operand_sets(m, n, k, op, dtype):
    a = random_matrices(2, (m, k), dtype, transposed=op[0] == "T", seed=1)
    b = random_matrices(2, (k, n), dtype, transposed=op[1] == "T", seed=2)
    return list(zip(a, b, random_matrices(2, (m, n), dtype), strict=True))


def test_the_kernels_compile(build_for):
    assert all(build_for("sm_80", [EXACT]))


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 1.1])
def test_one_wrong_output_shows(wrong):
    result = np.ones((64, 64))
    result[40, 7] = wrong
    assert not worst_row_error(result, np.ones((64, 64))) <= 0.01


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("op", ["NN", "NT", "TN", "TT"])
def test_every_algorithm_multiplies_and_its_error_is_numpys(gpu, op, dtype):
    sets = operand_sets(35, 129, 67, op, dtype)
    (a, b, out), algorithms = sets[1], cublas.algorithms(sets)
    left, right = as_floats(a.get()), as_floats(b.get())
    assert algorithms and abs(left.std() - 3**-0.5) < 0.03 and (a.get() != sets[0][0].get()).any()
    for multiply in algorithms:
        error = error_of(multiply, a, b, out)
        assert error == pytest.approx(worst_row_error(as_floats(out.get()), left.astype(float) @ right), rel=1e-3)
        assert 0 < error < {"float16": 5e-3, "bfloat16": 4e-2, "float32": 1e-6}[dtype]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_tensor_views_the_same_matrix(gpu, torch, dtype):
    matrix = random_matrices(2, (35, 67), dtype, transposed=True)[1]
    tensor = as_tensor(matrix)
    assert (tensor.data_ptr(), tensor.dtype) == (matrix.ptr, getattr(torch, dtype))
    np.testing.assert_array_equal(tensor.float().cpu().numpy(), as_floats(matrix.get()))


@pytest.mark.gpu
def test_a_graph_holds_each_librarys_product(gpu, torch):
    sets = operand_sets(200, 72, 67, "NN", "float32")
    tensors = list(map(as_tensor, sets[0]))
    ways = (gpulab.matmul, cublas.algorithms(sets)[0], lambda *_: torch.mm(*tensors[:2], out=tensors[2]))
    for replay in [as_graph(partial(multiply, *sets[0])) for multiply in ways]:
        assert error_of(lambda *_, replay=replay: replay(), *sets[0]) < 1e-6


@pytest.mark.gpu
def test_a_function_that_writes_nothing_cannot_pass_on_anothers_result(gpu):
    operands = operand_sets(200, 64, 64, "NN", "float32")[0]
    assert error_of(gpulab.matmul, *operands) < 1e-6
    assert np.isnan(error_of(lambda *_: None, *operands))


@pytest.mark.gpu
def test_operands_that_do_not_fit_are_refused(gpu):
    sets = operand_sets(8, 16, 32, "NN", "float32")
    a, b, out = sets[0]
    with pytest.raises(InputError, match="fit a @ b"):
        error_of(gpulab.matmul, b, a, out)
    with pytest.raises(InputError, match="device matrices"):
        cublas.algorithms([(a.get(), b, out)])
    with pytest.raises(InputError, match="other shapes"):
        cublas.algorithms(sets)[0](*operand_sets(8, 16, 32, "NT", "float32")[0])

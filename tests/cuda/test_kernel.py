"""`gpulab.Kernel` and `%%kernel`."""

import numpy as np
import pytest
from IPython.core.error import UsageError

import gpulab
from gpulab.cuda import arrays
from gpulab.errors import CompileError, InputError

SCALE = """
__global__ void scale(const T* x, T* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = FACTOR * x[i];
}
"""
DEFINES = {"T": "float", "FACTOR": 2.5}
X = np.arange(100, dtype="f")


@pytest.mark.parametrize("linkage", ["", 'extern "C"'])
def test_the_types_are_read_whatever_the_linkage(nvcc, linkage):
    assert str(gpulab.Kernel(linkage + SCALE, "scale", DEFINES).signature) == "scale(float*, float*, int)"
    pair = "template <class A, class B> struct P {};" + linkage + " __global__ void f(P<int, char> p, bool b) {}"
    assert gpulab.Kernel(pair, "f").signature.types == ("P<int, char>", "bool")
    assert gpulab.Kernel(linkage + " __global__ void g() {}", "g").signature.types == ()


def test_a_file_is_built_again_when_its_header_changes(nvcc, tmp_path):
    (tmp_path / "my kernel.cu").write_text('#include "type.cuh"' + SCALE)
    for kind in ("float", "double"):
        (tmp_path / "type.cuh").write_text(f"using T = {kind};")
        assert gpulab.Kernel(str(tmp_path / "my kernel.cu"), "scale", {"FACTOR": 2}).signature.types[0] == f"{kind}*"


def test_errors_give_the_line_of_the_text(nvcc):
    with pytest.raises(CompileError, match=r'scale\(4\): error: identifier "FACTOR" is undefined'):
        _ = gpulab.Kernel(SCALE, "scale", {"T": "int"}).signature
    with pytest.raises(CompileError, match=r'looking for the kernel.*"scal" is undefined'):
        _ = gpulab.Kernel(SCALE, "scal", DEFINES).signature


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("none.cu", "f"), "no file"),
        ((3, "f"), "no file"),
        ((SCALE, "f<2>"), "defines="),
        ((SCALE, "f", {"A": []}), "'A'"),
    ],
)
def test_bad_arguments_are_refused(args, words):
    with pytest.raises(InputError, match=words):
        gpulab.Kernel(*args)


def test_a_cell_makes_a_kernel_of_each_function(shell, nvcc):
    other = "// __global__ void old() {}\n__global__ void __launch_bounds__(2 * (64), 1) other(T* x) {}"
    shell.run_cell("FACTOR = 3\n").raise_error()
    shell.run_cell(f"%%kernel T=double FACTOR{SCALE}{other}").raise_error()
    assert [str(shell.user_ns[name].signature) for name in ("scale", "other")] == [
        "scale(double*, double*, int)",
        "other(double*)",
    ]
    assert "old" not in shell.user_ns


def test_a_cell_that_does_not_compile_shows_its_line_and_leaves_no_old_kernel(shell, nvcc):
    shell.run_cell_magic("kernel", "", "__global__ void f() {}")
    with pytest.raises(UsageError, match=r"cell\(3\): error"):
        shell.run_cell_magic("kernel", "", "__global__ void f() {\n    oops;\n}")
    assert "f" not in shell.user_ns


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["numpy", "torch", "cupy", "numba.cuda", "pycuda"])
@pytest.mark.parametrize("linkage", ["", 'extern "C"'])
def test_it_runs_on_each_librarys_arrays(gpu, library, linkage):
    module, scale = pytest.importorskip(library), gpulab.Kernel(linkage + SCALE, "scale", DEFINES)
    upload = {"numpy": np.array, "torch": lambda x: module.from_numpy(x).cuda(), "pycuda": arrays.to_device}
    put = upload.get(library) or getattr(module, "asarray" if library == "cupy" else "to_device")
    x, y = put(X), put(0 * X)
    for count in (10, 10, 100):
        scale(2, (64, 1), x, y, count)
        assert np.array_equal(y if library == "numpy" else arrays.to_host(arrays.layout_of(y)), 2.5 * X * (count > X))


@pytest.mark.gpu
def test_it_runs_on_the_current_stream(torch):
    scale, x = gpulab.Kernel(SCALE, "scale", DEFINES), torch.ones(2**20, device="cuda")
    scale(4096, 256, x, x, 0)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        scale(4096, 256, x.fill_(2), x, len(x))
        assert (x == 5).all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("grid", "args", "words"),
    [
        (1, (X, X), "takes 3 arguments, not 2"),
        (1, (X.astype("d"), X, 1), "an array of float64"),
        (1, (X[::2], X, 1), "strided view"),
        (1, (100, X, X), "not the number 100"),
        (1, (X, X, 1.5), "must be int"),
        (100 / 32, (X, X, 1), "whole numbers"),
    ],
)
def test_a_wrong_launch_is_refused(grid, args, words):
    with pytest.raises(InputError, match=words):
        gpulab.Kernel(SCALE, "scale", DEFINES)(grid, 32, *args)

"""The same causes in PyCUDA, CuPy, Numba and Triton, and in PyTorch's own kernels."""

import math
from functools import partial

import cupy as cp
import numpy as np
import torch
import triton
import triton.language as tl
from numba import cuda, float32

from tools.insides import case

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs this alias, which recent NumPy has dropped.


def random(*shape):
    return torch.rand(*shape, device="cuda")


def for_numba(*shape):
    return cuda.as_cuda_array(random(*shape), sync=False)


@case("uncoalesced")
def pycuda_swapped_axes(fixed):
    from pycuda.compiler import SourceModule

    index = "row * 4096 + column" if fixed else "column * 4096 + row"
    add = SourceModule(f"""__global__ void add(const float* a, const float* b, float* c) {{
        const int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y, i = {index};
        c[i] = a[i] + b[i];
    }}""").get_function("add")
    arrays = random(3, 4096, 4096)
    return lambda: add(*(np.uintp(each.data_ptr()) for each in arrays), block=(32, 32, 1), grid=(128, 128))


@case("precision")
def cupy_long_literals(fixed):
    f = "f" * fixed
    body = f"y = x; for (int k = 0; k < 32; ++k) y = exp(-0.5{f} * y * y) + 0.1{f}"
    return partial(cp.ElementwiseKernel("T x", "T y", body, "bell"), cp.asarray(random(2**23)))


@case("precision")
def cupy_raw_doubles(fixed):
    source = """extern "C" __global__ void axpy(const T* x, T* y) {
        const int i = blockIdx.x * 1024 + threadIdx.x;
        for (int k = 0; k < 1024; k += 256) y[i + k] = 2 * x[i + k] + 1;
    }"""
    axpy = cp.RawKernel(source.replace("T*", "float* __restrict__" if fixed else "double* __restrict__"), "axpy")
    x = cp.asarray(random(2**25)).astype("f" if fixed else "d")
    return partial(axpy, (2**15,), (256,), (x, cp.empty_like(x)))


@case("host_memory")
def cupy_pinned_input(fixed):
    x = cp.asarray(random(2**22))
    if not fixed:
        pinned = torch.rand(2**22).pin_memory()
        x = cp.ndarray(
            2**22, cp.float32, cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(pinned.data_ptr(), 2**24, pinned, 0), 0)
        )
    return lambda: cp.tanh(x)


@case("uncoalesced")
def numba_grid_in_order(fixed):
    @cuda.jit
    def add(a, b, c):
        row, column = cuda.grid(2)
        if fixed:
            row, column = column, row
        c[row, column] = a[row, column] + b[row, column]

    return partial(add[(128, 512), (32, 8)], *(for_numba(4096, 4096) for _ in range(3)))


@case("precision")
def numba_python_floats(fixed):
    half = np.float32(0.5) if fixed else 0.5

    @cuda.jit
    def settle(x, y):
        v = x[cuda.grid(1)]
        for _ in range(32):
            v = math.exp(-half * v * v)
        y[cuda.grid(1)] = v

    return partial(settle[2**14, 256], for_numba(2**22), for_numba(2**22))


@case("bank_conflicts")
def numba_tile(fixed):
    width = 32 + fixed

    @cuda.jit
    def transpose(x, y):
        tile = cuda.shared.array((32, width), float32)
        i, j, left, top = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockIdx.x * 32, cuda.blockIdx.y * 32
        for k in range(0, 32, 8):
            tile[j + k, i] = x[top + j + k, left + i]
        cuda.syncthreads()
        for k in range(0, 32, 8):
            y[left + j + k, top + i] = tile[i, j + k]

    return partial(transpose[(256, 256), (32, 8)], for_numba(8192, 8192), for_numba(8192, 8192))


@triton.jit
def _strided(x, y, STRIDE: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i * STRIDE))


@case("uncoalesced")
def triton_strided(fixed):
    return partial(_strided[(2**13,)], random(2**27), random(2**23), 1 if fixed else 16, 1024)


@triton.jit
def _total(x, y, EACH: tl.constexpr):
    i = tl.arange(0, 1024)
    values = tl.load(x + tl.program_id(0) * 1024 + i)
    if EACH:
        tl.atomic_add(y + i % 2, values, sem="relaxed")
    else:
        tl.atomic_add(y + tl.arange(0, 2), tl.sum(tl.reshape(values, (512, 2)), 0), sem="relaxed")


@case("atomic_contention")
def triton_total(fixed):
    return partial(_total[(1024,)], random(2**20), random(2), not fixed)


@triton.jit
def _softmax(x, y, WIDTH: tl.constexpr):
    i = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    values = tl.load(x + i)
    values = tl.exp(values - tl.max(values, 0))
    tl.store(y + i, values / tl.sum(values, 0))


@case("register_spills")
def triton_few_warps(fixed):
    return partial(_softmax[(4096,)], random(2**26), random(2**26), 2**14, num_warps=16 if fixed else 1)


@triton.jit
def _product(a, b, c, N: tl.constexpr):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 128 + tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, N, 32):
        k = start + tl.arange(0, 32)
        total += tl.dot(tl.load(a + rows[:, None] * N + k), tl.load(b + k[:, None] * N + columns))
    tl.store(c + rows[:, None] * N + columns, total)


@case("register_spills")
def triton_product(fixed):
    a = random(4096, 4096).half()
    return partial(_product[32, 32], a, a, random(4096, 4096), 4096, num_warps=8 if fixed else 2)


@case("atomic_contention")
def torch_index_add(fixed):
    values, index = random(2**22), torch.randint(4, (2**22,), device="cuda")
    hot = torch.nn.functional.one_hot(index).T.float().contiguous()
    return (lambda: hot @ values) if fixed else lambda: torch.zeros(4, device="cuda").index_add_(0, index, values)


@case("atomic_contention")
def torch_index_add_of_rows(fixed):
    values, index = random(2**19, 64), torch.randint(8, (2**19,), device="cuda")
    hot = torch.nn.functional.one_hot(index).T.float().contiguous()
    return (lambda: hot @ values) if fixed else lambda: torch.zeros(8, 64, device="cuda").index_add_(0, index, values)


@case("uncoalesced")
def torch_transposed_operand(fixed):
    a, b = random(8192, 8192), random(8192, 8192)
    return partial(torch.add, a, b if fixed else b.T)

import numpy as np
from numba import cuda
from twins import LARGE, MEDIUM, Twins, registry

PROGRAMS, program = registry()
vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs this alias, which recent NumPy has dropped.


def new_kernel():
    @cuda.jit
    def increment(x):
        for index in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            x[index] += x.dtype.type(1)

    return increment


def ones(count, dtype=np.float32):
    return cuda.to_device(np.ones(count, dtype))


@program
def first_call():
    x, increment = ones(LARGE), new_kernel()
    return Twins(lambda: increment[8192, 256](x), lambda: increment[8192, 256](x))


@program
def recompiles():
    x, increment = ones(LARGE), new_kernel()
    return Twins(lambda: new_kernel()[8192, 256](x), lambda: increment[8192, 256](x))


@program
def transfers():
    host, x, increment = np.ones(MEDIUM // 4, np.float32), ones(MEDIUM // 4), new_kernel()

    def run(array):
        for _ in range(5):
            increment[8192, 256](array)

    return Twins(lambda: run(host), lambda: run(x))


@program
def serial_kernel():
    x, increment = ones(2**20), new_kernel()
    return Twins(lambda: increment[1, 64](x), lambda: increment[4096, 256](x))


@program
def precision():
    double, single, increment = ones(LARGE * 2, np.float64), ones(LARGE * 2), new_kernel()
    return Twins(lambda: increment[8192, 256](double), lambda: increment[8192, 256](single))

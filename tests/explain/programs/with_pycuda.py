import numpy as np
import pycuda.driver as cuda
from pycuda import gpuarray
from pycuda.compiler import SourceModule
from twins import LARGE, MEDIUM, SIDE, SOURCE, Twins, python_work, registry

PROGRAMS, program = registry()


def kernel(name):
    return SourceModule(SOURCE, no_extern_c=True).get_function(name)


def ones(count):
    return gpuarray.to_gpu(np.ones(count, np.float32))


def increment(function, x, count, blocks=None, threads=256):
    function(x, np.int32(count), grid=(blocks or -(-count // threads), 1), block=(threads, 1, 1))


@program
def recompiles():
    x, once = ones(LARGE), kernel("increment")
    return Twins(lambda: increment(kernel("increment"), x, LARGE), lambda: increment(once, x, LARGE))


@program
def tiny_launches():
    x, add = ones(300_000), kernel("increment")

    def slow():
        for start in range(0, x.size, 1000):
            increment(add, x[start:], 1000)

    return Twins(slow, lambda: increment(add, x, x.size))


@program
def hidden_syncs():
    x, add = ones(MEDIUM), kernel("increment")

    def run(wait):
        for _ in range(100):
            increment(add, x, MEDIUM)
            if wait:
                cuda.Context.synchronize()

    return Twins(lambda: run(True), lambda: run(False))


@program
def transfers():
    host, x, add = cuda.pagelocked_zeros(MEDIUM, np.float32), ones(MEDIUM), kernel("increment")

    def slow():
        for _ in range(5):
            increment(add, cuda.InOut(host), MEDIUM)

    def fixed():
        for _ in range(5):
            increment(add, x, MEDIUM)

    return Twins(slow, fixed)


@program
def pageable_memory():
    x, add = ones(MEDIUM * 2), kernel("increment")
    pageable, pinned = np.ones(x.size, np.float32), cuda.pagelocked_zeros(x.size, np.float32)

    def run(host):
        x.set(host)
        increment(add, x, x.size)

    return Twins(lambda: run(pageable), lambda: run(pinned))


@program
def allocations():
    kept, add = ones(MEDIUM), kernel("increment")

    def run(allocate):
        for _ in range(10):
            increment(add, gpuarray.empty(MEDIUM, np.float32) if allocate else kept, MEDIUM)

    return Twins(lambda: run(True), lambda: run(False))


@program
def serial_kernel():
    x, add = ones(2**20), kernel("increment")
    return Twins(lambda: increment(add, x, x.size, blocks=1, threads=64), lambda: increment(add, x, x.size))


@program
def host_bound():
    x, add = ones(LARGE), kernel("increment")
    return Twins(lambda: (python_work(), increment(add, x, LARGE)), lambda: increment(add, x, LARGE))


@program
def low_bandwidth():
    x, by_columns, by_rows = ones(SIDE * SIDE), kernel("increment_by_columns"), kernel("increment")
    return Twins(
        lambda: increment(by_columns, x, SIDE, blocks=x.size // 256),
        lambda: increment(by_rows, x, x.size),
        {"nbytes": 2 * x.nbytes},
    )

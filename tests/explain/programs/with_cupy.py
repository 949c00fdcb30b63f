import cupy as cp
import cupyx
import numpy as np
from twins import LARGE, MEDIUM, SIDE, SOURCE, Twins, never_seen, python_work, registry

PROGRAMS, program = registry()
KERNELS = cp.RawModule(code=SOURCE)


def ones(*shape, dtype=np.float32):
    return cp.ones(shape, dtype)


def adder(constant):
    return cp.ElementwiseKernel("float32 x", "float32 y", f"y = x + {constant}", "add_constant")


@program
def first_call():
    x, add = ones(LARGE), adder(never_seen())
    return Twins(lambda: add(x), lambda: add(x))


@program
def recompiles():
    x = ones(LARGE)
    return Twins(lambda: adder(never_seen())(x), lambda: x + never_seen())


@program
def too_small():
    x, host = ones(100), np.ones(100, np.float32)
    return Twins(lambda: (x * 2).sum(), lambda: (host * 2).sum())


@program
def tiny_launches():
    x = ones(300, 1000)

    def slow():
        for row in x:
            row *= 1.0001

    return Twins(slow, lambda: cp.multiply(x, 1.0001, out=x))


@program
def hidden_syncs():
    x = ones(MEDIUM)

    def slow():
        total = 0.0
        for _ in range(100):
            total += float(cp.multiply(x, 1.0001, out=x).sum())
        return total

    def fixed():
        sums = [cp.multiply(x, 1.0001, out=x).sum(keepdims=True) for _ in range(100)]
        return float(cp.concatenate(sums).sum())

    return Twins(slow, fixed)


@program
def transfers():
    x = ones(MEDIUM // 4)

    def slow():
        y = x
        for _ in range(5):
            y = cp.asarray((y * 2).get())
        return y

    def fixed():
        y = x
        for _ in range(5):
            y = y * 2
        return y

    return Twins(slow, fixed)


@program
def pageable_memory():
    x = ones(MEDIUM * 2)
    pageable, pinned = np.ones(x.size, np.float32), cupyx.empty_pinned(x.size, np.float32)
    return Twins(lambda: (x * 2).get(out=pageable), lambda: (x * 2).get(out=pinned))


@program
def pageable_memory_staged_by_the_library():
    x = ones(MEDIUM * 2)
    pageable, pinned = np.ones(x.size, np.float32), cupyx.zeros_pinned(x.size, np.float32)
    return Twins(lambda: cp.asarray(pageable).sum(), lambda: (x.set(pinned), x.sum()))


@program
def allocations():
    x = ones(LARGE)

    def run(release):
        for _ in range(5):
            (x * 2).sum()
            if release:
                cp.get_default_memory_pool().free_all_blocks()

    return Twins(lambda: run(True), lambda: run(False))


@program
def serial_kernel():
    x, increment = ones(2**20), KERNELS.get_function("increment")
    args = x, np.int32(x.size)
    return Twins(lambda: increment((1,), (64,), args), lambda: increment((4096,), (256,), args))


@program
def host_bound():
    x = ones(LARGE)
    return Twins(lambda: x * float(python_work()), lambda: x * 2.0)


@program
def low_bandwidth():
    x, launch = ones(SIDE * SIDE), ((SIDE * SIDE // 256,), (256,))
    by_columns, by_rows = KERNELS.get_function("increment_by_columns"), KERNELS.get_function("increment")
    return Twins(
        lambda: by_columns(*launch, (x, np.int32(SIDE))),
        lambda: by_rows(*launch, (x, np.int32(x.size))),
        {"nbytes": 2 * x.nbytes},
    )


@program
def precision():
    double, single = ones(LARGE, dtype=np.float64), ones(LARGE)
    return Twins(lambda: double.max() - double.sum(), lambda: single.max() - single.sum())


@program
def precision_of_products():
    single, half = ones(4096, 4096), ones(4096, 4096, dtype=np.float16)
    return Twins(lambda: single.dot(single), lambda: half.dot(half))


@program
def unaligned():
    odd, padded = ones(4095, 4095, dtype=np.float16), ones(4096, 4096, dtype=np.float16)
    return Twins(lambda: odd.dot(odd), lambda: padded.dot(padded))


@program
def no_gpu_work():
    host, x = np.ones(MEDIUM // 4, np.float32), ones(MEDIUM // 4)
    return Twins(lambda: np.sin(host), lambda: cp.sin(x))


@program
def healthy_sort():
    x = cp.sin(cp.arange(MEDIUM * 4, dtype=np.float32))
    return Twins(None, lambda: cp.sort(x))

"""Other libraries' timers. Each takes a function and returns the median seconds that it reports for one call."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from statistics import median

from gpulab.peers.optional import gpu_library

Work = Callable[[], object]
Timer = Callable[[Work], float]


def triton(work: Work) -> float:
    return float(import_module("triton.testing").do_bench(work, warmup=2, rep=10, return_mode="median")) / 1000


def cupy(work: Work) -> float:
    result = import_module("cupyx.profiler").benchmark(work, name="work", n_repeat=30, n_warmup=3)
    return float(median(result.gpu_times[0]))


def pytorch(work: Work) -> float:
    timer = import_module("torch.utils.benchmark").Timer("work()", globals={"work": work})
    return median(float(timer.timeit(20).median) for _ in range(3))


def installed() -> dict[str, Timer | None]:
    """Each timer by name, or None where its library is missing."""
    has_torch = gpu_library("torch") is not None
    return {
        "Triton's do_bench": triton if has_torch and find_spec("triton") else None,
        "CuPy's benchmark": cupy if gpu_library("cupy") else None,
        "PyTorch's Timer": pytorch if has_torch else None,
    }

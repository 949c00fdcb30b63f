"""Other libraries' timers. Each takes a function and returns the seconds that it reports for each of its samples."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

from gpulab.peers.optional import gpu_library

Work = Callable[[], object]
Timer = Callable[[Work], list[float]]


def triton(work: Work) -> list[float]:
    milliseconds = import_module("triton.testing").do_bench(work, warmup=2, rep=10, return_mode="all")
    return [float(each) / 1000 for each in milliseconds]


def cupy(work: Work) -> list[float]:
    result = import_module("cupyx.profiler").benchmark(work, name="work", n_repeat=30, n_warmup=3)
    return [float(each) for each in result.gpu_times[0]]


def pytorch(work: Work) -> list[float]:
    timer = import_module("torch.utils.benchmark").Timer("work()", globals={"work": work})
    return [float(timer.timeit(20).median) for _ in range(10)]


def installed() -> dict[str, Timer | None]:
    """Each timer by name, or None where its library is missing."""
    has_torch = gpu_library("torch") is not None
    return {
        "Triton's do_bench": triton if has_torch and find_spec("triton") else None,
        "CuPy's benchmark": cupy if gpu_library("cupy") else None,
        "PyTorch's Timer": pytorch if has_torch else None,
    }

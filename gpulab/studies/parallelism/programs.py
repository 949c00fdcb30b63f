"""The three programs, their sizes, and each way of running them."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays, context
from gpulab.cuda.devices import Device
from gpulab.kernels.parallel.bitonic_sort import sort
from gpulab.kernels.parallel.collatz import candidates, longest_collatz
from gpulab.kernels.parallel.jump_tables import jump_tables
from gpulab.kernels.parallel.tree_sum import sum as gpu_sum
from gpulab.kernels.rounding import ceil_div
from gpulab.peers.threaded.bitonic_sort import bitonic_sort
from gpulab.peers.threaded.collatz import Search
from gpulab.peers.threaded.tree_sum import tree_sum
from gpulab.studies.parallelism.contest import Entrant, contest
from gpulab.timing.timing import Timing

SUM, SORT, COLLATZ = PROGRAMS = ("tree sum", "bitonic sort", "Collatz search")
ONE_THREAD, ALL_THREADS, NUMPY = ON_CPU = ("Numba, 1 thread", "Numba, all threads", "NumPy")
RESIDENT, TRANSFERRED = ON_GPU = ("gpulab, resident", "gpulab, transferred")

SIZES = {
    "quick": {
        SUM: [4**n for n in range(5, 13)],
        SORT: [4**n for n in range(4, 11)],
        COLLATZ: [10**n for n in range(2, 8)],
    },
    "full": {
        SUM: [4**n for n in range(5, 15)],
        SORT: [4**n for n in range(4, 13)],
        COLLATZ: [10**n for n in range(2, 10)],
    },
}
MOST_FOR_ONE_THREAD = {SUM: 2**28, SORT: 2**22, COLLATZ: 10**7}
"""Beyond these sizes, one thread would take most of the study's time to show nothing new."""
BEND_KEYS = 2**18


def random_keys(count: int) -> NDArray[np.int32]:
    """Uniform over all of int32, and the same on every call."""
    return np.random.PCG64(0).random_raw(ceil_div(count, 2)).view(np.int32)[:count]


def fastest_on(device: Device) -> SimpleNamespace:
    """`sum`, `sort` and `longest_collatz`: gpulab's on a GPU, and Numba's on all threads of the CPU."""
    if device.is_gpu:
        works: list[Any] = [partial(work, device=device) for work in (gpu_sum, sort, longest_collatz)]
    else:
        works = [partial(tree_sum, threaded=True), partial(bitonic_sort, threaded=True)]
        works.append(lambda below: Search(jump_tables()).longest(candidates(below), threaded=True))
    return SimpleNamespace(**dict(zip(("sum", "sort", "longest_collatz"), works, strict=True)))


def time_program(
    program: str, size: int, device: Device, part: str = "sizes", rounds: int | None = None
) -> list[Timing]:
    entrants, expected = _search(size, device) if program == COLLATZ else _on_keys(program, size, device)
    if size > MOST_FOR_ONE_THREAD[program]:
        del entrants[ONE_THREAD]
    return contest(entrants, expected, {"part": part, "program": program, "size": size}, rounds)


def finished(work: Callable[..., Any], *args: Any) -> Any:
    """What an asynchronous call returns, once the GPU is done."""
    result = work(*args)
    context.synchronize()
    return result


def _on_keys(program: str, size: int, device: Device) -> tuple[dict[str, Entrant], Any]:
    keys = random_keys(size)
    ways: dict[str, tuple[Any, Any, Any]] = {
        SUM: (tree_sum, partial(np.add.reduce, dtype=np.int64), gpu_sum),
        SORT: (bitonic_sort, np.sort, partial(finished, sort)),
    }
    numba, numpy, on_gpu = ways[program]
    entrants = _threads(partial(numba, keys)) | {NUMPY: Entrant(partial(numpy, keys))}
    if device.is_gpu:
        entrants[RESIDENT] = Entrant(partial(on_gpu, arrays.to_device(keys)), device)
        transferring: Any = gpu_sum if program == SUM else sort
        entrants[TRANSFERRED] = Entrant(partial(transferring, keys, device=device), device)
    return entrants, numpy(keys)


def _search(below: int, device: Device) -> tuple[dict[str, Entrant], Any]:
    search = partial(Search(jump_tables()).longest, candidates(below))
    entrants = _threads(search)
    if device.is_gpu:
        entrants[RESIDENT] = Entrant(partial(longest_collatz, below, device=device), device)
    start, _ = search(threaded=True)
    return entrants, (start, _count_terms(start))


def _threads(work: Callable[..., Any]) -> dict[str, Entrant]:
    return {ONE_THREAD: Entrant(partial(work, threaded=False)), ALL_THREADS: Entrant(partial(work, threaded=True))}


def _count_terms(n: int) -> int:
    """One step at a time in Python's integers, so without the tables that every contender relies on."""
    terms = 1
    while n > 1:
        n, terms = 3 * n + 1 if n % 2 else n // 2, terms + 1
    return terms

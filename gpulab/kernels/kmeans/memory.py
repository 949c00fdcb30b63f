"""One allocation for all that a fit needs, and small copies to and from it."""

import weakref
from collections.abc import Mapping
from contextlib import suppress
from ctypes import sizeof
from dataclasses import replace
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpulab.cuda import context, driver
from gpulab.cuda.devices import gpus
from gpulab.cuda.memory import memory_pool
from gpulab.cuda.streams import Stream, new_stream
from gpulab.errors import CudaError, OutOfMemoryError
from gpulab.kernels.kmeans.plan import MOST_QUEUES, MOST_ROUNDS, Plan, Problem, with_clusters
from gpulab.kernels.kmeans.structs import MOST_PASSES, Conclusion
from gpulab.kernels.rounding import ceil_div, round_up

SUMMARY_VALUES = 7
_PART_BYTES, _SUMMARY_THREADS = 32, 2**16
_BLOCK_VALUES, _MOST_BLOCKS = 2048, 1600
MOST_MEMORY, TINY_DATA = 2.5, 2**22
"""A fit takes at most this many times the size of the data, which it includes, unless that is under this many bytes."""
_PARTS = (1, 2, 3, 4, 6, 8, 16)
_RANGED_BYTES = 128
_POOLED_SHARE = 32
"""The memory pool keeps up to one part in this many of the GPU's memory."""


def pass_blocks(problem: Problem) -> int:
    """The most that share a pass over the data."""
    return min(ceil_div(problem.count * problem.features, _BLOCK_VALUES), _MOST_BLOCKS)


def summary_slices(problem: Problem) -> int:
    return max(min(_SUMMARY_THREADS // ceil_div(problem.features, 4), problem.count // 128), 1)


def home_of_candidates(problem: Problem, plan: Plan) -> str:
    """The region of the seeding's means. Many of them borrow that of the points' copy, which is then made again."""
    return "half_points" if plan.screens and 64 * problem.candidates > problem.count else "candidates"


def has_ranges(problem: Problem, plan: Plan) -> bool:
    """Whether the seeding keeps bounds on each point's distances. Short rows have no room, and are soon read again."""
    return plan.screens and problem.features * problem.dtype.itemsize >= _RANGED_BYTES


class Needs(NamedTuple):
    copied: bool = False
    """The data is not on the GPU yet, or not as the kernels read it."""
    weighted: bool = False
    seeded: bool = False
    iterated: bool = True


@lru_cache
def economized(problem: Problem, plan: Plan, needs: Needs, given: int, resident: bool) -> tuple[Problem, Plan]:
    """The fastest form of a plan that keeps within MOST_MEMORY, or else one that comes about as close as any.

    The data has `given` bytes a value, and is `resident` if it is on the GPU already.
    """
    values = problem.count * problem.features
    size = values * max(given, problem.dtype.itemsize)
    if size < TINY_DATA:
        return problem, plan
    if plan.screens:
        forms = [(problem, plan), *((problem, replace(plan, leads=False, parts=parts)) for parts in _PARTS)]
    else:
        short = needs.iterated and problem.candidates < 2**15
        forms = [(problem, plan), (replace(problem, short_labels=short), plan)]
    totals = [resident * given * values + starts_of(regions(*form, needs))[-1] for form in forms]
    most = MOST_MEMORY * size if min(totals) <= MOST_MEMORY * size else 1.1 * min(totals)
    return next(form for form, total in zip(forms, totals, strict=True) if total <= most)


def starts_of(sizes: Mapping[str, int]) -> list[int]:
    """Each region's offset, and then the size of the whole."""
    return list(accumulate([round_up(size, 256) for size in sizes.values()], initial=0))


@lru_cache
def regions(problem: Problem, plan: Plan, needs: Needs) -> Mapping[str, int]:
    """The bytes of each array."""
    (copied, weighted, seeded, iterated), part, label = needs, plan.part(problem), 2 if problem.short_labels else 4
    n, d, k = problem.count, problem.features, problem.clusters
    most, averaged = (problem.candidates, problem.averaged) if seeded else (k, k)
    sizes = {
        "data": copied * n * d * problem.dtype.itemsize,
        "weights": weighted * 4 * n,
        "stretches": problem.cosine * 4 * n,
        "labels": label * n,
        "before": iterated * label * n,
        # In turn: partial statistics, shortlists with the list of points to screen, and the merging's queues.
        "scratch": max(_PART_BYTES * summary_slices(problem) * d, 16 * part * plan.screens),
        "winners": 8 * max(most, problem.slots),
        "offset": 8 * d,
        "origin": 4 * d,
        "summary": 8 * SUMMARY_VALUES * d,
        "centres": 4 * max(k, problem.batch) * d,
        "totals": iterated * max(problem.digit_bytes, with_clusters(problem, averaged).digit_bytes),
        "scales": 4 * (d + 1),
        "masses": 4 * most,
        "shifts": 4 * averaged,
        "progress": 12,
        "rounding": 20,
        "conclusion": sizeof(Conclusion),
        "inertias": 8 * pass_blocks(problem) * (MOST_ROUNDS if seeded else 1),
    }
    if seeded:
        sizes["totals"] = max(sizes["totals"], 2 * most * problem.pitch * plan.screens)  # also the candidates' copies
        sizes |= {
            # In turn: the clusters' sketches, and a pass's workspace with its merges.
            "sketches": 16 * most,
            "seed": 4,
            "queued": 4 * MOST_QUEUES * plan.screens,
            "drawn": 4 * most,
            "counts": 4 * (MOST_PASSES + 3),
            "ranges": 8 * n * has_ranges(problem, plan),
        }
    if plan.screens:
        padded = plan.padded(problem)
        sizes |= {"half_points": 2 * part * problem.pitch, "point_norms": 4 * part}
        sizes |= {"half_centres": 2 * padded * problem.pitch, "centre_norms": 4 * padded}
    if iterated and plan.skips:
        sizes |= {"leads": 2 * n, "drift": 12}
    if seeded:
        home = home_of_candidates(problem, plan)
        sizes[home] = max(sizes.get(home, 0), 4 * most * d)
    return sizes


class Arena:
    """Named regions of one block in the current context. All copies are ordered on `stream`."""

    def __init__(self, sizes: Mapping[str, int], stream: Stream) -> None:
        *starts, self.nbytes = starts_of(sizes)
        try:
            self._address = self._allocate(stream)
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"The GPU is out of memory: {self.nbytes / 1e9:.3g} GB was asked for and "
                f"{context.free_memory() / 1e9:.3g} GB is free. KMeans holds all the points at once. Fit a sample of "
                "them and predict the rest in parts, use a 16-bit type, or free other arrays."
            ) from None
        self._starts, self.sizes, self._stream = dict(zip(sizes, starts, strict=True)), sizes, stream

    def __getitem__(self, name: str) -> int:
        return self._address + self._starts[name]

    def fill(self, name: str, word: int = 0) -> None:
        driver.call("cuMemsetD32Async", self[name], word, ceil_div(self.sizes[name], 4), self._stream.handle)

    def write(self, name: str, values: Any, dtype: DTypeLike) -> None:
        """The driver has staged ordinary memory by the time that this returns. Pinned memory must stay as it is."""
        dense = np.ascontiguousarray(values, dtype)
        assert dense.nbytes <= self.sizes[name]
        driver.call("cuMemcpyHtoDAsync", self[name], dense.ctypes.data, dense.nbytes, self._stream.handle)

    def read(self, name: str, dtype: DTypeLike, *shape: int, aside: bool = False) -> NDArray[Any]:
        values = np.empty(shape, dtype)
        self.read_into(name, values.ctypes.data, values.nbytes, aside)
        return values

    def read_into(self, name: str, address: int, nbytes: int, aside: bool = False) -> None:
        """A read `aside` goes past the work that was queued after the last `mark`."""
        assert nbytes <= self.sizes[name]
        stream = _side_stream(context.current_id()) if aside else self._stream
        driver.call("cuMemcpyDtoHAsync", address, self[name], nbytes, stream.handle)
        stream.synchronize()

    def mark(self) -> None:
        _side_stream(context.current_id()).wait_for(self._stream)

    def _allocate(self, stream: Stream) -> int:
        """From the pool if it would keep the block, as the driver takes longer than many iterations of a small fit."""
        index = context.current_index()
        pool = memory_pool(index) if self.nbytes <= gpus()[index].memory // _POOLED_SHARE else None
        if pool:
            address = int(driver.call("cuMemAllocFromPoolAsync", self.nbytes, pool, stream.handle))
        else:
            address = int(driver.call("cuMemAlloc", self.nbytes))
        weakref.finalize(self, _free, address, context.current_handle(), bool(pool))
        return address


@cache
def _side_stream(context_id: int | None) -> Stream:
    return new_stream()


def _free(address: int, handle: int, pooled: bool) -> None:
    with suppress(CudaError), context.using(handle):
        context.synchronize()
        driver.call(*(("cuMemFreeAsync", address, 0) if pooled else ("cuMemFree", address)))

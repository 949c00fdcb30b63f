"""The driver's stream-ordered memory pool, which allocates and frees in microseconds."""

import ctypes
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Any

from gpulab.cuda import context, driver
from gpulab.cuda.devices import attribute, gpus
from gpulab.cuda.memory import Buffer
from gpulab.cuda.prototypes import CU, CUmemPoolProps
from gpulab.errors import CudaError

_LARGEST_POOLED = 2**25
_MOST_PENDING, _MOST_PENDING_BYTES = 16, 2**26

_pending: defaultdict[int, deque[tuple[int, int]]] = defaultdict(deque)


@cache
def memory_pool(index: int) -> Any:
    """A pool of our own, so that keeping memory between calls changes no other library's allocator."""
    if not attribute(index, "MEMORY_POOLS_SUPPORTED"):
        return None
    properties = CUmemPoolProps(CU["MEM_ALLOCATION_TYPE_PINNED"], location=(CU["MEM_LOCATION_TYPE_DEVICE"], index))
    pool = driver.call("cuMemPoolCreate", ctypes.byref(properties))
    kept = ctypes.c_uint64(gpus()[index].memory // 32)
    driver.call("cuMemPoolSetAttribute", pool, CU["MEMPOOL_ATTR_RELEASE_THRESHOLD"], ctypes.byref(kept))
    return pool


def pooled(nbytes: int) -> "Buffer | _Pooled":
    """Memory of the current context, ready on its default stream, which any stream may use and any thread let go of."""
    pool = memory_pool(context.current_index()) if nbytes <= _LARGEST_POOLED else None
    return Buffer(nbytes) if pool is None else _Pooled(pool, nbytes)


class _Pooled:
    def __init__(self, pool: int, nbytes: int) -> None:
        self.pointer: int = driver.call("cuMemAllocFromPoolAsync", nbytes, pool, 0)
        weakref.finalize(self, _release, context.current_handle(), self.pointer, nbytes).atexit = False  # type: ignore[misc]


def _release(handle: int, pointer: int, nbytes: int) -> None:
    """Like cuMemFree, this waits for every stream before memory is reused. It does so once for many blocks."""
    pending = _pending[handle]
    pending.append((pointer, nbytes))
    if len(pending) < _MOST_PENDING and sum(map(itemgetter(1), pending.copy())) < _MOST_PENDING_BYTES:
        return
    blocks = []
    with suppress(IndexError):  # Another thread may be taking some.
        while True:
            blocks.append(pending.popleft())
    with suppress(CudaError), context.using(handle):
        context.synchronize()
        for address, _ in blocks:
            driver.call("cuMemFreeAsync", address, 0)

"""The driver's stream-ordered memory pool, which allocates and frees in microseconds, and GPUArrays' memory from it."""

import ctypes
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Any, NoReturn

from gpulab.cuda import context, driver
from gpulab.cuda.devices import attribute, gpus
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


class Allocation(int):
    """An address that owns its memory, and stands in for PyCUDA's DeviceAllocation. Any thread may let go of it."""

    owner: "_Owner"
    free: Callable[[], object]

    @property
    def gpudata(self) -> int:
        """How PyCUDA's launches recognize an address."""
        return int(self)


class _Owner:
    """What a finalizer can watch, which an int is not."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("Device memory cannot be pickled. Use the array's .get() or .copy().")


def allocation(nbytes: int) -> Allocation:
    """Memory of the current context, which is ready on its default stream and which any stream may use."""
    pool = memory_pool(context.current_index()) if nbytes <= _LARGEST_POOLED else None
    pointer = driver.call("cuMemAllocFromPoolAsync", nbytes, pool, 0) if pool else driver.call("cuMemAlloc", nbytes)
    made = Allocation(pointer)
    made.owner = _Owner()
    finalizer: Any = weakref.finalize(made.owner, _free, context.current_handle(), pointer, nbytes, bool(pool))
    made.free, finalizer.atexit = finalizer, False
    return made


def _free(handle: int, pointer: int, nbytes: int, pooled: bool) -> None:
    """cuMemFree waits for every stream. So does this before pooled memory is reused, but once for many blocks."""
    pending = _pending[handle]
    if pooled:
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
        if not pooled:
            driver.call("cuMemFree", pointer)

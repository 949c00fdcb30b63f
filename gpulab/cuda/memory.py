"""Memory from the driver, directly or through its stream-ordered pool, which allocates and frees in microseconds."""

import ctypes
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from operator import itemgetter
from typing import Any, NoReturn

from gpulab.cuda import context, driver
from gpulab.cuda.devices import attribute, gpus
from gpulab.cuda.events import Event, can_order_every_stream
from gpulab.cuda.graphs import relaxed_capture
from gpulab.cuda.prototypes import CU, CUmemPoolProps
from gpulab.errors import CudaError

_LARGEST_POOLED = 2**25
_MOST_PENDING, _MOST_PENDING_BYTES = 16, 2**26

_pending: defaultdict[int, deque[tuple[int, int]]] = defaultdict(deque)
_spare: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))


class Buffer:
    """Bytes in the current context, freed with this object. `pinned` ones are the host's, which the GPU can reach.

    It needs no PyCUDA, and any thread may let go of it.
    """

    def __init__(self, nbytes: int, *, pinned: bool = False) -> None:
        self.nbytes = nbytes
        if pinned:
            self.pointer: int = driver.call("cuMemHostAlloc", max(nbytes, 1), CU["MEMHOSTALLOC_DEVICEMAP"])
        else:
            self.pointer = driver.call("cuMemAlloc", max(nbytes, 1))
        weakref.finalize(self, driver.release, "cuMemFreeHost" if pinned else "cuMemFree", self.pointer)


def copy(target: int, source: int, nbytes: int) -> None:
    """Between any two addresses, of the host or a GPU, on the default stream."""
    driver.call("cuMemcpy", target, source, nbytes)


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

    held: tuple[int, int, bool] | None = None
    """Its context, its size and whether it is the pool's, until it is freed."""
    give_back: Callable[[], None] | None = None
    """In place of that, where it is a private pool's."""

    @property
    def gpudata(self) -> int:
        """How PyCUDA's launches recognize an address."""
        return int(self)

    def free(self) -> None:
        held, self.held = self.held, None
        give_back, self.give_back = self.give_back, None
        if give_back:
            give_back()
        elif held and (private := _private.get()):
            private.keep(int(self), held)
        elif held:
            _free(int(self), *held)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():
            self.free()

    def __reduce__(self) -> NoReturn:
        raise TypeError("Device memory cannot be pickled. Use the array's .get() or .copy().")


class PrivatePool:
    """Memory for the results of one graph's calls. A block is reused within the graph, and freed only with it."""

    def __init__(self) -> None:
        self._spare: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._kept: list[Allocation] = []

    def allocation(self, nbytes: int) -> Allocation:
        spare = self._spare[nbytes]
        with relaxed_capture():
            buffer = spare.pop() if spare else Buffer(nbytes)
        made = Allocation(buffer.pointer)
        made.give_back = partial(spare.append, buffer)
        return made

    def keep(self, pointer: int, held: tuple[int, int, bool]) -> None:
        """Take over older memory that is let go of during the capture, since the graph may read it."""
        self._kept.append(Allocation(pointer))
        self._kept[-1].held = held


_private: ContextVar[PrivatePool | None] = ContextVar("private pool", default=None)


@contextmanager
def private_pool() -> Iterator[PrivatePool]:
    """Serve this thread's allocations from a new pool, while a graph is captured."""
    token = _private.set(pool := PrivatePool())
    try:
        yield pool
    finally:
        _private.reset(token)


def allocation(nbytes: int) -> Allocation:
    """Memory of the current context, which is ready on its default stream and which any stream may use."""
    if private := _private.get():
        return private.allocation(nbytes)
    handle = context.current_handle()
    try:
        pointer, pooled = _spare[handle][nbytes].pop(), True
    except IndexError:
        pool = memory_pool(context.current_index()) if nbytes <= _LARGEST_POOLED else None
        pointer = driver.call("cuMemAllocFromPoolAsync", nbytes, pool, 0) if pool else driver.call("cuMemAlloc", nbytes)
        pooled = bool(pool)
    made = Allocation(pointer)
    made.held = handle, nbytes, pooled
    return made


def _free(pointer: int, handle: int, nbytes: int, pooled: bool) -> None:
    """cuMemFree waits for every stream. Before pooled memory is reused, the default stream does, once for many."""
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
        if pooled and can_order_every_stream():
            Event().record_after_every_stream()
        else:
            context.synchronize()
        # They serve the next results of their size. What is left of the last lot goes back to the pool.
        spare: defaultdict[int, list[int]] = defaultdict(list)
        for address, size in blocks:
            spare[size].append(address)
        unused, _spare[handle] = _spare[handle], spare
        for addresses in list(unused.values()):
            with suppress(IndexError):
                while True:
                    driver.call("cuMemFreeAsync", addresses.pop(), 0)
        if not pooled:
            driver.call("cuMemFree", pointer)

"""Temporary device memory for the launches of one call, safe across streams, threads and graphs."""

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from gpulab.cuda import driver
from gpulab.cuda.devices import gpus
from gpulab.cuda.graphs import relaxed_capture
from gpulab.cuda.memory import memory_pool
from gpulab.cuda.prototypes import CU
from gpulab.cuda.streams import Stream

_MOST_STREAMS = 8
_Answer = ctypes.c_uint64 * 1


def with_scratch(index: int, size: int, stream: Stream, work: Callable[[int, Stream], None]) -> "StreamMemory | None":
    """Call `work(address, stream)` with `size` bytes on GPU `index`, for its launches on `stream` alone.

    If those are the stream's own, it returns their keeper.
    """
    # The default stream cannot be captured, which spares the commonest call a question.
    handle, answer = ctypes.c_void_p(stream.handle), _Answer()
    if stream.handle and (driver.unchecked("cuStreamIsCapturing")(handle, answer) or answer[0]):
        _, number, graph = driver.call("cuStreamGetCaptureInfo", stream.handle, None, None)
        work(_graph_memory((int(number), stream.handle), graph, size), stream)
        return None
    if status := driver.unchecked("cuStreamGetId")(handle, answer):
        raise driver.failure(status, "cuStreamGetId")
    kept = _kept.get(key := (index, answer[0]))
    if kept is None and len(_kept) < _MOST_STREAMS:
        kept = _kept.setdefault(key, StreamMemory(index))
    if kept and size <= kept.most:
        with kept.lock:
            work(kept.reserve(size, stream), stream)
        return kept
    _release_finished()
    pool = memory_pool(index)
    if pool is None:
        address = driver.call("cuMemAlloc", size)
    else:
        address = driver.call("cuMemAllocFromPoolAsync", size, pool, stream.handle)
    try:
        work(int(address), stream)
    finally:
        if pool is None:
            driver.release("cuStreamSynchronize", stream.handle)
            driver.release("cuMemFree", address)
        else:
            driver.release("cuMemFreeAsync", address, stream.handle)
    return None


class StreamMemory:
    """What one stream keeps between calls, since borrowing from the pool takes as long as a launch."""

    def __init__(self, index: int) -> None:
        self.lock, self._pool = threading.Lock(), memory_pool(index)
        self.most = gpus()[index].memory // (32 * _MOST_STREAMS) if self._pool else 0
        self.address = self.size = 0

    def reserve(self, size: int, stream: Stream) -> int:
        """The address of `size` bytes. Hold `lock` from before this until the launches have been made."""
        if _held:
            _release_finished()
        if size <= self.size:
            return self.address
        old, self.address, self.size = self.address, 0, 0
        if old:
            driver.call("cuMemFreeAsync", old, stream.handle)
        self.address, self.size = int(driver.call("cuMemAllocFromPoolAsync", size, self._pool, stream.handle)), size
        return self.address


_kept: dict[tuple[int, int], StreamMemory] = {}
"""By GPU and by the stream's number, which unlike its handle is never reused."""


@dataclass
class _GraphMemory:
    """Memory that lives as long as a graph. Allocation nodes would do too, but they stall dependent launches."""

    capture: tuple[int, int]
    address: int
    size: int
    # The driver reports the graph's end from a thread that may neither call CUDA nor wait for Python,
    # so it posts this semaphore and a later call frees the memory.
    ended: Any = field(default_factory=lambda: (ctypes.c_long * 8)())


_held: list[_GraphMemory] = []
_lock = threading.Lock()
_libc = cache(lambda: ctypes.CDLL(None))


def _graph_memory(capture: tuple[int, int], graph: Any, size: int) -> int:
    with _lock:
        for memory in _held:
            if memory.capture == capture and memory.size >= size:
                return memory.address
    _release_finished()
    with relaxed_capture():
        memory = _GraphMemory(capture, int(driver.call("cuMemAlloc", size)), size)
    _libc().sem_init(memory.ended, 0, 0)
    post, flags = ctypes.cast(_libc().sem_post, ctypes.c_void_p), CU["USER_OBJECT_NO_DESTRUCTOR_SYNC"]
    token = driver.call("cuUserObjectCreate", ctypes.addressof(memory.ended), post, 1, flags)
    driver.call("cuGraphRetainUserObject", graph, token, 1, CU["GRAPH_USER_OBJECT_MOVE"])
    with _lock:
        _held.append(memory)
    return memory.address


def _release_finished() -> None:
    with _lock:
        for memory in [memory for memory in _held if _libc().sem_trywait(memory.ended) == 0]:
            _held.remove(memory)
            with relaxed_capture():
                driver.release("cuMemFree", memory.address)

"""CUPTI's activity records, read into plain tuples.

Each structure below is the head of one in cupti_activity.h. New versions of a record add fields at its end only, so
one head serves CUDA 12 and 13. The names are the header's, and a test holds the offsets against it.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from functools import lru_cache
from typing import Any, NamedTuple

MEMCPY, MEMSET, DRIVER, RUNTIME, KERNEL = 1, 2, 4, 5, 10  # CUpti_ActivityKind; the last is CONCURRENT_KERNEL.
MEMORY = 49  # MEMORY2
ALLOCATION = 1  # CUpti_ActivityMemoryOperationType
ON_DEVICE = (3, 4, 5)  # CUpti_ActivityMemoryKind: device, array and managed.

UPLOAD, DOWNLOAD = "host to device", "device to host"
_DIRECTIONS = {1: UPLOAD, 2: DOWNLOAD, 3: UPLOAD, 4: DOWNLOAD, 9: "host to host"}  # CUpti_ActivityMemcpyKind
_PAGEABLE = 1  # CUpti_ActivityMemoryKind


class Op(NamedTuple):
    """Something that the GPU did."""

    kind: str
    """"kernel", "copy" or "memset"."""
    name: str
    """A kernel's name, or a copy's direction."""
    start: float
    end: float
    call: int = 0
    """The id of the call that queued it."""
    stream: int = 0
    device: int = 0
    nbytes: int = 0
    pageable: bool = False
    blocks: int = 0
    threads: int = 0
    """Per block."""
    ranges: tuple[str, ...] = ()
    """The host's ranges around its launch, outermost first, as PyTorch's profiler names them."""
    operator: str = ""
    """Such as "aten::addmm". Like the fields below, it is empty where unknown."""
    module: str = ""
    """The layer that launched it. Backward work has the layer and the line of its forward work."""
    line: str = ""
    shapes: str = ""
    """Of the innermost operator's inputs, such as "[[64, 128], [128, 32]]"."""
    registers: int = 0
    shared: int = 0
    """Bytes per block."""
    local: int = 0
    """Bytes per thread. Many drivers leave it 0 in a record."""

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def is_transfer(self) -> bool:
        return self.kind == "copy" and self.name in (UPLOAD, DOWNLOAD)

    @property
    def is_bulk(self) -> bool:
        """Whether it is a transfer whose time depends more on its bytes than on its latency."""
        return self.is_transfer and self.nbytes >= 2**16


class Call(NamedTuple):
    """A call of the CUDA driver or runtime, on the host."""

    name: str
    start: float
    end: float
    id: int = 0
    thread: int = 0
    line: str = ""
    """The user's line of Python that led to it, where known."""
    lead: float = 0.0
    """For a copy, how long the library had been at work on that line before it made this call."""
    ranges: tuple[str, ...] = ()
    """The host's ranges around it, outermost first."""
    statement: int = 0
    """Calls with the same number, unless it is 0, come from one execution of one of the user's lines."""
    invocation: int = 0
    """Likewise, from one call of one of PyTorch's operators."""

    @property
    def seconds(self) -> float:
        return self.end - self.start


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class KernelRecord(ctypes.Structure):
    _fields_ = (
        ("kind", c_uint32),
        *_fields(c_uint8, "cacheConfig sharedMemoryConfig"),
        ("registersPerThread", c_uint16),
        *_fields(c_uint32, "partitionedGlobalCacheRequested partitionedGlobalCacheExecuted"),
        *_fields(c_uint64, "start end completed"),
        *_fields(c_uint32, "deviceId contextId streamId"),
        *_fields(c_int32, "gridX gridY gridZ blockX blockY blockZ staticSharedMemory dynamicSharedMemory"),
        *_fields(c_uint32, "localMemoryPerThread localMemoryTotal correlationId"),
        ("gridId", c_int64),
        ("name", c_char_p),
    )


class MemcpyRecord(ctypes.Structure):
    _fields_ = (
        ("kind", c_uint32),
        *_fields(c_uint8, "copyKind srcKind dstKind flags"),
        *_fields(c_uint64, "bytes start end"),
        *_fields(c_uint32, "deviceId contextId streamId correlationId"),
    )


class MemsetRecord(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint32, "kind value"),
        *_fields(c_uint64, "bytes start end"),
        *_fields(c_uint32, "deviceId contextId streamId correlationId"),
    )


class ApiRecord(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint32, "kind cbid"),
        *_fields(c_uint64, "start end"),
        *_fields(c_uint32, "processId threadId correlationId"),
    )


class MemoryRecord(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint32, "kind memoryOperationType memoryKind correlationId"),
        *_fields(c_uint64, "address bytes timestamp"),
    )


def read(address: int, seconds: Callable[[int], float], api_name: Callable[[int, int], str]) -> Op | Call | None:
    """The record at an address, or None if it is unfinished or of another kind. `seconds` converts a timestamp."""
    kind = c_uint32.from_address(address).value
    if kind not in LAYOUTS or kind == MEMORY:
        return None
    record = LAYOUTS[kind].from_address(address)
    if not 0 < record.start <= record.end:
        return None
    times = seconds(record.start), seconds(record.end)
    if kind in (DRIVER, RUNTIME):
        return Call(api_name(kind, record.cbid), *times, record.correlationId, record.threadId)
    return op_of(record, (record.name or b"unnamed") if kind == KERNEL else b"", *times)


def op_of(record: Any, symbol: bytes, start: float, end: float) -> Op:
    """A kernel's record points to its symbol, which only the process that made it can read."""
    kind, times, place = record.kind, (start, end), (record.correlationId, record.streamId, record.deviceId)
    if kind == KERNEL:
        blocks, threads = record.gridX * record.gridY * record.gridZ, record.blockX * record.blockY * record.blockZ
        shared = record.staticSharedMemory + record.dynamicSharedMemory
        held = {"registers": record.registersPerThread, "shared": shared, "local": record.localMemoryPerThread}
        return Op("kernel", demangle(symbol), *times, *place, 0, False, blocks, threads, **held)
    if kind == MEMSET:
        return Op("memset", "memset", *times, *place, record.bytes)
    direction = _DIRECTIONS.get(record.copyKind, "device to device")
    return Op("copy", direction, *times, *place, record.bytes, _PAGEABLE in (record.srcKind, record.dstKind))


LAYOUTS: dict[int, Any] = {
    KERNEL: KernelRecord,
    MEMCPY: MemcpyRecord,
    MEMSET: MemsetRecord,
    DRIVER: ApiRecord,
    RUNTIME: ApiRecord,
    MEMORY: MemoryRecord,
}


@lru_cache(maxsize=4096)
def demangle(symbol: bytes) -> str:
    """A C++ symbol as source text. Any other name comes back as it is."""
    readable = None
    if symbol.startswith(b"_Z"):
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        function.restype = c_char_p
        readable = function(symbol, None, None, ctypes.byref(ctypes.c_int()))
    return (readable or symbol).decode(errors="replace")

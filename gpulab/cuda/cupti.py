"""CUPTI, NVIDIA's tracer: attaching it, collecting its records and detaching it again.

The library is called directly. That way it is the very copy that PyTorch or JAX has loaded, and records stay raw
bytes, in a fixed number of buffers, until the traced call is over.
"""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from importlib import import_module
from typing import Any

from gpulab.cuda import activity
from gpulab.cuda.activity import Call, Op
from gpulab.errors import TracingError

BUFFER_BYTES = 2**19
MOST_BUFFERS = 64

_FORCED = 1  # CUPTI_ACTIVITY_FLAG_FLUSH_FORCED
_MULTIPLE_SUBSCRIBERS = 39
_DOMAINS = {activity.DRIVER: 1, activity.RUNTIME: 2}  # CUpti_CallbackDomain
_MOST_FUNCTIONS = 1000  # In either domain.
_QUERY = re.compile(r"Get|PeekAt|IsCapturing|SetDevice|Current|FuncSet")
_OTHER_PROFILER = "Another profiler, such as Nsight or torch.profiler, holds CUPTI. Run without it."

_attached = threading.Lock()
_buffers: dict[int, Any] = {}
_free: list[int] = []
_filled: list[tuple[int, int]] = []


def _lend_buffer(buffer: Any, size: Any, most_records: Any) -> None:
    if not _free and len(_buffers) < MOST_BUFFERS:
        memory = (c_uint64 * (BUFFER_BYTES // 8))()
        _buffers[ctypes.addressof(memory)] = memory
        _free.append(ctypes.addressof(memory))
    # Without a buffer, CUPTI drops records and counts them.
    buffer[0], size[0] = (_free.pop(), BUFFER_BYTES) if _free else (None, 0)
    most_records[0] = 0


def _take_buffer(context: int, stream: int, buffer: int, size: int, used: int) -> None:
    if buffer in _buffers:
        _filled.append((buffer, used))


# CUPTI keeps these addresses, so they live as long as the process.
_LEND = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(_lend_buffer)
_TAKE = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(_take_buffer)
_IGNORE = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)(lambda *_: None)


@contextmanager
def attached(wait: Callable[[], None], *, calls: bool) -> Iterator[None]:
    """Record the GPU's work, and with `calls` the host's calls of CUDA too. `wait` must leave the GPU idle."""
    kinds = [activity.KERNEL, activity.MEMCPY, activity.MEMSET, *(_DOMAINS if calls else ())]
    if os.environ.get("GPULAB_TRACE") == "0":
        raise TracingError("GPULAB_TRACE=0 turns tracing off.")
    if not _attached.acquire(blocking=False):
        raise TracingError("gpulab is already tracing another call. Time one thing at a time.")
    try:
        wait()
        with _subscribed() as alone:
            _call("cuptiActivityRegisterCallbacks", _LEND, _TAKE)
            try:
                for kind in kinds:
                    _call("cuptiActivityEnable", kind)
                if calls and alone:
                    _mute_queries()
                yield
            finally:
                _stop(kinds, wait)
    finally:
        _attached.release()


@contextmanager
def _subscribed() -> Iterator[bool]:
    """Be CUPTI's one subscriber, if that can be, and then detach it afterwards: while attached it slows launches."""
    torch, handle = sys.modules.get("torch"), c_void_p()
    if torch and torch.autograd._profiler_enabled():
        raise TracingError(_OTHER_PROFILER)
    status = _library().cuptiSubscribe(byref(handle), _IGNORE, None)
    # torch.profiler stays subscribed after its first use. It can be borrowed from, but must not be detached.
    if status == _MULTIPLE_SUBSCRIBERS and torch:
        yield False
        return
    _check(status, "cuptiSubscribe")
    try:
        yield True
    finally:
        _library().cuptiUnsubscribe(handle)
        _library().cuptiFinalize()


def _mute_queries() -> None:
    """PyTorch and CuPy ask for the current device a dozen times per launch, and each record costs time and room."""
    for kind, switch in ((activity.DRIVER, "Driver"), (activity.RUNTIME, "Runtime")):
        for number in _queries(kind):
            getattr(_library(), f"cuptiActivityEnable{switch}Api")(number, 0)


@cache
def _queries(kind: int) -> list[int]:
    return [number for number in range(1, _MOST_FUNCTIONS) if _QUERY.search(_api_name(kind, number))]


def _stop(kinds: list[int], wait: Callable[[], None]) -> None:
    try:
        wait()
    finally:
        for kind in kinds:
            _library().cuptiActivityDisable(kind)
        _library().cuptiActivityFlushAll(_FORCED)
        while _filled:
            _free.append(_filled.pop()[0])
        while _free:
            del _buffers[_free.pop()]


def timestamp() -> int:
    """CUPTI's clock. It counts nanoseconds, unless torch.profiler has swapped in the CPU's cycle counter."""
    now = c_uint64()
    _call("cuptiGetTimestamp", byref(now))
    return now.value


def collect(seconds: Callable[[int], float]) -> tuple[list[Op | Call], int]:
    """The records since the last collection, and how many more were dropped. The GPU must be idle."""
    _call("cuptiActivityFlushAll", _FORCED)
    records, advance = [], _library().cuptiActivityGetNextRecord
    while _filled:
        buffer, used = _filled.pop()
        record = c_void_p()
        arguments = c_void_p(buffer), c_size_t(used), byref(record)
        while used and not advance(*arguments):
            if parsed := activity.read(record.value or 0, seconds, _api_name):
                records.append(parsed)
        _free.append(buffer)
    dropped = c_size_t()
    _call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped))
    return records, dropped.value


@cache
def _api_name(kind: int, number: int) -> str:
    name = c_char_p()
    _library().cuptiGetCallbackName(_DOMAINS[kind], number, byref(name))
    return re.sub(r"(_v\d+|_pt[sd][zs])+$", "", (name.value or b"unknown").decode())


def _call(name: str, *args: Any) -> None:
    _check(getattr(_library(), name)(*args), name)


def _check(status: int, action: str) -> None:
    if status == _MULTIPLE_SUBSCRIBERS:
        raise TracingError(_OTHER_PROFILER)
    if status:
        text = c_char_p()
        _library().cuptiGetResultString(status, byref(text))
        reason = (text.value or b"an unknown error").decode()
        raise TracingError(f"{action} failed with {reason}. Check that CUPTI's version suits the driver and the GPU.")


@cache
def _library() -> ctypes.CDLL:
    try:
        found = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cupti")
    except (ImportError, RuntimeError, ValueError):
        raise TracingError(
            "CUPTI was not found. Install conda-forge's cuda-cupti, or PyPI's nvidia-cuda-cupti (CUDA 13) or "
            "nvidia-cuda-cupti-cu12, and a current cuda-pathfinder."
        ) from None
    return ctypes.CDLL(found.abs_path)

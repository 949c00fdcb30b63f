"""CUPTI, NVIDIA's tracer: attaching it, collecting its records and detaching it again.

The library is called directly. That way it is the very copy that PyTorch or JAX has loaded, and records stay raw
bytes, in a fixed number of buffers, until the traced call is over.
"""

import ctypes
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from gpulab.cuda import activity, libraries, spool
from gpulab.cuda.activity import Call, Op
from gpulab.cuda.cupti_buffers import buffers
from gpulab.errors import TracingError

MOST_BUFFERS = 64
MOST_DETACHMENTS = 500

_FORCED = 1  # CUPTI_ACTIVITY_FLAG_FLUSH_FORCED
_MULTIPLE_SUBSCRIBERS = 39
_DOMAINS = {activity.DRIVER: 1, activity.RUNTIME: 2}  # CUpti_CallbackDomain
_SWITCHES = {activity.DRIVER: "cuptiActivityEnableDriverApi", activity.RUNTIME: "cuptiActivityEnableRuntimeApi"}
_MOST_FUNCTIONS = 1000  # In either domain.
_QUERY = re.compile(r"Get|PeekAt|IsCapturing|SetDevice|Current|FuncSet|Occupancy|CallConfiguration")
_OTHER_PROFILER = "Another profiler, such as Nsight or torch.profiler, holds CUPTI. Run without it."

# By cuptiGetVersion. CUDA 12.5 first lets single functions be left out. Before 12.6, attaching after a detach can
# crash a process that has CUDA graphs. 13.0 before its first update can deadlock when kernel records are disabled.
_CAN_MUTE, _CAN_DETACH, _CANNOT_DISABLE = 23, 24, 130000

_IGNORE = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)(lambda *_: None)
_attached, _detachments = threading.Lock(), count()


@contextmanager
def attached(
    wait: Callable[[], None], *, calls: bool, folder: Path | None = None, threaded: bool = False
) -> Iterator[None]:
    """Record the GPU's work, and with `calls` the host's calls of CUDA too. `wait` must leave the GPU idle.

    With a `folder`, the records are written there as they come, and not kept for `collect`. `threaded` says
    that other threads may be calling CUDA.
    """
    _check_allowed()
    if not _attached.acquire(blocking=False):
        raise TracingError("gpulab is already tracing another call. Time one thing at a time.")
    try:
        wait()
        detach = _may_detach(threaded)
        with _subscribed(detach, c_void_p(), _IGNORE) as alone:  # No callback is enabled.
            sink = spool.spool().begin(folder, _library()) if folder else buffers(MOST_BUFFERS)
            _call("cuptiActivityRegisterCallbacks", sink.lend, sink.take)
            kinds = [activity.KERNEL, activity.MEMCPY, activity.MEMSET, *[activity.MEMORY] * bool(folder)]
            kinds += _DOMAINS if calls else ()
            try:
                for kind in kinds:
                    _call("cuptiActivityEnable", kind)
                if calls and alone and _version() >= _CAN_MUTE:
                    _mute_queries()
                yield
            finally:
                _stop(kinds, wait)
    finally:
        _attached.release()


@contextmanager
def calling_back(callback: Any, domain: int, numbers: Iterable[int], wait: Callable[[], None]) -> Iterator[None]:
    """Have `callback` called around these functions of CUDA. No other thread may be calling CUDA."""
    handle = c_void_p()
    wait()
    with _attached, _subscribed(_may_detach(False), handle, callback) as alone:
        if not alone:
            raise TracingError("torch.profiler has been used in this process, and keeps CUPTI. Restart Python.")
        try:
            for number in numbers:
                _call("cuptiEnableCallback", 1, handle, domain, number)
            yield
        finally:
            wait()


def injection(folder: Path, wanted: Callable[[str], bool]) -> bytes:
    """The library that writes to `folder` what a program does, when CUDA_INJECTION64_PATH names it."""
    _check_allowed()
    loaded = [(f"libcupti.so.{major}", os.RTLD_LAZY | os.RTLD_NOLOAD) for major in libraries.usable_majors()]
    ours = str(libraries.folder_of(_library()) / Path(_library()._name).name), os.RTLD_LAZY
    steps = [("cuptiActivityEnable", kind, 0) for kind in (activity.MEMCPY, activity.MEMSET, activity.MEMORY)]
    return spool.injection(folder, [*loaded, ours], steps + _switches(wanted))


def _switches(wanted: Callable[[str], bool]) -> list[tuple[str, int, int]]:
    """Asking for single functions costs less than muting the others, but yields nothing once CUDA has started."""
    functions = ((kind, number) for kind in _SWITCHES for number in range(1, _MOST_FUNCTIONS))
    return [(_SWITCHES[kind], number, 1) for kind, number in functions if wanted(api_name(kind, number))]


def describe_failure(status: int) -> str:
    """Why CUPTI did not start in another process, where -1 says that it did not load."""
    try:
        _check(status, "Loading CUPTI" if status < 0 else "cuptiActivityEnable")
    except TracingError as error:
        return str(error)
    return ""


def _check_allowed() -> None:
    if os.environ.get("GPULAB_TRACE") == "0":
        raise TracingError("GPULAB_TRACE=0 turns tracing off.")


@contextmanager
def _subscribed(detach: bool, handle: c_void_p, callback: Any) -> Iterator[bool]:
    """Be CUPTI's one subscriber, if that can be, and `detach` it afterwards: while attached it slows launches."""
    torch = sys.modules.get("torch")
    if torch and torch.autograd._profiler_enabled():
        raise TracingError(_OTHER_PROFILER)
    status = _library().cuptiSubscribe(byref(handle), callback, None)
    # torch.profiler stays subscribed after its first use. It can be borrowed from, but must not be detached.
    if status == _MULTIPLE_SUBSCRIBERS and torch and _version() != _CANNOT_DISABLE:
        yield False
        return
    _check(status, "cuptiSubscribe")
    try:
        yield True
    finally:
        _library().cuptiUnsubscribe(handle)
        if detach:
            _library().cuptiFinalize()


def _may_detach(threaded: bool) -> bool:
    """Detaching can crash a thread that is inside CUDA, and the next attachment takes 0.6 MB of GPU memory for good."""
    if _version() == _CANNOT_DISABLE:  # Nothing else ends its kernel records.
        return True
    return _version() >= _CAN_DETACH and not threaded and next(_detachments) < MOST_DETACHMENTS


def _mute_queries() -> None:
    """PyTorch and CuPy ask for the current device a dozen times per launch, and each record costs time and room."""
    for kind, switch in _SWITCHES.items():
        for number in _queries(kind):
            getattr(_library(), switch)(number, 0)


@cache
def _queries(kind: int) -> list[int]:
    return [number for number in range(1, _MOST_FUNCTIONS) if _QUERY.search(api_name(kind, number))]


def _stop(kinds: list[int], wait: Callable[[], None]) -> None:
    try:
        wait()
    finally:
        for kind in kinds:
            if kind != activity.KERNEL or _version() != _CANNOT_DISABLE:  # Detaching ends it all the same.
                _library().cuptiActivityDisable(kind)
        discard()


def discard() -> None:
    """Drop the records since the last collection, unread."""
    _library().cuptiActivityFlushAll(_FORCED)
    deque(buffers(MOST_BUFFERS).filled(), maxlen=0)
    _library().cuptiActivityGetNumDroppedRecords(None, 0, byref(c_size_t()))


def timestamp() -> int:
    """CUPTI's clock. It counts nanoseconds, unless torch.profiler has swapped in the CPU's cycle counter."""
    now = c_uint64()
    _call("cuptiGetTimestamp", byref(now))
    return now.value


def collect(seconds: Callable[[int], float]) -> tuple[list[Op | Call], int]:
    """The records since the last collection, and how many more were dropped. The GPU must be idle."""
    _call("cuptiActivityFlushAll", _FORCED)
    records, advance, dropped = [], _reader(), c_size_t()
    _call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped))
    for buffer, used in buffers(MOST_BUFFERS).filled():
        record = c_void_p()
        arguments = c_void_p(buffer), c_size_t(used), byref(record)
        while used and not advance(*arguments):
            if parsed := activity.read(record.value or 0, seconds, api_name):
                records.append(parsed)
    return records, dropped.value


def _reader() -> Any:
    """cuptiActivityGetNextRecord, keeping the GIL. Winning it back from a busy thread for each record is slow."""
    return ctypes.PYFUNCTYPE(ctypes.c_int, c_void_p, c_size_t, c_void_p)(("cuptiActivityGetNextRecord", _library()))


@cache
def api_name(kind: int, number: int) -> str:
    name = c_char_p()
    _library().cuptiGetCallbackName(_DOMAINS[kind], number, byref(name))
    return re.sub(r"^_+|(_v\d+|_pt[sd][zs])+$", "", (name.value or b"unknown").decode())


def _call(name: str, *args: Any) -> None:
    _check(getattr(_library(), name)(*args), name)


def _check(status: int, action: str) -> None:
    if status == _MULTIPLE_SUBSCRIBERS:
        raise TracingError(_OTHER_PROFILER)
    if status:
        reason = result_name(status)
        raise TracingError(f"{action} failed with {reason}. Check that CUPTI's version suits the driver and the GPU.")


def result_name(status: int) -> str:
    text = c_char_p()
    _library().cuptiGetResultString(status, byref(text))
    return (text.value or b"an unknown error").decode()


def library() -> ctypes.CDLL:
    return _library()


def _version() -> int:
    number = c_uint32()
    _call("cuptiGetVersion", byref(number))
    return number.value


@cache
def _library() -> ctypes.CDLL:
    if library := libraries.load("cupti"):
        return library
    raise TracingError(f"No CUPTI that suits the driver was found. Run `pip install {libraries.wheel_of('cupti')}`.")

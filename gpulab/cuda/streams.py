"""Streams of any library."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from gpulab.cuda import driver
from gpulab.cuda.prototypes import CU
from gpulab.errors import InputError

_LEGACY = 1  # how __cuda_array_interface__ spells the default stream


class Stream(NamedTuple):
    """A stream's handle, its PyCUDA object where it has one, and what keeps one of our own alive."""

    handle: int = 0
    pycuda: Any = None
    owner: object = None

    def synchronize(self) -> None:
        driver.call("cuStreamSynchronize", self.handle)

    def wait_for(self, other: "Stream") -> None:
        """Hold later work on this stream until the work now queued on `other` has finished."""
        event = driver.call("cuEventCreate", CU["EVENT_DISABLE_TIMING"])
        try:
            driver.call("cuEventRecord", event, other.handle)
            driver.call("cuStreamWaitEvent", self.handle, event, 0)
        finally:
            driver.call("cuEventDestroy", event)


DEFAULT = Stream()

_default = ContextVar("default stream", default=DEFAULT)
default_stream = _default.get
"""Where work on arrays that name no stream goes."""


@contextmanager
def as_default(stream: Stream) -> Iterator[None]:
    """Let `stream` stand in for the default one, which cannot be captured."""
    token = _default.set(stream)
    try:
        yield
    finally:
        _default.reset(token)


def new_stream() -> Stream:
    """A stream in the current context that does not wait for the default one."""
    handle, owner = int(driver.call("cuStreamCreate", CU["STREAM_NON_BLOCKING"])), _Owner()
    finalizer: Any = weakref.finalize(owner, driver.release, "cuStreamDestroy", handle)
    finalizer.atexit = False  # Its context may have gone by then.
    return Stream(handle, owner=owner)


class _Owner:
    pass


def as_stream(stream: Any) -> Stream:
    """None, a handle, or a stream of PyCUDA, PyTorch, CuPy or Numba."""
    if stream is None:
        return default_stream()
    if isinstance(stream, Stream):
        return stream
    if isinstance(stream, int):
        return default_stream() if stream in (0, _LEGACY) else Stream(stream)
    if driver.has_pycuda() and isinstance(stream, driver.pycuda().Stream):
        return Stream(stream.handle, stream)
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            handle = getattr(stream, name)
            return as_stream(int(getattr(handle, "value", handle) or 0))
    raise InputError(f"stream= takes a PyCUDA, PyTorch, CuPy or Numba stream or a handle, not {type(stream).__name__}.")

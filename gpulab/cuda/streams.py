"""Streams of any library."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpulab.cuda import driver
from gpulab.cuda.prototypes import CU
from gpulab.errors import InputError

_LEGACY = 1  # how __cuda_array_interface__ spells the default stream


class Stream(NamedTuple):
    """A stream's handle, and its PyCUDA object where it has one."""

    handle: int = 0
    pycuda: Any = None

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


def new_stream() -> Stream:
    """A stream in the current context that does not wait for the default one."""
    stream = driver.pycuda().Stream(flags=1)
    return Stream(stream.handle, stream)


def as_stream(stream: Any) -> Stream:
    """None, a handle, or a stream of PyCUDA, PyTorch, CuPy or Numba."""
    if stream is None:
        return DEFAULT
    if isinstance(stream, Stream):
        return stream
    if isinstance(stream, int):
        return DEFAULT if stream == _LEGACY else Stream(stream)
    if driver.has_pycuda() and isinstance(stream, driver.pycuda().Stream):
        return Stream(stream.handle, stream)
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            handle = getattr(stream, name)
            return as_stream(int(getattr(handle, "value", handle) or 0))
    raise InputError(f"stream= takes a PyCUDA, PyTorch, CuPy or Numba stream or a handle, not {type(stream).__name__}.")


def stream_of(arrays: Sequence[Any], interfaces: Sequence[dict[str, Any] | None]) -> Stream:
    """The stream that arrays ask for: their interface's, else PyTorch's current one for tensors, else the default.

    Where they ask for several, the first is made to wait for the others.
    """
    handles = [face["stream"] for face in interfaces if face and face.get("stream")]
    if torch := sys.modules.get("torch"):
        for array in arrays:
            if isinstance(array, torch.Tensor) and array.is_cuda:
                handles.append(torch.cuda.current_stream(array.device).cuda_stream or _LEGACY)
                break
    if not handles:
        return DEFAULT
    chosen = as_stream(handles[0])
    for other in set(handles) - {handles[0]}:
        chosen.wait_for(as_stream(other))
    return chosen

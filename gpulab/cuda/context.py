"""Making a GPU current, without upsetting PyTorch, CuPy or the user's own PyCUDA context."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpulab.cuda import driver
from gpulab.cuda.devices import Device

# PyCUDA ties a context object, and all that is allocated under it, to the thread that made it.
_thread = threading.local()


@contextmanager
def activate(device: Device) -> Iterator[None]:
    """Run a block with `device` current, and with PyCUDA's errors translated.

    A PyCUDA context that is already current on that GPU (`pycuda.autoinit`) is used as it is, since the user's
    arrays and streams live in it. Otherwise this is the primary context, which the other libraries share.
    """
    pycuda = driver.pycuda()
    with driver.translated():
        previous = int(driver.call("cuCtxGetCurrent"))
        pushed = pycuda.Context.get_current()
        if pushed is not None and pushed.handle == previous and int(driver.call("cuCtxGetDevice")) == device.index:
            yield
            return
        primary = _primary(device)
        primary.push()
        # The first context stays pushed, so that the GPUArrays we return can do arithmetic. PyCUDA aborts when a
        # thread ends with a context pushed, and only the main thread's end can be hooked.
        if pushed is None and previous in (0, primary.handle) and threading.current_thread() is threading.main_thread():
            atexit.register(_pop_at_exit)
            yield
            return
        try:
            yield
        finally:
            pycuda.Context.pop()
            driver.call("cuCtxSetCurrent", previous or primary.handle)


def _primary(device: Device) -> Any:
    contexts = vars(_thread).setdefault("contexts", {})
    if device.index not in contexts:
        contexts[device.index] = driver.pycuda().Device(device.index).retain_primary_context()
    return contexts[device.index]


def _pop_at_exit() -> None:
    with suppress(driver.pycuda().Error):
        driver.pycuda().Context.pop()


def current_id() -> int | None:
    """A number for the current context that, unlike its handle, is never reused. None where none is current."""
    status, number = driver.bindings().cuCtxGetId(0)
    return None if status else int(number)


def current_index() -> int:
    """The index of the current context's GPU."""
    return int(driver.call("cuCtxGetDevice"))


def synchronize() -> None:
    """Wait for every stream of the current context."""
    driver.call("cuCtxSynchronize")


def free_memory() -> int:
    """Free bytes on the current GPU."""
    return int(driver.call("cuMemGetInfo")[0])

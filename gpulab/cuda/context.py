"""Making a GPU current, without upsetting PyTorch, CuPy or the user's own PyCUDA context."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from gpulab.cuda import driver
from gpulab.cuda.devices import Device, gpus_in_use

# PyCUDA ties a context object, and all that is allocated under it, to the thread that made it.
_thread = threading.local()
_Id = ctypes.c_uint64 * 1


@contextmanager
def activate(device: Device) -> Iterator[None]:
    """Run a block with `device` current, also for PyCUDA if that is installed, and with its errors translated.

    A PyCUDA context that is already current on that GPU (`pycuda.autoinit`) is used as it is, since the user's
    arrays and streams live in it. Otherwise this is the primary context, which the other libraries share. It stays
    current afterwards on a thread that had none.
    """
    previous = current_handle()
    if not driver.has_pycuda():
        with using(previous if previous and current_index() == device.index else _primary(device.index)):
            yield
        return
    pycuda = driver.pycuda()
    with driver.translated():
        pushed = pycuda.Context.get_current()
        if pushed is not None and pushed.handle == previous and current_index() == device.index:
            yield
            return
        primary = _pycuda_primary(device)
        primary.push()
        try:
            yield
        finally:
            # PyCUDA aborts the process when a thread or a forked child ends with a context pushed.
            pycuda.Context.pop()
            driver.call("cuCtxSetCurrent", previous or primary.handle)


@contextmanager
def using(handle: int) -> Iterator[None]:
    """Run a block with a context current for the driver. It stays so afterwards on a thread that had none."""
    previous = current_handle()
    driver.call("cuCtxSetCurrent", handle)
    try:
        yield
    finally:
        driver.call("cuCtxSetCurrent", previous or handle)


@cache
def _primary(index: int | None) -> int:
    return int(driver.call("cuDevicePrimaryCtxRetain", index))


def _pycuda_primary(device: Device) -> Any:
    contexts = vars(_thread).setdefault("contexts", {})
    if device.index not in contexts:
        _primary(device.index)  # Or the context would end with this thread.
        contexts[device.index] = driver.pycuda().Device(device.index).retain_primary_context()
    return contexts[device.index]


def current_handle() -> int:
    """0 where no context is current."""
    return int(driver.call("cuCtxGetCurrent"))


def current_id() -> int | None:
    """A number for the current context that, unlike its handle, is never reused. None where none is current."""
    number = _Id()
    return None if driver.unchecked("cuCtxGetId")(None, number) else int(number[0])


def current_index() -> int:
    """The index of the current context's GPU."""
    return int(driver.call("cuCtxGetDevice"))


def synchronize() -> None:
    """Wait for every stream of the current context."""
    driver.function("cuCtxSynchronize")()


def waiter(*, everywhere: bool) -> Callable[[], None]:
    """A function that waits for what is the current context now, and with `everywhere` for every GPU now in use."""
    handles = dict.fromkeys([current_handle(), *(_primary(gpu.index) for gpu in gpus_in_use() if everywhere)])
    get, set_, finish = map(driver.function, ("cuCtxGetCurrent", "cuCtxSetCurrent", "cuCtxSynchronize"))

    def wait() -> None:
        current = get()  # The timed code may have switched.
        for handle in handles:
            if handle == current:
                finish()
            else:
                set_(handle)
                try:
                    finish()
                finally:
                    set_(current)

    return wait


def free_memory() -> int:
    """Free bytes on the current GPU."""
    return int(driver.call("cuMemGetInfo")[0])

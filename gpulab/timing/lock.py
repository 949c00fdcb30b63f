"""One measurement at a time, since two would slow each other down."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpulab.errors import InputError

PATIENCE = 300.0
"""Seconds that a thread waits for one other measurement."""

_lock, _taken = threading.RLock(), 0
awaited = ContextVar("awaited", default=False)
"""Set on a thread that a measurement waits for, and that therefore cannot wait its turn."""


@contextmanager
def exclusively() -> Iterator[None]:
    global _taken
    if awaited.get():
        raise InputError("Nothing can be timed on this thread, because a measurement is waiting for it.")
    lock, seen = _lock, _taken
    while not lock.acquire(timeout=PATIENCE):
        if seen == _taken:
            raise InputError(
                f"Another thread has been timing one thing for {PATIENCE:.0f} s, and may be waiting for this thread. "
                "Time one thing at a time, and not from a thread that the timed code waits for."
            )
        seen = _taken
    _taken += 1
    try:
        yield
    finally:
        lock.release()


# The thread that holds it does not live on in a child.
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))

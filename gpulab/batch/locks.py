"""Locks that keep timed jobs on one machine from disturbing each other, across threads, workers and separate runs."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

_RETRY_SECONDS = 0.2


class StoppedError(Exception):
    """The run was stopped before this job could finish."""


@contextmanager
def reserve(
    gpu: str | None, *, gpu_only: bool, stop: Event, on_wait: Callable[[], None] = lambda: None
) -> Iterator[list[int]]:
    """Wait for a job's turn, and give the descriptors that hold its locks.

    The studies time work on the CPU even on a GPU, so a job has the whole machine unless it is `gpu_only`.
    Those that are run side by side, one to a GPU.
    """
    wanted = {gpu: fcntl.LOCK_EX, "machine": fcntl.LOCK_SH} if gpu and gpu_only else {"machine": fcntl.LOCK_EX}
    with ExitStack() as stack:
        held = []
        for name, mode in wanted.items():
            descriptor = _open(Path(tempfile.gettempdir()) / f"gpulab-{name}.lock")
            stack.callback(os.close, descriptor)
            while not try_lock(descriptor, mode):
                on_wait()
                if stop.wait(_RETRY_SECONDS):
                    raise StoppedError
            held.append(descriptor)
        yield held


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    """Take a lock if it is free. The system frees it when its holders end, however they end."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY)
    os.fchmod(descriptor, 0o644)  # Other users' runs take the same locks.
    return descriptor

"""Device memory for copies. A search copies the same arrays for each point, and allocating costs more than copying."""

import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpulab.cuda.memory import Buffer

_MOST, _LARGEST = 12, 2**25

_spares: ContextVar[deque[tuple[int, Buffer]] | None] = ContextVar("spares", default=None)


@contextmanager
def recycling() -> Iterator[None]:
    """Until the block ends, keep a few of the blocks that are let go of."""
    kept = deque[tuple[int, Buffer]](maxlen=_MOST)
    token = _spares.set(kept)
    try:
        yield
    finally:
        release()
        _spares.reset(token)


def release() -> None:
    if kept := _spares.get():
        kept.clear()


class Block:
    """Bytes on GPU `gpu`, which is current and idle."""

    def __init__(self, gpu: int, nbytes: int) -> None:
        kept = _spares.get() if nbytes <= _LARGEST else None
        self._buffer = _take(kept or deque(), gpu, nbytes) or Buffer(nbytes)
        self.pointer = self._buffer.pointer
        if kept is not None:
            weakref.finalize(self, kept.append, (gpu, self._buffer))


def _take(kept: deque[tuple[int, Buffer]], gpu: int, nbytes: int) -> Buffer | None:
    """It only pops and appends, since the garbage collector may append at any moment."""
    for _ in range(len(kept)):
        home, buffer = spare = kept.popleft()
        if (home, buffer.nbytes) == (gpu, nbytes):
            return buffer
        kept.append(spare)
    return None

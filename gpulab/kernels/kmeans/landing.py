"""Host memory for the labels of a fit.

The driver stages a copy to ordinary memory on one core, which takes as long as several iterations. Pinning takes longer
still, so it pays only for memory that is used again. A block whose labels have been let go of is therefore pinned, and
takes those of the next fit. It stays the process's own memory, which outlives the context and which a fork inherits.
"""

import ctypes
import mmap
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import context, driver
from gpulab.errors import CudaError, DeviceFaultError

LEAST_BYTES, MOST_BYTES, MOST_BLOCKS = 2**18, 2**26, 2
"""An estimator holds its last labels while it is fitted again, so two blocks take turns."""


class _Block:
    def __init__(self, nbytes: int) -> None:
        # Whole pages of its own, so that no other array is partly pinned.
        self.nbytes, self._memory = nbytes, np.empty(nbytes + 2 * mmap.PAGESIZE, np.uint8)
        self._offset = -self._memory.ctypes.data % mmap.PAGESIZE
        self._address = self._memory.ctypes.data + self._offset
        self.pinned = self.forked = False
        self.borrower: Callable[[], object] = lambda: None

    def lend(self, count: int) -> NDArray[np.int32]:
        """Every view of the result keeps `borrower` alive."""
        holder = (ctypes.c_char * self.nbytes).from_buffer(self._memory.data, self._offset)
        self.borrower = weakref.ref(holder)
        return np.frombuffer(holder, np.int32, count)

    def pin(self) -> None:
        """If the driver declines, copies are only slower."""
        self.forked = False
        try:
            driver.call("cuMemHostRegister", self._address, self.nbytes, 0)
        except DeviceFaultError:
            raise
        except CudaError:
            return
        self.pinned = True

    def unpin(self) -> None:
        if self.pinned:
            driver.call("cuMemHostUnregister", self._address)
        self.pinned = False


_blocks: defaultdict[int | None, list[_Block]] = defaultdict(list)
_lock = threading.Lock()


def labels_array(count: int) -> NDArray[np.int32]:
    """Uninitialized, for a copy from the current context."""
    if not LEAST_BYTES <= 4 * count <= MOST_BYTES:
        return np.empty(count, np.int32)
    with _lock:
        blocks = _blocks[context.current_id()]
        for block in blocks:
            if block.borrower() is None and block.nbytes >= 4 * count:
                if block.forked or not block.pinned:
                    block.unpin()
                    block.pin()
                return block.lend(count)
        if len(blocks) == MOST_BLOCKS:
            spare = next((block for block in blocks if not block.pinned or block.borrower() is None), None)
            if spare is None:
                return np.empty(count, np.int32)
            spare.unpin()
            blocks.remove(spare)
        blocks.append(_Block(4 * count))
        return blocks[-1].lend(count)


def _note_fork() -> None:
    """On older kernels, a write after a fork can move a page away from where it was pinned."""
    for blocks in list(_blocks.values()):
        for block in list(blocks):
            block.forked = True


os.register_at_fork(before=_note_fork)

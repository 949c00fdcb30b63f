"""Reusing the memory of small results, because allocating and freeing it takes longer than sorting it."""

from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from gpulab.cuda import arrays

LARGEST_BYTES = 2**25
_MOST_KEPT = 8


class Shelf:
    """Spare blocks of one context. They are for the default stream, which orders a block's new use after its old."""

    def __init__(self) -> None:
        self._spare: deque[Any] = deque(maxlen=_MOST_KEPT)

    def borrow(self, nbytes: int) -> "Loan | None":
        """A spare block of this size, if there is one."""
        with suppress(IndexError):  # a loan that ends meanwhile may empty the shelf
            for _ in range(len(self._spare)):
                block = self._spare.pop()
                if block.nbytes == nbytes:
                    return Loan(block, self._spare)
                self._spare.appendleft(block)
        return None

    def allocate(self, nbytes: int) -> "Loan":
        return Loan(arrays.empty(nbytes, np.uint8), self._spare)


class Loan:
    """A block that goes back to its shelf when the last array that uses it is gone."""

    _largest = LARGEST_BYTES  # a module's names may be gone by the time that the last loans end

    def __init__(self, block: Any, home: deque[Any]) -> None:
        self._block, self._home = block, home
        self.pointer = int(block.gpudata)

    def as_array(self, count: int, dtype: np.dtype[Any]) -> Any:
        # The bare address, so that nothing made from this array can hold the block without holding the loan.
        return type(self._block)((count,), dtype, gpudata=self.pointer, base=self)

    def __del__(self) -> None:
        # The nth block is at most 1/n of the largest, which keeps a full shelf under 100 MB.
        if (len(self._home) + 1) * self._block.nbytes > self._largest:
            self._home.clear()
        self._home.append(self._block)

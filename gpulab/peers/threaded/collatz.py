"""The Collatz search by jump tables: the GPU kernel's algorithm, on the same tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import get_num_threads, njit, prange
from numpy.typing import NDArray

_BITS = 12
_LOW = 2**_BITS - 1
_BATCH = 256
_NARROW = 2**55  # A jump from below this stays within int64.
_HALF = 2**32 - 1


class Search:
    """`tables` are the factors, addends, steps and terms for jumps of 12 bits."""

    def __init__(self, tables: Sequence[NDArray[np.int64]]) -> None:
        factors, addends, steps, terms = tables
        assert len(factors) == 2**_BITS
        # Packed so that both fit the first-level cache.
        self._jumps = np.stack([factors, addends << 8 | steps], axis=1).astype(np.uint32)
        self._terms = terms.astype(np.uint16)

    def longest(self, starts: range, *, threaded: bool) -> tuple[int, int]:
        """The longest chain from consecutive starts under 2**48, as (start, terms)."""
        given = (self._jumps, self._terms, starts.start, starts.stop)
        if not threaded:
            return _checked(*_search(*given))
        found = _on_all_threads(*given, get_num_threads())
        return _checked(*found[found[:, 1].argmax()])


def _checked(start: int, terms: int) -> tuple[int, int]:
    if terms == _HALF:
        raise OverflowError(f"The chain from {start:,} outgrows the search's integers. Search below that start.")
    return int(start), int(terms)


@njit(cache=True)
def _count_wide(jumps: Any, terms: Any, n: int) -> Any:
    """The chain's terms, in three limbs of 32, 32 and 63 bits."""
    factor: Any
    rest: Any
    low, middle, high, count = n & _HALF, n >> 32, 0, 0
    while high or middle or low >> _BITS:
        if high >= _NARROW:
            return _HALF
        factor, rest = np.int64(jumps[low & _LOW, 0]), np.int64(jumps[low & _LOW, 1])
        low = ((low | middle << 32) >> _BITS & _HALF) * factor + (rest >> 8)
        middle = ((middle | high << 32) >> _BITS & _HALF) * factor + (low >> 32)
        high = (high >> _BITS) * factor + (middle >> 32)
        low, middle, count = low & _HALF, middle & _HALF, count + (rest & 255)
    return count + np.int64(terms[low])


@njit(cache=True)
def _search(jumps: Any, terms: Any, first: int, stop: int) -> tuple[int, int]:
    """Chains advance in batches. One at a time, each jump would wait for the last and each ending be mispredicted."""
    most, where = 0, first
    values, counts, running = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64), np.empty(_BATCH, np.uint64)
    for base in range(first, stop, _BATCH):
        size, left = min(_BATCH, stop - base), np.uint64(0)
        for i in range(size):
            values[i], counts[i], running[left] = base + i, 0, i
            left += np.uint64(base + i >= 2**_BITS)
        while left:
            going, left = np.int64(left), np.uint64(0)
            for place in range(going):
                chain = running[place]
                n = values[chain]
                rest = np.int64(jumps[n & _LOW, 1])
                n = (n >> _BITS) * np.int64(jumps[n & _LOW, 0]) + (rest >> 8)
                values[chain], counts[chain], running[left] = n, counts[chain] + (rest & 255), chain
                left += np.uint64(np.uint64(n - 2**_BITS) < np.uint64(_NARROW - 2**_BITS))
        for i in range(size):
            n = values[i]
            count = counts[i] + (np.int64(terms[n & _LOW]) if n < _NARROW else _count_wide(jumps, terms, n))
            if count > most:
                most, where = count, base + i
    return where, min(most, _HALF)


@njit(cache=True, parallel=True)
def _on_all_threads(jumps: Any, terms: Any, first: int, stop: int, parts: int) -> Any:
    found, share = np.empty((parts, 2), np.int64), -((first - stop) // parts)
    for part in prange(parts):
        mine: Any = first + np.int64(part) * share
        found[part, 0], found[part, 1] = _search(jumps, terms, mine, min(mine + share, stop))
    return found

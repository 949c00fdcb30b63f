"""The tables that let a Collatz chain take many steps at once."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

JUMP_BITS = 12
"""The most for which both tables fit the 48 KB of shared memory that every GPU gives a block."""


class JumpTables(NamedTuple):
    """With n split into `high` and `low` bits, `steps[low]` steps lead to `high * factors[low] + addends[low]`.

    `terms[n]` is the length of the whole chain from an n that is small enough to have no high bits.
    """

    factors: NDArray[np.int64]
    addends: NDArray[np.int64]
    steps: NDArray[np.int64]
    terms: NDArray[np.int64]


@cache
def jump_tables() -> JumpTables:
    addends, triplings = np.arange(2**JUMP_BITS), np.zeros(2**JUMP_BITS, np.int64)
    for _ in range(JUMP_BITS):
        odd = addends % 2
        addends = np.where(odd, 3 * addends + 1, addends) // 2
        triplings += odd
    values, terms = np.arange(2**JUMP_BITS), np.ones(2**JUMP_BITS, np.int64)
    running = np.flatnonzero(values > 1)
    while running.size:
        now = values[running]
        values[running] = np.where(now & 1, 3 * now + 1, now >> 1)
        terms[running] += 1
        running = running[values[running] > 1]
    return JumpTables(3**triplings, addends, JUMP_BITS + triplings, terms)


def packed_tables() -> NDArray[np.uint8]:
    """The bytes of the kernel's `Tables`."""
    tables = jump_tables()
    jumps = np.stack([tables.factors, tables.addends | tables.steps << 24], axis=1)
    return np.concatenate(
        [jumps.astype(np.uint32).ravel().view(np.uint8), tables.terms.astype(np.uint16).view(np.uint8)]
    )

"""A sum of integers. Vector lanes and threads make the tree's branches."""

from typing import Any

import numpy as np
from numba import get_num_threads, njit, prange
from numpy.typing import NDArray


def tree_sum(values: NDArray[np.int32], *, threaded: bool) -> int:
    """Exact for up to 2**32 values."""
    return int(_on_all_threads(values, get_num_threads()) if threaded else _add_up(values))


@njit(cache=True)
def _add_up(values: Any) -> Any:
    total = np.int64(0)
    for i in range(len(values)):
        total += values[i]
    return total


@njit(cache=True, parallel=True)
def _on_all_threads(values: Any, parts: int) -> Any:
    total = np.int64(0)
    for part in prange(parts):
        total += _add_up(values[len(values) * part // parts : len(values) * (part + 1) // parts])
    return total

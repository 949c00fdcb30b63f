"""A bitonic sort that uses vector instructions and the cache.

The keys are laid out as rows of LANES, and sorted in column-major order. Nearly every step of the network then pairs
whole rows, which vectorizes. Steps between nearby rows are taken one tile at a time, while the tile is in the cache.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

_LANES = 64
_TILE_ROWS = 128
_SORT_TILES, _FINISH_TILES, _ACROSS_ROWS, _ACROSS_LANES, _TRANSPOSE = range(5)


def bitonic_sort(keys: NDArray[np.int32], *, threaded: bool) -> NDArray[np.int32]:
    """A sorted copy. Keys that make a single tile stay on one thread."""
    padded = max(1 << (len(keys) - 1).bit_length(), 2 * _LANES)
    rows, out = np.empty((padded // _LANES, _LANES), np.int32), np.empty(padded, np.int32)
    run = _on_all_threads if threaded and len(rows) > _TILE_ROWS else _on_one_thread
    run(np.ascontiguousarray(keys), rows, out, _passes(len(rows)))
    return out[: len(keys)]


@cache
def _passes(rows: int) -> NDArray[np.int64]:
    """Each pass as (kind, distance, whether it is the flip that opens a merge)."""
    passes, tile = [(_SORT_TILES, 0, False)], min(rows, _TILE_ROWS)
    for merge in range(tile.bit_length() - 1, (rows * _LANES).bit_length() - 1):
        for distance in (1 << bit for bit in range(merge, tile.bit_length() - 2, -1)):
            way = (_ACROSS_ROWS, distance) if distance < rows else (_ACROSS_LANES, distance // rows)
            passes.append((*way, distance == 1 << merge))
        passes.append((_FINISH_TILES, 0, False))
    return np.array([*passes, (_TRANSPOSE, 0, False)])


@njit(cache=True)
def _across_rows(rows: Any, first_pair: int, pairs: int, distance: int, flip: bool) -> None:
    for pair in range(first_pair, first_pair + pairs):
        low = pair + (pair & -distance)
        # Unsigned indices spare Numba its check for negative ones, which would stop the loop from vectorizing.
        a, b = np.uint64(low), np.uint64(low ^ (2 * distance - 1 if flip else distance))
        for lane in range(rows.shape[1]):
            rows[a, lane], rows[b, lane] = min(rows[a, lane], rows[b, lane]), max(rows[a, lane], rows[b, lane])


@njit(cache=True)
def _across_lanes(rows: Any, first_row: int, count: int, distance: int, flip: bool) -> None:
    for row in range(first_row, first_row + count):
        a, b = np.uint64(row), np.uint64(len(rows) - 1 - row if flip else row)
        for pair in range(_LANES // 2):
            low = pair + (pair & -distance)
            i, j = np.uint64(low), np.uint64(low ^ (2 * distance - 1 if flip else distance))
            rows[a, i], rows[b, j] = min(rows[a, i], rows[b, j]), max(rows[a, i], rows[b, j])


@njit(cache=True)
def _finish_merge(rows: Any, first: int, count: int, distance: int) -> None:
    while distance:
        _across_rows(rows, first // 2, count // 2, distance, False)
        distance //= 2


@njit(cache=True)
def _run_tile(keys: Any, rows: Any, out: Any, kind: int, distance: int, flip: bool, tile: Any) -> None:
    count = min(len(rows), _TILE_ROWS)
    first = tile * count
    if kind == _SORT_TILES:
        mine, given = rows[first : first + count].reshape(-1), keys[first * _LANES : (first + count) * _LANES]
        for i in range(len(mine)):
            mine[i] = given[i] if i < len(given) else np.iinfo(np.int32).max
        run = 1
        while run < count:
            _across_rows(rows, first // 2, count // 2, run, True)
            _finish_merge(rows, first, count, run // 2)
            run *= 2
    elif kind == _FINISH_TILES:
        _finish_merge(rows, first, count, count // 2)
    elif kind == _ACROSS_ROWS:
        _across_rows(rows, first // 2, count // 2, distance, flip)
    elif kind == _ACROSS_LANES:
        _across_lanes(rows, first, count, distance, flip)
    else:
        for lane in range(_LANES):
            for row in range(first, first + count):
                out[np.uint64(lane * len(rows) + row)] = rows[np.uint64(row), lane]


@njit(cache=True)
def _on_one_thread(keys: Any, rows: Any, out: Any, passes: Any) -> None:
    for kind, distance, flip in passes:
        for tile in range(max(len(rows) // _TILE_ROWS, 1)):
            _run_tile(keys, rows, out, kind, distance, flip != 0, tile)


@njit(cache=True, parallel=True)
def _on_all_threads(keys: Any, rows: Any, out: Any, passes: Any) -> None:
    for i in range(len(passes)):
        for tile in prange(len(rows) // _TILE_ROWS):
            _run_tile(keys, rows, out, passes[i, 0], passes[i, 1], passes[i, 2] != 0, np.int64(tile))

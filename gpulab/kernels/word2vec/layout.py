"""Choosing the training kernel, and dividing the corpus among its blocks."""

from math import isqrt
from typing import NamedTuple

from gpulab.cuda.devices import Device, attribute, generation_of
from gpulab.kernels.rounding import ceil_div
from gpulab.kernels.word2vec.collisions import most_blocks, tiles_are_stable
from gpulab.kernels.word2vec.frequencies import Frequencies
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import TILES, Shape, TileShape, Tuning

_SHORTEST_RUN = 256  # No window crosses the end of a run.
_RESERVED_SHARED = 1536  # for each block: the driver's, and the partial sums
_LEAST_RING_WARPS = 5  # Fewer on a multiprocessor would wait longer than the ring saves.


class Layout(NamedTuple):
    """Each block has `share` consecutive tokens, and trains on one run of them in each of an epoch's `launches`."""

    shape: Shape | TileShape
    blocks: int
    share: int
    launches: int
    run_length: int


def lay_out(tokens: int, frequencies: Frequencies, settings: Settings, tuning: Tuning, gpu: Device) -> Layout:
    shape, per_sm = _choose(frequencies, settings, tuning, gpu)
    most = most_blocks(frequencies, settings, shape.delays, tuning.limits)
    return partition(tokens, shape, min(gpu.sm_count * per_sm, most))


def _choose(frequencies: Frequencies, settings: Settings, tuning: Tuning, gpu: Device) -> tuple[Shape | TileShape, int]:
    """The fastest shape that is stable and fits the GPU, and how many of its blocks share a multiprocessor."""
    assert gpu.index is not None
    tiled = TileShape(settings, tuning)
    can_tile = generation_of(gpu.architecture) >= 90 and tiled.fits and tiles_are_stable(frequencies, settings)
    if tuning.kernel == TILES and can_tile:
        return tiled, tiled.blocks_per_sm
    shape = Shape(settings, tuning, tuning.ring)
    needed = shape.shared + _RESERVED_SHARED
    fitting = attribute(gpu.index, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR") // needed
    if needed > gpu.shared_per_block or fitting * shape.warps < _LEAST_RING_WARPS:
        return Shape(settings, tuning, ring=False), shape.blocks_per_sm
    return shape, min(shape.blocks_per_sm, fitting)


def partition(tokens: int, shape: Shape | TileShape, most: int) -> Layout:
    """Equal shares for up to `most` blocks.

    Their number is a prime. Otherwise, in a file of copies of one text, whole groups of blocks would start at the same
    place in their copies, and all step on the same rows at once.
    """
    blocks = _prime_up_to(min(most, tokens // max(_SHORTEST_RUN, 4 * shape.settings.window)))
    share = ceil_div(tokens, blocks)
    launches = ceil_div(share, shape.tuning.run_length)
    return Layout(shape, blocks, share, launches, ceil_div(share, launches))


def _prime_up_to(most: int) -> int:
    """The largest, or 1 if there is none."""
    return next((n for n in range(most, 1, -1) if all(n % factor for factor in range(2, isqrt(n) + 1))), 1)

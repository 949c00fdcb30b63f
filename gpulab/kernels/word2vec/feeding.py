"""Getting the tokens to the GPU: all at once where they fit, and otherwise the runs of one round at a time."""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np

from gpulab.cuda import arrays, context, memory
from gpulab.inputs.corpus import Corpus
from gpulab.kernels.word2vec.layout import Layout

MARGIN = 2**27
"""Bytes left free, for the kernels' code and the download."""


class Runs(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_uint64) for name in ("size", "turn", "first", "spacing")),
        *((name, ctypes.c_uint32) for name in ("count", "length")),
    ]


class Whole:
    """`tokens` is the corpus."""

    def __init__(self, corpus: Corpus) -> None:
        self.tokens, start = arrays.empty(len(corpus), np.uint32), 0
        for block in filter(len, corpus.blocks):
            address = block.ctypes.data if isinstance(block, np.ndarray) else block.ptr
            memory.copy(self.tokens.ptr + start, address, block.nbytes)
            start += block.nbytes

    def uploads(self, runs: Runs) -> list[Callable[[], None]]:
        return []


class InPieces:
    """`tokens` has a row for each run of one round. The corpus has to be on the host."""

    def __init__(self, corpus: Corpus, layout: Layout) -> None:
        self._blocks = list(filter(len, corpus.blocks))
        self._starts = np.cumsum([0, *map(len, self._blocks)])
        self.tokens = arrays.empty((layout.blocks, layout.run_length), np.uint32)
        self._pinned = arrays.mapped(self.tokens.size, np.uint32)[0].reshape(self.tokens.shape)

    def uploads(self, runs: Runs) -> list[Callable[[], None]]:
        """Gathers the runs now, while the GPU trains on the round before. Make the upload before asking for another."""
        starts = runs.first + runs.spacing * np.arange(runs.count)
        lengths = np.minimum(min(runs.length, runs.spacing - runs.first), runs.size - starts)
        positions = (starts + runs.turn) % runs.size
        indices = np.searchsorted(self._starts, positions, side="right") - 1
        places = np.transpose([indices, positions - self._starts[indices], lengths]).tolist()
        for row, (index, offset, length) in zip(self._pinned, places, strict=True):
            filled = 0
            while filled < length:
                part = self._blocks[index][offset : offset + length - filled]
                row[filled : filled + len(part)] = part
                filled, index, offset = filled + len(part), (index + 1) % len(self._blocks), 0
        return [partial(arrays.write, self.tokens.ptr, self._pinned)]


def feed(corpus: Corpus, layout: Layout, spare: int) -> Whole | InPieces:
    """Leaves `spare` bytes of the current GPU free. Where memory is short, the corpus's own blocks move to the host."""
    needed = 4 * len(corpus) + spare + MARGIN
    if needed > context.free_memory():
        corpus.blocks[:] = [block if isinstance(block, np.ndarray) else block.get() for block in corpus.blocks]
        if needed > context.free_memory():
            return InPieces(corpus, layout)
    return Whole(corpus)

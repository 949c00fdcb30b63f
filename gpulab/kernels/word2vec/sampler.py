"""The random choices that turn a corpus's runs into windows and negatives."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gpulab.cuda import arrays
from gpulab.cuda.launch import RawKernel
from gpulab.inputs.corpus import Corpus
from gpulab.kernels.rounding import ceil_div
from gpulab.kernels.word2vec.collisions import most_repeats, write_probabilities
from gpulab.kernels.word2vec.feeding import InPieces, Runs, feed
from gpulab.kernels.word2vec.frequencies import Frequencies, alias_table
from gpulab.kernels.word2vec.layout import Layout

SUBSAMPLE = RawKernel(Path(__file__).with_name("sampling.cu"), "subsample")
DRAW = RawKernel(Path(__file__).with_name("sampling.cu"), "draw")

READ_ONLY = 2**31
NO_WORD = 2**32 - 1

_THREADS = 256


class Plan(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("lengths", "words", "lines", "spans", "targets")),
        *((name, ctypes.c_uint32) for name in ("capacity", "columns")),
    ]


class Writes(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("inputs", "outputs")),
        *((name, ctypes.c_float) for name in ("input_repeats", "output_repeats")),
    ]


class Sampler:
    """Lives in the current context. plan.cuh describes the arrays in `buffers`. It leaves `spare` bytes free."""

    def __init__(self, corpus: Corpus, frequencies: Frequencies, layout: Layout, spare: int = 0) -> None:
        shape, self._layout, self._size = layout.shape, layout, len(corpus)
        self._keep = arrays.to_device(np.append(frequencies.keep, 0).astype(np.float32))
        self._noise = arrays.to_device(alias_table(frequencies.noise).view(np.uint64))
        limits = shape.tuning.limits
        probabilities = write_probabilities(frequencies, shape.settings, shape.delays, limits, layout.blocks)
        self._probabilities = [arrays.to_device(each) for each in probabilities]
        repeats = most_repeats(shape.settings, shape.delays, limits)
        self._writes = Writes(*(each.ptr for each in self._probabilities), *repeats)
        slots, columns = (layout.blocks, layout.run_length), shape.columns
        sizes = {"lengths": slots[:1], "words": slots, "lines": slots, "spans": (*slots, 2)}
        sizes["targets"] = (*slots, columns)
        self.buffers = {name: arrays.empty(size, np.uint32) for name, size in sizes.items()}
        self.plan = Plan(*(each.ptr for each in self.buffers.values()), layout.run_length, columns)
        self.feed = feed(corpus, layout, spare)

    def launches(self, part: int, turn: int, random: np.random.Generator) -> list[Callable[[], None]]:
        """What fills `plan` with run `part` of every block. The corpus counts as starting at its token `turn`."""
        layout, settings, plan = self._layout, self._layout.shape.settings, self.plan
        runs = Runs(self._size, turn, part * layout.run_length, layout.share, layout.blocks, layout.run_length)
        thinning = (self.feed.tokens, isinstance(self.feed, InPieces), self._keep, runs, new_key(random), plan)
        drawing = (self._noise, self._noise.size, self._writes, settings.window, settings.negative, new_key(random))
        return [
            *self.feed.uploads(runs),
            SUBSAMPLE.bind(ceil_div(layout.blocks * 32, _THREADS), _THREADS, *thinning),
            DRAW.bind(
                (ceil_div(plan.capacity * (plan.columns - 1), _THREADS), layout.blocks), _THREADS, *drawing, plan
            ),
        ]


def new_key(random: np.random.Generator) -> int:
    return int(random.integers(2**63))

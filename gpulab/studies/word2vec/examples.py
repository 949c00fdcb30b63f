"""Skip-gram's training pairs, made on the host for the tutorial's design, and what they cost each design."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpulab.errors import InputError
from gpulab.inputs.corpus import STARTS_LINE, Corpus
from gpulab.kernels.word2vec.frequencies import Frequencies
from gpulab.kernels.word2vec.settings import Settings

_STRETCHES, _STRETCH = 64, 1024


class Examples(NamedTuple):
    """A sample of a corpus's pairs, in its order. The rates are for each token before subsampling."""

    contexts: NDArray[np.int32]
    targets: NDArray[np.int32]
    """A row for each pair: the centre word, then the negatives."""
    pairs_per_word: float
    windows_per_word: float


def sample_pairs(corpus: Corpus, settings: Settings) -> Examples:
    random, frequencies = np.random.default_rng(settings.seed), Frequencies(corpus.counts, settings)
    tokens = np.concatenate(corpus.blocks)
    if len(tokens) > _STRETCHES * _STRETCH:
        starts = np.linspace(0, len(tokens) - _STRETCH, _STRETCHES, dtype=int)
        tokens = tokens[np.add.outer(starts, np.arange(_STRETCH)).ravel()]
    words, lines = tokens & ~STARTS_LINE, np.cumsum(tokens >= STARTS_LINE)
    kept = random.random(len(words)) < np.append(frequencies.keep, 0)[words]
    words, lines = words[kept].astype(np.int32), lines[kept]

    offsets = np.delete(np.arange(-settings.window, settings.window + 1), settings.window)
    around = np.add.outer(np.arange(len(words)), offsets)
    reached = np.abs(offsets) <= random.integers(1, settings.window + 1, (len(words), 1))
    paired = reached & (around >= 0) & (around < len(words)) & (lines.take(around, mode="clip") == lines[:, None])
    centres, _ = np.nonzero(paired)
    if not len(centres):
        raise InputError("Subsampling leaves no two words of the corpus on one line. Use more text, or longer lines.")
    noise = random.choice(len(corpus.words), (len(centres), settings.negative), p=frequencies.noise)
    targets = np.column_stack([words[centres], noise]).astype(np.int32)
    return Examples(words[around[paired]], targets, len(centres) / len(tokens), len(words) / len(tokens))


def rows_moved(examples: Examples, designs: list[str], settings: Settings) -> pd.DataFrame:
    """The traffic of training pair by pair, with the targets held for a window, and with the contexts held too."""
    pairs, windows, targets = examples.pairs_per_word, examples.windows_per_word, settings.negative + 1
    rows = np.array([pairs * (targets + 1), pairs + windows * targets, windows * (targets + 1)])
    nbytes = rows * settings.vector_size * 4 * 2  # each is read and written
    return pd.DataFrame(
        {
            "design": designs,
            "rows a word": rows.round(1),
            "kB a word": (nbytes / 1e3).round(1),
            "million words/s for each TB/s": (1e6 / nbytes).round().astype(int),
        }
    )

"""gensim's Word2Vec on every core, and from a file, which frees its threads from Python."""

import os
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

from gensim.models import KeyedVectors, Word2Vec

from gpulab.timing.phases import phase

ALPHA = float(signature(Word2Vec).parameters["alpha"].default)
LONGEST_LINE = 10_000
"""In tokens. gensim's workers split a file at line ends, and its vocabulary scan takes this as a sentence's limit."""


def workers() -> int:
    return len(os.sched_getaffinity(0))


def train(path: Path, **settings: Any) -> KeyedVectors:
    """`path` is uncompressed. The phases have the names of `train_word2vec`'s."""
    model = Word2Vec(workers=workers(), **settings)
    with phase("read"):
        model.build_vocab(corpus_file=str(path))
    with phase("train"):
        model.train(corpus_file=str(path), total_words=model.corpus_total_words, epochs=model.epochs)
    return model.wv


def trial(path: Path, about_words: int, **settings: Any) -> Callable[[int], int]:
    """A function that trains on part of the file with a given number of threads, and says on how many words.

    Each thread reads whole batches, so more threads overshoot `about_words` by more.
    """
    model = Word2Vec(**settings)
    model.build_vocab(corpus_file=str(path))
    words = min(model.corpus_total_words, about_words)

    def run(threads: int) -> int:
        model.workers = threads
        _, before_subsampling = model.train(corpus_file=str(path), total_words=words, epochs=1)
        return int(before_subsampling)

    return run

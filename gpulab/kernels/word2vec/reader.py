"""Reading a corpus with the GPU's help. Threads read and check the file, while the GPU splits, counts and numbers."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from gpulab.cuda import arrays, context, memory
from gpulab.errors import OutOfMemoryError
from gpulab.files import user_path
from gpulab.inputs.corpus import Corpus, as_strings, in_threads, rank_words, read_corpus
from gpulab.inputs.corpus_text import texts_of_file
from gpulab.kernels.word2vec.tokenizer import Tokenizer, renumber

PIECE_BYTES = 2**22
KEPT_SHARE = 1 / 8
"""Tokens stay on the GPU until they take this share of its free memory. Later ones go to the host."""


def read_on_gpu(
    path: str | os.PathLike[str], min_count: int, report: Callable[[int], object] = lambda _: None
) -> Corpus:
    """What `read_corpus` gives, with blocks that may be in the current context.

    That function takes over if the file has more distinct words than the GPU can hold.
    """
    reported = 0

    def count(tokens: int) -> None:
        nonlocal reported
        reported += tokens
        report(tokens)

    try:
        return _read_file(path, min_count, count)
    except OutOfMemoryError:
        if not user_path(path).is_file():  # A pipe cannot be read again.
            raise
    report(-reported)
    return read_corpus(path, min_count, report)


def _read_file(path: str | os.PathLike[str], min_count: int, report: Callable[[int], object]) -> Corpus:
    tokenizer, room = Tokenizer(), KEPT_SHARE * context.free_memory()
    blocks: list[Any] = []
    for text in checked_texts(path):
        if (tokens := tokenizer.tokens(text)) is not None:
            room -= tokens.nbytes
            blocks.append(tokens if room >= 0 else tokens.get())
            report(tokens.size)
    words, counts, firsts = tokenizer.vocabulary()
    appearance = np.argsort(firsts)
    order, ranks = rank_words(os.fspath(path), counts[appearance], min_count, paired=tokenizer.paired)
    by_number = np.empty_like(ranks)
    by_number[appearance] = ranks
    ranks_on_gpu = arrays.to_device(by_number)
    for block in blocks:
        if isinstance(block, np.ndarray):
            renumber(visiting := arrays.to_device(block), ranks_on_gpu)
            memory.copy(block.ctypes.data, visiting.ptr, block.nbytes)
        else:
            renumber(block, ranks_on_gpu)
    staying = appearance[order]
    # Arrow would import pandas to convert a NumPy array, which takes longer than reading 300 MB.
    indices = pa.Array.from_buffers(pa.int64(), len(staying), [None, pa.py_buffer(staying)])
    return Corpus(as_strings(words.take(indices)), counts[staying], blocks)


def checked_texts(path: str | os.PathLike[str]) -> Iterator[bytearray]:
    """This thread reads a pipe itself, since Ctrl-C could not stop another that waits for the writer."""
    texts = in_threads(texts_of_file(path, PIECE_BYTES))
    return _ahead(texts) if os.path.isfile(user_path(path)) else texts  # noqa: PTH113 (Path.is_file may raise)


def _ahead(texts: Iterator[bytearray]) -> Iterator[bytearray]:
    """Another thread fetches the next, while this one drives the GPU."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, texts, None)
        while (text := coming.result()) is not None:
            coming = pool.submit(next, texts, None)
            yield text

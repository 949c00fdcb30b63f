"""A corpus as word numbers, at four bytes a token. Arrow splits and counts its pieces on several cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpulab.errors import InputError
from gpulab.inputs.corpus_pieces import Piece, pieces_of_file, pieces_of_lists

Source = str | os.PathLike[str] | Iterable[Iterable[str]]
T = TypeVar("T")

STARTS_LINE = np.uint32(2**31)
"""Set in a token that follows a line end."""

_MOST_THREADS = 4  # More would wait for the thread that reads and merges, and each takes memory of its own.
_LEAST_MERGE = 2**18
_EMPTY_OR_SPACED = r"^$|[\t-\r\x1c-\x1f\x85\p{Z}]"  # all that str.isspace knows


@dataclass(frozen=True, repr=False)
class Corpus:
    """`words` are those that reach `min_count`, the commonest first, and `counts` says how often each occurs.

    A token is its word's index, or `len(words)` for a rarer word, and may have STARTS_LINE set. The tokens are held in
    consecutive blocks, since joining those would need their memory twice. Each is a uint32 array: NumPy's, or a
    GPUArray if a GPU has read it.
    """

    words: list[str]
    counts: NDArray[np.int64]
    blocks: list[Any]

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def __repr__(self) -> str:
        return f"{len(self):,} tokens and {len(self.words):,} words"


def read_corpus(source: Source, min_count: int, report: Callable[[int], object] | None = None) -> Corpus:
    """Read a text file, or go once through an iterable of token lists. `report` hears of each batch of tokens."""
    if isinstance(source, str | os.PathLike):
        name, pieces = os.fspath(source), pieces_of_file(source)
    else:
        name, pieces = "The corpus", pieces_of_lists(source)
    vocabulary = _Vocabulary()
    for block in in_threads(partial(_encode, piece) for piece in pieces):
        vocabulary.add(block)
        if report:
            report(len(block.tokens))
    vocabulary.merge()
    paired = any(tokens.min(initial=STARTS_LINE) < STARTS_LINE for tokens in vocabulary.blocks)
    order, ranks = rank_words(name, vocabulary.counts, min_count, paired=paired)
    for tokens in vocabulary.blocks:
        _renumber(tokens, ranks)
    words = as_strings(_savable(vocabulary.words.take(order)))
    pa.default_memory_pool().release_unused()  # Arrow would keep what its threads worked in.
    return Corpus(words, vocabulary.counts[order], vocabulary.blocks)


def rank_words(
    name: str, counts: NDArray[np.int64], min_count: int, *, paired: bool
) -> tuple[NDArray[np.intp], NDArray[np.uint32]]:
    """The words that stay, commonest first, and every word's token. It refuses a corpus with nothing to learn from.

    `counts` are in order of appearance, which settles ties. `paired` says whether any line has two words.
    """
    if not len(counts):
        raise InputError(f"{name} has no words. Give text with spaces between its words, and a sentence to a line.")
    staying = np.flatnonzero(counts >= min_count)
    if not len(staying):
        raise InputError(
            f"{name} has no word that reaches min_count={min_count}: the commonest has a count of "
            f"{counts.max()}. Lower min_count, or use more text."
        )
    if not paired:
        raise InputError(f"{name} has only one word to a line. Put a sentence on each, with spaces between its words.")
    order = staying[np.argsort(-counts[staying], kind="stable")]
    ranks = np.full(len(counts), len(order), np.uint32)
    ranks[order] = np.arange(len(order))
    return order, ranks


def as_strings(words: Any) -> list[str]:
    """Of one or more words without spaces. Arrow's `to_pylist` is slow, and its `to_numpy` imports pandas."""
    _, offsets, data = words.buffers()
    edges = np.frombuffer(offsets, np.int64, len(words) + 1, 8 * words.offset)
    letters = np.frombuffer(data, np.uint8)[edges[0] : edges[-1]]
    return np.insert(letters, edges[1:-1] - edges[0], ord(" ")).tobytes().decode().split(" ")


def _savable(words: Any) -> Any:
    """The word2vec formats end a word at whitespace, so a word that has any would be loaded as other words."""
    unsavable = words.filter(pc.match_substring_regex(words, _EMPTY_OR_SPACED))
    if len(unsavable):
        others = f" and {len(unsavable) - 1:,} more like it" if len(unsavable) > 1 else ""
        raise InputError(
            f"The corpus has the word {unsavable[0].as_py()!r}{others}. A word that is empty or holds whitespace "
            "cannot be saved and loaded as itself. Split lines with line.split(), and join a phrase with '_'."
        )
    return words


class _Block(NamedTuple):
    """A piece whose tokens are indices into its own `words`."""

    words: Any
    counts: NDArray[np.int64]
    tokens: NDArray[np.uint32]


def _encode(make: Callable[[], Piece]) -> _Block:
    piece = make()
    encoded = piece.tokens.dictionary_encode()
    tokens = encoded.indices.to_numpy().astype(np.uint32)
    counts = np.bincount(tokens, minlength=len(encoded.dictionary))
    tokens[piece.line_starts] |= STARTS_LINE
    return _Block(encoded.dictionary, counts, tokens)


def in_threads(jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results in order, and with few in memory. `Executor.map` would take all jobs first."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    running: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (each.result() for each in running)


class _Vocabulary:
    """All words so far, in order of appearance, and blocks of indices into them."""

    def __init__(self) -> None:
        self.words = pa.array([], pa.large_string())
        self.counts = np.zeros(0, np.int64)
        self.blocks: list[NDArray[np.uint32]] = []
        self._waiting: list[_Block] = []

    def add(self, block: _Block) -> None:
        self._waiting.append(block)
        # A merge hashes the known words again, so it waits for as many new entries. That keeps the total time linear.
        if sum(len(each.words) for each in self._waiting) > max(len(self.words), _LEAST_MERGE):
            self.merge()

    def merge(self) -> None:
        encoded = pa.concat_arrays([self.words, *(each.words for each in self._waiting)]).dictionary_encode()
        numbers = encoded.indices.to_numpy().view(np.uint32)[len(self.words) :]
        self.words = encoded.dictionary
        self.counts = np.pad(self.counts, (0, len(self.words) - len(self.counts)))
        for block in self._waiting:
            own, numbers = np.split(numbers, [len(block.words)])
            self.counts[own] += block.counts
            _renumber(block.tokens, own)
            self.blocks.append(block.tokens)
        self._waiting.clear()


def _renumber(tokens: NDArray[np.uint32], numbers: NDArray[np.uint32]) -> None:
    words = numbers.take(tokens & ~STARTS_LINE)
    tokens &= STARTS_LINE
    tokens |= words

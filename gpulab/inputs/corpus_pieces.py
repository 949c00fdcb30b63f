"""A corpus as Arrow arrays of tokens, of bounded size however long its lines are."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpulab.errors import InputError
from gpulab.inputs.corpus_text import SOURCES, texts_of_file

PIECE_BYTES = 2**20
PIECE_TOKENS = 2**17


class Piece(NamedTuple):
    """Consecutive tokens as an Arrow array, and the indices of those that follow a line end."""

    tokens: Any
    line_starts: NDArray[np.integer]


def pieces_of_file(path: str | os.PathLike[str]) -> Iterator[Callable[[], Piece]]:
    """Each piece comes as the function that splits it, which any thread may call."""
    return (partial(_split, checked) for checked in texts_of_file(path, PIECE_BYTES))


def _split(checked: Callable[[], bytearray]) -> Piece:
    text = pa.array([checked().replace(b"\r", b"\n")], pa.large_binary()).view(pa.large_string())
    lines = pc.utf8_trim_whitespace(pc.split_pattern(text, "\n").flatten())
    filled = pc.greater(pc.binary_length(lines), 0)
    sentences = pc.utf8_split_whitespace(lines.filter(filled))
    # Words before the first line end continue the line of the piece before.
    return Piece(sentences.flatten(), sentences.offsets.to_numpy()[int(filled[0].as_py()) : -1])


def pieces_of_lists(sentences: Iterable[Iterable[str]]) -> Iterator[Callable[[], Piece]]:
    """The same for token lists."""
    if isinstance(sentences, bytes) or not isinstance(sentences, Iterable):
        raise InputError(f"corpus is of type {type(sentences).__name__}. {SOURCES}")
    tokens: list[str] = []
    starts: list[int] = []
    for number, sentence in enumerate(sentences, 1):
        if isinstance(sentence, str | bytes) or not isinstance(sentence, Iterable):
            raise InputError(f"Sentence {number:,} of the corpus is of type {type(sentence).__name__}. {SOURCES}")
        rest = iter(sentence)
        for first in islice(rest, 1):
            starts.append(len(tokens))
            tokens.append(first)
        tokens += islice(rest, PIECE_TOKENS - len(tokens))
        while len(tokens) == PIECE_TOKENS:
            yield partial(_convert, tokens, starts)
            tokens, starts = list(islice(rest, PIECE_TOKENS)), []
    yield partial(_convert, tokens, starts)


def _convert(tokens: list[str], starts: list[int]) -> Piece:
    try:
        converted = pa.array(tokens, pa.large_string())
    except (pa.ArrowTypeError, pa.ArrowInvalid, UnicodeError) as error:
        raise InputError(f"The corpus has a token that is not text ({error}). {SOURCES}") from None
    if converted.null_count:
        raise InputError(f"The corpus has None for a token. {SOURCES}")
    return Piece(converted, np.array(starts, np.int64))

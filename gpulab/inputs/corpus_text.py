"""A corpus file as checked UTF-8 in pieces of whole words, for the CPU or the GPU to split. It is never decoded."""

import codecs
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpulab.errors import InputError
from gpulab.files import user_path
from gpulab.inputs.files import DECOMPRESSORS

SOURCES = "Give a file's path, or an iterable of lists of strings such as [line.split() for line in lines]."

_LONGEST_WORD = 2**21
_LONGEST_PATH = 4096
# A plain space comes first, which spares `_last` a long search for the others.
_SPACES = [b" ", *(each.encode() for each in map(chr, range(0x3001)) if each.isspace() and each != " ")]
_SPACE = re.compile(b"|".join(map(re.escape, _SPACES)))
_BLANK = re.compile(b"(?:%b|%b)*+" % (_SPACE.pattern, codecs.BOM_UTF8))


def texts_of_file(path: str | os.PathLike[str], size: int) -> Iterator[Callable[[], bytearray]]:
    """Pieces of about `size` bytes, without BOMs. Each comes as the function that checks it, which any thread may call.

    A piece starts with whitespace. That has a line end if the first word starts a line, so it can be split on its own.
    """
    name = os.fspath(path)
    if "\n" in name or "\0" in name or len(name) > _LONGEST_PATH:
        raise InputError(f"corpus is the text {name[:40]!r}..., and no file's path. {SOURCES}")
    try:
        with DECOMPRESSORS.get(Path(name).suffix.lower(), open)(user_path(name), "rb") as file:
            carried = bytearray(b"\n")
            while True:
                text = bytearray(len(carried) + size)
                text[: len(carried)] = carried
                if (count := file.readinto(memoryview(text)[len(carried) :])) < size:
                    yield partial(_checked, name, text[: len(carried) + count])
                    return
                carried = _cut_last_word(text)
                if len(carried) > _LONGEST_WORD:
                    _refuse_faults(name, carried, whole=False)
                if text:
                    yield partial(_checked, name, text)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read the corpus {path}: {reason}. Check the path, and that the file is whole and of the kind "
            "that its suffix says."
        ) from None


def _cut_last_word(text: bytearray) -> bytearray:
    """It may be incomplete, so it is removed, and returned as the start of the next piece."""
    cut, line_end = _last(text, _SPACES), _last(text, [b"\n", b"\r"])
    starts_line = line_end >= 0 and _BLANK.fullmatch(text, line_end, cut)
    carried = bytearray(b"\n" if starts_line else b" ") + text[cut:]
    del text[cut:]
    return carried


def _last(text: bytearray, characters: list[bytes]) -> int:
    found = -1
    for character in characters:
        found = max(found, text.rfind(character, found + 1))
    return found


def _checked(name: str, text: bytearray) -> bytearray:
    step = _LONGEST_WORD // 2  # A word that is too long covers one of these stretches.
    spaced = all(_SPACE.search(text, at, at + step) for at in range(0, len(text) - step + 1, step))
    codes = np.frombuffer(text, np.uint8)  # NumPy lets other threads run while it searches, and `in` does not.
    highest = codes.max()
    if not spaced or not codes.min() or (highest >= 0x80 and not _is_utf8(text)):
        _refuse_faults(name, text, whole=True)
    # Files that were joined have a BOM each. One byte is looked for many times as fast as three.
    marked = highest >= codecs.BOM_UTF8[0] and codecs.BOM_UTF8[0] in text
    return text.replace(codecs.BOM_UTF8, b"") if marked else text


def _is_utf8(text: bytearray) -> bool:
    """Arrow tells without a copy, and lets other threads run meanwhile."""
    buffers = [None, pa.py_buffer(np.array([0, len(text)], np.int64)), pa.py_buffer(text)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _refuse_faults(name: str, text: bytearray, *, whole: bool) -> None:
    """The slow and exact check. Unless the text is `whole`, it may end within a character."""
    try:
        decoded = codecs.getincrementaldecoder("utf-8")().decode(text, final=whole)
    except UnicodeDecodeError as error:
        # The first byte of a piece is not the file's.
        raise _not_text(name, repr(error.object[max(error.start - 20, 1) : error.end + 20])) from None
    if "\0" in decoded:
        raise _not_text(name, "NUL bytes")
    if max(map(len, decoded.replace("\ufeff", "").split()), default=0) > _LONGEST_WORD:
        raise InputError(f"{name} has a word of over {_LONGEST_WORD:,} characters. Put spaces between its words.")


def _not_text(name: str, found: str) -> InputError:
    return InputError(
        f"{name} is not UTF-8 text: it has {found}. Convert it, as with `iconv -f UTF-16 -t UTF-8` for that encoding, "
        "or drop stray bytes with `iconv -c -f UTF-8 -t UTF-8`. A compressed file's name has to end in .gz, .bz2 or "
        ".xz, and a zip or tar archive has to be unpacked."
    )

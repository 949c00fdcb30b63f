"""A corpus as plain Python reads it, and texts to hold both readers against that."""

import gzip
import lzma
import re
import sys
from collections import Counter

import numpy as np
from hypothesis import strategies as st

TEXT = "the cat sat\nthe café is 猫 sat\nthe end\n"
SPACES = [character for character in map(chr, range(sys.maxunicode)) if character.isspace()]
EVERY_CHARACTER = "".join(f"a{chr(c)}b " for c in [*range(1, 0xD800), *range(0xE000, 0x11000), sys.maxunicode])

# Many of these share bytes with a space or the BOM.
_LETTERS = "ab\x08\x1b\x7f\x84à\u0105\u1681\u180e\u200b\u2027\u3001猫\ufefe\ufeff😀"
_WORDS = st.sampled_from(["a", "ab", "aba", "é"]) | st.text(_LETTERS, min_size=1, max_size=4)
_GAPS = st.text(st.sampled_from(" \n\r\ufeff") | st.sampled_from(SPACES), min_size=1, max_size=3)
TEXTS = st.builds(
    lambda pairs, end: "".join(map("".join, pairs)) + " a a" + end,
    st.lists(st.tuples(_WORDS, _GAPS), min_size=8, max_size=40),
    st.just("") | _GAPS,
)

BAD_FILES = [
    (TEXT.encode("utf-16"), "a.txt", "not UTF-8"),
    ("the cat sat".encode("utf-16-le"), "a.txt", "not UTF-8"),
    ("un café noir".encode("latin-1"), "a.txt", r"not UTF-8 text: it has b'un caf\\xe9 noir'"),
    (b"PK\3\4\0\0", "text8.zip", "has to be unpacked"),
    (gzip.compress(TEXT.encode()), "a.txt", "has to end in .gz"),
    (TEXT, "a.gz", "of the kind that its suffix says"),
    (lzma.compress(TEXT.encode())[:-20], "a.xz", "that the file is whole"),
    ("", "a.txt", "has no words"),
    ("\ufeff \r\n\t\n", "a.txt", "has no words"),
    (TEXT, "a.txt", "min_count=5: the commonest has a count of 3"),
    ("word\n" * 9, "a.txt", "only one word to a line"),
    ("x" * 2**23, "a.txt", "a word of over"),
    (f"a {'é' * (2**21 + 1)} b", "a.txt", "a word of over"),
    (bytes(2**23), "a.txt", "NUL bytes"),
    (b"\x80" * 2**23, "a.txt", "not UTF-8"),
    (b"a b \xc3\xef\xbb\xbf\xa9", "a.txt", "not UTF-8"),
    (b"a b" + b" " * 2**23 + b"\xe2\x80", "a.txt", r"\\xe2\\x80"),
]


def plain_reading(text, min_count):
    """The words, their counts and the tokens."""
    lines = [line.split() for line in re.split("[\r\n]", text.replace("\ufeff", ""))]
    counts = {word: n for word, n in Counter(word for line in lines for word in line).most_common() if n >= min_count}
    numbers = {word: number for number, word in enumerate(counts)}
    tokens = [numbers.get(word, len(counts)) + 2**31 * (at == 0) for line in lines for at, word in enumerate(line)]
    return list(counts), list(counts.values()), tokens


def contents(corpus):
    """The same of a `Corpus`."""
    blocks = [block if isinstance(block, np.ndarray) else block.get() for block in corpus.blocks]
    return corpus.words, corpus.counts.tolist(), np.concatenate(blocks).tolist()

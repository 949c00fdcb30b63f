import bz2
import gzip
import lzma
import re
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from gensim.models import KeyedVectors
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpulab.errors import InputError
from gpulab.inputs import corpus, corpus_pieces
from gpulab.inputs.corpus import STARTS_LINE, read_corpus
from gpulab.resources import data_path
from tests.inputs.plain_corpus import BAD_FILES, EVERY_CHARACTER, SPACES, TEXT, TEXTS, contents, plain_reading

LINES = [line.split() for line in TEXT.splitlines()]


def lines_of(read):
    """Rare words are None."""
    tokens, names = np.concatenate(read.blocks), [*read.words, None]
    first, *lines = np.split(tokens & ~STARTS_LINE, np.flatnonzero(tokens >= STARTS_LINE))
    assert not len(first)
    return [[names[word] for word in line] for line in lines]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="corpus.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def test_words_come_commonest_first_and_rare_ones_keep_their_place(saved):
    read = read_corpus(saved(TEXT), 2)
    assert (read.words, read.counts.tolist(), len(read)) == (["the", "sat"], [3, 2], 10)
    assert lines_of(read) == [["the", None, "sat"], ["the", None, None, None, "sat"], ["the", None]]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("\ufeff" + TEXT, "bom.txt"),
        ("".join(f"\ufeff{line}\n" for line in TEXT.splitlines()), "joined.txt"),
        (TEXT.replace("\n", "\r\n"), "windows.txt"),
        (TEXT.replace("\n", "\r"), "old mac.txt"),
        (TEXT.replace(" ", "\t"), "tabs.tsv"),
        ("\n\n " + TEXT.replace(" ", " \u00a0").replace("\n", " \n\t\n\n"), "spacious"),
        (TEXT.rstrip(), "unfinished.txt"),
        (gzip.compress(TEXT.encode()), "a.txt.GZ"),
        (bz2.compress(TEXT.encode()), "a.bz2"),
        (lzma.compress(TEXT.encode("utf-8-sig")), "a.txt.xz"),
    ],
    ids=lambda value: value if isinstance(value, str) and "the" not in value else "",
)
def test_how_a_file_was_saved_changes_nothing(saved, content, name):
    assert lines_of(read_corpus(saved(content, name), 1)) == LINES


seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@seeded
@given(TEXTS, st.integers(1, 40), st.integers(1, 2))
def test_pieces_of_any_size_give_what_splitting_the_whole_text_gives(saved, monkeypatch, text, size, min_count):
    for module, name in ((corpus_pieces, "PIECE_BYTES"), (corpus_pieces, "PIECE_TOKENS"), (corpus, "_LEAST_MERGE")):
        monkeypatch.setattr(module, name, size)
    lists = (iter(line.split()) for line in re.split("[\r\n]", text.replace("\ufeff", "")))
    for source in (saved(text), lists):
        assert contents(read_corpus(source, min_count)) == plain_reading(text, min_count)


def test_every_character_is_whitespace_just_where_python_says_so(saved):
    assert contents(read_corpus(saved(EVERY_CHARACTER), 1)) == plain_reading(EVERY_CHARACTER, 1)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    "bad",
    [b"\x80", b"\xc0\xa0", b"\xe0\x80\xa0", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x80 ", b"\xf0\x9f", b"\0"],
)
def test_bad_bytes_are_refused_wherever_a_piece_ends(saved, monkeypatch, bad, size):
    monkeypatch.setattr(corpus_pieces, "PIECE_BYTES", size)
    for content in (bad + b" a b", b"a " + bad + b"\nb c", b"a b" + bad):
        with pytest.raises(InputError, match="not UTF-8"):
            read_corpus(saved(content), 1)


@pytest.mark.parametrize("before", [0, 2**20 - 5])
@pytest.mark.parametrize("length", [2**20 + 1, 2**21 - 2, 2**21])
@pytest.mark.parametrize("letter", "xé😀", ids=ascii)
def test_a_long_word_is_counted_in_characters_wherever_it_stands(saved, letter, length, before):
    word = letter * length
    assert read_corpus(saved(f"a {' ' * before}\ufeff{word} b"), 1).words == ["a", word, "b"]


def test_one_long_line_is_read_whole_at_four_bytes_a_token(saved):
    read = read_corpus(saved(" alpha beta gamma" * 500_000), 5)
    assert read.counts.tolist() == [500_000] * 3
    assert len(read.blocks) > 5 and sum(block.nbytes for block in read.blocks) == 4 * 1_500_000
    assert sum(np.count_nonzero(block >= STARTS_LINE) for block in read.blocks) == 1


def test_reading_holds_no_more_for_a_long_file_than_its_tokens(saved, monkeypatch):
    monkeypatch.setattr(corpus_pieces, "PIECE_BYTES", 2**14)
    path, arrow = saved("alpha beta gamma delta\n" * 250_000), []
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        read = read_corpus(path, 5, lambda _: arrow.append(pa.total_allocated_bytes() - before))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(read) == 10**6 and peak + max(arrow) < 8 * len(read)


def test_the_shipped_corpus_has_the_size_that_its_page_gives():
    assert f"{read_corpus(data_path('wordnet.txt.xz'), 5)}" in data_path("README.md").read_text()


@pytest.mark.parametrize(("content", "name", "words"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_named_with_its_cause(saved, content, name, words):
    with pytest.raises(InputError, match=words) as raised:
        read_corpus(saved(content, name), 5)
    assert name in str(raised.value)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("no such corpus.txt", "No such file"),
        ("~no such user/corpus.txt", "No such file"),
        pytest.param(TEXT * 1000, r"^corpus is the text 'the cat sat.{,200}$", id="text for a path"),
        (".", "Is a directory"),
        (None, "of type NoneType"),
        (["the cat sat"], "Sentence 1 of the corpus is of type str"),
        ([["a", "b"], 7], "Sentence 2 of the corpus is of type int"),
        ([["a", 1]], "not text"),
        ([["a", None]], "None for a token"),
        ([[], []], "has no words"),
    ],
)
def test_a_bad_source_is_named(source, words):
    with pytest.raises(InputError, match=words):
        read_corpus(source, 1)


@pytest.mark.parametrize("word", ["", "end\n", " start", *(f"new{space}york" for space in SPACES)], ids=ascii)
def test_a_word_that_would_be_loaded_as_others_is_refused_by_name(word):
    with pytest.raises(InputError, match=re.escape(repr(word))):
        read_corpus([[word, "is", "a", "city"]] * 5, 5)
    assert read_corpus([["a", "city"]] * 5 + [[word, "a"]], 5).words == ["a", "city"]


@pytest.mark.parametrize("binary", [False, True])
def test_every_other_word_is_loaded_as_itself(tmp_path, binary):
    words = [f"{c}a{c}" for c in map(chr, [*range(0x3100), 0xFEFF, 0x1F600]) if not c.isspace()]
    read = read_corpus([words], 1)
    vectors = KeyedVectors(2)
    vectors.add_vectors(read.words, np.ones((len(words), 2), np.float32))
    vectors.allocate_vecattrs(["count"], [int])
    vectors.save_word2vec_format(tmp_path / "vectors", binary=binary)
    assert sorted(KeyedVectors.load_word2vec_format(tmp_path / "vectors", binary=binary).index_to_key) == words

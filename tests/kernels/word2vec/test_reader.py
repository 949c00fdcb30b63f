"""The GPU's reader against plain Python."""

import bz2
import gzip
import lzma
import os
import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from gpulab.cuda import arrays, memory
from gpulab.errors import InputError, OutOfMemoryError
from gpulab.inputs.corpus import read_corpus
from gpulab.kernels.word2vec import reader, tokenizer
from gpulab.kernels.word2vec.reader import read_on_gpu
from gpulab.resources import data_path
from tests.inputs.plain_corpus import BAD_FILES, EVERY_CHARACTER, TEXT, TEXTS, contents, plain_reading

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:.*could not be cleaned up")]


@pytest.fixture
def path(gpu, tmp_path):
    return tmp_path / "corpus.txt"


def assert_reads(path, text, min_count=1):
    path.write_bytes(text.encode())
    read = read_on_gpu(path, min_count)
    assert not isinstance(read.blocks[0], np.ndarray)
    assert contents(read) == plain_reading(text, min_count)
    return read


def zipf_text(tokens, seed=0):
    random = np.random.default_rng(seed)
    gaps = random.choice([" ", "\n", "\r\n", "\u3000", " \t "], tokens, p=[0.8, 0.05, 0.05, 0.05, 0.05])
    numbers = (random.zipf(1.2, tokens) % 10**6).tolist()
    return "".join(f"{'aя猫😀'[n % 4]}{n}{gap}" for n, gap in zip(numbers, gaps.tolist(), strict=True))


@pytest.mark.parametrize("multiplier", [tokenizer.HASH_MULTIPLIER, 0], ids=["hashed", "all words collide"])
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(TEXTS, st.integers(1, 6), st.integers(1, 2))
def test_any_text_in_any_pieces_gives_what_python_gives(path, monkeypatch, multiplier, text, pieces, min_count):
    monkeypatch.setattr(reader, "PIECE_BYTES", len(text.encode()) // pieces + 1)
    monkeypatch.setattr(tokenizer, "HASH_MULTIPLIER", multiplier)
    monkeypatch.setattr(tokenizer, "STRETCH", 32)
    assert_reads(path, text, min_count)


def test_pieces_of_one_byte_cut_every_word_and_character(path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_BYTES", 1)
    assert_reads(path, "\ufeffé 猫\u3000é\r\n\ufeff \x85😀 a\ufeffb\rab")


def test_every_character_is_whitespace_just_where_python_says_so(path):
    assert_reads(path, EVERY_CHARACTER)


def test_a_vocabulary_that_outgrows_its_table_keeps_its_order_and_counts(path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**16)
    assert len(assert_reads(path, zipf_text(150_000), 2).words) > 4000


def test_many_blocks_that_race_for_one_chain_of_slots_agree(path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**14)
    monkeypatch.setattr(tokenizer, "HASH_MULTIPLIER", 0)
    assert_reads(path, zipf_text(4000))


def test_long_words_that_differ_only_at_their_ends_stay_apart(path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**16)
    monkeypatch.setattr(tokenizer, "HASH_MULTIPLIER", 0)
    stem = "語" * 10_000
    assert_reads(path, " ".join([stem + "a", stem, stem + "b", stem + "a", "a" + stem] * 2))


@pytest.mark.parametrize(("letter", "length"), [("x", 2**20 + 1), ("猫", 2**21)], ids=["bytes", "characters"])
def test_the_longest_words_are_read(path, letter, length):
    assert_reads(path, f"a {letter * length} b")


@pytest.mark.parametrize("space", [" ", "\u3000"], ids=ascii)
def test_an_endless_line_and_endless_gaps_keep_their_line_ends(path, monkeypatch, space):
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**16)
    gap = space * 100_000
    assert_reads(path, f"ab{space}c{space}" * 30_000 + f"{gap}d{gap}\r{gap}e{gap}f{gap}")


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_a_compressed_file_is_read_in_pieces(path, monkeypatch, suffix, module):
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**12)
    text, path = zipf_text(2000), path.with_suffix(suffix)
    path.write_bytes(module.compress(text.encode("utf-8-sig")))
    assert contents(read_on_gpu(path, 2)) == plain_reading(text, 2)


def test_the_shipped_corpus_gives_what_the_cpu_reads(gpu):
    path, heard = data_path("wordnet.txt.xz"), []
    read = read_on_gpu(path, 5, heard.append)
    assert contents(read) == contents(read_corpus(path, 5))
    assert len(heard) > 1 and sum(heard) == len(read)


@pytest.mark.parametrize(("content", "name", "words"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_named_with_its_cause(path, content, name, words):
    path = path.with_name(name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    threads = set(threading.enumerate())
    with pytest.raises(InputError, match=words) as raised:
        read_on_gpu(path, 5)
    assert name in str(raised.value) and set(threading.enumerate()) <= threads


def test_tokens_beyond_their_share_of_memory_go_to_the_host(path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**13)
    monkeypatch.setattr(reader.context, "free_memory", lambda: 10_000 / reader.KEPT_SHARE)
    read = assert_reads(path, zipf_text(8000), 2)
    assert 5000 < sum(block.nbytes for block in read.blocks if not isinstance(block, np.ndarray)) <= 10_000


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(arrays, "Buffer", lambda nbytes: memory.Buffer(nbytes if nbytes <= 2**14 else 2**45))
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**12)
    return " ".join(map(str, range(3000)))


def test_a_vocabulary_too_large_for_the_gpu_is_read_by_the_cpu(path, little_memory):
    path.write_text(little_memory)
    heard = []
    assert contents(read_on_gpu(path, 1, heard.append)) == plain_reading(little_memory, 1)
    assert min(heard) < 0 and sum(heard) == 3000


def test_a_pipe_is_read_but_not_twice(path, little_memory):
    def through_a_pipe(text):
        threading.Thread(target=path.write_bytes, args=[text.encode()], daemon=True).start()
        return read_on_gpu(path, 1)

    os.mkfifo(path)
    assert contents(through_a_pipe(TEXT * 200)) == plain_reading(TEXT * 200, 1)
    with pytest.raises(OutOfMemoryError):
        through_a_pipe(little_memory)

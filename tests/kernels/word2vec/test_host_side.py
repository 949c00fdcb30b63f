"""What needs no GPU: arguments, tables, layouts, and that every kernel compiles."""

import os
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gensim.models import KeyedVectors, Word2Vec
from hypothesis import given, settings
from hypothesis import strategies as st

import gpulab
from gpulab.cuda import exchange
from gpulab.cuda.devices import Device, generation_of
from gpulab.cuda.launch import RawKernel
from gpulab.errors import InputError, NoGpuError
from gpulab.inputs.corpus import read_corpus
from gpulab.kernels.word2vec import layout, reader, tokenizer
from gpulab.kernels.word2vec.collisions import Limits, most_blocks, write_probabilities
from gpulab.kernels.word2vec.download import PACK_ROWS
from gpulab.kernels.word2vec.frequencies import Frequencies, alias_table, keep_probabilities
from gpulab.kernels.word2vec.layout import lay_out, partition
from gpulab.kernels.word2vec.sampler import DRAW, SUBSAMPLE
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import PAIRS, WINDOWS, Shape, TileShape, Tuning
from gpulab.kernels.word2vec.train import keyed_vectors, make_trainer
from gpulab.kernels.word2vec.trainer import INITIALIZE

ZIPF = 10**7 // np.arange(1, 50_001)
quick = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"vector_size": 1025}, "vector_size is 1025. Give a whole number from 1 to 1,024"),
        ({"window": 0}, "window is 0"),
        ({"negative": 0}, "negative is 0"),
        ({"epochs": 2.5}, "epochs is 2.5"),
        ({"sg": "cbow"}, "sg is 'cbow'"),
        ({"seed": None}, "seed is None"),
        ({"sample": float("inf")}, "sample is inf"),
        ({"sample": -1}, "of 0 or more"),
        ({"alpha": float("nan")}, "alpha is nan"),
        ({"alpha": 0.01, "min_alpha": 0.02}, "at least min_alpha"),
        ({"device": "cpu"}, "gensim's Word2Vec"),
    ],
)
def test_bad_arguments_are_named_before_the_corpus_is_read(arguments, words):
    with pytest.raises(InputError, match=words):
        gpulab.train_word2vec("no such file", **arguments)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"registers": False}, "ring=False"),
        ({"registers": False, "ring": False, "sg": 0}, "sg=1"),
        ({"registers": False, "ring": False, "negative": 8}, "at most 7 negatives"),
        ({"warps_per_sm": 0}, "warps_per_sm is 0"),
        ({"window": 0}, "window is 0"),
    ],
)
def test_a_design_that_has_no_kernel_is_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        make_trainer(read_corpus([["a", "b"]], 1), **arguments)


def test_without_a_gpu_the_error_points_to_gensim(monkeypatch):
    def no_gpus():
        raise NoGpuError("No NVIDIA driver was found.")

    monkeypatch.setattr(exchange, "default_gpu", no_gpus)
    with pytest.raises(NoGpuError, match=r"No NVIDIA driver.*gensim's Word2Vec"):
        gpulab.train_word2vec("no such file")


def test_a_pipe_is_read_by_the_thread_that_ctrl_c_reaches(tmp_path, monkeypatch):
    def texts(*_):
        yield partial(bytearray, threading.current_thread().name.encode())

    monkeypatch.setattr(reader, "texts_of_file", texts)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    assert list(reader.checked_texts(tmp_path / "pipe")) == [b"MainThread"]
    assert list(reader.checked_texts(tmp_path / "file")) != [b"MainThread"]


def test_a_text_in_place_of_a_path_is_named():
    with pytest.raises(InputError, match="corpus is the text"):
        list(reader.checked_texts("a long text " * 1000))


def test_a_generator_has_ended_before_the_gpu_is_made_current(monkeypatch):
    def activate(_):
        raise NoGpuError(f"{len(list(sentences))} sentences are left")

    sentences = iter([["a", "b"]] * 5)
    monkeypatch.setattr("gpulab.kernels.word2vec.train._gpu", lambda _: None)
    monkeypatch.setattr("gpulab.cuda.context.activate", activate)
    with pytest.raises(NoGpuError, match="0 sentences"):
        gpulab.train_word2vec(sentences)


@quick
@given(st.lists(st.integers(1, 5) | st.integers(1, 10**9), min_size=1, max_size=60))
def test_an_alias_table_gives_each_word_its_chance(counts):
    probabilities = np.array(counts) / sum(counts)
    table = alias_table(probabilities)
    assert ((table["probability"] >= 0) & (table["probability"] <= 1)).all()
    drawn = table["probability"] + np.bincount(table["other"], 1 - table["probability"], len(counts))
    np.testing.assert_allclose(drawn / len(counts), probabilities, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("sample", [0, 1e-5, 1e-3, 20])
def test_subsampling_and_negatives_are_gensims(sample):
    counts, model = ZIPF[:500] // 1000, Word2Vec(sample=sample, vector_size=1)
    model.build_vocab_from_freq({str(word): int(count) for word, count in enumerate(counts)})
    np.testing.assert_allclose(keep_probabilities(counts, sample), model.wv.expandos["sample_int"] / 2**32, atol=1e-8)
    noise = Frequencies(counts, Settings()).noise
    np.testing.assert_allclose(np.cumsum(noise), model.cum_table / model.cum_table[-1], atol=1e-8)


@quick
@given(st.integers(2, 10**11), st.integers(1, 5000))
def test_the_runs_cover_the_corpus_with_little_to_spare(tokens, most):
    found = partition(tokens, Shape(Settings(), Tuning(), ring=True), most)
    assert 1 <= found.blocks <= most and found.run_length <= Tuning().run_length
    assert 0 <= found.blocks * found.share - tokens < found.blocks
    assert 0 <= found.launches * found.run_length - found.share < found.launches


@pytest.mark.parametrize("copies", [2, 64, 100, 264, 1056])
def test_no_two_blocks_start_at_the_same_place_in_copies_of_a_text(copies):
    length = 1056 * 2000
    found = partition(copies * length, TileShape(Settings(), Tuning()), 1056)
    starts = np.sort(np.arange(found.blocks) * found.share % length)
    assert found.blocks > 1040 and np.diff(starts).min() > 500


@pytest.mark.parametrize("shape", [Shape(Settings(), Tuning(), ring=True), TileShape(Settings(), Tuning())])
def test_only_common_words_lose_writes_and_they_keep_enough(shape):
    frequencies, given = Frequencies(ZIPF // 100, Settings()), (Settings(), shape.delays, Limits())
    blocks = most_blocks(frequencies, *given)
    inputs, outputs = write_probabilities(frequencies, *given, blocks)
    assert inputs[0] < outputs[0] < 1 and (inputs[1000:] == 1).all()
    writes = frequencies.windows * Settings.epochs * frequencies.centre * inputs
    assert writes[inputs < 1].min() > 1000
    assert all((each == 1).all() for each in write_probabilities(frequencies, *given, blocks=1))


@pytest.mark.parametrize(
    ("shared_per_sm", "shared_per_block", "changes", "ring"),
    [
        (228, 227, {}, True),
        (228, 227, {"vector_size": 1024}, True),
        (228, 227, {"window": 100}, False),
        (64, 48, {}, True),
        (96, 48, {"vector_size": 1024}, False),
    ],
)
def test_the_ring_is_used_where_it_fits(monkeypatch, shared_per_sm, shared_per_block, changes, ring):
    monkeypatch.setattr(layout, "attribute", lambda *_: shared_per_sm * 1024)
    gpu = Device("any", 2**31, 0, sm_count=10, shared_per_block=shared_per_block * 1024)
    chosen = Settings(**changes)
    found = lay_out(int(ZIPF.sum()), Frequencies(ZIPF, chosen), chosen, Tuning(WINDOWS), gpu)
    assert found.shape.ring == ring
    assert found.blocks >= 10 and found.shape.shared * found.blocks <= 10 * shared_per_sm * 1024


@pytest.mark.parametrize(
    ("capability", "changes", "tiled"),
    [
        ((9, 0), {}, True),
        ((12, 0), {"sg": 0, "negative": 100}, True),
        ((9, 0), {"vector_size": 1024, "window": 8}, True),
        ((9, 0), {"vector_size": 512, "window": 20}, True),
        ((9, 0), {"vector_size": 1024, "window": 9}, False),
        ((9, 0), {"window": 21}, False),
        ((9, 0), {"alpha": 0.05}, True),
        ((9, 0), {"alpha": 0.06}, False),
        ((9, 0), {"sample": 0}, True),
        ((9, 0), {"sample": 0, "negative": 15}, False),
        ((8, 9), {}, False),
    ],
)
def test_tensor_cores_train_from_hopper_on_where_they_fit_and_are_stable(monkeypatch, capability, changes, tiled):
    monkeypatch.delenv("GPULAB_ARCH", raising=False)
    monkeypatch.setattr(layout, "attribute", lambda *_: 2**17)
    gpu, chosen = (
        Device("any", 2**31, 0, capability=capability, sm_count=10, shared_per_block=2**16),
        Settings(**changes),
    )
    found = lay_out(int(ZIPF.sum()), Frequencies(ZIPF, chosen), chosen, Tuning(), gpu)
    assert found.shape.kernel.name == ("train_tiles" if tiled else "train_windows")


@quick
@given(st.integers(1, 1024), st.integers(1, 255))
def test_the_tiles_cover_every_dimension_and_eight_windows_with_nothing_to_spare(vector_size, window):
    shape = TileShape(Settings(vector_size=vector_size, window=window), Tuning())
    assert 0 <= 32 * shape.chunks * shape.warps - vector_size < 32 * shape.chunks
    assert 0 <= 8 * shape.tiles - (8 + 2 * window) < 8


@pytest.mark.parametrize("binary", [False, True])
def test_the_vectors_save_and_load_as_gensims_do(tmp_path, binary):
    vectors = keyed_vectors(read_corpus([["b", "é", "é", "c"]], 1), np.float32([[1, 0], [1, 1], [0, 1]]))
    assert vectors.most_similar("é", topn=1)[0][0] == "b" and vectors.get_vecattr("é", "count") == 2
    vectors.save_word2vec_format(tmp_path / "vectors", binary=binary)
    loaded = KeyedVectors.load_word2vec_format(tmp_path / "vectors", binary=binary)
    assert loaded.index_to_key == ["é", "b", "c"] and np.array_equal(loaded.vectors, vectors.vectors)


@pytest.mark.parametrize("architecture", ["sm_50", "sm_75", "sm_90a", "sm_120"])
def test_every_kernel_builds(architecture, build_for):
    usual = Shape(Settings(), Tuning(), ring=True)
    unusual = replace(usual, settings=Settings(vector_size=1023, negative=20, sg=0), ring=False)
    kernels = [
        usual.kernel,
        unusual.kernel,
        Shape(Settings(), Tuning(PAIRS), ring=False).kernel,
        SUBSAMPLE,
        DRAW,
        INITIALIZE,
        PACK_ROWS,
        *(each for each in vars(tokenizer).values() if isinstance(each, RawKernel)),
    ]
    if generation_of(architecture) >= 90:
        largest = Settings(vector_size=511, window=20, negative=20, sg=0)
        kernels += [TileShape(each, Tuning()).kernel for each in (largest, Settings())]
    for kernel, image in zip(kernels, build_for(architecture, kernels), strict=True):
        assert kernel.name.encode() in image

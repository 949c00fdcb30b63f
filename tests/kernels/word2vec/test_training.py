"""Whole runs of `train_word2vec`."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
from gensim.models import Word2Vec
from tqdm import tqdm

import gpulab
from gpulab.inputs.corpus import read_corpus
from gpulab.kernels.word2vec import train
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.trainer import Trainer
from gpulab.peers.gensim_word2vec import corpus_file, scores
from gpulab.resources import data_path

pytestmark = pytest.mark.gpu


def topical(lines, topics, words, filler=0.0, length=12):
    """Lines of words such as "3-7", which is word 7 of topic 3. A share `filler` of them is "the" instead."""
    random = np.random.default_rng(0)
    names = np.array([[f"{topic}-{word}" for word in range(words)] for topic in range(topics)], object)
    text = names[random.integers(topics, size=(lines, 1)), random.integers(words, size=(lines, length))]
    return np.where(random.random(text.shape) < filler, "the", text).tolist()


def purity(vectors):
    """The share of words whose nearest neighbour has their topic."""
    assert np.isfinite(vectors.vectors).all()
    words = [word for word in vectors.index_to_key if word != "the"]
    units = vectors.get_normed_vectors()[[vectors.key_to_index[word] for word in words]]
    topics = np.array([word.partition("-")[0] for word in words])
    return np.mean(topics == topics[(units @ units.T - 2 * np.eye(len(words))).argmax(axis=1)])


@pytest.mark.parametrize("sg", [1, 0])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        pytest.param((60, 4, 5), {"sample": 0, "epochs": 10}, id="tiny corpus"),
        pytest.param((300, 4, 5), {"sample": 0, "epochs": 2, "window": 200, "negative": 20}, id="tiny, wide window"),
        pytest.param((80, 4, 5), {"sample": 0, "epochs": 4, "alpha": 0.25}, id="tiny, high alpha"),
        pytest.param(
            (54, 4, 5, 0, 40),
            {"sample": 0, "epochs": 3, "alpha": 0.05, "window": 8, "negative": 15},
            id="tiny, many steps",
        ),
        pytest.param((200_000, 5, 4), {}, id="small vocabulary"),
        pytest.param((200_000, 5, 4), {"sample": 0}, id="small vocabulary, sample=0"),
        pytest.param((200_000, 50, 20, 0.5), {"sample": 0}, id="very frequent word, sample=0"),
        pytest.param((50_000, 50, 20), {"vector_size": 1024}, id="1024 dimensions"),
        pytest.param((50_000, 50, 20), {"window": 20, "negative": 100}, id="100 negatives"),
    ],
)
def test_hard_cases_give_finite_and_useful_vectors(gpu, text, options, sg):
    vectors = gpulab.train_word2vec(topical(*text), sg=sg, **options)
    assert purity(vectors) > 0.95
    assert np.linalg.norm(vectors.vectors, axis=1).max() < 100


@pytest.mark.parametrize("sg", [1, 0])
def test_bursts_of_one_rare_word_stay_bounded_and_harm_no_other(gpu, sg):
    lines = topical(50_000, 50, 20)
    lines[::5000] = [["ha"] * 30, ["ho"] * 300] * 5
    vectors = gpulab.train_word2vec(lines, sg=sg)
    assert purity(vectors) > 0.95
    assert np.linalg.norm(vectors.vectors, axis=1).max() < 100


@pytest.mark.parametrize(
    "options", [{}, {"sg": 0}, {"window": 10, "negative": 15}, {"window": 20}, {"window": 30}], ids=str
)
@pytest.mark.parametrize("known", [True, False], ids=["of the text's words", "of other words"])
def test_many_bursts_leave_no_vector_much_longer_than_the_others(gpu, options, known):
    """gensim's longest vector is two to three times its median here."""
    lines = topical(20_000, 50, 20)
    lines[::200] = [[f"{n % 50}-{n // 50}" if known else f"burst{n}"] * (30, 100, 300)[n % 3] for n in range(100)]
    vectors = gpulab.train_word2vec(lines, **options)
    lengths = np.linalg.norm(vectors.vectors, axis=1)
    assert np.median(lengths) < 10 and lengths.max() < 5 * np.median(lengths)
    assert purity(vectors.vectors_for_all([word for word in vectors.index_to_key if "-" in word])) > 0.95


@pytest.mark.parametrize("sg", [1, 0])
def test_as_many_copies_of_a_text_as_the_gpu_has_blocks_train_as_one_text_does(gpu, tmp_path, sg):
    text = "".join(f"{' '.join(line)}\n" for line in topical(2000, 100, 20))
    (tmp_path / "a.txt").write_text(text * 8 * gpu.sm_count)
    vectors = gpulab.train_word2vec(tmp_path / "a.txt", sg=sg, epochs=1)
    assert purity(vectors) > 0.95
    assert np.linalg.norm(vectors.vectors, axis=1).max() < 30


@pytest.mark.parametrize(
    "design", [{"registers": False, "ring": False}, {"ring": False}, {"tensor_cores": False}, {"warps_per_sm": 8}]
)
def test_each_design_learns_and_can_start_again(gpu, design):
    corpus = read_corpus(topical(5000, 10, 10), 1)
    trainer = train.make_trainer(corpus, sample=0, **design)
    untrained = trainer.vectors()
    trainer.train()
    assert purity(train.keyed_vectors(corpus, trainer.vectors())) > 0.95
    trainer.reset()
    assert np.array_equal(trainer.vectors(), untrained)


def test_an_untrained_model_is_in_gensims_range_and_fails_the_check_of_topics(gpu):
    corpus = read_corpus(topical(500, 10, 10), 1)
    trainer = Trainer(corpus, Settings(vector_size=50), gpu)
    rows = trainer.vectors()
    assert rows.shape == (100, 50) and 0.99 / 50 < -rows.min() <= 1 / 50 and 0.99 / 50 < rows.max() <= 1 / 50
    assert not trainer.inputs.get()[:, 50:].any() and not trainer.outputs.get().any()
    assert purity(train.keyed_vectors(corpus, rows)) < 0.3


def test_a_tiny_file_gives_what_its_lists_give_and_the_seed_matters(gpu, tmp_path):
    lines = topical(30, 3, 4)
    (tmp_path / "a.txt").write_text("\ufeff" + "\r\n\r\n".join(map("\t".join, lines)), newline="")
    with gpulab.phases() as split:
        from_file = gpulab.train_word2vec(tmp_path / "a.txt", sample=0)
    assert list(split.seconds) == ["read", "upload", "train", "download", "other"]
    same, other = (gpulab.train_word2vec(iter(lines), sample=0, seed=seed) for seed in (1, 2))
    np.testing.assert_allclose(from_file.vectors, same.vectors, atol=1e-5)  # one block has nobody to race with
    assert np.abs(other.vectors - same.vectors).max() > 0.01


def test_a_new_process_trains_on_a_file_without_importing_pandas(gpu, tmp_path):
    (tmp_path / "a.txt").write_text("un café noir\n" * 9, "utf-8")
    code = "import sys, gpulab; print(len(gpulab.train_word2vec(sys.argv[1])), 'pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.txt"], text=True) == "3 False\n"


def test_a_line_of_17_million_words_trains_to_its_end(gpu, tmp_path):
    start, end = (" ".join(np.ravel(topical(n, 50, 20))) for n in (20_000, 10_000))
    (tmp_path / "a.txt").write_text(f"{start} " * 71 + end.replace("-", "x-"))
    vectors = gpulab.train_word2vec(tmp_path / "a.txt", epochs=2, window=2)
    assert vectors.expandos["count"].sum() == 17_160_000
    assert purity(vectors.vectors_for_all([word for word in vectors.index_to_key if "x" in word])) > 0.9


def test_progress_shows_and_ctrl_c_stops_a_tiny_endless_run(gpu, monkeypatch, request):
    # A shell's background job starts with the signal ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    lines, shown = topical(30, 3, 4), io.StringIO()
    gpulab.train_word2vec(lines, epochs=1)  # compiles
    monkeypatch.setattr(train, "tqdm", partial(tqdm, file=shown))
    threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        gpulab.train_word2vec(lines, epochs=10**6, sample=0)
    assert time.monotonic() - started < 3
    assert " words/s" in shown.getvalue()
    assert len(gpulab.train_word2vec(lines, epochs=1)) == 12


@pytest.mark.parametrize("sg", [1, 0])
def test_wordnet_scores_as_well_as_with_gensim(gpu, sg):
    with corpus_file(data_path("wordnet.txt.xz")) as path:
        trained = [gpulab.train_word2vec(path, sg=sg, seed=seed) for seed in (1, 2, 3)]
        trained.append(Word2Vec(corpus_file=str(path), sg=sg, workers=len(os.sched_getaffinity(0))).wv)
    words = trained[0].index_to_key
    *ours, theirs = (scores(words, vectors[words]) for vectors in trained)
    # A little wider than the study's margins, since gensim gets a single seed here.
    for test, margin in {"WordSim-353": 0.03, "SimLex-999": 0.03, "analogies": 0.015}.items():
        assert np.mean([each[test] for each in ours]) > theirs[test] - margin, test

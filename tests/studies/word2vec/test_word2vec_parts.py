"""The study's scores, examples, files and teaching kernels."""

from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from scipy.special import expit, log_expit

from gpulab.inputs import corpus_pieces
from gpulab.inputs.corpus import read_corpus
from gpulab.kernels.word2vec.layout import Shape, Tuning
from gpulab.kernels.word2vec.settings import Settings
from gpulab.studies.word2vec import benchmark, ladder, quality, reference, tutorial
from gpulab.studies.word2vec.examples import sample_pairs
from gpulab.studies.word2vec.reference import Window

PAIR_BY_PAIR = Shape(Settings(), ladder.STEPS[ladder.PAIR_BY_PAIR], ring=False)


def test_the_scores_are_gensims_also_where_words_differ_only_in_case():
    files = [datapath(name) for name in ("questions-words.txt", "wordsim353.tsv", "simlex999.txt")]
    questions, *pairs = ([line.split() for line in Path(file).read_text().splitlines()[3:250]] for file in files)
    random, rows = np.random.default_rng(0), {}
    for _, _, city, country in questions:
        rows[city] = rows.get(city, random.normal(size=8))
        rows[country] = rows[city] + 1 + random.normal(0, 0.5, 8)
    rows |= {word.upper(): row + random.normal(0, 0.5, 8) for word, row in list(rows.items())[::3]}
    rows |= {word: random.normal(size=8) for line in pairs[0] + pairs[1] for word in line[:2] if word not in rows}
    vectors = KeyedVectors(8)
    vectors.add_vectors(list(rows), list(rows.values()))
    expected = [vectors.evaluate_word_pairs(file)[1].statistic for file in files[1:]]
    expected.append(vectors.evaluate_word_analogies(files[0])[0])
    assert 0.1 < expected[2] < 0.9
    assert list(quality.scores(vectors).values()) == pytest.approx(expected, abs=1e-5)


def test_examples_pair_words_of_one_line_at_the_expected_rate():
    corpus = read_corpus([[f"{line % 50}-{at}" for at in range(20)] for line in range(1000)], 1)
    found = sample_pairs(corpus, Settings(sample=0, window=3))
    places = np.array([word.split("-") for word in corpus.words], int)
    lines, distances = (places[found.contexts] - places[found.targets[:, 0]]).T
    assert not lines.any() and set(distances) == {-3, -2, -1, 1, 2, 3}
    assert found.pairs_per_word == pytest.approx(2 * (19 + 18 * 2 / 3 + 17 / 3) / 20, rel=0.02)


@pytest.mark.parametrize("piece", [1, 4, 1000])
def test_both_contenders_get_clean_lines_that_gensim_takes_whole(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(benchmark, "LONGEST_LINE", 3)
    monkeypatch.setattr(corpus_pieces, "PIECE_CHARACTERS", piece)
    (tmp_path / "in").write_bytes("\ufeff\r\n aa\tb c d é f g\r\n\r\nh i j\nk".encode())
    benchmark.write_plain(tmp_path / "in", tmp_path / "out", copies=2)
    assert (tmp_path / "out").read_bytes().decode() == "aa b c\nd é f\ng\nh i j\nk\n" * 2


def assert_descends_the_mean_loss(side, fetch):
    random = np.random.default_rng(0)
    model = random.normal(0, 0.3, (2, 9, 70)).astype(np.float32)
    contexts, targets = (random.integers(9, size=size, dtype=np.int32) for size in (13, (13, 6)))
    given, rows, labels = model[0, contexts], model[1, targets], np.arange(6) == 0
    products, expected = np.einsum("pd,pkd->pk", given, rows), model.astype(float)
    errors = (labels - expit(products)) / 13
    np.add.at(expected[0], contexts, np.einsum("pk,pkd->pd", errors, rows))
    np.add.at(expected[1], targets, np.einsum("pk,pd->pkd", errors, given))
    trainer = side(model, 13, 6)
    assert trainer.step(contexts, targets.ravel()) == pytest.approx(-log_expit(products * (2 * labels - 1)).sum() / 13)
    np.testing.assert_allclose([fetch(matrix) for matrix in trainer.model], expected, atol=1e-6)


def test_the_tutorials_step_on_the_cpu():
    assert_descends_the_mean_loss(tutorial.OnCpu, np.asarray)


@pytest.mark.gpu
def test_the_tutorials_step_on_the_gpu(gpu):
    assert_descends_the_mean_loss(tutorial.OnGpu, lambda matrix: matrix.get())


@pytest.mark.gpu
def test_pair_by_pair_gives_the_fused_update_where_no_target_repeats(gpu):
    before = np.random.default_rng(0).normal(0, 0.3, (2, 12, 100))
    run = [Window(word, min(word, 2), min(4 - word, word), (word, *range(word + 1, word + 6))) for word in range(5)]
    expected = reference.on_cpu(*before, run, Shape(Settings(), Tuning(), ring=False), (0.03, 0.01))
    np.testing.assert_allclose(reference.on_gpu(*before, run, PAIR_BY_PAIR, (0.03, 0.01)), expected, atol=1e-5)


@pytest.mark.parametrize("architecture", ["sm_50", "sm_90a"])
def test_the_teaching_kernels_build(architecture, build_for):
    kernels = [PAIR_BY_PAIR.kernel, tutorial.DIFFERENTIATE]
    for kernel, image in zip(kernels, build_for(architecture, kernels), strict=True):
        assert kernel.name.encode() in image

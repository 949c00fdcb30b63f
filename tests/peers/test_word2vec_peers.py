"""gensim's file and scores, and the minibatch step on the CPU."""

from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from scipy.special import expit, log_expit

from gpulab.errors import InputError
from gpulab.inputs import corpus_pieces
from gpulab.peers import gensim_word2vec
from gpulab.peers.gensim_word2vec import corpus_file, scores
from gpulab.peers.minibatch import compiled_step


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
    assert list(scores(vectors.index_to_key, vectors.vectors).values()) == pytest.approx(expected, abs=1e-5)


def test_unknown_words_have_no_scores_and_bad_vectors_are_refused():
    assert np.isnan(list(scores(["1", "2"], np.eye(2)).values())).tolist() == [True] * 3
    with pytest.raises(InputError, match="2 words"):
        scores(["1", "2"], np.eye(3))
    with pytest.raises(InputError, match="not finite"):
        scores(["1", "2"], np.full((2, 2), np.nan))


@pytest.mark.parametrize("piece", [1, 4, 1000])
def test_the_file_has_clean_lines_that_gensim_takes_whole(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(gensim_word2vec, "_LONGEST_LINE", 3)
    monkeypatch.setattr(corpus_pieces, "PIECE_BYTES", piece)
    (tmp_path / "in").write_bytes("\ufeff\r\n aa\tb c d é f g\r\n\r\nh i j\nk".encode())
    with corpus_file(tmp_path / "in", copies=2) as path:
        assert path.read_bytes().decode() == "aa b c\nd é f\ng\nh i j\nk\n" * 2
    assert not path.exists()
    with pytest.raises(InputError, match="copies is 0"), corpus_file(tmp_path / "in", copies=0):
        pass


def test_the_compiled_step_descends_the_loss():
    random = np.random.default_rng(0)
    model = random.normal(0, 0.3, (2, 9, 70)).astype(np.float32)
    contexts, targets = (random.integers(9, size=size, dtype=np.int32) for size in (13, (13, 6)))
    given, rows, labels = model[0, contexts], model[1, targets], np.arange(6) == 0
    products, expected = np.einsum("pd,pkd->pk", given, rows), model.astype(float)
    errors = 0.1 * (labels - expit(products))
    np.add.at(expected[0], contexts, np.einsum("pk,pkd->pd", errors, rows))
    np.add.at(expected[1], targets, np.einsum("pk,pd->pkd", errors, given))
    step = compiled_step(model, targets.shape, 0.1)
    assert step(contexts, targets) == pytest.approx(-log_expit(products * (2 * labels - 1)).sum() / 13)
    np.testing.assert_allclose(model, expected, atol=1e-6)
    with pytest.raises(InputError, match="Make another step"):
        step(contexts[1:], targets[1:])

"""From rows on the GPU to gensim's KeyedVectors."""

import numpy as np
import pytest

from gpulab.cuda import arrays
from gpulab.errors import InputError
from gpulab.inputs.corpus import read_corpus
from gpulab.kernels.word2vec import download
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import TILES, WINDOWS, Tuning
from gpulab.kernels.word2vec.train import downloaded
from gpulab.kernels.word2vec.trainer import Trainer

pytestmark = pytest.mark.gpu


@pytest.fixture
def corpus(monkeypatch):
    monkeypatch.setattr(download, "PIECE_ELEMENTS", 10_000)
    return read_corpus([[f"é{word}" for word in range(333) for _ in range(1 + word % 3)]], 1)


@pytest.mark.parametrize("kernel", [TILES, WINDOWS], ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("vector_size", [1, 100, 128, 1023])
def test_each_word_gets_its_row_without_the_padding(gpu, corpus, vector_size, kernel):
    trainer = Trainer(corpus, Settings(vector_size=vector_size), gpu, Tuning(kernel))
    rows = np.random.default_rng(0).random(trainer.inputs.shape).astype(trainer.inputs.dtype)
    rows[:, vector_size:] = np.nan
    arrays.write(trainer.inputs.ptr, rows)
    vectors = downloaded(corpus, trainer, vector_size)
    assert vectors.vectors.dtype == np.float32
    assert vectors.vector_size == vector_size and vectors.vectors.flags.c_contiguous
    assert np.array_equal(vectors[corpus.words], rows[:, :vector_size])
    assert np.array_equal(trainer.vectors(), rows[:, :vector_size])


@pytest.mark.parametrize(("place", "value"), [((0, 0), np.nan), ((150, 7), np.inf), ((332, 99), -np.inf)])
def test_one_element_that_is_not_finite_is_refused(gpu, corpus, place, value):
    trainer = Trainer(corpus, Settings(), gpu)
    rows = trainer.inputs.get()
    rows[place] = value
    arrays.write(trainer.inputs.ptr, rows)
    with pytest.raises(InputError, match="diverged at alpha"):
        trainer.vectors()

"""The training kernel against NumPy, and NumPy against the gradient of the loss."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import log_expit

from gpulab.inputs.corpus import read_corpus
from gpulab.kernels.word2vec.collisions import Limits
from gpulab.kernels.word2vec.sampler import NO_WORD, READ_ONLY
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import PAIRS, TILES, WINDOWS, Shape, TileShape, Tuning
from gpulab.kernels.word2vec.trainer import Trainer
from tests.kernels.word2vec import reference
from tests.kernels.word2vec.reference import Window

WORDS = 12  # so few that words repeat within a window and among its negatives


def assert_kernel_matches(shape, length):
    random, size = np.random.default_rng(length), shape.settings.vector_size
    before = random.normal(0, size**-0.25, (2, WORDS, size)).astype(np.float32)
    given = (*before, reference.random_run(random, shape.settings, WORDS, length), shape, (0.02, 0.005))
    expected = np.array(reference.on_cpu(*given))
    assert length == 1 or np.abs(expected - before).max() > 1e-3
    np.testing.assert_allclose(reference.on_gpu(*given), expected, rtol=0, atol=2e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("ring", [True, False])
@pytest.mark.parametrize("sg", [1, 0])
@pytest.mark.parametrize(
    ("vector_size", "window", "negative"), [(100, 5, 5), (1, 1, 1), (127, 9, 7), (301, 3, 10), (1024, 2, 16)]
)
def test_a_run_matches_the_reference(gpu, vector_size, window, negative, sg, ring):
    shape = Shape(Settings(vector_size=vector_size, window=window, negative=negative, sg=sg), Tuning(), ring)
    for length in (1, 3, 2 * window + 2, 60):
        assert_kernel_matches(shape, length)


@pytest.mark.gpu
@pytest.mark.parametrize("ring", [True, False])
@pytest.mark.parametrize(("vector_size", "sg"), [(100, 1), (301, 0)])
def test_the_build_for_older_cards_matches_the_reference(gpu, monkeypatch, vector_size, sg, ring):
    if gpu.capability >= (9, 0):  # An older card's own build is that one.
        monkeypatch.setenv("GPULAB_ARCH", "compute_75")
    assert_kernel_matches(Shape(Settings(vector_size=vector_size, sg=sg), Tuning(), ring), 60)


@pytest.mark.gpu
@pytest.mark.parametrize(("kernel", "error"), [(WINDOWS, 1e-4), (TILES, 1e-2)], ids=["windows", "tiles"])
@pytest.mark.parametrize("sg", [1, 0])
def test_all_epochs_of_several_blocks_match_the_reference_at_a_linearly_falling_rate(
    gpu, monkeypatch, sg, kernel, error
):
    """Each block's words are moved to rows of its own before it trains, so that none races with another."""
    random, blocks, parts, epochs = np.random.default_rng(0), 3, 3, 2
    monkeypatch.setattr("gpulab.kernels.word2vec.layout.tiles_are_stable", lambda *_: True)
    corpus = read_corpus(random.integers(blocks * WORDS, size=(100, 9)).astype(str), 1)
    settings = Settings(vector_size=10, negative=8, sample=0.005, epochs=epochs, sg=sg, alpha=0.05, min_alpha=0.01)
    trainer = Trainer(corpus, settings, gpu, Tuning(kernel, run_length=100, limits=Limits(least_learning=1)))
    assert (trainer.layout.blocks, trainer.layout.launches) == (blocks, parts)
    buffers, first_rows = trainer.sampler.buffers, WORDS * np.arange(blocks).reshape(-1, 1, 1)
    expected = trainer.vectors(), np.zeros((blocks * WORDS, 10))
    rates = pairwise(np.linspace(0.05, 0.01, epochs * parts + 1))
    for (*sampling, training), alphas in zip(trainer.rounds(), rates, strict=True):
        for launch in sampling:
            launch()
        lengths, spans, targets = (buffers[name].get() for name in ("lengths", "spans", "targets"))
        for words in (spans[..., :1], targets):
            words[:] = np.where(words == NO_WORD, words, (words & READ_ONLY) + words % READ_ONLY % WORDS + first_rows)
        buffers["spans"].set(spans)
        buffers["targets"].set(targets)
        training()
        for block, length in enumerate(lengths):
            slots = zip(spans[block, :length].tolist(), targets[block, :length].tolist(), strict=True)
            run = [Window(word, reach & 0xFFFF, reach >> 16, tuple(drawn)) for (word, reach), drawn in slots]
            expected = reference.on_cpu(*expected, run, trainer.layout.shape, alphas)
    assert np.abs(expected[1]).max(axis=1).min() > 0.01
    assert np.linalg.norm(trainer.outputs.get()[:, :10] - expected[1]) < 0.01 * np.linalg.norm(expected[1])
    np.testing.assert_allclose([trainer.vectors(), trainer.outputs.get()[:, :10]], expected, rtol=0, atol=error)


@pytest.mark.gpu
def test_pair_by_pair_gives_the_fused_update_where_no_target_repeats(gpu):
    before = np.random.default_rng(0).normal(0, 0.3, (2, 12, 100))
    run = [Window(word, min(word, 2), min(4 - word, word), (word, *range(word + 1, word + 6))) for word in range(5)]
    fused, pair_by_pair = (Shape(Settings(), tuning, ring=False) for tuning in (Tuning(), Tuning(PAIRS)))
    expected = reference.on_cpu(*before, run, fused, (0.03, 0.01))
    np.testing.assert_allclose(reference.on_gpu(*before, run, pair_by_pair, (0.03, 0.01)), expected, atol=1e-5)


@pytest.mark.parametrize(
    "make", [partial(Shape, ring=True), partial(Shape, ring=False), TileShape], ids=["ring", "direct", "tiles"]
)
@pytest.mark.parametrize("sg", [1, 0])
def test_the_reference_descends_the_loss_of_negative_sampling(sg, make):
    before, alpha = np.random.default_rng(0).normal(0, 0.5, (2, 14, 3)), 1e-6
    targets, around = (1, *range(4, 14)), [0, 2, 3]
    run = [Window(word, 0, 0, ()) for word in range(4)]
    run[1] = Window(1, 1, 2, targets)

    def loss(flat):
        inputs, outputs = flat.reshape(before.shape)
        given = inputs[around] if sg else inputs[around].mean(axis=0, keepdims=True)
        return -log_expit(given @ outputs[list(targets)].T * [1, *[-1] * 10]).sum()

    gradient = approx_fprime(before.ravel(), loss).reshape(before.shape)
    gradient[0] *= 1 if sg else len(around)  # gensim gives each word of a mean the whole step
    shape = make(Settings(vector_size=3, window=2, negative=10, sg=sg), Tuning())
    after = np.array(reference.on_cpu(*before, run, shape, (alpha, alpha)))
    np.testing.assert_allclose((before - after) / alpha, gradient, atol=1e-4)

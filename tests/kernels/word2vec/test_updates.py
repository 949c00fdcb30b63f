"""One block of the training kernel against NumPy, and NumPy against the gradient of the loss."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import log_expit

from gpulab.kernels.word2vec.layout import Shape, Tuning
from gpulab.kernels.word2vec.settings import Settings
from gpulab.studies.word2vec import reference
from gpulab.studies.word2vec.reference import Window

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


@pytest.mark.parametrize("ring", [True, False])
@pytest.mark.parametrize("sg", [1, 0])
def test_the_reference_descends_the_loss_of_negative_sampling(sg, ring):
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
    shape = Shape(Settings(vector_size=3, window=2, negative=10, sg=sg), Tuning(), ring)
    after = np.array(reference.on_cpu(*before, run, shape, (alpha, alpha)))
    np.testing.assert_allclose((before - after) / alpha, gradient, atol=1e-4)

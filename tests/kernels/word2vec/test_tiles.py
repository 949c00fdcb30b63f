"""The tensor cores' kernel against NumPy, within what 16 bits allow."""

import numpy as np
import pytest

from gpulab.cuda.devices import generation_of
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import TileShape, Tuning
from tests.kernels.word2vec import reference

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def hopper(gpu):
    if generation_of(gpu.architecture) < 90:
        pytest.skip("not run: this kernel needs Hopper or later")


def changes(settings, before, length, alphas):
    """What one random run adds to the two matrices, on the GPU and in NumPy."""
    before, shape = before.astype(np.float16).astype(float), TileShape(settings, Tuning())
    run = reference.random_run(np.random.default_rng(length), settings, before.shape[1], length)
    return (np.array(train(*before, run, shape, alphas)) - before for train in (reference.on_gpu, reference.on_cpu))


@pytest.mark.parametrize("sg", [1, 0])
@pytest.mark.parametrize(
    ("vector_size", "window", "negative"),
    [(100, 5, 5), (1, 1, 1), (127, 9, 6), (301, 4, 10), (1024, 8, 2), (511, 20, 3), (40, 16, 5)],
)
def test_a_run_matches_the_reference(vector_size, window, negative, sg):
    settings = Settings(vector_size=vector_size, window=window, negative=negative, sg=sg)
    for words, length in ((12, 1), (12, 3), (12, 8), (12, 25), (40, 2 * window + 2), (200, 100)):
        before = np.random.default_rng(length).normal(0, 0.5 * vector_size**-0.25, (2, words, vector_size))
        found, expected = changes(settings, before, length, (0.04, 0.01))
        assert length < 8 or np.abs(expected).max() > 0.015 * np.abs(before).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=0.008 * np.abs(before + expected).max())
        if length >= 25:
            assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("sg", [1, 0])
def test_steps_too_small_for_16_bits_add_up_all_the_same(sg):
    """The elements are 2^-11 apart, and no step is a fifth of that. Rounding to the nearest would change nothing."""
    random = np.random.default_rng(0)
    before = random.uniform(0.6, 0.9, (2, 300, 100)) * random.choice([-1, 1], 100)  # so that steps agree
    found, expected = changes(Settings(window=1, negative=1, sg=sg), before, 20_000, (2e-5, 2e-5))
    for got, wanted in zip(found, expected, strict=True):
        assert np.vdot(got, wanted) / np.vdot(wanted, wanted) == pytest.approx(1, abs=0.05)

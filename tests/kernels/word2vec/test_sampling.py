"""The windows and negatives that the GPU draws."""

import numpy as np
import pytest
from scipy.stats import chisquare

from gpulab.inputs.corpus import read_corpus
from gpulab.kernels.word2vec.collisions import Limits, most_repeats, write_probabilities
from gpulab.kernels.word2vec.frequencies import Frequencies
from gpulab.kernels.word2vec.layout import partition
from gpulab.kernels.word2vec.sampler import NO_WORD, READ_ONLY, Sampler
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import Shape, Tuning

pytestmark = pytest.mark.gpu

BLOCKS = 11


def one_epoch(corpus, settings, turn=0, **tuning):
    """Every run's spans and targets, in the order of the corpus."""
    layout = partition(len(corpus), Shape(settings, Tuning(run_length=333, **tuning), ring=True), BLOCKS)
    sampler, random, runs = Sampler(corpus, Frequencies(corpus.counts, settings), layout), np.random.default_rng(0), {}
    for part in range(layout.launches):
        for launch in sampler.launches(part, turn, random):
            launch()
        lengths, spans, targets = (sampler.buffers[name].get() for name in ("lengths", "spans", "targets"))
        runs |= {(block, part): (spans[block, :n], targets[block, :n]) for block, n in enumerate(lengths)}
    return [runs[key] for key in sorted(runs)]


def joined(runs):
    spans, targets = map(np.concatenate, zip(*runs, strict=True))
    return spans[:, 0], spans[:, 1] & 0xFFFF, spans[:, 1] >> 16, targets


@pytest.fixture(scope="module")
def skewed():
    """One line, of 40 words."""
    weights = 1 / np.arange(1, 41)
    return read_corpus([np.random.default_rng(1).choice(40, 40_000, p=weights / weights.sum()).astype(str)], 1)


@pytest.mark.parametrize("turn", [0, 12_345, 39_999])
def test_without_subsampling_every_token_of_one_long_line_comes_once_and_in_order(gpu, skewed, turn):
    words, *_ = joined(one_epoch(skewed, Settings(sample=0), turn))
    assert np.array_equal(words % READ_ONLY, np.roll(np.concatenate(skewed.blocks) % 2**31, -turn))


def test_windows_stop_at_line_ends_also_where_a_line_starts_with_a_dropped_word(gpu):
    sizes = np.random.default_rng(2).integers(2, 50, 400)
    corpus = read_corpus([[f"rare{line}", *[f"line{line}"] * size] for line, size in enumerate(sizes)], 2)
    whole = 0
    for spans, targets in one_epoch(corpus, Settings(sample=0.001, window=4), turn=77):
        words, lefts, rights, _ = joined([(spans, targets)])
        words = words % READ_ONLY
        assert words.max() < len(corpus.words)
        for index, (left, right) in enumerate(zip(lefts.tolist(), rights.tolist(), strict=True)):
            assert left <= index < len(words) - right
            assert (words[index - left : index + right + 1] == words[index]).all()
            width = max(left, right, 1)
            on_line = words[max(index - width, 0) : index + width + 1] == words[index]
            assert on_line.sum() == left + right + 1
            whole += left == right == 4
    assert whole


def test_subsampling_keeps_each_word_at_its_rate(gpu, skewed):
    settings = Settings(sample=0.005)
    words, *_ = joined(one_epoch(skewed, settings))
    keep = Frequencies(skewed.counts, settings).keep
    assert keep.min() < 0.2 and keep.max() == 1
    spread = np.sqrt(skewed.counts * keep * (1 - keep))
    assert (np.abs(np.bincount(words % READ_ONLY) - skewed.counts * keep) <= 4.5 * spread).all()


def test_widths_are_uniform_and_negatives_follow_the_power_law_without_the_centre_word(gpu, skewed):
    words, lefts, rights, targets = joined(one_epoch(skewed, Settings(sample=0, negative=8)))
    words = words % READ_ONLY
    widths = np.bincount(np.maximum(lefts, rights))
    assert len(widths) == 6 and widths[0] == 0 and chisquare(widths[1:]).pvalue > 1e-4
    assert np.array_equal(targets[:, 0] % READ_ONLY, words)
    assert (targets[:, 9:] == NO_WORD).all() and targets.shape[1] == 10
    noise = targets[:, 1:9]
    assert not (noise % READ_ONLY == words[:, None]).any()
    drawn = np.bincount(np.where(noise == NO_WORD, words[:, None], noise % READ_ONLY).ravel())
    assert chisquare(drawn, drawn.sum() * skewed.counts**0.75 / (skewed.counts**0.75).sum()).pvalue > 1e-4


def test_rows_are_written_at_their_probabilities_as_centre_and_as_negative_alike(gpu, skewed):
    settings, limits = Settings(sample=0), Limits(input_steps=1, output_steps=0.5)
    words, _, _, targets = joined(one_epoch(skewed, settings, limits=limits))
    delays = Shape(settings, Tuning(), ring=True).delays
    inputs, outputs = write_probabilities(Frequencies(skewed.counts, settings), settings, delays, limits, BLOCKS)
    for marked, probabilities in ((words, inputs), (targets[:, 0], outputs), (targets[:, 1:].ravel(), outputs)):
        visits = np.bincount(marked[marked != NO_WORD] % READ_ONLY)
        written = np.bincount(marked[marked < READ_ONLY])
        assert probabilities.min() < 0.5 and probabilities.max() == 1
        assert (
            np.abs(written - visits * probabilities) <= 4.5 * np.sqrt(visits * probabilities * (1 - probabilities))
        ).all()


def test_a_burst_writes_its_rows_only_a_few_times_in_32_and_other_words_always(gpu):
    settings, limits = Settings(sample=0, window=20), Limits(input_steps=1e9, output_steps=1e9)
    corpus = read_corpus([["ha"] * 20_000, np.arange(20_000).astype(str)], 1)
    words, _, _, targets = joined(one_epoch(corpus, settings, limits=limits))
    allowed = most_repeats(settings, Shape(settings, Tuning(), ring=True).delays, limits)
    for marked, repeats in zip((words, targets[:, 0]), allowed, strict=True):
        assert repeats < 16 and np.mean(marked[:20_000] < READ_ONLY) == pytest.approx(repeats / 32, rel=0.15)
        assert (marked[20_000:] < READ_ONLY).all()

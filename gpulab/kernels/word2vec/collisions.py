"""Keeping thousands of blocks from overshooting together.

Blocks that hold the same row each compute a step from the same old value, and the steps add up. For a common word
that sum is far too long, and training diverges. So such a row is written only on a random share of its visits, which
also takes the busiest addresses out of the atomic traffic. A common word has visits to spare, as long as the blocks
are few enough for the corpus.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.kernels.word2vec.frequencies import Frequencies
from gpulab.kernels.word2vec.settings import Settings

_LEAST_REPEATS = 2  # Ordinary text has that many, and keeps all its writes.


class Limits(NamedTuple):
    """A step counts as its learning rate."""

    input_steps: float = 1.5
    """The sum of the steps that are in flight for one input row, on average."""
    output_steps: float = 3.0
    least_learning: float = 750.0
    """The sum of the steps that a row must get over all of training before any of its writes are dropped."""
    repeated_steps: float = 0.75
    """The same sum as `input_steps`, within one block, where the text repeats a word."""


class Delays(NamedTuple):
    """For how many of a block's windows a step on a row is hidden from other blocks."""

    inputs: float
    outputs: float


def most_blocks(frequencies: Frequencies, settings: Settings, delays: Delays, limits: Limits) -> int:
    """How many blocks may train at once. The more there are, the fewer writes a limited row gets."""
    rounds = limits.least_learning * delays.inputs / limits.input_steps
    return max(1, int(frequencies.windows * settings.epochs / rounds))


def write_probabilities(
    frequencies: Frequencies, settings: Settings, delays: Delays, limits: Limits, blocks: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """For each input row and each output row, the probability that a visit writes it."""
    inputs = settings.alpha * blocks * frequencies.centre * delays.inputs
    outputs = settings.alpha * blocks * (frequencies.centre + settings.negative * frequencies.noise) * delays.outputs
    # A window has window + 1 words on average, and skip-gram takes a step for each. CBOW takes one, for their mean.
    # But its crowded rows all lag alike, so each further one in a window counts as a step too.
    crowded = 1 if settings.sg else frequencies.centre[inputs > limits.input_steps].sum()
    steps = 1 + settings.window * crowded
    return _share(limits.input_steps, steps * inputs), _share(limits.output_steps, steps * outputs)


def most_repeats(settings: Settings, delays: Delays, limits: Limits) -> tuple[float, float]:
    """How many of a word's repeats among 32 consecutive tokens may write its input row, and its output row.

    A rare word can fill a stretch of text, as in a table or a shout. One block then holds many copies of its input row,
    which the word's count does not foretell. An output row is held for less time.
    """
    in_flight = settings.alpha * (settings.window + 1) * delays.inputs / 32
    inputs = min(max(limits.repeated_steps / in_flight, _LEAST_REPEATS), 32)
    return inputs, 4 * inputs


def tiles_are_stable(frequencies: Frequencies, settings: Settings) -> bool:
    """Whether eight windows may step from the same rows. They collide within a block, so fewer blocks do not help.

    They overshoot at a high learning rate, and where a token takes many steps and one word fills much of the text.
    """
    steps = settings.alpha * (settings.window + 1) * (settings.negative + 1)
    return settings.alpha <= 0.05 and (steps <= 2 or bool(frequencies.centre.max() <= 0.015))


def _share(allowed: float, in_flight: NDArray[np.float64]) -> NDArray[np.float32]:
    return (allowed / np.maximum(in_flight, allowed)).astype(np.float32)

"""A small fitted network that corrects the Hopper cost model for what its formulas leave out."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.kernels.gemm.hopper_cost import Demands

FILE = Path(__file__).with_suffix(".json")
LIMIT = 0.4  # of the factor's logarithm
_FADES_AT = 100  # microseconds; longer products are simple enough for the formulas, and few were fitted
_WITHIN_REACH = 1.3  # plans that the formulas put further behind are rarely measured, so the network is not asked

Array = NDArray[np.float64]


class Correction(NamedTuple):
    """The mean of a few networks, which lie along the first axis and have one hidden layer each.

    Inputs are held within `low` and `high`, the range that the fit saw.
    """

    low: Array
    high: Array
    weights: Array
    biases: Array
    outputs: Array

    def scaled(self, inputs: Array) -> Array:
        return 2 * (np.clip(inputs, self.low, self.high) - self.low) / (self.high - self.low) - 1

    def apply(self, asked: Demands, predicted: Array, quickest: Array) -> Array:
        """Corrected times. `quickest` is the least of the predictions for the same problem."""
        hidden = np.tanh(self.scaled(inputs_of(asked, predicted)) @ self.weights + self.biases)
        opinion = np.tanh(hidden @ self.outputs).mean(axis=(0, 2))
        logs = LIMIT * np.where(predicted <= _WITHIN_REACH * quickest, opinion, 1)
        corrected: Array = predicted * np.exp(logs / (1 + (quickest / _FADES_AT) ** 2))
        return corrected


def inputs_of(asked: Demands, predicted: Array) -> Array:
    """A row for each plan: every demand, those that take time as shares of the prediction, and the prediction."""
    shares = [time / predicted for name, time in asked._asdict().items() if name.startswith("dram_")]
    return np.column_stack([*np.log1p(asked), *shares, np.log(predicted)])


@cache
def fitted() -> Correction:
    return Correction(**{name: np.array(values) for name, values in json.loads(FILE.read_text()).items()})

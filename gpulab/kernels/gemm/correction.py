"""A small fitted network that corrects the Hopper cost model for what its formulas leave out."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.kernels.gemm.hopper_cost import Demands

FILE = Path(__file__).with_suffix(".json")
LIMIT = 0.4  # of the factor's logarithm, so that on shapes unlike any it was fitted on, the formulas still decide

Array = NDArray[np.float64]


class Correction(NamedTuple):
    """One hidden layer. Inputs are scaled to lie within `low` and `high`, the range that the fit saw."""

    low: Array
    high: Array
    weights: Array
    biases: Array
    outputs: Array

    def scaled(self, inputs: Array) -> Array:
        return 2 * (np.clip(inputs, self.low, self.high) - self.low) / (self.high - self.low) - 1

    def log_factors(self, inputs: Array) -> Array:
        hidden = np.tanh(self.scaled(inputs) @ self.weights + self.biases)
        return LIMIT * np.tanh(hidden @ self.outputs)


def inputs_of(asked: Demands, predicted: Array) -> Array:
    """A row for each plan: every demand, those that take time as shares of the prediction, and the prediction."""
    shares = [time / predicted for name, time in asked._asdict().items() if name.startswith("dram_")]
    return np.column_stack([*np.log1p(asked), *shares, np.log(predicted)])


@cache
def fitted() -> Correction:
    return Correction(**{name: np.array(values) for name, values in json.loads(FILE.read_text()).items()})

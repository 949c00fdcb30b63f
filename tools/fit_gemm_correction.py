"""Trains the network of correction.py on what the formulas miss."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from gpulab.kernels.gemm.correction import LIMIT, Array, Correction

_HIDDEN = 32
_DECAY = 0.012
_SMALL_MISS = 0.03  # larger ones count in proportion, not squared


def train(inputs: Array, misses: Array, weights: Array, standing: Callable[[Array], Array]) -> Correction:
    """`standing` removes what a case's plans have in common, and is its own adjoint under `weights`."""
    low, high, count = inputs.min(0), inputs.max(0) + 1e-3, inputs.shape[1]

    def unpack(flat: Array) -> Correction:
        rows = flat.reshape(count + 2, _HIDDEN)
        return Correction(low, high, rows[:count], rows[count], rows[count + 1])

    def loss(flat: Array) -> tuple[float, Array]:
        network = unpack(flat)
        hidden = np.tanh(scaled @ network.weights + network.biases)
        squashed = np.tanh(hidden @ network.outputs)
        errors = standing(LIMIT * squashed - misses)
        sizes = np.hypot(errors, _SMALL_MISS)
        at_output = weights * standing(errors / sizes) * LIMIT * (1 - squashed**2)
        at_hidden = np.outer(at_output, network.outputs) * (1 - hidden**2)
        gradient = np.vstack([scaled.T @ at_hidden, at_hidden.sum(0), at_output @ hidden]).ravel()
        return weights @ sizes + _DECAY * flat @ flat, gradient + 2 * _DECAY * flat

    start = np.random.default_rng(0).normal(0, 0.1, (count + 2) * _HIDDEN)
    scaled = unpack(start).scaled(inputs)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 1200})
    return Correction(*(part.round(3) for part in unpack(found.x)))

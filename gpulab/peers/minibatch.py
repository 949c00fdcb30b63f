"""A minibatch step of skip-gram on one CPU thread, in the stages that a framework would run."""

import math
from typing import Any

import numpy as np
from numba import njit


@njit(cache=True)
def gather(matrix: Any, words: Any, rows: Any) -> None:
    for i in range(len(words)):
        for d in range(matrix.shape[1]):
            rows[i, d] = matrix[words[i], d]


@njit(cache=True, fastmath=True)
def differentiate(given: Any, targets: Any, rate: float, losses: Any) -> None:
    """Replace each gathered row by its step. A pair's first target is the true one."""
    each, size = len(targets) // len(given), given.shape[1]
    step = np.empty(size, np.float32)
    for pair in range(len(given)):
        step[:], losses[pair] = 0, 0
        for k in range(each):
            row, product = pair * each + k, np.float32(0)
            for d in range(size):
                product += given[pair, d] * targets[row, d]
            predicted = 1 / (1 + math.exp(-product))
            losses[pair] -= math.log(predicted if k == 0 else 1 - predicted)
            error = np.float32(rate * ((k == 0) - predicted))
            for d in range(size):
                step[d] += error * targets[row, d]
                targets[row, d] = error * given[pair, d]
        for d in range(size):
            given[pair, d] = step[d]


@njit(cache=True)
def scatter(matrix: Any, words: Any, rows: Any) -> None:
    for i in range(len(words)):
        row, step = matrix[words[i]], rows[i]
        for d in range(len(row)):
            row[d] += step[d]

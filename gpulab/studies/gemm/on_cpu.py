"""NumPy on the cases that a CPU gets through quickly."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpulab.studies.gemm.cases import Case
from gpulab.studies.gemm.contest import require_accurate
from gpulab.studies.gemm.operands import SAMPLED_ROWS, worst_row_error
from gpulab.timing.measure import measure
from gpulab.timing.timing import Timing

MOST_FLOPS, MOST_BYTES = 5e10, 5e8


def suits_cpu(case: Case) -> bool:
    """NumPy has no BLAS for float16, where it is a hundred times slower."""
    return case.dtype == np.float32 and case.flops <= MOST_FLOPS and case.nbytes <= MOST_BYTES


def time_numpy(case: Case) -> list[Timing]:
    m, n, k, op = case.shape
    random = np.random.default_rng(0)
    a, b = (
        np.asarray(2 * random.random(shape, np.float32) - 1, order="F" if letter == "T" else "C")
        for shape, letter in zip(((m, k), (k, n)), op, strict=True)
    )
    multiply = partial(np.matmul, a, b, out=np.full((m, n), np.nan, np.float32))
    rows = np.linspace(0, m - 1, min(m, SAMPLED_ROWS), dtype=int)
    error = worst_row_error(multiply()[rows], a[rows].astype(float) @ b.astype(float))
    require_accurate("NumPy", case, error)
    timing = measure(multiply, device="cpu", name="NumPy", restore=False, workload=case.workload("numpy"), budget=0.3)
    return [replace(timing, flops=case.flops, nbytes=case.nbytes, metrics={"error": error})]

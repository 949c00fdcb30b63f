"""Fits the Hopper cost model to a sweep, and prints the `Rates` for hopper_cost.py. Needs no GPU.

python -m tools.fit_gemm_costs SWEEP.jsonl
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import least_squares

from gpulab.inputs.shapes import Shape, read_shapes
from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.hopper_cost import Demands, Rates, demands, predict
from gpulab.kernels.gemm.plan import Plan
from gpulab.studies.gemm.cases import PUBLISHED, Case

_SHARES = ("l2_shared_x", "wave_shared")  # these cannot exceed 1


def read_sweep(path: Path) -> pd.DataFrame:
    rows, listed = [], read_shapes(PUBLISHED)
    for line in map(json.loads, path.read_text().splitlines()):
        case, chip = Case(Shape(*line["shape"]), np.dtype(line["type"]), ""), Chip(*line["chip"])
        for fields, measured in line["plans"]:
            labels = {"case": str(case), "listed": case.shape in listed, "measured": measured}
            rows.append(labels | demands(Plan(*fields), case.problem, chip)._asdict())
    return pd.DataFrame(rows)


def columns_of(sweep: pd.DataFrame) -> Demands:
    return Demands(*(sweep[name].to_numpy(float) for name in Demands._fields))


def fit(sweep: pd.DataFrame) -> Rates:
    """Only a plan's standing within its case decides anything, and only that of the quicker plans."""
    asked, measured, cases = columns_of(sweep), sweep["measured"].to_numpy(), pd.factorize(sweep["case"])[0]
    weights = (sweep.groupby("case")["measured"].transform("min").to_numpy() / measured) ** 3

    def residuals(logs: NDArray[np.float64]) -> Any:
        misses = np.log(predict(asked, Rates(*np.exp(logs))) / measured)
        common = (np.bincount(cases, misses * weights) / np.bincount(cases, weights))[cases]
        return np.concatenate([(misses - 0.7 * common) * weights, 0.02 * (logs - start)])

    start = np.log(Rates())
    highest = np.log([1 if name in _SHARES else 20 for name in Rates._fields])
    found = least_squares(residuals, start, bounds=(-12, highest), loss="soft_l1", f_scale=0.03, max_nfev=60)
    return Rates(*(float(f"{value:.3g}") for value in np.exp(found.x)))


def regrets(sweep: pd.DataFrame, rates: Rates) -> pd.Series:
    """For each case, the time of the plan that the model picks over that of the best one measured."""
    cases = sweep.assign(predicted=predict(columns_of(sweep), rates)).groupby("case")
    return sweep.loc[cases["predicted"].idxmin()].set_index("case")["measured"] / cases["measured"].min()


def main(path: str) -> None:
    sweep = read_sweep(Path(path))
    rates = fit(sweep[~sweep["listed"]])
    print("".join(f"    {name}: float = {value}\n" for name, value in rates._asdict().items()))
    for listed, part in sweep.groupby("listed"):
        regret = regrets(part, rates)
        which = "DeepBench cases, not fitted" if listed else "fitted cases"
        print(f"{len(regret)} {which}: picks take {regret.mean():.3f}x the best time, at worst {regret.max():.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])

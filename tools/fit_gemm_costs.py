"""Fits the Hopper cost model to a sweep from tools/sweep_gemm.py. Needs no GPU.

python -m tools.fit_gemm_costs SWEEP.jsonl

It rewrites the `Rates` in hopper_cost.py. DeepBench's shapes are never fitted.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import least_squares

from gpulab.inputs.shapes import Shape, read_shapes
from gpulab.kernels.gemm import hopper_cost
from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.hopper_cost import Demands, Rates, demands, predict
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.planning import dense_problem
from gpulab.resources import data_path

Array = NDArray[np.float64]

_MOST_CHANGE = 6  # from the present rates, which keeps one rate from standing in for another
_SHARES = ("tile_persistent", "tile_handed", "wave_shared")  # these cannot exceed 1


def read_sweep(path: Path) -> pd.DataFrame:
    rows, listed = [], read_shapes(data_path("openai_gemm_published.csv"))
    for line in map(json.loads, path.read_text().splitlines()):
        shape, chip = Shape(*line["shape"]), Chip(*line["chip"])
        problem = dense_problem(shape, np.dtype(line["type"]))
        for fields, time in line["plans"]:
            labels = {
                "case": str((shape, line["type"])),
                "shape": shape,
                "listed": shape in listed,
                "measured": time,
            }
            rows.append(labels | demands(Plan(*fields), problem, chip)._asdict())
    return pd.DataFrame(rows)


def columns_of(sweep: pd.DataFrame) -> Demands:
    return Demands(*(sweep[name].to_numpy(float) for name in Demands._fields))


def fit(sweep: pd.DataFrame) -> Rates:
    """A plan's time relative to the others of its case matters most, and most for the quicker plans."""
    asked, measured, cases = columns_of(sweep), sweep["measured"].to_numpy(), pd.factorize(sweep["case"])[0]
    weights = (sweep.groupby("case")["measured"].transform("min").to_numpy() / measured) ** 2

    def relative(misses: Array) -> Array:
        common: Array = np.bincount(cases, misses * weights) / np.bincount(cases, weights)
        return misses - 0.9 * common[cases]

    def residuals(logs: Array) -> Array:
        misses = np.log(predict(asked, Rates(*np.exp(logs))) / measured)
        return np.concatenate([relative(misses) * weights, 0.1 * (logs - start)])

    start, reach = np.log(Rates()), np.log(_MOST_CHANGE)
    highest = np.where(np.isin(Rates._fields, _SHARES), 0, start + reach)
    found = least_squares(residuals, start, bounds=(start - reach, highest), max_nfev=40)
    return Rates(*(float(f"{value:.3g}") for value in np.exp(found.x)))


def regrets(sweep: pd.DataFrame, rates: Rates) -> pd.Series:
    """For each case, the time of the plan that is picked over that of the best one measured."""
    cases = sweep.assign(predicted=predict(columns_of(sweep), rates)).groupby("case")
    return sweep.loc[cases["predicted"].idxmin()].set_index("case")["measured"] / cases["measured"].min()


def save(rates: Rates) -> None:
    source = Path(hopper_cost.__file__)
    text = source.read_text()
    for name, value in rates._asdict().items():
        text = re.sub(rf"(?<=    {name}: float = ).*", str(value), text)
    source.write_text(text)


def main(path: str) -> None:
    sweep = read_sweep(Path(path))
    held_out = sweep["listed"] | (pd.factorize(sweep["shape"])[0] % 5 == 0)
    print("Time of the pick over the best time, on shapes left out of a trial fit:")
    print(regrets(sweep[held_out], fit(sweep[~held_out])).describe().round(3))
    save(fit(sweep[~sweep["listed"]]))


if __name__ == "__main__":
    main(*sys.argv[1:])

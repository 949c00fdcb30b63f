"""The GEMM record as the results page shows it: in tables, where the notebook draws pictures."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from gpulab.results.records import Record
from gpulab.studies.gemm import tables, verdict
from gpulab.studies.gemm.contest import OURS, THEIRS
from gpulab.timing.units import format_seconds


class GemmResults:
    def __init__(self, record: Record) -> None:
        self._timings = record.timings
        self._shapes = tables.by_shape(record.timings, record.tables["ceilings"][0])
        self.verdict = verdict.on_gpu(self._shapes)
        self.classes = tables.by_class(self._shapes)
        self.python_loop = tables.python_loop(record.timings)

    def of_class(self, dtype: str, name: str) -> dict[str, Any]:
        """One row of the table by class."""
        return dict(self.classes.set_index(["type", "class"]).loc[dtype, name])

    def losses(self) -> pd.DataFrame:
        """Every race that cuBLAS wins at 99% confidence, worst first."""
        lost = self._shapes[self._shapes["high"] < 1].sort_values("ratio", kind="stable")
        return pd.DataFrame(
            _case(row)
            | {who: format_seconds(row[who]) for who in (OURS, THEIRS)}
            | {"speed-up": row["ratio"], "99% interval": "{low:.3f} to {high:.3f}".format(**row), "plan": row["plan"]}
            for row in lost.to_dict("records")
        )

    def ladder(self) -> pd.DataFrame:
        """Microseconds after each step."""
        return pd.DataFrame(
            _case(labels) | {step: timing.seconds * 1e6 for step, timing in steps.items()}
            for labels, steps in tables.races(self._timings, "steps")
        )

    def worst_errors(self) -> pd.DataFrame:
        """For each type and contender, the shape with its largest error, and both errors there."""
        columns = {who: f"{who} error" for who in (OURS, THEIRS)}
        rows = []
        for _, typed in self._shapes.dropna(subset="ratio").groupby("type", sort=False):
            for who, column in columns.items():
                worst = typed.loc[typed[column].idxmax()]
                errors = {each: f"{worst[each]:.1e}" for each in columns.values()}
                rows.append({"worst for": who} | _case(worst) | errors)
        return pd.DataFrame(rows)

    def against_pytorch(self) -> str:
        """Who finishes the Python loop first on PyTorch's tensors. Empty if PyTorch did not run."""
        ratios = [
            "{ratio:.2f}x on {M} x {N} x {K} in {type}".format(ratio=theirs.seconds / ours.seconds, **labels)
            for labels, calls in tables.races(self._timings, "loop")
            if (ours := calls.get("gpulab on PyTorch")) and (theirs := calls.get("PyTorch's mm"))
        ]
        return f"On PyTorch's tensors, gpulab's speed against `torch.mm` is {', '.join(ratios)}." if ratios else ""


def _case(labels: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": labels["type"], "class": labels["class"], "M x N x K": "{M} x {N} x {K} {op}".format(**labels)}

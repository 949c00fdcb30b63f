"""nvbench's --json, --jsonbin and --csv. Each row is one state: a benchmark on one device, at one point of its axes."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpulab.inputs.benchmarks.results import JsonRows, Noise, Results, in_folders
from gpulab.inputs.cells import fold
from gpulab.inputs.rows import Row

_GPU, _BATCH, _CPU = "GPU Time (sec)", "Batch GPU (sec)", "CPU Time (sec)"
_UNITS = {"duration": " (sec)", "item_rate": " (elem/sec)", "bytes": " (bytes)", "byte_rate": " (bytes/sec)"}
_MEASURED = re.compile(r"(?!.*(0{8}|9{8})\d{1,3}(e.*)?$)\d+[.,]\d{9,}(e.*)?")  # but not 0.30000000000000004
_SAMPLES = "nv/json/bin:nv/cold/sample_times"


@dataclass
class Nvbench(Results):
    tool = "nvbench"
    marks = ("Benchmark", "Device", "Skipped")
    row_is_process = False
    rerun = in_folders("the benchmark")

    def __post_init__(self) -> None:
        """Each Noise belongs to the time before it. A state without a GPU time is given its batch or CPU time."""
        names = self.table.columns
        columns = [
            f"{names[i - 1]} noise" if fold(name) in ("noise", "noise%") else name for i, name in enumerate(names)
        ]
        columns = [f"{name} {i}" if name in columns[:i] else name for i, name in enumerate(columns)]
        self.table = table = replace(self.table, columns=tuple(columns))
        if times := [table.index(name) for name in (_GPU, _BATCH, _CPU) if table.has(name)]:
            rows = []
            for line, cells in table.rows:
                time = next((cells[i] for i in times if cells[i]), "")
                rows.append(Row(line, (*cells[: times[0]], time, *cells[times[0] + 1 :])))
            self.table = replace(table, rows=tuple(rows))

    @staticmethod
    def json_rows(content: Any, path: Path) -> JsonRows:
        states = [state for benchmark in content["benchmarks"] for state in benchmark["states"]]
        every_axis = dict.fromkeys(axis["name"] for state in states for axis in state["axis_values"] or ())
        for benchmark in content["benchmarks"]:
            for state in benchmark["states"]:
                axes = {axis["name"]: axis["value"] for axis in state["axis_values"] or ()}
                cells = {"Benchmark": benchmark["name"], "Device": state["device"], **every_axis, **axes}
                cells["Skipped"] = "Yes" if state["is_skipped"] else "No"
                samples, last = None, ""
                for summary in state["summaries"] or ():
                    data = {each["name"]: each["value"] for each in summary.get("data") or ()}
                    if summary["tag"] == _SAMPLES:
                        samples = _read_samples(path, Path(data["filename"]), int(data["size"]))
                    elif "value" in data and "hide" not in summary:
                        name = summary.get("name", summary["tag"]) + _UNITS.get(summary.get("hint"), "")
                        cells.setdefault(f"{last} noise" if name == "Noise" else name, data["value"])
                        last = name
                yield cells, samples

    @property
    def value(self) -> str:
        return next(filter(self.table.has, (_GPU, _BATCH, _CPU)), _GPU)

    @property
    def labels(self) -> list[str]:
        return [name for column, name in enumerate(self.table.columns) if self._is_axis(column)]

    def _is_axis(self, column: int) -> bool:
        """In the CSV the first benchmark's axes come before Skipped, and the others' among the measures.

        Unlike a summary of the user's own, those are empty for the first benchmark and hold no measured fractions.
        """
        table, rows = self.table, self.table.rows
        name, benchmark = table.columns[column], table.index("Benchmark")
        in_order = (benchmark, table.index("Device")) == (0, 1)  # A spreadsheet may have moved them.
        if name.endswith("(pow2)") or fold(name) in ("devicename", "skipped"):
            return False
        if in_order and column < table.index("Skipped"):
            return True
        first = (row for row in rows if in_order and row.cells[benchmark] == rows[0].cells[benchmark])
        return not (
            name.endswith((*_UNITS.values(), " noise"))
            or name.split()[0] in ("Samples", "BWUtil")
            or any(row.cells[column] for row in first)
            or any(_MEASURED.fullmatch(row.cells[column]) for row in rows)
        )

    def noise(self) -> list[Noise | None]:
        rows = zip(self._numbers(f"{self.value} noise"), self._numbers("Samples"), strict=True)
        return [Noise(noise, count) if noise and count else None for noise, count in rows]


def _read_samples(json: Path, named: Path, count: int) -> list[float] | None:
    """--jsonbin keeps them as float32, in a folder beside the JSON file."""
    path = json.parent / named.parent.name / named.name
    return np.fromfile(path, "<f4").tolist() if path.is_file() and path.stat().st_size == 4 * count else None

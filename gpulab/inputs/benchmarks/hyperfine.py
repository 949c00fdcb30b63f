"""hyperfine's --export-json and --export-csv. Times are seconds, and every sample is a process."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpulab.inputs.benchmarks.results import JsonRows, Noise, Results
from gpulab.inputs.secrets import Redactor, kept_apart

_TIMES = ("mean", "stddev", "median", "user", "system", "min", "max")


@dataclass
class Hyperfine(Results):
    tool = "hyperfine"
    marks = ("command", *_TIMES)
    unit = "s"
    factors = ("command",)
    sample_is_process = True
    rerun = "Measure each side with `hyperfine --runs {count} --export-json FILE`."

    def __post_init__(self) -> None:
        """A command may hold a secret, which would be printed. Commands that differ only in one are numbered."""
        hide = Redactor(texts=[row.cells[self.table.index("command")] for row in self.table.rows])
        shown = [
            kept_apart({cell: hide.value(cell, name, is_data=True) for cell in cells})
            for name, *cells in zip(self.table.columns, *(row.cells for row in self.table.rows), strict=False)
        ]
        rows = tuple(
            row._replace(cells=tuple(column[cell] for column, cell in zip(shown, row.cells, strict=False)))
            for row in self.table.rows
        )
        self.table = replace(self.table, rows=rows)

    @staticmethod
    def json_rows(content: Any, path: Path) -> JsonRows:
        for result in content["results"]:
            # Under --ignore-failure, a command that has begun to fail must not pass for a faster one.
            statuses = sorted({str(status) for status in result.get("exit_codes", ())} - {"0"})
            command = result["command"] + f" (exit status {', '.join(statuses)})" * bool(statuses)
            parameters = {f"parameter_{name}": value for name, value in result.get("parameters", {}).items()}
            yield {"command": command, **{name: result[name] for name in _TIMES}, **parameters}, result.get("times")

    @property
    def value(self) -> str:
        return "median"

    @property
    def labels(self) -> list[str]:
        """A parameter is in the command already, unless several rows were given one name."""
        command = self.table.index("command")
        distinct = len({row.cells[command] for row in self.table.rows}) == len(self.table.rows)
        return ["command", *(name for name in self.table.columns if name.startswith("parameter_") and not distinct)]

    def noise(self) -> list[Noise | None]:
        """The CSV does not count the runs, so the median is taken to be as uncertain as one of them."""
        return self._noise_from_stddev([1] * len(self.table.rows))

"""pytest-benchmark's --benchmark-json, its saved runs, and `pytest-benchmark compare --csv`. Times are seconds."""

from pathlib import Path
from typing import Any

from gpulab.inputs.benchmarks.results import JsonRows, Noise, Results, in_folders
from gpulab.inputs.cells import fold
from gpulab.inputs.tables import Table

_COLUMNS = ("min", "max", "mean", "stddev", "median", "iqr", "outliers", "ops", "rounds", "iterations")


class PytestBenchmark(Results):
    tool = "pytest-benchmark"
    unit = "s"
    rerun = in_folders("pytest")

    @classmethod
    def wrote(cls, table: Table) -> bool:
        """--columns chooses among the statistics, so a file may be known only by its tests' names."""
        names = {fold(name) for name in table.columns if not name.lower().startswith("param:")}
        if "name" not in names or not names & {"median", "mean", "min"} or names - {"name", *_COLUMNS}:
            return False
        return names > set(_COLUMNS) or "::" in table.rows[0].cells[table.index("name")]

    @staticmethod
    def json_rows(content: Any, path: Path) -> JsonRows:
        for result in content["benchmarks"]:
            stats = result["stats"]
            parameters = {f"param:{name}": value for name, value in (result.get("params") or {}).items()}
            yield {"name": result["fullname"], **parameters, **{n: stats.get(n) for n in _COLUMNS}}, stats.get("data")

    @property
    def value(self) -> str:
        return next(filter(self.table.has, ("median", "mean", "min")))

    @property
    def labels(self) -> list[str]:
        """The name holds the parameters' ids. Their values may hold an address, which differs in every process."""
        return ["name"]

    def noise(self) -> list[Noise | None]:
        return self._noise_from_stddev(self._numbers("rounds"))

"""Google Benchmark's --benchmark_out, as JSON or CSV. Each row has its own unit, and is one repetition."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpulab.inputs.benchmarks.aggregates import without_aggregates
from gpulab.inputs.benchmarks.results import JsonRows, Results, in_folders

_BOOKKEEPING = (
    *("family_index", "per_family_instance_index", "run_name", "run_type", "repetitions", "repetition_index"),
    *("threads", "aggregate_name", "aggregate_unit"),
)


@dataclass
class GoogleBenchmark(Results):
    tool = "Google Benchmark"
    marks = ("name", "iterations", "real_time", "cpu_time")
    row_is_process = False
    rerun = in_folders("the benchmark")

    def __post_init__(self) -> None:
        name = self.table.index("name")
        # These two rows describe a fitted complexity, and are not times.
        timed = tuple(row for row in self.table.rows if not row.cells[name].endswith(("_BigO", "_RMS")))
        self.table = without_aggregates(replace(self.table, rows=timed), certain=True)

    @staticmethod
    def json_rows(content: Any, path: Path) -> JsonRows:
        for result in content["benchmarks"]:
            cells = {name: value for name, value in result.items() if name not in _BOOKKEEPING}
            # The times of these are written as zero, as are those of a loop that the compiler removed.
            if result.get("error_occurred") or result.get("skipped") or result.get("real_time") == 0:
                cells |= {"real_time": None, "cpu_time": None}
            yield cells, None

    @property
    def value(self) -> str:
        return "real_time"

    @property
    def labels(self) -> list[str]:
        return ["name"]

"""The table that sets one study's contenders side by side on several devices."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from gpulab.results.records import Record
from gpulab.timing.units import format_ratio, format_seconds


class Row(NamedTuple):
    contender: str
    workloads: int
    cells: list[str]  # One for each record.


def cross_device_rows(records: Sequence[Record]) -> list[Row]:
    """A row for each contender that two or more records hold, over the workloads that all of those share."""
    seconds: dict[str, dict[int, dict[str, float]]] = {}
    for column, record in enumerate(records):
        for timing in record.timings:
            if timing.seconds > 0:
                workload = repr((sorted(timing.workload.items()), timing.cache))
                seconds.setdefault(timing.contender, {}).setdefault(column, {})[workload] = timing.seconds
    rows = []
    for contender, columns in seconds.items():
        shared = set.intersection(*map(set, columns.values()))
        if len(columns) > 1 and shared:
            means = {column: geometric_mean(times[w] for w in shared) for column, times in columns.items()}
            best = min(means.values())
            texts = {column: _cell(mean, best) for column, mean in means.items()}
            rows.append(Row(contender, len(shared), [texts.get(column, "not run") for column in range(len(records))]))
    return rows


def _cell(seconds: float, best: float) -> str:
    return format_seconds(seconds) + ("" if seconds == best else f" ({format_ratio(seconds / best)})")

"""The table that sets one study's contenders side by side on several devices."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from gpulab.results.records import Record, told_apart
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio, format_seconds


class Row(NamedTuple):
    contender: str
    workloads: int
    cells: list[str]  # One for each record.


def cross_device_rows(records: Sequence[Record]) -> list[Row]:
    """A row for each contender that two or more records hold, over the workloads that all of those share."""
    timings: dict[str, dict[int, dict[str, Timing]]] = {}
    for column, record in enumerate(records):
        for timing in told_apart(record.timings):
            if timing.seconds > 0:
                workload = repr((sorted(timing.workload.items()), timing.cache))
                timings.setdefault(timing.contender, {}).setdefault(column, {})[workload] = timing
    rows = []
    for contender, columns in timings.items():
        shared = set.intersection(*map(set, columns.values()))
        if len(columns) > 1 and shared:
            by_workload = [_on_one_clock([column[workload] for column in columns.values()]) for workload in shared]
            means = dict(zip(columns, map(geometric_mean, zip(*by_workload, strict=True)), strict=True))
            best = min(means.values())
            texts = {column: _cell(mean, best) for column, mean in means.items()}
            rows.append(Row(contender, len(shared), [texts.get(column, "not run") for column in range(len(records))]))
    return rows


def _on_one_clock(timings: list[Timing]) -> list[float]:
    """GPU time counts only if it does on every device."""
    mixed = len({timing.by for timing in timings}) > 1
    return [timing.wall if mixed else timing.seconds for timing in timings]


def _cell(seconds: float, best: float) -> str:
    return format_seconds(seconds) + ("" if seconds == best else f" ({format_ratio(seconds / best)})")

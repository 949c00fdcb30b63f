"""The table that sets one study's contenders side by side on several devices."""

from collections.abc import Sequence
from itertools import chain
from statistics import geometric_mean, median
from typing import NamedTuple

from gpulab.results.records import Record, on_wall, processes
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio, format_seconds


class Row(NamedTuple):
    contender: str
    workloads: int
    cells: list[str]  # One for each record.


def cross_device_rows(records: Sequence[Record]) -> list[Row]:
    """A row for each contender that two or more records hold, over the workloads that all of those share."""
    timings: dict[str, dict[int, dict[str, list[Timing]]]] = {}
    for column, record in enumerate(records):
        for timing in chain.from_iterable(processes(record)):
            if timing.seconds > 0:
                workload = repr((sorted(timing.workload.items()), timing.cache))
                timings.setdefault(timing.contender, {}).setdefault(column, {}).setdefault(workload, []).append(timing)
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


def _on_one_clock(devices: list[list[Timing]]) -> list[float]:
    """Each device's median over its processes. GPU time counts only if it does on every device."""
    mixed = len({timing.by for timings in devices for timing in timings}) > 1
    return [median((on_wall(timing) if mixed else timing).seconds for timing in timings) for timings in devices]


def _cell(seconds: float, best: float) -> str:
    return format_seconds(seconds) + ("" if seconds == best else f" ({format_ratio(seconds / best)})")

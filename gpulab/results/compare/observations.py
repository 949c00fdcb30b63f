"""From what was read to one speed for each workload in each setting, with the drift between its processes."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from gpulab.results.compare.estimates import Estimate

Setting = tuple[str, ...]
"""One level for each of an experiment's factors."""
Workload = tuple[tuple[str, str], ...]

DRIFT_OF_TOOLS, DRIFT_OF_RECORDS = 1.75, 2.5
"""Where drift was not measured, it is taken to be less than this ratio.

A core that is shared loses about half its speed. For a record, which `--repeat` can settle, even that is allowed for.
"""

_STEEPEST = 1.5  # Code can lose somewhat more to a busy host than the probe does, and cannot gain.


class Probe(NamedTuple):
    """How long the timers' fixed piece of Python took beside the samples. Only those of one host compare."""

    host: Hashable
    log: float


class Reading(NamedTuple):
    """One row of a table, or one timing of a record."""

    setting: Setting
    workload: Workload
    values: Sequence[float]
    source: int  # which of the given paths it came from
    batch: Hashable  # the file or the process within that path
    rerun: str  # how to measure it in {count} processes
    separate: bool = False  # whether each value is from a process of its own
    summary: Estimate | None = None  # what the tool that took the samples makes of them
    probe: Probe | None = None
    kernels: tuple[str, ...] = ()
    most_drift: float = DRIFT_OF_TOOLS


class Observation(NamedTuple):
    speed: Estimate
    source: int
    kernels: frozenset[str]
    rerun: str
    measured: Sequence[float]
    """The logarithm of the speed in each process, whatever the host probe says."""
    most_drift: float


def observe(readings: Sequence[Reading], *, higher_is_better: bool) -> dict[Setting, Observation]:
    """For the readings of one workload. Where a setting has several batches, each counts as one process."""
    grouped: dict[Setting, dict[Hashable, list[Reading]]] = defaultdict(lambda: defaultdict(list))
    for reading in readings:
        grouped[reading.setting][reading.source, reading.batch].append(reading)
    figures = {setting: list(map(_of_batch, batches.values())) for setting, batches in grouped.items()}
    logs = {setting: [figure.log for figure in found] for setting, found in figures.items()}
    probes = {setting: [batch[0].probe for batch in batches.values()] for setting, batches in grouped.items()}
    slope, offsets = _host_effect(logs, probes)
    observations = {}
    for setting, batches in grouped.items():
        first, value = next(iter(batches.values()))[0], figures[setting][0]
        if len(batches) > 1:
            shifts = offsets.get(setting, [0.0] * len(batches))
            level = [log - slope.log * shift for log, shift in zip(logs[setting], shifts, strict=True)]
            value = Estimate.of_processes(level, (first.source, first.batch))
            if setting in offsets:
                error = replace(slope, log=0, processes=len(batches))
                value = Estimate.sum([value, error], [1, -fmean(shifts)])
        measured = logs[setting]
        if len(batches) == 1 and first.separate:
            measured = [math.log(each) for batch in batches.values() for reading in batch for each in reading.values]
        speeds = [log if higher_is_better else -log for log in measured]
        kernels = frozenset(name for batch in batches.values() for reading in batch for name in reading.kernels)
        speed = value if higher_is_better else -value
        observations[setting] = Observation(speed, first.source, kernels, first.rerun, speeds, first.most_drift)
    return observations


def _of_batch(readings: Sequence[Reading]) -> Estimate:
    first, values = readings[0], [value for reading in readings for value in reading.values]
    if first.separate and len(values) > 1:
        return Estimate.of_processes([math.log(value) for value in values], (first.source, first.batch, first.setting))
    return first.summary if first.summary and len(readings) == 1 else Estimate.of_median(values)


def _host_effect(
    logs: Mapping[Setting, Sequence[float]], probes: Mapping[Setting, Sequence[Probe | None]]
) -> tuple[Estimate, dict[Setting, list[float]]]:
    """How far the workload follows the probe, and each process's probe over the mean of its host's.

    This is an analysis of covariance. The slope comes only from differences between the processes of one setting, so
    it is about 1 for host-bound code, and about 0 for code that waits for a GPU.
    """
    known = {s: list(filter(None, found)) for s, found in probes.items() if len(found) > 1 and all(found)}
    xs = [x for found in known.values() for x in _centred([probe.log for probe in found])]
    ys = [y for setting in known for y in _centred(logs[setting])]
    spread, freedom = sum(x * x for x in xs), len(xs) - len(known) - 1
    if not spread or freedom < 1:
        return Estimate(0, 0), {}
    slope = min(max(sum(x * y for x, y in zip(xs, ys, strict=True)) / spread, 0), _STEEPEST)
    scatter = sum((y - slope * x) ** 2 for x, y in zip(xs, ys, strict=True)) / freedom
    error = min(math.sqrt(scatter / spread), _STEEPEST / 3)  # The slope's bounds limit its error too.
    by_host = defaultdict(list)
    for probe in (probe for found in known.values() for probe in found):
        by_host[probe.host].append(probe.log)
    usual = {host: fmean(found) for host, found in by_host.items()}
    offsets = {setting: [probe.log - usual[probe.host] for probe in found] for setting, found in known.items()}
    return Estimate(slope, 0, 0, {(object(), freedom): (error,)}), offsets


def _centred(values: Sequence[float]) -> list[float]:
    mean = fmean(values)
    return [value - mean for value in values]

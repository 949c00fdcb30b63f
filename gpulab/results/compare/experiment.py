"""What tables and records both become: speeds, by the setting they were measured in and by workload."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpulab.results.compare.observations import Observation, Reading, Setting, Workload, observe

RUN = "run"
"""The factor for whatever differs between two paths with the same environment, such as the code under test."""
FILE = "file"
"""The factor that says which of several paths a table's row came from."""

Group = tuple[int, ...]
"""The positions of factors that always change together."""


@dataclass(frozen=True)
class Experiment:
    """Everything measured of one subject. `levels` lists each factor's levels, the baseline first."""

    subject: str
    levels: Mapping[str, Sequence[str]]
    readings: Sequence[Reading]
    higher_is_better: bool = False
    blank: Sequence[Reading] = ()
    """Rows that a table lists without a value."""

    @cached_property
    def runs(self) -> dict[Setting, dict[Workload, Observation]]:
        """Readings of the same workload in the same setting are repeats."""
        by_workload = defaultdict(list)
        for reading in self.readings:
            by_workload[reading.workload].append(reading)
        runs: dict[Setting, dict[Workload, Observation]] = {}
        for workload, readings in by_workload.items():
            for setting, observation in observe(readings, higher_is_better=self.higher_is_better).items():
                runs.setdefault(setting, {})[workload] = observation
        return {setting: runs[setting] for setting in sorted(runs, key=self.rank)}

    @cached_property
    def groups(self) -> list[Group]:
        """The factors that vary. Those that split the runs in the same way cannot be told apart, and count as one."""
        by_split: dict[tuple[int, ...], Group] = {}
        for position, column in enumerate(zip(*self.runs, strict=True)):
            split = tuple(map(column.index, column))
            if any(split):
                by_split[split] = (*by_split.get(split, ()), position)
        return list(by_split.values())

    def name(self, workload: Workload) -> str:
        return f"{self.subject} {spell(dict(workload))}".strip() or "The workload"

    def rank(self, setting: Setting) -> tuple[int, ...]:
        return tuple(levels.index(level) for levels, level in zip(self.levels.values(), setting, strict=True))

    def changed(self, a: Setting, b: Setting) -> list[Group]:
        return [group for group in self.groups if a[group[0]] != b[group[0]]]

    def named(self, setting: Setting, groups: Sequence[Group]) -> dict[str, str]:
        names = list(self.levels)
        return {names[position]: setting[position] for group in groups for position in group}


def spell(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={level}" for name, level in labels.items())


def joined(labels: Mapping[str, str]) -> str:
    """The levels of factors that count as one."""
    return " + ".join(labels.values())

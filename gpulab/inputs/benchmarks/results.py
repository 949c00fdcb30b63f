"""A table of timings, with what is known about its columns. A subclass for each tool says the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from gpulab.inputs.numbers import read_numbers
from gpulab.inputs.tables import Table

JsonRows = Iterator[tuple[dict[str, Any], Sequence[float] | None]]
"""Each result's cells under the names of the tool's CSV, and its samples of the default measure."""


class Noise(NamedTuple):
    """What stands in for samples that a tool did not keep."""

    relative_deviation: float
    samples: float


@dataclass
class Results:
    """As it stands, a user's own table: each row is one run, and the columns' roles go by their names."""

    table: Table
    samples: Mapping[int, Sequence[float]] = field(default_factory=dict)
    """By the line of their row."""

    tool: ClassVar[str] = ""
    marks: ClassVar[tuple[str, ...]] = ()
    """The columns by which the tool's CSV is known."""
    unit: ClassVar[str] = ""
    """Of the times whose column names none."""
    factors: ClassVar[tuple[str, ...]] = ()
    """What varies within one file."""
    sample_is_process: ClassVar[bool] = False
    row_is_process: ClassVar[bool] = True
    rerun: ClassVar[str] = "Measure each side in {count} separate processes, with a row for each."

    @classmethod
    def wrote(cls, table: Table) -> bool:
        return all(map(table.has, cls.marks))

    @staticmethod
    def json_rows(content: Any, path: Path) -> JsonRows:
        yield from ()

    @property
    def value(self) -> str | None:
        """The default measure."""
        return None

    @property
    def labels(self) -> list[str] | None:
        """The columns that name a workload."""
        return None

    def noise(self) -> list[Noise | None]:
        """Of the default measure, for each row."""
        return [None] * len(self.table.rows)

    def _numbers(self, name: str) -> list[float | None]:
        if not self.table.has(name):
            return [None] * len(self.table.rows)
        return read_numbers(self.table, self.table.index(name)).values

    def _noise_from_stddev(self, counts: Sequence[float | None]) -> list[Noise | None]:
        rows = zip(self._numbers("stddev"), self._numbers("mean"), counts, strict=True)
        return [Noise(stddev / mean, count) if stddev and mean and count else None for stddev, mean, count in rows]


def in_folders(tool: str) -> str:
    """How to repeat a tool that takes all its samples in one process."""
    return f"Run {tool} {{count}} times for each side, and give two folders that hold a file from each run."

"""Rows such as "sort_mean" and "sort_stddev", which sum up the repetitions of "sort" and are not workloads."""

import re
from collections import Counter
from dataclasses import replace

from gpulab.errors import InputError
from gpulab.inputs.rows import Row
from gpulab.inputs.tables import Table

_AGGREGATE = re.compile(r"(.+)_(mean|median|stddev|cv)", re.IGNORECASE)
_ANY_STATISTIC = re.compile(r"(.+)_([^_/]+)")


def without_aggregates(table: Table, *, certain: bool = False) -> Table:
    """Where the repetitions themselves are absent, their median, or else their mean, stands for them.

    A kernel may be called reduce_mean. So a name counts only beside its repeated stem, or beside enough other
    statistics. A _mean and a _stddev alone do if it is `certain` that a tool which writes aggregates made the table.
    """
    for column in range(len(table.columns)):
        counts = Counter(row.cells[column].lower() for row in table.rows)
        named = [match for name in counts if (match := _AGGREGATE.fullmatch(name))]
        stems = {match[1] for match in named if counts[match[1]] > counts[match[0]]}
        for stem in (match[1] for match in named if match[2] == "mean" and match[1] not in stems):
            spread, more = counts[f"{stem}_stddev"], counts[stem] or counts[f"{stem}_median"]
            if counts[f"{stem}_cv"] or (spread and (certain or more)):
                stems.add(stem)
            elif spread:
                raise InputError(
                    f"{table.path.name} has {stem}_mean and {stem}_stddev, which could be two workloads or the "
                    "statistics of one. Remove the _stddev rows, or rename them if they are workloads."
                )
        if stems:
            kept = _rows(table, column, stems, counts)
            note = f"{table.path.name}: aggregates such as {min(stems)}_mean are not counted as workloads."
            return replace(table, rows=kept, notes=(*table.notes, note))
    return table


def _rows(table: Table, column: int, stems: set[str], counts: Counter[str]) -> tuple[Row, ...]:
    # A statistic of the user's own, such as _max, has the same count of repetitions in this column as the _mean has.
    iterations = table.index("iterations") if table.has("iterations") else column
    cells = {(row.cells[column].lower(), row.cells[iterations]) for row in table.rows}
    kept = []
    for row in table.rows:
        name = row.cells[column].lower()
        match = _ANY_STATISTIC.fullmatch(name)
        is_aggregate = _AGGREGATE.fullmatch(name) or (match and (f"{match[1]}_mean", row.cells[iterations]) in cells)
        if not match or match[1] not in stems or name in stems or not is_aggregate:
            kept.append(row)
        elif not counts[match[1]] and match[2] == ("median" if counts[f"{match[1]}_median"] else "mean"):
            stem = row.cells[column].rpartition("_")[0]
            kept.append(Row(row.line, (*row.cells[:column], stem, *row.cells[column + 1 :])))
    return tuple(kept)

"""Turn CSV tables of timings or throughputs into an experiment."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from gpulab.errors import InputError
from gpulab.inputs.cells import fold, is_missing
from gpulab.inputs.margins import labels_in
from gpulab.inputs.tables import Table, read_table
from gpulab.results.compare.columns import is_higher_better, is_measure, workload_columns
from gpulab.results.compare.experiment import Experiment, Reading, Workload, spell
from gpulab.results.compare.measurements import read_measure

FILE = "file"
"""The factor that says which of several tables a row came from."""
EMPTY = "-"

_VERSION = re.compile(r"v?(\d+([.,]\d+)+.*|\d{1,6})")


def from_tables(
    paths: Sequence[Path], value: str | None, factors: list[str], workload: list[str] | None, higher: bool | None
) -> tuple[Experiment, list[str], list[str]]:
    """The experiment, notes on how the tables were read, and the workloads that lost their value in a later setting."""
    tables = _read_all(paths, expect=[value or "", *factors, *(workload or [])])
    columns = _label_columns(tables)
    factors = [_spelling(tables, name) for name in factors] or _default_factors(tables)
    value = _spelling(tables, value) if value else _only_measure(tables[0], columns, factors)
    rest = {name: cells for name, cells in columns.items() if name not in (value, *factors)}
    sources = [source for source, table in enumerate(tables) for _ in table.rows]
    columns.setdefault(FILE, [str(paths[source]) for source in sources])
    settings = list(zip(*(columns[name] for name in factors), strict=True))
    labels = workload_columns(rest, settings) if workload is None else [_spelling(tables, name) for name in workload]
    if len({value, *factors, *labels}) <= len(factors) + len(labels):
        raise InputError("A column is named twice among the value, the factors and the workload. Give each one role.")

    values, unit, notes = read_measure(tables, value)
    higher = is_higher_better(value, unit) if higher is None else higher
    rows = [
        Reading(setting, tuple((n, columns[n][i]) for n in labels), [] if number is None else [number], sources[i])
        for i, (number, setting) in enumerate(zip(values, settings, strict=True))
    ]
    readings, blank = [row for row in rows if row.values], [row for row in rows if not row.values]
    if len({reading.setting for reading in readings}) < 2:
        raise InputError(f"Rows with a {value} do not differ in {', '.join(factors)}. Name what varied in --factors.")

    notes += [
        f"{name} is empty in some rows, which count as one more level." for name in factors if EMPTY in columns[name]
    ]
    notes += [f"{name} is the same in every row." for name in factors if len(set(columns[name])) == 1]
    unused = [name for name in rest if name not in labels and len(set(rest[name])) > 1]
    roles = f"Value: {value}, {'higher' if higher else 'lower'} is better. Workload: {', '.join(labels) or 'one'}."
    notes.insert(0, roles + (f" Not used: {', '.join(unused)}." if unused else ""))
    levels = {name: _in_order(columns[name], sources) for name in factors}
    experiment = Experiment("", levels, readings, higher, {reading.setting for reading in blank})
    return experiment, notes, _lost(experiment, blank)


def _read_all(paths: Sequence[Path], expect: Sequence[str]) -> list[Table]:
    tables: list[Table] = []
    labels: set[str] = set()
    for path in paths:
        tables.append(read_table(path, expect=expect, labels=labels))
        labels |= labels_in(tables[-1].rows)
    return tables


def _lost(experiment: Experiment, blank: Sequence[Reading]) -> list[str]:
    """Each workload without a value in some setting that has one in an earlier table or setting."""
    first: dict[Workload, tuple[int, tuple[int, ...]]] = {}
    for reading in experiment.readings:
        place = (reading.source, experiment.rank(reading.setting))
        first[reading.workload] = min(first.get(reading.workload, place), place)
    lost = [
        f"{spell(dict(zip(experiment.levels, setting, strict=True)) | dict(workload))} has no value."
        for setting, workload, _, source, _ in blank
        if workload in first
        and first[workload] < (source, experiment.rank(setting))
        and workload not in experiment.runs.get(setting, {})
    ]
    return list(dict.fromkeys(lost))


def _label_columns(tables: Sequence[Table]) -> dict[str, list[str]]:
    """The tables' columns end to end. A label that is spelt in several ways takes its first spelling."""
    columns = {}
    for name in dict.fromkeys(_first_spelling(tables, name) for table in tables for name in table.columns):
        cells: list[str] = []
        for table in tables:
            column = table.index(name) if table.has(name) else None
            cells += ["" if column is None else row.cells[column] for row in table.rows]
        spellings = {"": EMPTY}
        label = {cell: spellings.setdefault(_label_key(cell), cell) for cell in dict.fromkeys(cells)}
        columns[name] = [label[cell] for cell in cells]
    return columns


def _label_key(cell: str) -> str:
    """Without case, spaces or a final stop. Spreadsheets also turn 4.0 into 4, and 7.5 into 7,5."""
    key = unicodedata.normalize("NFKC", cell).casefold().replace(" ", "").replace(",", ".").rstrip(".")
    return re.sub(r"^(\d+)\.0$", r"\1", key)


def _first_spelling(tables: Sequence[Table], name: str) -> str:
    table = next(table for table in tables if table.has(name))
    return table.columns[table.index(name)]


def _spelling(tables: Sequence[Table], name: str) -> str:
    """The first table's spelling of a column that every table must have."""
    if fold(name) == FILE and not tables[0].has(name):
        return FILE
    spellings = [table.columns[table.index(name)] for table in tables]
    return spellings[0]


def _default_factors(tables: Sequence[Table]) -> list[str]:
    if len(tables) == 1 or any(table.has(FILE) for table in tables):
        raise InputError(f"Name the columns that varied with --factors A,B, out of: {', '.join(tables[0].columns)}.")
    return [FILE]


def _only_measure(table: Table, columns: dict[str, list[str]], factors: list[str]) -> str:
    measures = [name for name, cells in columns.items() if name not in factors and is_measure(name, cells)]
    if len(measures) != 1:
        raise InputError(f"Name the measure with --value COLUMN, out of: {', '.join(measures or table.columns)}.")
    return measures[0]


def _in_order(cells: Sequence[str], sources: Sequence[int]) -> list[str]:
    """Levels by the table they first come in. Within a table, versions and counts rise and names keep their order."""
    first: dict[str, int] = {}
    for cell, source in zip(cells, sources, strict=True):
        first.setdefault(cell, source)
    if not all(_VERSION.fullmatch(level) or is_missing(level) for level in first):
        return list(first)
    return sorted(first, key=lambda level: (first[level], _version(level)))


def _version(level: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,20}", level)]

"""Turn tables of timings or throughputs into an experiment."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpulab.errors import InputError
from gpulab.inputs.benchmarks import read_results
from gpulab.inputs.benchmarks.results import Results
from gpulab.inputs.cells import fold, is_missing
from gpulab.inputs.margins import labels_in
from gpulab.inputs.numbers import unit_column
from gpulab.inputs.tables import Table
from gpulab.results.compare.columns import is_higher_better, is_measure, workload_columns
from gpulab.results.compare.estimates import Estimate
from gpulab.results.compare.experiment import FILE, Experiment
from gpulab.results.compare.labels import EMPTY, unify
from gpulab.results.compare.measurements import read_measure, same_measure
from gpulab.results.compare.observations import Reading, Setting, Workload

_ONE_ROLE = "A column is named twice among the value, its unit, the factors and the workload. Give each one role."
_VERSION = re.compile(r"v?(\d+([.,]\d+)+.*|\d{1,6})")


def from_tables(
    files: Mapping[str, Sequence[Path]],
    value: str | None,
    factors: list[str],
    workload: list[str] | None,
    higher: bool | None,
) -> tuple[Experiment, list[str]]:
    """The experiment, and notes on how the tables were read. `files` has those of each given path."""
    paths = list(files)
    origins = [source for source, found in enumerate(files.values()) for _ in found]
    read = _read_all([path for found in files.values() for path in found], [value or "", *factors, *(workload or [])])
    tables, tool = [each.table for each in read], read[0]
    factors = [_spelling(tables, name) for name in factors] or _default_factors(tool, tables, paths)
    value = value or tool.value or _only_measure(tables[0], factors)
    measured = [same_measure(table, value) for table in tables]
    value = tables[0].columns[measured[0]]
    columns = _label_columns(tables, measured, factors, exact=bool(tool.tool))
    rest = {name: cells for name, cells in columns.items() if name not in factors}
    sources = [source for source, table in zip(origins, tables, strict=True) for _ in table.rows]
    columns.setdefault(FILE, [paths[source] for source in sources])
    if value in factors or not set(factors) <= set(columns):
        raise InputError(_ONE_ROLE)
    settings = list(zip(*(columns[name] for name in factors), strict=True))
    if workload is not None:
        labels = [_spelling(tables, name) for name in workload]
    elif tool.labels is None:
        labels = workload_columns(rest, settings)
    else:
        named = dict.fromkeys(_first_spelling(tables, name) for each in read for name in each.labels or ())
        labels = [name for name in named if name in rest]
    if len({value, *factors, *labels}) <= len(factors) + len(labels) or not set(labels) <= set(columns):
        raise InputError(_ONE_ROLE)

    values, unit, notes = read_measure(tables, measured, tool.unit if fold(value) != "ops" else "")
    higher = is_higher_better(value, unit) if higher is None else higher
    # One of nvbench's benchmarks has no level on another's axis.
    workloads = (
        tuple((name, columns[name][i]) for name in labels if not tool.tool or columns[name][i] != EMPTY)
        for i in range(len(sources))
    )
    described = zip(settings, workloads, values, strict=True)
    rows = [row for parts in zip(read, origins, measured, strict=True) for row in _readings(*parts, described)]
    readings, blank = [row for row in rows if row.values], [row for row in rows if not row.values]
    if len({reading.setting for reading in readings}) < 2:
        raise InputError(f"Rows with a {value} do not differ in {', '.join(factors)}. Name what varied in --factors.")

    notes += [
        f"{name} is empty in some rows, which count as one more level." for name in factors if EMPTY in columns[name]
    ]
    notes += [f"{name} is the same in every row." for name in factors if len(set(columns[name])) == 1]
    unused = [name for name in rest if name not in labels and len(set(rest[name])) > 1 and not tool.tool]
    roles = f"Value: {value}, {'higher' if higher else 'lower'} is better. Workload: {', '.join(labels) or 'one'}."
    roles = f"Read as the output of {tool.tool}. " * bool(tool.tool) + roles
    notes.insert(0, roles + (f" Not used: {', '.join(unused)}." if unused else ""))
    levels = {name: _in_order(columns[name], sources) for name in factors}
    return Experiment("", levels, readings, higher, blank), notes


def _read_all(paths: Sequence[Path], expect: Sequence[str]) -> list[Results]:
    read: list[Results] = []
    labels: set[str] = set()
    for path in paths:
        read.append(read_results(path, expect=expect, labels=labels))
        if not read[-1].table.rows:
            raise InputError(f"{path} holds no timings. Run its benchmark again.")
        labels |= labels_in(read[-1].table.rows)
    if len(tools := {each.tool: each.table.path for each in read if each.tool}) > 1:
        written = " and ".join(f"{path} by {tool}" for tool, path in tools.items())
        raise InputError(f"Different tools wrote these: {written}. Give the files of one tool.")
    return read


def _readings(
    results: Results, source: int, column: int, described: Iterator[tuple[Setting, Workload, float | None]]
) -> Iterator[Reading]:
    """Takes as many from `described` as the table has rows. A tool's noise holds for its default measure and mean."""
    table = results.table
    is_default = results.value is not None and table.has(results.value) and table.index(results.value) == column
    is_mean = results.value == "median" and fold(table.columns[column]) == "mean"
    noises = results.noise() if is_default or is_mean else [None] * len(table.rows)
    for row, noise, (setting, workload, value) in zip(table.rows, noises, described, strict=False):
        values, separate, summary = [] if value is None else [value], results.row_is_process, None
        if value and is_default and (samples := [sample for sample in results.samples.get(row.line, ()) if sample > 0]):
            values, separate = samples, results.sample_is_process
        elif value and noise:
            summary = replace(Estimate.of_deviation(value, *noise), processes=1 + results.sample_is_process)
        yield Reading(setting, workload, values, source, str(table.path), results.rerun, separate, summary)


def _label_columns(
    tables: Sequence[Table], measured: Sequence[int], factors: Sequence[str], *, exact: bool
) -> dict[str, list[str]]:
    """The tables' columns end to end, but for the measure and its unit."""
    taken = [(column, unit_column(table, column)) for table, column in zip(tables, measured, strict=True)]
    names = (n for table, skip in zip(tables, taken, strict=True) for i, n in enumerate(table.columns) if i not in skip)
    columns = {}
    for name in dict.fromkeys(_first_spelling(tables, name) for name in names):
        places = [table.index(name) if table.has(name) else None for table in tables]
        cells = [
            ["" if i is None else row.cells[i] for row in table.rows] for table, i in zip(tables, places, strict=True)
        ]
        columns[name] = unify(cells, is_factor=name in factors, exact=exact)
    return columns


def _first_spelling(tables: Sequence[Table], name: str) -> str:
    table = next(table for table in tables if table.has(name))
    return table.columns[table.index(name)]


def _spelling(tables: Sequence[Table], name: str) -> str:
    """The first table's spelling of a column that every table must have."""
    if fold(name) == FILE and not tables[0].has(name):
        return FILE
    spellings = [table.columns[table.index(name)] for table in tables]
    return spellings[0]


def _default_factors(tool: Results, tables: Sequence[Table], paths: Sequence[str]) -> list[str]:
    if len(paths) == 1 and tool.factors:
        return [_spelling(tables, name) for name in tool.factors]
    if len(paths) == 1 or any(table.has(FILE) for table in tables):
        options = ", ".join(tables[0].columns)
        raise InputError(f"Give a second path, or name the columns that varied with --factors A,B, out of: {options}.")
    return [FILE]


def _only_measure(table: Table, factors: list[str]) -> str:
    columns = {name: i for i, name in enumerate(table.columns) if name not in factors}
    measures = [name for name, i in columns.items() if is_measure(name, [row.cells[i] for row in table.rows])]
    # Such a name says nothing, but a unit beside it does.
    vague = (name for name in columns if fold(name) in ("value", "result", "score"))
    measures = measures or [name for name in vague if unit_column(table, columns[name]) is not None]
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

"""One column of measurements, read from several tables on one scale."""

import math
from collections.abc import Sequence
from statistics import median

from gpulab.errors import InputError
from gpulab.inputs.cells import fold, is_missing
from gpulab.inputs.numbers import SECONDS, Numbers, read_numbers
from gpulab.inputs.tables import Table


def read_measure(tables: Sequence[Table], name: str) -> tuple[list[float | None], str, list[str]]:
    """The tables' values end to end, their unit, and notes on what was assumed or left out."""
    columns, notes = [], []
    for table in tables:
        column = table.index(name)
        columns.append(numbers := read_numbers(table, column))
        rows = list(zip(table.rows, numbers.values, strict=True))
        for row, number in rows:
            if number is not None and not 1e-30 < number < 1e30:
                raise table.error(row, column, "which no run can measure. Leave the cell empty if the run failed.")
        notes += [*table.notes, *numbers.notes]
        if lines := [str(row.line) for row, number in rows if number is None]:
            where = f"line{'s' * (len(lines) > 1)} {', '.join(lines[:10])}{' and more' * (len(lines) > 10)}"
            notes.append(f"{table.path.name}, {where}: no {name}, left out.")
    stated = {fold(unit) for table in tables if not is_missing(unit := table.units[table.index(name)])}
    for units in ({each.unit for each in columns}, stated):
        if len({SECONDS.get(unit, unit) for unit in units}) > 1:
            raise InputError(f"The tables give {name} in different units: {sorted(units)}. Use one unit in all.")
    for table, numbers in zip(tables, columns, strict=True):
        _check_marks(table, name, numbers, columns)
    return [value for each in columns for value in each.values], columns[0].unit or min(stated, default=""), notes


def _check_marks(table: Table, name: str, numbers: Numbers, columns: Sequence[Numbers]) -> None:
    """A guess at what 1,234 means cancels out only against tables that were read in the same way."""
    others = [value for each in columns if each.doubt != numbers.doubt for value in each.values if value]
    if numbers.doubt == 1 or not others:
        return
    ratio = median(filter(None, numbers.values)) / median(others)
    if abs(math.log(ratio * numbers.doubt)) < abs(math.log(ratio)):
        row, value = next((row, value) for row, value in zip(table.rows, numbers.values, strict=True) if value)
        problem = f"which could mean {value:g} or {value * numbers.doubt:g}. Save the numbers without thousands marks"
        raise table.error(row, table.index(name), f"{problem}, or with another number of decimals.")

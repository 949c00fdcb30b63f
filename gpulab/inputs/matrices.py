"""Read the numbers of a table of any length.

Both ends of the file are read cell by cell, since titles, headers and totals stand there. So is any block of lines
that NumPy cannot read as plain numbers. NumPy reads all the others, many times as fast and in little memory.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice, tee, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from gpulab.errors import InputError
from gpulab.inputs import rows
from gpulab.inputs.files import read_blocks
from gpulab.inputs.number_tables import NumberTable, read_number_table
from gpulab.inputs.numbers import read_numbers
from gpulab.inputs.tables import Table

Values = NDArray[np.float64]

_LEAST_LINES = 20  # In a block, so that the first holds some rows of values however wide they are.
_MOST_LINES = 100_000  # A quote that is still open by then was not meant as one.
_DECIMAL_COMMA = str.maketrans(",.", ".?")  # A point is then a thousands mark, which NumPy must refuse.


class Matrix(NamedTuple):
    table: Table
    """Of a long file, only the rows that were read cell by cell."""
    numeric: list[int]
    values: Values
    notes: list[str]


def read_matrix(path: Path, most_bytes: int) -> Matrix:
    pieces: dict[int, str] = {}
    parts: dict[int, Values] = {}
    head, quick, size = None, None, 0
    # The last block may be a part of the footer only, so the one before it counts as the end too.
    blocks, ahead = tee(_blocks(path, most_bytes))
    for (line, text), after_next in zip_longest(blocks, islice(ahead, 2, None)):
        if pieces and after_next and not head:
            head = read_number_table(path, pieces, whole=False)
            quick = _quick_reader(head)
        if quick and after_next and (values := quick(text)) is not None:
            parts[line] = values
        else:
            pieces[line] = text
            if (size := size + len(text)) > rows.MAX_BYTES:
                raise InputError(
                    f"{path} has over {rows.MAX_BYTES // 10**6} MB of rows that are not plain numbers, up to line "
                    f"{line:,}. Save it without gaps, units and thousands marks, or with numpy.save."
                )
    found = read_number_table(path, pieces, whole=not parts)
    values, notes = _cell_by_cell(found)
    if head and parts:
        if _places(found) != _places(head):
            raise InputError(f"{path} has numbers in other columns at its end than at its start. Keep one table.")
        cuts = np.searchsorted([row.line for row in found.table.rows], list(parts))
        first, *rest = np.split(values, cuts)
        values = np.concatenate([first, *chain.from_iterable(zip(parts.values(), rest, strict=True))])
    return Matrix(found.table, found.numeric, values, notes)


def _blocks(path: Path, most_bytes: int) -> Iterator[tuple[int, str]]:
    """Runs of whole rows, each with the number of its first line."""
    line, text = 1, ""
    for block in read_blocks(path, most_bytes):
        text += block
        lines = text.count("\n")
        if lines >= _MOST_LINES or (lines >= _LEAST_LINES and text.count('"') % 2 == 0):
            yield line, text
            line, text = line + lines, ""
    yield line, text


def _places(found: NumberTable) -> list[int]:
    return [found.places[index] for index in found.numeric]


def _quick_reader(head: NumberTable) -> Callable[[str], Values | None] | None:
    """A reader of blocks, if there is one that agrees with `read_numbers` on the start of the file."""
    separator, places = head.table.separator, _places(head)
    cells = [[row.cells[index] for index in head.numeric] for row in head.table.rows]
    marks = _DECIMAL_COMMA if separator != "," and any("," in cell for row in cells for cell in row) else {}
    try:
        plain = [[float(cell.translate(marks)) for cell in row] for row in cells]
    except ValueError:
        plain = []
    if not np.array_equal(plain, _cell_by_cell(head)[0]):
        return None
    # With a field for every cell, NumPy refuses a row that has too many.
    fields = np.dtype([(str(place), float if place in places else "U1") for place in range(head.width)])
    delimiter = None if separator == " " else separator

    def read(text: str) -> Values | None:
        lines = (text.translate(marks) if marks else text).split("\n")
        lines = [line for line in lines if line.strip(f" \t{separator}")]
        if not lines or any(line.startswith("#") for line in lines):
            return None
        with suppress(ValueError):
            table = np.loadtxt(lines, fields, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
            values: Values = structured_to_unstructured(table[list(map(str, places))], copy=True)
            if np.isfinite(values).all():
                return values
        return None

    return read


def _cell_by_cell(found: NumberTable) -> tuple[Values, list[str]]:
    columns = [_column(found.table, index) for index in found.numeric]
    return np.column_stack([values for values, _ in columns]), [note for _, notes in columns for note in notes]


def _column(table: Table, index: int) -> tuple[Values, tuple[str, ...]]:
    # Between commas or spaces, what Python reads as a number can mean nothing else, and this is far quicker.
    if table.separator in ", ":
        with suppress(ValueError):
            if np.isfinite(values := np.array([row.cells[index] for row in table.rows], np.float64)).all():
                return values, ()
    numbers = read_numbers(table, index)
    if None in numbers.values:
        row = table.rows[numbers.values.index(None)]
        raise table.error(row, index, "but k-means needs every value. Fill it in, or delete the row.")
    return np.array(numbers.values, np.float64), numbers.notes

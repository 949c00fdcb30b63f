"""Read a table that is mostly numbers. Unlike `read_table` it goes by the values, so the header may be missing."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from gpulab.errors import InputError
from gpulab.inputs.cells import is_missing, is_number
from gpulab.inputs.margins import without_margins
from gpulab.inputs.rows import Row, all_rows, is_decoration, pick_columns, split_rows
from gpulab.inputs.tables import Table

_HEAD_ROWS, _HEAD_CHARACTERS = 100, 500_000
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(\.\d{3})*,\d+([eE][-+]?\d+)?")
_SPACED_THOUSANDS = re.compile(r"[-+]?\d{1,3}( \d{3})+,\d+")
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{2,4}")


class NumberTable(NamedTuple):
    table: Table
    numeric: list[int]
    """Which of its columns hold numbers."""
    places: list[int]
    """Where each of its columns is in a line of the file, which has `width` cells."""
    width: int


def read_number_table(path: Path, pieces: Mapping[int, str], *, whole: bool = True) -> NumberTable:
    """`pieces` holds runs of the file's lines by the number of their first, and is not `whole` if some are left out."""
    separator = _separator(pieces.get(1, "")[:_HEAD_CHARACTERS])
    rows = [
        row for line, text in pieces.items() for row in all_rows(text, separator, path, line) if not is_decoration(row)
    ]
    numeric = _numeric_columns(rows[:_HEAD_ROWS])
    pairs = enumerate(pairwise([*rows, Row(0, ())]))
    first = next(
        (i for i, (row, below) in pairs if _is_values(row, numeric) and not _is_title(row, below, numeric)), None
    )
    if first is None:
        raise InputError(
            f"{path} has no column of numbers. It needs one row for each point, one column for each feature."
        )
    if len(rows) > first + 1 and _is_numbered_header(rows[first], numeric) and not _has_names(rows[:first], numeric):
        if again := next((row for row in rows[first + 1 :] if row.cells == rows[first].cells), None):
            raise InputError(
                f"{path}, line {rows[first].line}: this row could be a header or a point, and line {again.line} is "
                "the same. Start the file with one row that names the columns in words."
            )
        first += 1
    header, body = _header(rows[:first]), rows[first:]
    names = [cell.casefold() for cell in header.cells]
    if names:
        body = [row for row in body if [cell.casefold() for cell in row.cells] != names]
    body, _, notes = without_margins(body, path, whole=whole)
    width = _width(path, separator, header, body)

    kept, values = pick_columns(body, width)
    named = len(header.cells) >= width
    columns = tuple((named and header.cells[i]) or f"column {i + 1}" for i in kept)
    notes = (f"{path.name}: the values start on line {body[0].line}.", *notes)
    numeric = _numeric_columns(list(values[:: len(values) // 200 + 1]))
    return NumberTable(Table(path, separator, columns, values, notes), numeric, kept, width)


def _is_value(cell: str) -> bool:
    return is_number(cell) and not _DOTTED_DATE.fullmatch(cell)


def _separator(head: str) -> str:
    """Of those that split most rows, the one that sets the most numbers free. A comma may be a decimal mark."""
    found: dict[str, int] = {}
    for separator in "\t;| " if _has_decimal_commas(head) else "\t;|, ":
        rows = _rows_with_values(head, separator)
        if 2 * sum(len(row.cells) > 1 for row in rows) > len(rows) and not (separator == " " and found):
            found[separator] = sum(_is_value(cell) for row in rows for cell in row.cells)
    return max(found, key=found.__getitem__, default=",")


def _rows_with_values(head: str, separator: str) -> list[Row]:
    return [row for row in islice(split_rows(head, separator), _HEAD_ROWS) if any(map(_is_value, row.cells))]


def _has_decimal_commas(head: str) -> bool:
    """Whether blanks part the numbers. Split at its commas, "70,5 180,2" would give 70, 5 180 and 2."""
    rows = _rows_with_values(head.replace("\t", " "), " ")
    parted = sum(
        sum(map(_is_value, row.cells)) > 1
        and not _SPACED_THOUSANDS.fullmatch(" ".join(row.cells))
        and all(_DECIMAL_COMMA.fullmatch(cell) for cell in row.cells if re.search(r"\d,|,\d", cell))
        for row in rows
    )
    return 2 * parted > len(_rows_with_values(head, ",") or rows)


def _numeric_columns(rows: list[Row]) -> list[int]:
    """Those with as many numbers as words, in the rows that have any number."""
    votes: Counter[int] = Counter()
    for row in rows:
        if any(kinds := [_is_value(cell) for cell in row.cells]):
            votes.update({i: 1 if kinds[i] else -1 for i, cell in enumerate(row.cells) if not is_missing(cell)})
    return sorted(i for i, vote in votes.items() if vote >= 0)


def _is_values(row: Row, numeric: list[int]) -> bool:
    """A row with gaps or with one slip still counts, so that it is reported and not taken for a title."""
    cells = [row.cells[i] for i in numeric if i < len(row.cells)]
    filled = [cell for cell in cells if not is_missing(cell)]
    all_failed = any(cells) and not filled
    return all_failed or (
        any(map(_is_value, cells)) and 2 * len(cells) > len(numeric) and 2 * sum(map(_is_value, cells)) >= len(filled)
    )


def _is_title(row: Row, below: Row, numeric: list[int]) -> bool:
    """Such as "Survey, 2024": it has a word where a number belongs, and the row below it has only words."""
    worded = any(i in numeric and _is_word(cell) for i, cell in enumerate(row.cells))
    return worded and len(below.cells) >= len(row.cells) and all(map(_is_word, below.cells))


def _is_word(cell: str) -> bool:
    return not _is_value(cell) and not is_missing(cell)


def _is_numbered_header(row: Row, numeric: list[int]) -> bool:
    """Columns named 0, 1, 2, as pandas writes them, or by years."""
    cells = [row.cells[i] for i in numeric if i < len(row.cells) and row.cells[i]]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 6 for cell in cells):
        return False
    names = list(map(int, cells))
    return (names[0] == 0 or 1900 <= names[0] <= 2100) and all(b == a + 1 for a, b in pairwise(names))


def _has_names(above: list[Row], numeric: list[int]) -> bool:
    """Whether the columns are named already, which a title does not do."""
    cells = _header(above).cells
    return all(i < len(cells) and cells[i] for i in numeric)


def _header(above: list[Row]) -> Row:
    return max(above, key=lambda row: sum(map(bool, row.cells)), default=Row(0, ()))


def _width(path: Path, separator: str, header: Row, body: list[Row]) -> int:
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    if (separator, len(header.cells), width) == (",", 1, 2) and all(row.cells[-1].isdecimal() for row in body):
        raise InputError(
            f"{path}, line {body[0].line}: {','.join(body[0].cells)} could be one number or two. Name both columns, "
            "or write the number with a decimal point."
        )
    width = max(width, len(header.cells))
    for row in body:
        if any(row.cells[width:]):
            raise InputError(
                f"{path}, line {row.line}: more cells than the {width} of the other rows. "
                f"Put quotes around a cell that contains {separator!r}."
            )
    return width

"""Split a text file into rows of clean cells. Every table reader starts here."""

import csv
import io
import re
import unicodedata
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from gpulab.errors import InputError

MAX_BYTES = 16_000_000
MAX_LINES = 250_000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+")
_MARKDOWN = re.compile(r"(\*\*|`)(?P<stressed>[^*`]+)\1|\[(?P<linked>[^]]+)\]\([^)]*\)")  # around a whole cell
_DECORATION = re.compile(r"[-:=+ ]*|(```|#|sep=).*")  # empty rows, Markdown rules and fences, comments


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES or data.count(b"\n") > MAX_LINES:
            limit = f"{MAX_BYTES // 10**6} MB and {MAX_LINES:,} lines"
            raise InputError(f"{path} is over the limit for a table, {limit}. Keep fewer rows.")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a CSV file.") from None


def split_rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if any(cleaned := tuple(map(_clean, cells))):
            yield Row(line, cleaned)
        line = reader.line_num + 1


def all_rows(text: str, separator: str, path: Path) -> list[Row]:
    """An unclosed quote would swallow the rows after it, so a row added at the end must come out whole."""
    rows: list[Row] = []
    try:
        rows.extend(split_rows(text + "\nend", separator))
    except csv.Error:
        line = rows[-1].line + 1 if rows else 1
    else:
        if rows[-1].cells == ("end",):
            return rows[:-1]
        line = rows[-1].line
    raise InputError(f"{path}, line {line}: a quote is never closed, or a cell is far too long. Correct the row.")


def _clean(cell: str) -> str:
    text = unicodedata.normalize("NFC", _BLANKS.sub(" ", _COLOUR_CODE.sub("", cell))).strip()
    marked = _MARKDOWN.fullmatch(text)
    return marked["stressed"] or marked["linked"] if marked else text


def is_decoration(row: Row) -> bool:
    # A label such as "#1 conv", a colour and a spreadsheet's "#DIV/0!" begin like comments, but are cells.
    is_cell = re.fullmatch(r"#(\d+|[\da-fA-F]{6}|N/A|[A-Z/0]+[!?])", row.cells[0]) or (
        len(row.cells) > 1 and re.match(r"#\d+ ", row.cells[0])
    )
    return not is_cell and bool(_DECORATION.fullmatch("".join(row.cells)))


def pick_columns(rows: list[Row], width: int, always: Container[int] = ()) -> tuple[list[int], tuple[Row, ...]]:
    """Of the first `width` columns, those in `always` or with any value, and the rows cut or padded to just them."""
    padded = [Row(row.line, row.cells + ("",) * (width - len(row.cells))) for row in rows]
    kept = [i for i in range(width) if i in always or any(row.cells[i] for row in padded)]
    return kept, tuple(Row(row.line, tuple(row.cells[i] for i in kept)) for row in padded)

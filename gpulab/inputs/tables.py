"""Read a CSV table as people save it: any common separator, with titles, blank rows and totals around the data."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gpulab.errors import InputError

MAX_BYTES = 16_000_000
MAX_LINES = 250_000
SEPARATORS = ",;\t| "
_HEAD_ROWS, _HEAD_CHARACTERS = 100, 100_000  # the header is looked for within these
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+")
_MARKDOWN = re.compile(r"(\*\*|`)(?P<stressed>[^*`]+)\1|\[(?P<linked>[^]]+)\]\([^)]*\)")  # around a whole cell
_DECORATION = re.compile(r"[-:=+ ]*|(```|#|sep=).*")  # empty rows, Markdown rules and fences, comments
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|average|avg|mean|geomean|median", re.IGNORECASE)
_STARTS_AS_NUMBER = re.compile(r"[-+]?[.,]?\d")


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """Cells as text, so that a label such as 5.10 or None survives. `notes` names the rows left out."""

    path: Path
    separator: str
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.columns)

    def index(self, name: str) -> int:
        """Where a column is, whatever its letter case and punctuation. An exact spelling wins."""
        found = [i for i, column in enumerate(self.columns) if column == name]
        found = found or [i for i, column in enumerate(self.columns) if fold(column) == fold(name)]
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name!r}. Rename all but one.")
        if not found:
            raise InputError(
                f"{self.path} has no column {name!r}. Its header row names: {', '.join(self.columns)[:400]}."
            )
        return found[0]

    def error(self, row: Row, column: int, problem: str) -> InputError:
        cell = f"{self.columns[column]} is {row.cells[column][:60]!r}"
        return InputError(f"{self.path}, line {row.line}: {cell}, {problem}")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A name without case or punctuation: "Total (ms)" and "total_ms" are the same column."""
    return re.sub(r"[\W_]+", "", name.casefold().replace("/", "per"))


def read_table(path: str | os.PathLike[str], *, expect: Sequence[str] = ()) -> Table:
    """Read a UTF-8 table. The column names in `expect` help to tell the header from the titles above it."""
    path = Path(path).expanduser()
    text = _read_text(path)
    guesses = [guess for separator in SEPARATORS for guess in _header_guesses(text, separator, expect)]
    if not guesses:
        raise InputError(f"{path} is empty. It needs a header row and at least one row of values.")
    _, separator, header = max(guesses, key=lambda guess: guess[0])
    body = [row for row in _all_rows(text, separator, path) if row.line > header.line]
    names = [name.casefold() for name in header.cells]
    body = [r for r in body if not _is_decoration(r) and [cell.casefold() for cell in r.cells] != names]
    body, notes = _without_margins(body, path)
    if not body:
        raise InputError(f"{path} has no rows of values below its header row.")
    width = len(header.cells)
    for row in body:
        if any(row.cells[width:]):
            raise InputError(
                f"{path}, line {row.line}: more cells than the {width} of the header on line {header.line}. "
                f"Name every column, and put quotes around a cell that contains {separator!r}."
            )
    padded = [Row(row.line, row.cells + ("",) * (width - len(row.cells))) for row in body]
    kept = [i for i in range(width) if header.cells[i] or any(row.cells[i] for row in padded)]
    columns = tuple(header.cells[i].lstrip("# ") or f"column {i + 1}" for i in kept)
    rows = tuple(Row(row.line, tuple(row.cells[i] for i in kept)) for row in padded)
    return Table(path, separator, columns, rows, notes)


def _read_text(path: Path) -> str:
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


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if any(cleaned := tuple(map(_clean, cells))):
            yield Row(line, cleaned)
        line = reader.line_num + 1


def _all_rows(text: str, separator: str, path: Path) -> list[Row]:
    """An unclosed quote would swallow the rows after it, so a row added at the end must come out whole."""
    rows: list[Row] = []
    try:
        rows.extend(_rows(text + "\nend", separator))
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


def _header_guesses(text: str, separator: str, expect: Sequence[str]) -> Iterator[tuple[tuple[int, ...], str, Row]]:
    """Each early row with a score for being the header: expected names, then many distinct words and no numbers."""
    head = list(islice(_rows(text[:_HEAD_CHARACTERS], separator), _HEAD_ROWS))
    expected = set(map(fold, expect))
    for row in head:
        names = {fold(cell) for cell in row.cells} - {""}
        wordy = not any(map(_STARTS_AS_NUMBER.match, row.cells))
        as_wide = sum(len(other.cells) == len(row.cells) for other in head)
        # Spaces also split titles and labels, so they are the separator only where nothing else is.
        score = (len(names & expected), len(names) > 1, separator != " ", 2 * as_wide > len(head), wordy, len(names))
        yield score, separator, row


def _is_decoration(row: Row) -> bool:
    # A label such as "#1" and a spreadsheet's "#DIV/0!" begin like comments, but are cells.
    is_cell = re.fullmatch(r"#(\d+|N/A|[A-Z/0]+[!?])", row.cells[0])
    return not is_cell and bool(_DECORATION.fullmatch("".join(row.cells)))


def _without_margins(body: list[Row], path: Path) -> tuple[list[Row], tuple[str, ...]]:
    """Drop a row of units above the values, and totals and footnotes below them."""
    dropped = []
    if len(body) > 1 and not re.search(r"\d", "".join(body[0].cells)):
        dropped.append(body.pop(0))
    while len(body) > 1 and _is_footer(body):
        dropped.append(body.pop())
    return body, tuple(f"{path.name}, line {row.line}: left out, not a row of values." for row in sorted(dropped))


def _is_footer(body: list[Row]) -> bool:
    filled = [cell for cell in body[-1].cells if cell]
    words = [cell for cell in filled if not _STARTS_AS_NUMBER.match(cell)]
    if len(words) != 1:
        return False
    # "total" is an ordinary label, beside "forward" and "backward", when it comes more than once.
    summary = _SUMMARY.fullmatch(words[0].rstrip(":")) and not any(words[0] in row.cells for row in body[:-1])
    return len(filled) == 1 or bool(summary)

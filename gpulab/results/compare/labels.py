"""One spelling for each label of a column, however each table writes it."""

import re
import unicodedata
from collections.abc import Sequence

from gpulab.inputs.cells import is_number

EMPTY = "-"

_FRACTION = re.compile(r"(?<![\d.])(\d+\.\d+(e[-+]?\d{1,3})?|\d+e[-+]\d{1,3})(?![\d.])", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,' ]\d{3})+")
_TELLING_ZEROS = re.compile(r"\d+\.[1-9]0|[1-9]\d{0,2}\.\d\d0")  # The version 5.10 is not 5.1, nor is 1,000 one.


def unify(tables: Sequence[Sequence[str]], *, is_factor: bool, exact: bool) -> list[str]:
    """The cells of a column in several tables, end to end, each in its label's first spelling.

    256, 256.0 and 256.000000 are one label. Unless a program wrote them, and they are `exact`, so are those that differ
    in case, spaces or a final stop. A spreadsheet turns 0.50 into 0.5, so a factor's 5.10 is kept apart from 5.1, and a
    workload's only if one table has both.
    """
    distinct = [dict.fromkeys(cells) for cells in tables]
    # 1,024 is a count if only other tables have 1024.
    bare = {cell: re.sub(r"\D", "", cell) for cells in distinct for cell in cells if _THOUSANDS.fullmatch(cell)}
    bare = {
        cell: count for cell, count in bare.items() if {cell in each for each in distinct if count in each} == {False}
    }
    if bare:
        return unify([[bare.get(cell, cell) for cell in cells] for cells in tables], is_factor=is_factor, exact=exact)
    strict = {cell: _key(cell, exact, strict=True) for cells in distinct for cell in cells}
    loose = (
        strict
        if is_factor
        else {cell: _key(cell, exact, strict=False) if "0" in cell else strict[cell] for cell in strict}
    )
    merges = any(len({loose[c] for c in cells}) < len({strict[c] for c in cells}) for cells in distinct)
    spellings = {"": EMPTY}
    label = {cell: spellings.setdefault(key, cell) for cell, key in (strict if merges else loose).items()}
    return [label[cell] for cells in tables for cell in cells]


def _key(cell: str, exact: bool, *, strict: bool) -> str:
    def number(match: re.Match[str]) -> str:
        return match[0] if strict and _TELLING_ZEROS.fullmatch(match[0]) else f"{float(match[0]):.15g}"

    if exact:
        return _FRACTION.sub(number, cell.replace(",", ".") if is_number(cell) else cell)
    text = unicodedata.normalize("NFKC", cell).casefold().replace(",", ".").rstrip(". ")
    return _FRACTION.sub(number, text).replace(" ", "")

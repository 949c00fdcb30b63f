"""Tell a table's row of units, its totals and its footnotes from its values."""

import math
import re
import statistics
from collections.abc import Callable, Container, Iterable, Set
from pathlib import Path
from typing import NamedTuple

from gpulab.inputs.cells import STARTS_AS_NUMBER, is_missing
from gpulab.inputs.rows import Row

_SUMMARY = re.compile(
    r"(grand |sub)?totals?|sum|average|avg|mean|geomean|median|sd|std|st(d|andard)?\.? ?dev(iation)?", re.IGNORECASE
)
_REDUCTIONS: dict[str, list[Callable[[list[float]], float]]] = {
    "sum": [math.fsum],
    "mean": [statistics.fmean],
    "median": [statistics.median],
    "std": [statistics.stdev, statistics.pstdev],
}


class Body(NamedTuple):
    """`units` has the cells of the row of units, if there is one. `notes` names the rows left out."""

    rows: list[Row]
    units: tuple[str, ...]
    notes: tuple[str, ...]


def without_margins(body: list[Row], path: Path, labels: Set[str] = frozenset(), *, whole: bool = True) -> Body:
    """A failed run's row has no numbers either. It is known by its label: another row's, or one of `labels`.

    Unless the body is `whole`, a total cannot be checked against it, and is known by its name alone.
    """
    labels = labels | labels_in([row for row in body if any(map(STARTS_AS_NUMBER.match, row.cells))])
    dropped = [body.pop(0)] if len(body) > 1 and _is_units(body, labels) else []
    units = dropped[0].cells if dropped else ()
    while len(body) > 1 and _is_footer(body, labels, whole):
        dropped.append(body.pop())
    notes = tuple(f"{path.name}, line {row.line}: left out, not a row of values." for row in sorted(dropped))
    return Body(body, units, notes)


def labels_in(rows: Iterable[Row]) -> set[str]:
    cells = {cell for row in rows for cell in row.cells if not STARTS_AS_NUMBER.match(cell)}
    return {cell.casefold() for cell in cells if not is_missing(cell)}


def _is_units(body: list[Row], labels: Container[str]) -> bool:
    first, second = body[0].cells, body[1].cells
    if re.search(r"\d", "".join(first)) or any(cell.casefold() in labels for cell in first):
        return False
    over_numbers = [cell for cell, below in zip(first, second, strict=False) if cell and STARTS_AS_NUMBER.match(below)]
    return not over_numbers or not all(map(is_missing, over_numbers))


def _is_footer(body: list[Row], labels: Container[str], whole: bool) -> bool:
    filled = [cell for cell in body[-1].cells if cell]
    words = [cell for cell in filled if not STARTS_AS_NUMBER.match(cell)]
    if len(words) != 1 or (len(filled) == 1 and words[0].casefold() in labels):
        return False
    # "total" is an ordinary label, beside "forward" and "backward", when it comes more than once.
    summary = _SUMMARY.fullmatch(words[0].rstrip(":")) and not any(words[0] in row.cells for row in body[:-1])
    return len(filled) == 1 or bool(summary and (not whole or _may_sum_up(words[0].rstrip(":").casefold(), body)))


def _may_sum_up(name: str, body: list[Row]) -> bool:
    """A row named sum or mean may also time a kernel of that name. Then none of its numbers follows from the others."""
    if name not in _REDUCTIONS:
        return True
    above = [row for row in body[:-1] if not any(_SUMMARY.fullmatch(cell.rstrip(":")) for cell in row.cells)]
    try:
        columns = {
            i: [float(row.cells[i]) for row in above]
            for i, cell in enumerate(body[-1].cells)
            if STARTS_AS_NUMBER.match(cell)
        }
        return any(
            not math.isfinite(sum(values))
            or math.isclose(float(body[-1].cells[i]), reduce(values), rel_tol=0.02, abs_tol=_step(body[-1].cells[i]))
            for i, values in columns.items()
            for reduce in _REDUCTIONS[name]
        )
    except (ValueError, IndexError, OverflowError):  # Such numbers are not plain ones.
        return True


def _step(cell: str) -> float:
    """How far rounding may have moved a number."""
    return 0.5 * 10.0 ** -len(cell.partition(".")[2])

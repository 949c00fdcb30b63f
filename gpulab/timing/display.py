"""One layout for every result, drawn as text in a terminal and as HTML in Jupyter."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from html import escape
from importlib import import_module
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from tqdm import tqdm

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

T = TypeVar("T")


@dataclass(frozen=True)
class Summary:
    """A headline, a table and notes. Every string is plain text."""

    headline: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    notes: Sequence[str] = ()
    bars: Sequence[float] = ()
    """One length per row, from 0 to 1."""
    code: str = ""
    """Lines to paste."""

    def text(self) -> str:
        bars = ["█" * round(20 * bar) for bar in self.bars] or [""] * len(self.rows)
        table = [[*self.header, ""]] if self.header else []
        table += [[*row, bar] for row, bar in zip(self.rows, bars, strict=True)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        code = ["To paste:", self.code] * bool(self.code)
        return "\n".join([self.headline, *lines, *(f"  - {note}" for note in self.notes), *code])

    def html(self) -> str:
        bars = [_bar(bar) for bar in self.bars] or [""] * len(self.rows)
        head = f"<thead><tr>{_cells('th', self.header)}{'<td></td>' * bool(self.bars)}</tr></thead>"
        body = "".join(f"<tr>{_cells('td', row)}{bar}</tr>" for row, bar in zip(self.rows, bars, strict=True))
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        # The classes keep MathJax from typesetting a name that holds dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto"><p><b>{escape(self.headline)}</b></p>'
            f'<table style="margin-left:0">{head if self.header else ""}<tbody>{body}</tbody></table>'
            + (f'<ul style="font-size:90%">{notes}</ul>' if notes else "")
            + (f"<p>To paste:</p><pre>{escape(self.code)}</pre>" if self.code else "")
            + "</div>"
        )


class Result:
    """Every result has a table and a picture. gpulab.results makes them, and loads pandas and Matplotlib only then."""

    @property
    def frame(self) -> "pd.DataFrame":
        """The figures as a tidy table. Times are seconds."""
        return import_module("gpulab.results.frames").frame(self)

    def plot(self) -> "Figure":
        """A Matplotlib figure, which shows where it is a cell's last expression."""
        figure: Figure = import_module("gpulab.results.plots").plot(self)
        return figure


class Displayed(Result):
    """Shows a result's `_summary` at the Python prompt, under `print`, in IPython and in Jupyter."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return self._summary().html()


def bar_stream() -> TextIO | None:
    """None is tqdm's default, standard error, which in Jupyter would leave a red box."""
    return sys.stdout if "ipykernel" in sys.modules else None


def progress(items: Collection[T], unit: str) -> "tqdm[T]":
    """A bar that shows after a second, where somebody watches."""
    stream = bar_stream()
    return tqdm(items, unit=unit, leave=False, delay=1, file=stream, disable=None if stream is None else False)


def _cells(tag: str, cells: Sequence[str]) -> str:
    return "".join(f'<{tag} style="text-align:left;padding-right:1em">{escape(cell)}</{tag}>' for cell in cells)


def _bar(length: float) -> str:
    return f'<td><div style="width:{10 * length:.2f}em;min-width:1px;height:0.8em;background:#0072b2"></div></td>'

"""A study's table as a notebook shows it: whole, with a caption, and folded away when it is long."""

import re
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

LONG_TABLE = 16  # From this many rows on, a table is folded, in Jupyter and in reports.
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=\S{1,7}$)")


@dataclass(frozen=True, repr=False)
class Table:
    """`frame` is the data, for readers who want to sort or plot it."""

    frame: pd.DataFrame
    caption: str

    def __repr__(self) -> str:
        return f"{self.frame.to_string(index=False, na_rep='')}\n{self.caption}."

    def _repr_html_(self) -> str:
        table = self.frame.apply(_as_text).to_html(index=False, border=0)
        if len(self.frame) >= LONG_TABLE:
            table = f"<details><summary>Show the table ({len(self.frame)} rows)</summary>{table}</details>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}<p><small>{escape(self.caption)}.</small></p></div>'


def _as_text(column: pd.Series) -> pd.Series:
    """Floats all get the decimals of the longest, so that their points line up."""
    form = "{}"
    if pd.api.types.is_float_dtype(column):
        decimals = (len(np.format_float_positional(value).partition(".")[2]) for value in column)
        form = f"{{:,.{max(decimals, default=0)}f}}"
    texts = column.astype(object).map(form.format, na_action="ignore").where(column.notna(), "")
    return texts.map(lambda text: _BEFORE_UNIT.sub("\N{NO-BREAK SPACE}", text))

"""A study's table as a notebook shows it: whole, with a caption, and folded away when it is long."""

from dataclasses import dataclass
from html import escape

import pandas as pd

_FOLD_FROM = 25


@dataclass(frozen=True, repr=False)
class Table:
    """`frame` is the data, for readers who want to sort or plot it."""

    frame: pd.DataFrame
    caption: str

    def __repr__(self) -> str:
        return f"{self.frame.to_string(index=False, na_rep='')}\n{self.caption}."

    def _repr_html_(self) -> str:
        cells = self.frame.astype(object).where(self.frame.notna(), "").map(str)
        shown = f"{cells.to_html(index=False, border=0)}<p><small>{escape(self.caption)}.</small></p>"
        if len(self.frame) < _FOLD_FROM:
            return shown
        return f"<details><summary>Show the table ({len(self.frame)} rows)</summary>{shown}</details>"

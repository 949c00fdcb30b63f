"""A bar for a long fit."""

from time import perf_counter
from typing import Any

from tqdm import tqdm

from gpulab.timing.display import bar_stream

DELAY = 1.0
"""The seconds before it shows."""
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}|"


class Progress:
    """One bar for all the stages. It is made only when it is due, since that takes as long as a quick iteration."""

    def __init__(self, shown: bool) -> None:
        self._due = perf_counter() + DELAY if shown else float("inf")
        self._bar: Any = None

    def show(self, stage: str, share: float) -> None:
        if perf_counter() < self._due:
            return
        if self._bar is None:
            self._bar = tqdm(desc=stage, total=1, leave=False, file=bar_stream(), bar_format=_FORMAT)
        self._bar.n = share
        self._bar.set_description_str(stage)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

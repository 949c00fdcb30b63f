"""How much a study runs, and working through its jobs so that one bad job costs no other."""

import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from gpulab.errors import GpulabError, InputError
from gpulab.results.records import Record
from gpulab.timing.timing import Timing

Job = tuple[str, Callable[[], list[Timing]]]
"""A name, and the function that checks and times it."""


def is_full(size: str) -> bool:
    if size not in ("quick", "full"):
        raise InputError(f"size is {size!r}. Use 'quick' or 'full'.")
    return size == "full"


def child_variables() -> dict[str, str]:
    """The environment of a new Python that must find this gpulab, also where it is not installed."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path}


def require_run(finished: bool) -> None:
    """A notebook's cells can be run in any order."""
    if not finished:
        raise InputError("This study has not been run to its end. Run the cell with `study.run()` first.")


class WrongResultError(GpulabError):
    """A contender's answer was wrong, so nobody in its race was timed."""


class Outcomes:
    """What a study's jobs came to. `stored` is the record that stands in for a GPU, if one does."""

    def __init__(self, stored: Record | None = None) -> None:
        self._stored = stored
        self.timings: list[Timing] = []
        self.skipped: list[str] = []
        self._wrong: list[str] = []
        self.finished = False

    def clear(self) -> None:
        for earlier in (self.timings, self.skipped, self._wrong):
            earlier.clear()
        self.finished = False

    def work_through(self, jobs: Collection[Job]) -> None:
        for name, job in tqdm(jobs, unit="job", leave=False, mininterval=1, file=sys.stdout):
            try:
                self.timings += job()
            except WrongResultError as error:
                self._wrong.append(str(error))
            except MemoryError:
                self.skipped.append(f"{name}, which does not fit in the free memory")
        self.finished = True

    @property
    def live(self) -> list[Timing]:
        """The timings of a run that has reached its end."""
        require_run(self.finished)
        return self.timings

    @property
    def shown(self) -> list[Timing]:
        """The timings of the GPU's side."""
        return self._stored.timings if self._stored else self.live

    def require_right(self) -> None:
        require_run(self.finished)
        if self._wrong:
            raise GpulabError(" ".join(self._wrong))

    @property
    def notes(self) -> list[str]:
        return [f"Skipped: {reason}." for reason in self.skipped]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """What the record keeps beside the timings."""
        return {"skipped": pd.DataFrame({"what": self.skipped})} if self.skipped else {}

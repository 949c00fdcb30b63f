"""How much a study runs, and working through its jobs so that one bad job costs no other."""

import os
import sys
from collections.abc import Callable, Collection

import pandas as pd
from tqdm import tqdm

from gpulab.errors import GpulabError, InputError
from gpulab.peers.optional import plain_memory_errors
from gpulab.resources import checkout
from gpulab.results.records import Record
from gpulab.timing.timing import Timing

Job = tuple[str, Callable[[], list[Timing]]]
"""A name, and the function that checks and times it."""

_LONGEST_REASON = 2000


def is_full(size: str) -> bool:
    if size not in ("quick", "full"):
        raise InputError(f"size is {size!r}. Use 'quick' or 'full'.")
    return size == "full"


def child_variables() -> dict[str, str]:
    """The environment of a new Python that must find this gpulab, also where it is not installed."""
    path = os.pathsep.join(filter(None, [str(checkout() or ""), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path}


def require_run(finished: bool) -> None:
    """A notebook's cells can be run in any order."""
    if not finished:
        raise InputError("This study has not been run to its end. Run the cell with `study.run()` first.")


class WrongResultError(GpulabError):
    """A contender's answer was wrong, so nobody in its race was timed."""


class SkippedError(GpulabError):
    """A job cannot run on this machine. The message follows "since"."""


class Outcomes:
    """What a study's jobs came to. `stored` is the record that stands in for a GPU, if one does."""

    def __init__(self, stored: Record | None = None) -> None:
        self._stored = stored
        self.timings: list[Timing] = []
        self.skipped: list[str] = []
        self.failed: list[tuple[str, str]] = []
        """Each job that crashed or was wrong, and why."""
        self.finished = False

    def clear(self) -> None:
        for earlier in (self.timings, self.skipped, self.failed):
            earlier.clear()
        self.finished = False

    def work_through(self, jobs: Collection[Job], survived: type[Exception] = WrongResultError) -> None:
        """A job that raises `survived` has failed. Any other error but a skip or a lack of memory ends the run."""
        for name, job in tqdm(jobs, unit="job", leave=False, mininterval=1, file=sys.stdout):
            try:
                with plain_memory_errors():
                    self.timings += job()
            except MemoryError:
                self.skipped.append(f"{name}, which does not fit in the free memory")
            except SkippedError as error:
                self.skipped.append(f"{name}, since {error}")
            except survived as error:
                self.fail(name, str(error))
        self.finished = True

    def fail(self, name: str, reason: str) -> None:
        words, _, traceback = reason.strip().partition("Traceback (most recent call last)")
        cause = traceback.rpartition("\n")[2]
        self.failed.append((name, " ".join(f"{words} {cause}".split())[:_LONGEST_REASON].rstrip(".")))

    @property
    def live(self) -> list[Timing]:
        """The timings of a run that has reached its end."""
        require_run(self.finished)
        return self.timings

    @property
    def shown(self) -> list[Timing]:
        """The timings of the GPU's side."""
        return self._stored.timings if self._stored else self.live

    def failures(self) -> str:
        """A line for each failed job of a run that has reached its end."""
        require_run(self.finished)
        return "\n".join(f"Failed: {name}: {reason}." for name, reason in self.failed)

    def require_right(self) -> None:
        if failures := self.failures():
            raise GpulabError(failures)

    @property
    def notes(self) -> list[str]:
        return [f"Skipped: {reason}." for reason in self.skipped]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """What the record keeps beside the timings."""
        kept = {
            "skipped": pd.DataFrame({"what": self.skipped}),
            "failed": pd.DataFrame(self.failed, columns=["job", "error"]),
        }
        return {name: table for name, table in kept.items() if not table.empty}

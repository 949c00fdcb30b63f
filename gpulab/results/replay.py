"""`gpulab.Replay`: a notebook's GPU experiments, run on a GPU or else taken from a record."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from gpulab.cuda import context
from gpulab.cuda.devices import Device, resolve
from gpulab.errors import InputError, NotRecordedError
from gpulab.files import user_path
from gpulab.resources import data_path
from gpulab.results.encoding import decode, encode
from gpulab.results.fingerprint import ARGUMENTS, fingerprint, name_of
from gpulab.results.records import RECORD_VARIABLE, Experiment, Record, find_records, load_record, plain
from gpulab.results.skipping import NOT_RUN, skip_cells
from gpulab.results.verdicts import recorded_on
from gpulab.timing.options import require_callable

T = TypeVar("T")


class _Run(NamedTuple):
    experiment: Experiment
    result: object
    record: Record | None
    """Where it came from, unless it ran here."""


class Replay:
    """Runs experiments on `device` if that is a GPU. Otherwise it gives what a record holds for the very same code.

    `records` is a record or a folder of them, by default those that ship with gpulab. `parameters` are the notebook's.
    An experiment may read globals of those names, and a record is shown with its own values for them.
    """

    def __init__(
        self, device: str | Device = "auto", *, records: str | os.PathLike[str] | None = None, **parameters: Any
    ) -> None:
        self.device = resolve(device)
        self.live = self.device.is_gpu
        self._place = data_path("recorded") if records is None else user_path(Path(records))
        self._parameters = plain(parameters)
        self._runs: dict[tuple[str, str], _Run] = {}

    def run(self, experiment: Callable[..., T], *args: Any) -> T:
        """`experiment(*args)`, as a record holds it. Without a GPU or a record of it, this raises NotRecordedError."""
        require_callable(experiment, "An experiment")
        parts = fingerprint(experiment, args, {"device", *self._parameters}, (self, self.device))
        asked = Experiment(name_of(experiment), sorted(parts.items()), self._parameters)
        # `gpulab run` runs each cell once. In Jupyter, an experiment replaces what it was before an edit.
        key = asked.name, str(asked.code) if RECORD_VARIABLE in os.environ else parts[ARGUMENTS]
        self._runs.pop(key, None)
        self._runs[key] = self._run_here(asked, lambda: experiment(*args)) if self.live else self._replay(asked)
        return cast(T, self._runs[key].result)

    @property
    def source(self) -> str:
        """Where the results so far come from, as a caption."""
        if self.live:
            return f"Measured on {self.device.name}"
        used = [run.record for run in self._runs.values() if run.record]
        if not used:
            return "No GPU result so far"
        return recorded_on(used[0], *sorted({each.machine for each in used} - {used[0].machine}))

    def __repr__(self) -> str:
        if self.live:
            return f"GPU experiments run on {self.device.name}."
        return "This run has no GPU, so each GPU experiment shows its recorded result."

    def _run_here(self, asked: Experiment, work: Callable[[], object]) -> _Run:
        with context.activate(self.device), redirect_stdout(_Tee()) as printed:
            content = encode(work())
        lasting = re.sub(r"[^\n]*\r(?!\n)", "", printed.getvalue())  # Without progress bars.
        # Decoded, so that the cells below get the same from a run as from its record.
        return _Run(replace(asked, printed=lasting, result=content), decode(content), None)

    def _replay(self, asked: Experiment) -> _Run:
        used = [id(run.record) for run in self._runs.values()]

        def distance(found: tuple[Experiment, Record]) -> tuple[int, bool, bool]:
            return len(_edits(asked, found[0])), id(found[1]) not in used, found[0].parameters != asked.parameters

        stored, record = min(self._named(asked.name), key=distance, default=(None, None))
        if not (stored and record) or _edits(asked, stored):
            skip_cells()
            edits = stored and f"is not what was recorded: {', '.join(_edits(asked, stored))} changed"
            raise NotRecordedError(f"{NOT_RUN} {asked.name} {edits or 'has no record'}. Run it on a GPU.")
        settings = ", ".join(_settings(asked, stored))
        print(f"{recorded_on(record)}{f' ({settings})' * bool(settings)}.\n{stored.printed}", end="")
        try:
            return _Run(stored, decode(stored.result, (f"{recorded_on(record)}.",)), record)
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"The record of {asked.name} in {self._place} is damaged. Record it again.") from error

    def _named(self, name: str) -> Iterator[tuple[Experiment, Record]]:
        return ((each, record) for record in self._records for each in record.experiments if each.name == name)

    @cached_property
    def _records(self) -> list[Record]:
        return list(map(load_record, find_records(self._place) if self._place.is_dir() else [self._place]))


def _edits(asked: Experiment, stored: Experiment) -> list[str]:
    """The names whose code or data differ. One that only one of them uses follows from another's edit."""
    now, then = dict(asked.code), dict(stored.code)
    return [name for name in now if then.get(name, now[name]) != now[name]] or sorted(now.keys() ^ then.keys())


def _settings(asked: Experiment, stored: Experiment) -> Iterator[str]:
    """The record's parameters, and this run's where they differ. Those that both leave empty say nothing."""
    for name, value in stored.parameters.items():
        if (own := asked.parameters.get(name, value)) != value:
            yield f"{name}={value!r} instead of {own!r}"
        elif value not in ("", None):
            yield f"{name}={value!r}"


class _Tee(io.StringIO):
    def __init__(self) -> None:
        super().__init__()
        self._shown = sys.stdout

    def write(self, text: str) -> int:
        self._shown.write(text)
        if text.startswith("\r") and "\n" not in text:  # A bar, which a `print` may follow on the same line.
            return len(text)
        return super().write(text)

    def flush(self) -> None:
        self._shown.flush()

"""Reading run folders back: one entry for each job, finished or not."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from gpulab.errors import InputError
from gpulab.inputs.secrets import Redactor
from gpulab.resources import data_path
from gpulab.results.records import ERROR, Record, find_records, load_record
from gpulab.results.redaction import redacted
from gpulab.results.verdicts import Statement, answer, statements

_LINKS = {"Read the study": ".html", "Notebook": ".ipynb", "Record": ".json"}


@dataclass(frozen=True)
class Entry:
    path: Path
    place: str  # The device's folder, which tells two devices of one model apart.
    study: str
    title: str
    machine: str
    record: Record | None = None
    error: str = ""

    def links(self, out: Path) -> dict[str, str]:
        """The address, from the index's folder, of each of the job's files that exists."""
        files = {text: self.path.with_suffix(suffix).resolve() for text, suffix in _LINKS.items()}
        return {text: quote(os.path.relpath(file, out.resolve())) for text, file in files.items() if file.exists()}

    @property
    def statements(self) -> list[Statement]:
        shipped = self.path.resolve().is_relative_to(data_path("recorded").resolve())
        return statements(self.record, stored=shipped) if self.record else []

    @property
    def answer(self) -> Statement | None:
        return answer(self.statements)

    @property
    def facts(self) -> dict[str, str]:
        if self.record is None:
            return {}
        facts = {"date": self.record.created, "parameters": self.record.parameters, **self.record.environment}
        facts["processes"] = len(self.record.repeats) + 1 if self.record.repeats else None
        return {name: _as_text(value) for name, value in facts.items() if value}


def check_run_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder that `gpulab run` wrote.")
    if not find_records(folder) and not find_records(folder, suffix=ERROR):
        raise InputError(f"{folder} holds no results. Give a folder that `gpulab run` wrote.")


def read_entries(folders: Sequence[Path]) -> tuple[list[Entry], list[str]]:
    """The entries of some run folders, and a message for each file that had to be skipped."""
    entries, problems = [], []
    for folder in folders:
        records = find_records(folder)
        errors = [path for path in find_records(folder, suffix=ERROR) if path.with_suffix(".json") not in records]
        # Among several folders, a device is named by the part of its path that they do not share.
        root = Path(os.path.commonpath([each.resolve() for each in folders]))
        for path in sorted(records + errors):
            try:
                entries.append(_read(path, _place(folder.resolve() / path.parent.relative_to(folder), root)))
            except InputError as error:
                problems.append(Redactor().text(str(error)))
    return list({entry.path.resolve(): entry for entry in entries}.values()), problems


def encode_failure(title: str, machine: str, error: str) -> bytes:
    return json.dumps({"title": title, "machine": machine, "error": error}, indent=1).encode()


def _place(folder: Path, root: Path) -> str:
    """The part of the path below `root`, but never the name of the home folder."""
    home = Path.home().resolve()
    if folder == home or (folder.is_relative_to(home) and root in home.parents):
        return str("~" / folder.relative_to(home))
    return root.name if folder == root else str(folder.relative_to(root))


def _read(path: Path, place: str) -> Entry:
    if path.suffix != ERROR:
        record = redacted(load_record(path))  # An earlier version may have written it.
        study = record.study or path.stem
        return Entry(path, place, study, record.title or study, record.machine, record)
    try:
        failure = Redactor().value(json.loads(path.read_bytes()))
        return Entry(path, place, path.stem, failure["title"], failure["machine"], error=failure["error"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Run its study again.") from error


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={item}" for name, item in value.items() if item not in ("", None))
    return str(value)

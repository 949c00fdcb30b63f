"""index.html: each study's question and answer, then its results on each device, in one file that needs no other."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from gpulab.batch.cross_device import Row, cross_device_rows
from gpulab.batch.entries import Entry, read_entries
from gpulab.batch.pages import TEMPLATES
from gpulab.errors import InputError
from gpulab.files import write_atomically
from gpulab.results.table import LONG_TABLE

_OURS = b'<meta name="generator" content="gpulab">'


@dataclass
class Study:
    name: str
    entries: list[Entry]

    @property
    def title(self) -> str:
        return self.lead.title

    @cached_property
    def lead(self) -> Entry:
        """The entry that answers for the study: one measured here before a recorded one, and a GPU's before a CPU's."""

        def rank(entry: Entry) -> tuple[bool, ...]:
            on_gpu = bool(entry.record and entry.record.environment.get("gpu"))
            return not entry.record, not entry.answer, bool(entry.answer and entry.answer.recorded), not on_gpu

        return min(self.entries, key=rank)

    @property
    def finished(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.record]

    @cached_property
    def rows(self) -> list[Row]:
        if len({entry.path.parent for entry in self.finished}) < 2:  # One device's folder may hold many races.
            return []
        return cross_device_rows([entry.record for entry in self.entries if entry.record])


def write_index(folders: Sequence[Path], out: Path, *, announce: bool = False) -> None:
    """Write `out`/index.html from some run folders. `announce` prints where it is, and what was skipped."""
    index = out / "index.html"
    if index.exists() and _OURS not in index.read_bytes():
        raise InputError(f"{index} was not written by gpulab, and would be lost. Choose another folder with --out.")
    entries, problems = read_entries(folders)
    entries.sort(key=lambda entry: entry.path.parent.name.startswith("cpu"))
    studies = [Study(name, [e for e in entries if e.study == name]) for name in sorted({e.study for e in entries})]
    templates = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=select_autoescape(["html.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["markdown"] = _markdown_text
    page = templates.get_template("index.html.j2").render(
        studies=studies,
        total=len(entries),
        failures=[f"{entry.study} on {entry.place}" for entry in entries if not entry.record],
        long_table=LONG_TABLE,
        problems=problems,
        summary=templates.get_template("summary.md.j2").render(studies=studies).strip(),
        out=out,
    )
    write_atomically(index, page.lstrip())
    if announce:
        for problem in problems:
            print(f"Skipped: {problem}", file=sys.stderr)
        print(f"Report: {index}")


def _markdown_text(text: object) -> str:
    """Text on one line that Markdown shows as it is."""
    return re.sub(r"([\\`*<\[]|\b_)", r"\\\1", " ".join(str(text).split()))

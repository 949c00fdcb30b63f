"""Writes docs/results.md, its pictures and the README's headlines from data/. Needs no GPU.

python -m tools.write_results
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpulab.results.records import recorded
from gpulab.timing.units import format_seconds
from tools.gate_results import GateResults
from tools.insides import results as insides
from tools.reports.results import outcomes

ROOT = Path(__file__).parents[1]
STUDIES = ("timers", "your_code", "your_kernel", "gemm", "kmeans", "word2vec", "parallelism", "generations")
MEASURED = ("gpt2_fixes", "tracing_overhead", "counting_cost", "tuning_runs", "word2vec_seeds")
_HEADLINES = re.compile(r"(?<=-->\n)(?:(?!<!--).)*(?=<!-- End of headlines)", re.DOTALL)


class Section:
    """One study's part of the page. Its template calls `source`, `picture` and `table`, and states the method."""

    def __init__(self, study: str) -> None:
        self.study = study
        self.record, *self.others = recorded(study)
        self.files: dict[Path, bytes] = {}

    def render(self, templates: Environment) -> str:
        calls = {"source": self.source, "picture": self.picture, "table": self.table}
        verdict = self.record.verdict.replace("\n", "\n\n")
        template = templates.get_template(f"results/{self.study}.md.j2")
        return template.render(calls, verdict=verdict, record=self.record, others=self.others)

    def source(self, libraries: Sequence[str] = ()) -> str:
        record, on = self.record, self.record.environment
        corpus = f" -p corpus {record.parameters['corpus']}" if record.parameters.get("corpus") else ""
        rivals = ", ".join(f"{name} {on['libraries'][name]}" for name in libraries if name in on["libraries"])
        printed = [line for each in record.experiments for line in each.printed.splitlines()]
        lines = [
            f"```sh\ngpulab run {self.study} --size {record.parameters['size']}{corpus}\n```\n",
            f"Recorded on {record.created[:10]}. GPU: {record.machine}, driver {on['driver']}, CUDA {on['cuda']}. "
            f"CPU: {on['threads']} threads of {on['cpu']}.",
            *[f"Rivals: {rivals}."] * bool(rivals),
            *dict.fromkeys(line for line in printed if line.startswith("Skipped")),
        ]
        return "\n".join(lines) + "\n"

    def picture(self) -> str:
        assert self.record.figure
        self.files[ROOT / "docs" / "images" / f"{self.study}.png"] = self.record.figure.png
        return f"![{self.record.figure.alt}](images/{self.study}.png)"

    def table(self, name: str) -> str:
        rows = self.record.tables[name]
        return markdown(pd.DataFrame(rows)) if rows else "None."


def files() -> dict[Path, bytes]:
    """What each generated file should hold."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"markdown": markdown, "seconds": format_seconds}
    templates.globals |= {name: json.loads((ROOT / "data" / f"{name}.json").read_text("utf-8")) for name in MEASURED}
    templates.globals["insides"] = insides
    sections = list(map(Section, STUDIES))
    shown = {"sections": sections, "templates": templates, "gate": GateResults(), "reports": outcomes()}
    page, headlines = (templates.get_template(f"{name}.md.j2").render(shown) for name in ("results", "headlines"))
    readme, blocks = _HEADLINES.subn(lambda _: headlines, (ROOT / "README.md").read_text("utf-8"))
    if blocks != 1:
        raise SystemExit("README.md has lost the two comments that mark its headlines. Put them back.")
    pictures = {path: content for each in sections for path, content in each.files.items()}
    return {ROOT / "docs" / "results.md": page.encode(), ROOT / "README.md": readme.encode()} | pictures


def markdown(frame: pd.DataFrame) -> str:
    head, *rows = (f"| {' | '.join(row)} |" for row in (frame.columns, *frame.apply(_texts).itertuples(index=False)))
    return "\n".join([head, "|---" * len(frame.columns) + "|", *rows])


def _texts(column: pd.Series) -> pd.Series:
    """Floats all get the decimals of the longest, so that their points line up. Tiny ones get an exponent."""
    form = "{}"
    if pd.api.types.is_float_dtype(column):
        digits = (np.format_float_positional(value, 12, fractional=False, trim="-") for value in column.dropna())
        decimals = max((len(each.partition(".")[2]) for each in digits), default=0)
        form = f"{{:,.{decimals}f}}" if decimals <= 4 else "{:.3g}"
    return column.astype(object).map(form.format, na_action="ignore").where(column.notna(), "")


def main() -> None:
    for path, content in files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        print(path.relative_to(ROOT))


if __name__ == "__main__":
    main()

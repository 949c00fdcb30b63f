"""Writes docs/results.md, its pictures and the README's headlines from data/. Needs no GPU.

python -m tools.write_results
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpulab.batch.notebooks import studies
from gpulab.results.records import Record, recorded
from gpulab.results.table import Table
from gpulab.studies import parallelism, timers, your_code
from gpulab.studies.parallelism import libraries, verdict
from gpulab.timing.units import format_rate
from tools import study_results
from tools.gate_results import GateResults
from tools.gemm_results import GemmResults

ROOT = Path(__file__).parents[1]
PICTURED = ("your_code", "gemm", "kmeans", "word2vec", "generations")
_HEADLINES = re.compile(r"(?<=-->\n)(?:(?!<!--).)*(?=<!-- End of headlines)", re.DOTALL)


def files() -> dict[Path, bytes]:
    """What each generated file should hold."""
    records = {study: recorded(study) for study in studies()}
    for study, found in records.items():
        if failed := [row["job"] for record in found for row in record.tables.get("failed", [])]:
            raise SystemExit(f"A record of {study} has failed jobs: {'; '.join(failed)}. Record that study again.")
    templates = _templates(records)
    page, headlines = (templates.get_template(f"{name}.md.j2").render() for name in ("results", "headlines"))
    readme, blocks = _HEADLINES.subn(lambda _: headlines, (ROOT / "README.md").read_text("utf-8"))
    if blocks != 1:
        raise SystemExit("README.md has lost the two comments that mark its headlines. Put them back.")
    made = {ROOT / "docs" / "results.md": page.encode(), ROOT / "README.md": readme.encode()}
    for study in PICTURED:
        picture = records[study][0].figure
        assert picture
        made[ROOT / "docs" / "images" / f"{study}.png"] = picture.png
    return made


def _templates(records: Mapping[str, list[Record]]) -> Environment:
    """On the CPU a study shows its first record, so its tables here are those of its notebook."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"markdown": markdown, "rate": format_rate}
    parallel = records["parallelism"][0].timings
    shown: dict[str, Any] = {
        "records": records,
        "timers": timers.Study("cpu"),
        "your_code": your_code.Study("cpu").run(),
        "gemm": GemmResults(records["gemm"][0]),
        "kmeans": study_results.kmeans(records["kmeans"][0]),
        "word2vec": study_results.word2vec(records["word2vec"][0]),
        "generations": [study_results.generations(record) for record in records["generations"]],
        "parallelism": parallelism.Study("cpu"),
        "parallel_verdict": verdict.on_gpu(parallel),
        "gate": GateResults(),
        "radix_from": libraries.radix_takes_over(parallel),
    }
    templates.globals |= shown
    return templates


def markdown(table: Table | pd.DataFrame, digits: int = 1) -> str:
    """A table whose floats have `digits` decimals."""
    frame = table.frame if isinstance(table, Table) else table

    def cell(value: object) -> str:
        return "" if pd.isna(value) else f"{value:,.{digits}f}" if isinstance(value, float) else str(value)

    head, *rows = (f"| {' | '.join(map(cell, row))} |" for row in (frame.columns, *frame.itertuples(index=False)))
    return "\n".join([head, "|---" * len(frame.columns) + "|", *rows])


def main() -> None:
    for path, content in files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        print(path.relative_to(ROOT))


if __name__ == "__main__":
    main()

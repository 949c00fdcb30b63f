"""Tables of timings, and what other benchmark tools write. Each tool's JSON is mapped to the columns of its CSV."""

import json
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpulab.errors import InputError
from gpulab.inputs.benchmarks.aggregates import without_aggregates
from gpulab.inputs.benchmarks.google_benchmark import GoogleBenchmark
from gpulab.inputs.benchmarks.hyperfine import Hyperfine
from gpulab.inputs.benchmarks.nvbench import Nvbench
from gpulab.inputs.benchmarks.pytest_benchmark import PytestBenchmark
from gpulab.inputs.benchmarks.results import Results
from gpulab.inputs.files import content_suffix
from gpulab.inputs.rows import Row, read_text
from gpulab.inputs.tables import Table, parse_table

TOOLS = (Hyperfine, PytestBenchmark, GoogleBenchmark, Nvbench)


def read_results(path: Path, *, expect: Sequence[str] = (), labels: Set[str] = frozenset()) -> Results:
    """`expect` and `labels` are those of `read_table`."""
    text = read_text(path)
    if content_suffix(path) == ".json" or text.lstrip().startswith("{"):
        results = _from_json(path, text)
    else:
        table = parse_table(path, text, expect=expect, labels=labels)
        results = next((tool for tool in TOOLS if tool.wrote(table)), Results)(table)
    return results if results.tool else replace(results, table=without_aggregates(results.table))


def _from_json(path: Path, text: str) -> Results:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not whole JSON ({error}). Run its benchmark again.") from None
    for tool in TOOLS:
        with suppress(LookupError, TypeError, AttributeError, ValueError):  # It is another tool's.
            if found := list(tool.json_rows(content, path)):
                samples = {line: tuple(map(float, times)) for line, (_, times) in enumerate(found, 1) if times}
                if tool.wrote(table := _table(path, [cells for cells, _ in found])):
                    return tool(table, samples)
    tools = ", ".join(tool.tool for tool in TOOLS)
    raise InputError(f"{path} holds no results of gpulab, {tools}. Give a file that one of them wrote, or a CSV table.")


def _table(path: Path, rows: list[dict[str, Any]]) -> Table:
    columns = tuple(dict.fromkeys(name for row in rows for name in row))
    cells = (
        tuple("" if row.get(name) is None else " ".join(str(row[name]).split()) for name in columns) for row in rows
    )
    return Table(path, ",", columns, tuple(Row(*each) for each in enumerate(cells, 1)), (), row_word="result")

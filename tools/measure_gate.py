"""Runs a host-bound notebook many times, unchanged and with 30% more work, and stores what the gate is judged on.

python -m tools.measure_gate [PAIRS]

It takes about a minute for each pair, and needs no GPU. `python -m tools.write_results` then publishes the verdicts.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from tqdm import trange

from gpulab.resources import data_path
from gpulab.results.records import Record, load_record, processes
from gpulab.timing.host_probe import PROBE

STORED = data_path("gate_runs.json")
REPEAT, SLOWER = 5, 1.3

_NOTEBOOK = """
import numpy as np

import gpulab

steps, ones = round(200 * work), np.ones(64)


def arithmetic():
    total = 0
    for i in range(50 * steps):
        total += i * i


def small_arrays():
    y = ones
    for _ in range(steps):
        y = np.sqrt(y * ones + 1)


def dictionaries():
    for _ in range(steps):
        sorted({str(j): j for j in range(20)})


gpulab.record([gpulab.measure(f, device="cpu") for f in (arithmetic, small_arrays, dictionaries)], verdict="Timed.")
"""


def run(folder: Path, work: float) -> Record:
    command = ["run", "host.ipynb", "--device", "cpu", "--repeat", str(REPEAT), "-p", "work", str(work)]
    subprocess.run([sys.executable, "-m", "gpulab", *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return load_record(folder / "reports" / "cpu" / "host.json")


def figures(record: Record) -> dict[str, list[list[float]]]:
    """Each workload's time and probe, in each process."""
    found: dict[str, list[list[float]]] = {}
    for timings in processes(record):
        for timing in timings:
            found.setdefault(timing.contender, []).append(
                [float(f"{s:.5g}") for s in (timing.seconds, timing.metrics[PROBE])]
            )
    return found


def main(pairs: int = 40) -> None:
    cell = nbformat.v4.new_code_cell
    notebook = nbformat.v4.new_notebook(cells=[cell("work = 1.0", metadata={"tags": ["parameters"]}), cell(_NOTEBOOK)])
    with tempfile.TemporaryDirectory() as name:
        nbformat.write(notebook, Path(name, "host.ipynb"))
        records = [run(Path(name), SLOWER if turn % 2 else 1.0) for turn in trange(2 * pairs + 1, disable=None)]
    about = json.dumps({"created": records[0].created, "environment": records[0].environment})
    runs = ",\n".join(json.dumps(figures(record), separators=(",", ":")) for record in records)
    STORED.write_text(f'{about[:-1]}, "runs": [\n{runs}\n]}}\n')


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

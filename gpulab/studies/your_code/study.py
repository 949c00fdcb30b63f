"""What the notebook calls."""

import inspect
import textwrap
from dataclasses import asdict

import pandas as pd
from IPython.display import Code
from matplotlib.figure import Figure

from gpulab.cuda import context
from gpulab.cuda.devices import resolve
from gpulab.errors import InputError
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.explain import explain
from gpulab.inputs.functions import FunctionLoader
from gpulab.results.recording import record
from gpulab.results.records import Record
from gpulab.results.table import Table
from gpulab.studies.gpu_side import caption, joint_verdict
from gpulab.studies.jobs import is_full, require_run
from gpulab.studies.your_code import figures, heat
from gpulab.studies.your_code.example import Example
from gpulab.timing.units import format_seconds


class Study:
    """A diagnosis of `target`, or without one the example. Methods that are about the example alone give None then."""

    def __init__(
        self, device: str = "auto", *, size: str = "quick", target: str = "", cpu: str = "", nbytes: float = 0
    ) -> None:
        self._device, self._side = resolve(device), 4096 if is_full(size) else 2048
        if (cpu or nbytes) and not target:
            raise InputError("cpu and nbytes describe your own function. Give target too, as FILE.py:FUNCTION.")
        load = FunctionLoader()
        self._target, self._cpu = (load(each) if each else None for each in (target, cpu))
        self._name, self._nbytes = target or "The example", nbytes or None
        self._example: Example | None = None
        self._versions: dict[str, Diagnosis] = {}

    def __repr__(self) -> str:
        return f"{self._name}, on {self._device!r}." + (f"\nGPU figures: {self._source}." if self._example else "")

    def code(self) -> Code | None:
        """The source of the function, where Python has it."""
        try:
            return Code(textwrap.dedent(inspect.getsource(self._target or heat.Heat.run)), language="python")
        except (OSError, TypeError):
            return None

    def check(self) -> str:
        """Hold the example against NumPy on a small grid, where the device allows, and sum up the result."""
        grid = heat.initial_grid(35)
        result = heat.on_cpu(grid)
        if self._device.is_gpu and not self._target:
            with context.activate(self._device):
                assert (heat.Heat(grid).from_host(grid) == result).all(), "The kernel disagrees with NumPy."
        return f"The example's heat is {grid.sum():.0f} before and {result.sum(dtype=float):.0f} after."

    def run(self) -> "Study":
        if self._target:
            diagnosis = explain(self._target, cpu=self._cpu, device=self._device, nbytes=self._nbytes)
            self._versions = {diagnosis.observation.name: diagnosis}
            self._source = caption(self._device, None)
        else:
            self._example = Example(self._device, self._side)
            self._versions, self._source = self._example.versions, self._example.source
        return self

    def diagnosis(self) -> Diagnosis:
        require_run(bool(self._versions))
        return next(iter(self._versions.values()))

    def last_diagnosis(self) -> Diagnosis | None:
        return self._example.steps[-1].diagnosis if self._example else None

    def saving_table(self) -> Table | None:
        return Table(self._example.savings(), self._source) if self._example else None

    def part_figure(self) -> Figure:
        require_run(bool(self._versions))
        return figures.parts(self._versions, self._source)

    def size_figure(self) -> Figure | None:
        return figures.sizes(self._example.swept, self._source) if self._example else None

    def record(self) -> Record:
        """Hand this run's timings, the verdict and the key picture to the report."""
        diagnosis, example = self.diagnosis(), self._example
        if not example:
            tables = {
                "findings": pd.DataFrame(map(asdict, diagnosis.findings)),
                "parts": pd.DataFrame([diagnosis.parts]),
            }
            return record(diagnosis, verdict=diagnosis.verdict, figure=self.part_figure(), tables=tables)
        words = example.verdict
        if not self._device.is_gpu:
            largest = example.live[-1]
            live = f"On this CPU, NumPy takes {format_seconds(largest.wall)} for a side of {largest.workload['size']}."
            words = joint_verdict(live, self._source, words)
        return record(example.live, verdict=words, figure=self.part_figure(), tables=example.tables)

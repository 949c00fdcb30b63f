"""What the notebook calls."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from gpulab.cuda import context
from gpulab.cuda.devices import resolve
from gpulab.peers import cublas
from gpulab.peers.optional import missing_gpu_libraries
from gpulab.results.recording import record
from gpulab.results.records import Record
from gpulab.results.table import Table
from gpulab.studies.gemm import contest, figures, on_cpu, python_loop, steps, tables, verdict
from gpulab.studies.gemm.cases import choose_cases
from gpulab.studies.gpu_side import caption, joint_verdict, stand_in
from gpulab.studies.jobs import Job, Outcomes
from gpulab.timing.ceilings import ceilings


class Study:
    """One run of the GEMM study. On the CPU, NumPy runs live and the GPU's tables and pictures come from a record."""

    def __init__(self, device: str = "auto", *, size: str = "quick", shapes: str = "") -> None:
        self._device, self._cases = resolve(device), choose_cases(size, shapes)
        stored = stand_in("gemm", self._device)
        self._outcomes = Outcomes(stored)
        self._ceilings = stored.tables["ceilings"][0] if stored else ceilings(self._device)
        self._source = caption(self._device, stored)

    def __repr__(self) -> str:
        lines = [f"{len(self._cases) // 2} shapes, on {self._device!r}.", f"GPU figures: {self._source}."]
        return "\n".join([*lines, *self._outcomes.notes])

    def prediction(self) -> Table:
        """For each type and class, the range of arithmetic per byte and of the floor, and the limits that set it."""
        rows = []
        for case in self._cases:
            seconds, limit = tables.floor(case.flops, case.nbytes, case.dtype.name, self._ceilings)
            bounds = {"FLOP per byte": case.flops / case.nbytes, "floor (µs)": seconds * 1e6, "limit": limit}
            rows.append({"type": case.dtype.name, "class": case.group} | bounds)
        ways = {"FLOP per byte": _span, "floor (µs)": _span, "limit": lambda limits: " or ".join(sorted(set(limits)))}
        table = pd.DataFrame(rows).groupby(["type", "class"], sort=False, as_index=False).agg(ways)
        return Table(table, f"From the GPU's ceilings. {self._source}")

    def run(self) -> "Study":
        """Check and time everything, in place of any earlier run."""
        self._outcomes.clear()
        if self._device.is_gpu:
            with context.activate(self._device):
                self._outcomes.work_through(self._gpu_jobs())
        else:
            jobs = [(str(case), partial(on_cpu.time_numpy, case)) for case in self._cases if on_cpu.suits_cpu(case)]
            self._outcomes.skipped.append(
                f"{len(self._cases) - len(jobs)} cases that are float16 or too large for a CPU"
            )
            self._outcomes.work_through(jobs)
        return self

    def _gpu_jobs(self) -> list[Job]:
        device, samples = self._device, steps.samples(self._cases)
        missing = ["cuBLAS"] * (cublas.version() is None) + missing_gpu_libraries()
        self._outcomes.skipped += [f"{name}, which is not installed for this GPU" for name in missing]
        plans = [(contest.chosen_plan(case, device), case) for case in [*self._cases, *python_loop.CASES]]
        plans += [(plan, case) for case in samples for plan in steps.ladder(case, device).values()]
        contest.build_kernels(plans, device.architecture)
        parts = (
            (self._cases, contest.against_cublas),
            (samples, steps.climb),
            (python_loop.CASES, python_loop.time_loops),
        )
        return [(str(case), partial(job, case, device=device)) for cases, job in parts for case in cases]

    def check(self) -> str:
        """Raise if any contender's result was wrong. Such a case was not timed."""
        self._outcomes.require_right()
        return "Every result that was timed agrees with float64."

    def numpy_table(self) -> Table | None:
        """NumPy's rates, or None on a GPU."""
        return (
            None
            if self._device.is_gpu
            else Table(tables.on_cpu(self._outcomes.live), f"Measured on {self._device.name}")
        )

    def class_table(self) -> Table:
        return Table(tables.by_class(self._shapes).round(2), self._source)

    def published_table(self) -> Table:
        caption = f"{self._source}. The published ratios are openai-gemm's over cuBLAS, on a Pascal TITAN X"
        return Table(tables.beside_published(self._shapes).reset_index(), caption)

    def explanation_table(self) -> Table:
        return Table(tables.explained(self._shapes), self._source)

    def python_loop_table(self) -> Table:
        return Table(tables.python_loop(self._outcomes.shown), self._source)

    def ratio_figure(self) -> Figure:
        return figures.ratios(self._shapes, self._source)

    def roofline_figure(self) -> Figure:
        return figures.roofline(self._shapes, self._ceilings, self._source)

    def error_figure(self) -> Figure:
        return figures.errors(self._shapes, self._source)

    def step_figure(self) -> Figure:
        return figures.steps(self._outcomes.shown, self._source)

    def record(self) -> Record:
        """Hand this run's timings, the verdict and the key picture to the report."""
        words, kept, version = verdict.on_gpu(self._shapes), self._outcomes.tables, None
        if self._device.is_gpu:
            kept["ceilings"], version = pd.DataFrame([self._ceilings]), cublas.version()
        else:
            words = joint_verdict(verdict.on_cpu(tables.on_cpu(self._outcomes.live)), self._source, words)
        libraries = {"cublas": version} if version else None
        return record(self._outcomes.live, verdict=words, figure=self.ratio_figure(), tables=kept, libraries=libraries)

    @property
    def _shapes(self) -> pd.DataFrame:
        return tables.by_shape(self._outcomes.shown, self._ceilings)


def _span(values: pd.Series) -> str:
    return f"{values.min():,.1f} to {values.max():,.1f}"

"""What the notebook calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import pandas as pd
from IPython.display import Markdown
from matplotlib.figure import Figure

from gpulab.cuda.devices import resolve
from gpulab.peers.optional import gpu_library
from gpulab.results.compare.comparison import Comparison
from gpulab.results.environment import environment
from gpulab.results.recording import record
from gpulab.results.records import Record
from gpulab.results.table import Table
from gpulab.studies.generations import builds, figures, limits, story, tables, training, verdict
from gpulab.studies.generations.processes import NO_MEMORY, in_own_process
from gpulab.studies.generations.runs import FACTORS, STUDY, Folders, compare_runs, earlier_runs
from gpulab.studies.gpu_side import caption, joint_verdict, stand_in
from gpulab.studies.jobs import Job, Outcomes, is_full
from gpulab.timing.timing import Timing


class Study:
    """One run of the study. On the CPU, AlexNet trains live and the GPU's side comes from a record."""

    def __init__(self, device: str = "auto", *, size: str = "quick", runs: Folders = None) -> None:
        self._device, self._full = resolve(device), is_full(size)
        self._earlier, self._damaged = earlier_runs(runs)
        self.reported = story.reported()
        """The comparison of the GTX 980 Ti and the GTX 1080."""
        self._libraries: dict[str, str] = {}
        self._here = caption(self._device, None)
        found, self._no_ceilings = in_own_process(partial(limits.measure_ceilings, self._device))
        self._ceilings: dict[str, float] = found[0] if found else {}
        stored = stand_in(STUDY, self._device)
        self._outcomes = Outcomes(stored)
        self._source = caption(self._device, stored)
        self._shown_ceilings = stored.tables.get("ceilings", [{}])[0] if stored else self._ceilings

    def __repr__(self) -> str:
        lines = [f"On {self._device!r}.", f"GPU figures: {self._source}."]
        failures = self._outcomes.failures().splitlines() if self._outcomes.finished else []
        return "\n".join([*lines, *self._damaged, *self._outcomes.notes, *failures])

    def prediction(self) -> Table | None:
        """The most that this run's device could do."""
        batch = training.batch_size(self._device)
        return _table(tables.prediction(self._ceilings, batch), f"For batches of {batch}. {self._here}")

    def run(self) -> "Study":
        """Check and time each configuration in a process of its own, in place of any earlier run."""
        self._outcomes.clear()
        if self._no_ceilings:
            self._outcomes.fail("the ceilings", self._no_ceilings)
        self._outcomes.work_through(self._training_jobs() + self._gemm_jobs())
        return self

    def _training_jobs(self) -> list[Job]:
        device = self._device
        if not (gpu_library("torch") if device.is_gpu else find_spec("torch")):
            self._outcomes.skipped.append(
                "AlexNet, since PyTorch is not installed for this device. Install gpulab's `torch` extra"
            )
            return []
        stacks = training.stacks(device, self._full)
        jobs = {str(stack): partial(training.time_stack, stack, device, self._full) for stack in stacks}
        if self._full:
            jobs[f"{stacks[0]} again"] = partial(jobs[str(stacks[0])], again=True)
        return [self._job(f"AlexNet with {name}", job) for name, job in jobs.items()]

    def _gemm_jobs(self) -> list[Job]:
        targets = builds.targets(self._device, self._full) if self._device.is_gpu else {}
        if len(targets) == 1:
            self._outcomes.skipped.append("older builds of the GEMM, since nvcc knows no card older than this one")
        return [
            self._job(f"the GEMM for {name}", partial(builds.time_build, name, self._device), {"GPULAB_ARCH": target})
            for name, target in targets.items()
        ]

    def _job(self, name: str, job: Callable[[], Iterable[Any]], variables: Mapping[str, str] | None = None) -> Job:
        def work() -> list[Timing]:
            found, error = in_own_process(job, variables)
            if error == NO_MEMORY:
                self._outcomes.skipped.append(f"all or part of {name}, since {error}")
            elif error:
                self._outcomes.fail(name, error)
            for versions in (each for each in found if isinstance(each, dict)):
                self._libraries |= versions
            return [each for each in found if isinstance(each, Timing)]

        return name, work

    def check(self) -> str:
        """Name each configuration that failed or was wrong. That is no error here, so the others are recorded."""
        return self._outcomes.failures() or "No configuration failed, and each that was timed agrees with float64."

    def cpu_table(self) -> Table | None:
        """This CPU's own steps, or None on a GPU."""
        return None if self._device.is_gpu else _table(tables.by_stack(self._outcomes.live, self._ceilings), self._here)

    def cpu_layer_figure(self) -> Figure | Markdown | None:
        return None if self._device.is_gpu else _draw(figures.layers, training.LAYERS, self._outcomes.live, self._here)

    def step_figure(self) -> Figure | Markdown:
        return _draw(figures.steps, training.STEP, self._outcomes.shown, self._source)

    def step_table(self) -> Table | None:
        return _table(tables.by_stack(self._outcomes.shown, self._shown_ceilings), self._source)

    def layer_figure(self) -> Figure | Markdown:
        return _draw(figures.layers, training.LAYERS, self._outcomes.shown, self._source)

    def layer_table(self) -> Table | None:
        return _table(tables.by_layer(self._outcomes.shown), self._source)

    def build_figure(self) -> Figure | Markdown:
        return _draw(figures.builds, builds.GEMM, self._outcomes.shown, self._source)

    def build_table(self) -> Table | None:
        return _table(tables.by_build(self._outcomes.shown), self._source)

    def comparison(self) -> Comparison | None:
        """The recorded runs, the reader's and this one. None if they hold nothing to compare."""
        this = Record(
            environment=environment(self._device, self._libraries), timings=self._outcomes.live, factors=[*FACTORS]
        )
        return compare_runs(self._earlier | {"this run": this})

    def effect_figure(self) -> Figure:
        return self._effect_figure(self.comparison())

    def _effect_figure(self, comparison: Comparison | None) -> Figure:
        machines = comparison.machines if comparison else {}
        source = "; ".join(["The reported case: a user's figures", *(f"{run}: {on}" for run, on in machines.items())])
        return figures.effects(self.reported.effects, verdict.from_baselines(comparison) if comparison else [], source)

    def record(self) -> Record:
        """Hand this run's timings, the verdict and the key picture to the report."""
        own, comparison = verdict.on_machine(self._outcomes.live), self.comparison()
        words = verdict.on_report(self.reported)
        if own:
            words = joint_verdict(words, self._here, own)
        if not self._device.is_gpu:
            words = joint_verdict(words, self._source, verdict.on_machine(self._outcomes.shown))
        lines = [words, verdict.on_cards(comparison) if comparison else "", *self._outcomes.notes]
        kept = {"ceilings": pd.DataFrame([self._ceilings])} if self._ceilings else {}
        return record(
            self._outcomes.live,
            verdict="\n".join(filter(None, [*lines, self._outcomes.failures()])),
            figure=self._effect_figure(comparison),
            tables=kept | self._outcomes.tables,
            libraries=self._libraries,
            factors=[name for name in FACTORS if any(name in timing.workload for timing in self._outcomes.live)],
        )


def _table(frame: pd.DataFrame, source: str) -> Table | None:
    return None if frame.empty else Table(frame, source)


def _draw(
    draw: Callable[[Sequence[Timing], str], Figure], contender: str, timings: Sequence[Timing], source: str
) -> Figure | Markdown:
    """The figure, or in its place the reason that there is none."""
    if any(timing.contender == contender for timing in timings):
        return draw(timings, source)
    return Markdown("*This part was not measured.*")

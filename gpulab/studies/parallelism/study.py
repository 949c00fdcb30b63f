"""What the notebook calls."""

from functools import partial

import numba
import pandas as pd
from matplotlib.figure import Figure

from gpulab.cuda import context
from gpulab.cuda.devices import cpu, resolve
from gpulab.peers.optional import missing_gpu_libraries
from gpulab.results.recording import record
from gpulab.results.records import Record
from gpulab.results.table import Table
from gpulab.studies.gpu_side import caption, joint_verdict, stand_in
from gpulab.studies.jobs import Job, Outcomes, is_full
from gpulab.studies.parallelism import (
    break_even,
    cold,
    figures,
    libraries,
    limits,
    spill,
    spread,
    verdict,
    work_and_span,
)
from gpulab.studies.parallelism.programs import (
    BEND_KEYS,
    RESIDENT,
    SIZES,
    SORT,
    SUM,
    fastest_on,
    time_program,
)


class Study:
    """One run of the study. On the CPU, its contenders run live and whatever involves a GPU comes from a record."""

    def __init__(self, device: str = "auto", *, size: str = "quick") -> None:
        self._device, self._size = resolve(device), "full" if is_full(size) else "quick"
        self._threads = numba.get_num_threads()
        self.programs = fastest_on(self._device)
        """`sum`, `sort` and `longest_collatz` on this device."""
        stored = stand_in("parallelism", self._device)
        self._outcomes = Outcomes(stored)
        if stored:
            self._limits = stored.tables["limits"][0]
        else:
            with context.activate(self._device):
                self._limits = limits.measure_limits(self._device) | {"threads": self._threads}
        self._source = caption(self._device, stored, f"{self._limits['threads']:.0f} CPU threads")
        self._here = f"Measured on {self._threads} threads of {cpu().name}"

    def __repr__(self) -> str:
        lines = [f"On {self._device!r}, with {self._threads} CPU threads.", f"GPU figures: {self._source}."]
        return "\n".join([*lines, *self._outcomes.notes])

    def prediction(self) -> Table:
        return Table(limits.prediction(self._limits), self._source)

    def run(self) -> "Study":
        """Check and time everything, in place of any earlier run."""
        self._outcomes.clear()
        if self._device.is_gpu:
            with context.activate(self._device):
                self._outcomes.skipped += [
                    f"{name}, which is not installed for this GPU" for name in missing_gpu_libraries()
                ]
                self._outcomes.work_through(self._jobs() + self._gpu_jobs())
        else:
            self._outcomes.work_through(self._jobs())
        return self

    def _jobs(self) -> list[Job]:
        device = self._device
        cases = [(program, size) for program, sizes in SIZES[self._size].items() for size in sizes]
        return [
            *((f"the {name} of {n:,}", partial(time_program, name, n, device)) for name, n in cases),
            ("Bend's sort", partial(time_program, SORT, BEND_KEYS, device, spread.BENDS, spread.RUNS)),
            ("the closest race", partial(spread.time_closest, self._outcomes.timings, device)),
        ]

    def _gpu_jobs(self) -> list[Job]:
        gpu, spilled = self._device, spill.SIZES[self._size].items()
        cases = [(SUM, SIZES[self._size][SUM][-1]), *((SORT, size) for size in libraries.SORT_SIZES[self._size])]
        return [
            *((f"a library's {name} of {n:,}", partial(libraries.time_libraries, name, n, gpu)) for name, n in cases),
            *((f"the spilled {name}", partial(spill.time_spilled, name, n, gpu)) for name, n in spilled),
            ("the search on few threads", partial(work_and_span.time_threads, gpu)),
            ("the cold starts", partial(cold.time_start_ups, gpu)),
        ]

    def check(self) -> str:
        """Raise if any contender's answer was wrong. Such a race was not timed."""
        self._outcomes.require_right()
        return "Every answer that was timed is right."

    def cpu_size_figure(self) -> Figure | None:
        """This CPU's own times, or None on a GPU, where `size_figure` has them."""
        return None if self._device.is_gpu else figures.against_size(self._outcomes.live, self._here)

    def size_figure(self, *, cold: bool = False) -> Figure:
        return figures.against_size(self._outcomes.shown, self._source, cold=cold)

    def break_even_table(self) -> Table:
        return Table(
            break_even.table(self._outcomes.shown), f"The size from which the GPU beats each rival. {self._source}"
        )

    def speed_up_table(self) -> Table:
        return Table(verdict.at_largest(self._outcomes.shown, RESIDENT), self._source)

    def bandwidth_table(self) -> Table:
        return Table(libraries.sum_table(self._outcomes.shown, self._limits), self._source)

    def radix_figure(self) -> Figure:
        return figures.against_radix(self._outcomes.shown, self._source)

    def radix_table(self) -> Table:
        return Table(libraries.sort_table(self._outcomes.shown), self._source)

    def thread_figure(self) -> Figure:
        return figures.against_threads(work_and_span.by_threads(self._outcomes.shown, self._limits), self._source)

    def span_table(self) -> Table:
        return Table(work_and_span.table(self._outcomes.shown, self._limits), self._source)

    def spread_figure(self) -> Figure:
        """Always this machine's own runs."""
        return figures.single_runs(self._outcomes.live, self._source if self._device.is_gpu else self._here)

    def spread_table(self) -> Table:
        return Table(spread.table(self._outcomes.live), self._source if self._device.is_gpu else self._here)

    def recorded_spread_table(self) -> Table | None:
        """The same with a GPU in the race, or None where this run has one."""
        return None if self._device.is_gpu else Table(spread.table(self._outcomes.shown), self._source)

    def spill_table(self) -> Table:
        return Table(spill.table(self._outcomes.shown, self._limits), self._source)

    def record(self) -> Record:
        """Hand this run's timings, the verdict and the key picture to the report."""
        words, kept = verdict.on_gpu(self._outcomes.shown), self._outcomes.tables
        if self._device.is_gpu:
            kept["limits"] = pd.DataFrame([self._limits])
        else:
            words = joint_verdict(verdict.on_cpu(self._outcomes.live, self._threads), self._source, words)
        return record(
            self._outcomes.live, verdict=words, figure=self.cpu_size_figure() or self.size_figure(), tables=kept
        )

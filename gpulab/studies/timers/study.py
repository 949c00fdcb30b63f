"""What the notebook calls."""

import pandas as pd
from matplotlib.figure import Figure

from gpulab.cuda import context
from gpulab.cuda.devices import cpu, resolve
from gpulab.errors import GpulabError
from gpulab.peers import timers
from gpulab.results.recording import record
from gpulab.results.records import Record
from gpulab.results.table import Table
from gpulab.studies.gpu_side import caption, joint_verdict, stand_in
from gpulab.studies.jobs import is_full, require_run
from gpulab.studies.timers import figures, limits, readings
from gpulab.studies.timers.readings import NO_WAIT, OURS, TRUTH, Row
from gpulab.studies.timers.trials import trials
from gpulab.timing.ceilings import ceilings
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_rate, format_seconds


class Study:
    """One run of the timers study. On the CPU, a busy loop is timed live and the GPU's side comes from a record."""

    def __init__(self, device: str = "auto", *, size: str = "quick") -> None:
        self._device, self._full = resolve(device), is_full(size)
        stored = stand_in("timers", self._device)
        self._source = caption(self._device, stored)
        self._gpu: dict[str, list[Row]] = dict(stored.tables) if stored else {}
        self._cpu_rows: list[Row] = []
        self._timings: list[Timing] = []
        self._skipped: list[str] = []
        if self._device.is_gpu:
            with context.activate(self._device):
                self._gpu["launches"] = [limits.launch_costs()]

    def __repr__(self) -> str:
        lines = [f"On {self._device!r}.", f"GPU figures: {self._source}."]
        return "\n".join(
            [*lines, *(f"Skipped: {name}, which is not installed for this GPU." for name in self._skipped)]
        )

    def launch_table(self) -> Table:
        costs = {name: format_seconds(seconds) for name, seconds in self._gpu["launches"][0].items()}
        return Table(pd.DataFrame(costs.items(), columns=["an empty kernel", "takes"]), self._source)

    def run(self) -> "Study":
        repeats = 101 if self._full else 21
        if not self._device.is_gpu:
            self._cpu_rows, self._timings = readings.on_cpu(repeats)
            return self
        with context.activate(self._device):
            self._gpu["trials"] = trials(self._device, full=self._full)
            peers = timers.installed()
            self._skipped = [name for name, timer in peers.items() if not timer]
            present = {name: timer for name, timer in peers.items() if timer}
            self._gpu["readings"], self._timings = readings.on_gpu(self._device, present, repeats)
            self._gpu["transfers"] = limits.transfer_rates(2**28 if self._full else 2**26)
            self._gpu["ceilings"] = [ceilings(self._device)]
        return self

    def check(self) -> str:
        """Raise if gpulab read less than the work is known to take."""
        require_run(bool(self._timings))
        for timing in self._timings:
            known = float(timing.workload["microseconds"]) / 1e6
            if timing.seconds < 0.98 * known:
                raise GpulabError(f"Work of {format_seconds(known)} was timed at {format_seconds(timing.seconds)}.")
        return f"None of gpulab's timings is shorter than the work, for {len(readings.MICROSECONDS)} lengths of work."

    def cpu_table(self) -> Table | None:
        """The readings of a busy loop, or None on a GPU."""
        return _table(_microseconds(self._cpu_rows), f"Measured on {cpu().name}") if self._cpu_rows else None

    def reading_table(self) -> Table:
        return _table(self._readings, self._source)

    def trial_table(self) -> Table:
        return Table(pd.DataFrame(self._measured("trials")), self._source)

    def reading_figure(self) -> Figure:
        return figures.readings(pd.DataFrame(self._measured("readings")), self._source)

    def transfer_figure(self) -> Figure:
        return figures.transfers(pd.DataFrame(self._measured("transfers")), self._source)

    def ceiling_table(self) -> Table:
        """The GPU's ceilings, and on the CPU its own too."""
        rates = {"GPU": self._measured("ceilings")[0]} | ({} if self._device.is_gpu else {"this CPU": ceilings("cpu")})
        columns = {
            name: {kind: format_rate(rate, "B" if kind == "memory" else "FLOP") for kind, rate in each.items()}
            for name, each in rates.items()
        }
        return Table(pd.DataFrame(columns).rename_axis("ceiling").reset_index(), f"GPU: {self._source}")

    def record(self) -> Record:
        """Hand this run's timings, the verdict and the key picture to the report."""
        require_run(bool(self._timings))
        words, kept = _verdict(self._readings), self._gpu
        if not self._device.is_gpu:
            live = _microseconds(self._cpu_rows)
            gap = (live - live.columns).abs().iloc[:, 0].max() / 1e6
            lead = f"On this CPU every timer reads a {live.columns[0]} µs loop to within {format_seconds(gap)}."
            words, kept = joint_verdict(lead, self._source, words), {"readings": self._cpu_rows}
        tables = {name: pd.DataFrame(rows) for name, rows in kept.items()}
        return record(self._timings, verdict=words, figure=self.reading_figure(), tables=tables)

    @property
    def _readings(self) -> pd.DataFrame:
        return _microseconds(self._measured("readings"))

    def _measured(self, table: str) -> list[Row]:
        require_run(table in self._gpu)
        return self._gpu[table]


def _microseconds(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows).pivot_table("seconds", "timer", "microseconds", sort=False) * 1e6


def _table(table: pd.DataFrame, source: str) -> Table:
    named = table.round(1).rename(columns="{:,} µs".format).rename_axis(columns=None)
    return Table(named.reset_index(), f"Readings in µs. {source}")


def _verdict(table: pd.DataFrame) -> str:
    errors = (table.drop(TRUTH) - table.loc[TRUTH]).abs().max(axis=1) / 1e6
    others = errors[[name for name in errors.index if not name.startswith("gpulab") and name != NO_WAIT]]
    longest = table.columns[-1]
    return (
        f"At every length, gpulab's GPU time is within {format_seconds(errors[OURS])} of {TRUTH}. The closest other "
        f"timer is {others.idxmin()}, within {format_seconds(others.min())}. A timer that does not wait reads "
        f"{format_seconds(table.loc[NO_WAIT, longest] / 1e6)} for the {format_seconds(longest / 1e6)} kernel."
    )

"""What the gate says of the runs that `tools.measure_gate` stored."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import pandas as pd

from gpulab.errors import InputError
from gpulab.results.compare.compare import compare_records
from gpulab.results.compare.regression import find_slowdowns
from gpulab.results.records import Record
from gpulab.timing.host_probe import PROBE
from gpulab.timing.timing import Samples, Timing
from tools.measure_gate import STORED

LIMIT = 0.1

Run = dict[str, list[list[float]]]
"""Each workload's time and probe, in each process."""
Pairs = Sequence[tuple[Run, Run]]


class GateResults:
    def __init__(self) -> None:
        stored = json.loads(STORED.read_bytes())
        self.created, self.environment = stored["created"], stored["environment"]
        usual, slower = stored["runs"][::2], stored["runs"][1::2]
        self.unchanged = list(pairwise(usual))
        self.slower = list(zip(usual, slower, strict=False))
        self.one_slower = [
            (before, after | {name: slow[name]})
            for (before, after), slow in zip(self.unchanged, slower, strict=True)
            for name in slow
        ]
        times = [[run[name][process][0] for run in usual for process in range(len(run[name]))] for name in usual[0]]
        self.drift = max(high / low for low, high in (pd.Series(each).quantile([0.05, 0.95]) for each in times))

    def table(self) -> pd.DataFrame:
        rows = [
            ("Unchanged", "at most 5%", self.unchanged, {}),
            ("30% slower", "at least 90%", self.slower, {}),
            ("One workload of the three 30% slower", "", self.one_slower, {}),
            ("30% slower, and the probe too", "", self._all_slower(1.3), {}),
            ("Twice as slow, and the probe too", "", self._all_slower(2), {}),
            ("Unchanged, without the probe", "", self.unchanged, {"probed": False}),
            ("30% slower, without the probe", "", self.slower, {"probed": False}),
            ("Unchanged, first process only", "", self.unchanged, {"processes": 1}),
        ]
        return pd.DataFrame(
            {"later run": name, "pairs": len(pairs), **_shares(pairs, **options), "target for status 1": target}
            for name, target, pairs, options in rows
        )

    def _all_slower(self, factor: float) -> Pairs:
        return [
            (
                before,
                {name: [[factor * each for each in process] for process in found] for name, found in after.items()},
            )
            for before, after in self.unchanged
        ]


def _shares(pairs: Pairs, **options: int) -> dict[str, str]:
    counts = Counter(status(*(_record(run, **options) for run in pair)) for pair in pairs)
    return {f"status {each}": f"{counts[each]} ({counts[each] / len(pairs):.0%})" for each in range(3)}


def status(before: Record, after: Record) -> int:
    try:
        return int(bool(find_slowdowns(compare_records({"before": before, "after": after}), LIMIT)))
    except InputError:
        return 2


def _record(run: Run, probed: int = True, processes: int | None = None) -> Record:
    first, *repeats = (
        [
            Timing(contender=name, samples=Samples((seconds,)), metrics={PROBE: probe} if probed else {})
            for name, (seconds, probe) in zip(run, process, strict=True)
        ]
        for process in list(zip(*run.values(), strict=True))[:processes]
    )
    return Record(timings=first, repeats=repeats)

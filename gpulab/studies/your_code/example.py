"""The example's side of the study: live on a GPU, and from a record on the CPU."""

import json
from functools import partial
from itertools import pairwise

import pandas as pd

from gpulab.cuda import context
from gpulab.cuda.devices import Device
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import Observation
from gpulab.studies.gpu_side import caption, stand_in
from gpulab.studies.your_code import heat, walk
from gpulab.timing.measure import measure
from gpulab.timing.race_result import Race
from gpulab.timing.sweep import Sweep
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio, format_seconds


class Example:
    """Making one runs it."""

    def __init__(self, device: Device, side: int) -> None:
        stored = stand_in("your_code", device)
        self.source = caption(device, stored)
        self.tables: dict[str, pd.DataFrame] = {}
        if stored:
            label = {"device": f"{stored.machine} (recorded)"}
            timed = (timing for timing in stored.timings if "size" not in timing.workload)
            self.steps = []
            for row, timing in zip(stored.tables["versions"], timed, strict=True):
                seen = Observation.from_dict(json.loads(row["observation"]) | label)
                self.steps.append(walk.Step(row["fixed"], Diagnosis(seen, {seen.name: timing})))
            self.swept = [timing for timing in stored.timings if "size" in timing.workload]
            self.live = [_time_numpy(each) for each in walk.SIDES]
            return
        with context.activate(device):
            self.steps = list(walk.walk(device, side))
            self.swept = list(walk.break_even(device).timings.values())
        self.live = [*(timing for step in self.steps for timing in step.diagnosis.timings.values()), *self.swept]
        kept = [(fixed, json.dumps(diagnosis.observation.to_dict())) for fixed, diagnosis in self.steps]
        self.tables["versions"] = pd.DataFrame(kept, columns=["fixed", "observation"])

    @property
    def versions(self) -> dict[str, Diagnosis]:
        return {f"without {_in_words(fixed)}" if fixed else "as written": diagnosis for fixed, diagnosis in self.steps}

    def savings(self) -> pd.DataFrame:
        """What each finding promised, beside what its fix saved."""
        rows = [
            (
                fixed,
                next(each.seconds for each in before.findings if each.cause == fixed),
                before.wall - after.wall,
                after.wall,
            )
            for (_, before), (fixed, after) in pairwise(self.steps)
        ]
        table = pd.DataFrame(rows, columns=["cause fixed", "predicted saving", "real saving", "time left"])
        return table.set_index("cause fixed").map(format_seconds).reset_index()

    @property
    def verdict(self) -> str:
        first, last = self.steps[0].diagnosis, self.steps[-1].diagnosis
        sides = sorted({float(each.workload["size"]) for each in self.swept})
        races = {int(side): Race({t.contender: t for t in self.swept if t.workload["size"] == side}) for side in sides}
        outcome = f"The example takes {format_seconds(first.wall)}, and explain found none of its mistakes."
        if fixes := [_in_words(step.fixed) for step in self.steps[1:]]:
            outcome = (
                f"Fixing {', then '.join(fixes)} takes the example from {format_seconds(first.wall)} to "
                f"{format_seconds(last.wall)}, which is {format_ratio(first.wall / last.wall)} as fast."
            )
        sweep = Sweep(dict(races.items())).verdict
        return f"{outcome} With its transfers counted, and the grid's side as the size: {sweep}"


def _in_words(cause: str) -> str:
    return {"serial_kernel": "the serial kernel"}.get(cause, cause.replace("_", " "))


def _time_numpy(side: int) -> Timing:
    work = partial(heat.on_cpu, heat.initial_grid(side))
    return measure(work, device="cpu", name="NumPy", workload={"size": side}, budget=0.05)

"""What `explain` returns."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpulab.cuda.activity import Op
from gpulab.errors import InputError, TracingError
from gpulab.explain import report
from gpulab.explain.causes import find_causes, loads
from gpulab.explain.causes.insides import notes_on_kernels
from gpulab.explain.flags import only_options, with_flags
from gpulab.explain.observation import Observation
from gpulab.explain.outlook import outlook, waits
from gpulab.explain.split import Split
from gpulab.explain.totals import copy_totals, kernel_totals, totals_by
from gpulab.explain.trials import Trials, try_fixes
from gpulab.explain.versus_cpu import versus_cpu
from gpulab.files import user_path
from gpulab.timing.display import Result
from gpulab.timing.options import Options, Work
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_seconds, format_share
from gpulab.trace.names import short_name
from gpulab.trace.perfetto import trace_events

if TYPE_CHECKING:
    import pandas as pd

_DOMINANT_START = 100  # Later calls.
_OF_EXPLAIN = ("device", "setup", "restore", "cache", "flops", "nbytes", "budget", "check", "tolerance")
_PLACES: dict[str, Callable[[Op], str]] = {
    "lines": lambda op: op.line,
    "modules": lambda op: op.module,
    "ops": lambda op: op.operator or short_name(op.name),
}


class Diagnosis(Result):
    """Where a callable's time goes, and why. All times are seconds per call, or per step."""

    def __init__(
        self,
        observation: Observation,
        timings: Mapping[str, Timing] | None = None,
        *,
        options: Collection[str] = _OF_EXPLAIN,
    ) -> None:
        """Hints name only the `options` that the reader has."""
        seen = self.observation = observation
        self._options = options
        self._again: tuple[Work, Options] | None = None
        self._trials: Trials | None = None
        """What the command line shows after it."""
        self._flags = False
        self.timings = dict(timings or {})
        """The callable's timing, and the CPU version's under "cpu"."""
        self.wall, self.gpu, self.first_call = seen.wall, seen.gpu, seen.first_call
        self.mean = seen.mean or seen.wall
        self.split = Split(seen.trace, seen.wall, "step" if seen.course else "call") if seen.trace else None
        self.parts = dict(self.split.seconds) if self.split else {}
        """They add up to `wall`. Empty without a trace."""
        self.kernels = kernel_totals(seen.trace) if seen.trace else []
        self.copies = copy_totals(seen.trace, seen.ceilings) if seen.trace else []
        self.course, self.steps = seen.course, seen.course.steps if seen.course else 1
        """For code that ran once: its start-up, its steady step and what recurs; and how many steps it made."""
        self.peak_memory = seen.peak_memory
        """The most bytes of GPU memory in use at once, where that is known."""
        self.places = {kind: totals_by(seen.trace, name) if seen.trace else [] for kind, name in _PLACES.items()}
        self.findings = find_causes(seen, self.split)
        self.cpu = versus_cpu(seen, self.split)
        self.notes = [kept for each in (*seen.notes, *self._measurement_notes()) if (kept := self._offered(each))]

    @property
    def lines(self) -> "pd.DataFrame":
        """GPU time by the user's source line. Backward work counts for the line of its forward work."""
        return self._table("lines")

    @property
    def modules(self) -> "pd.DataFrame":
        """GPU time by PyTorch's layer, without that of the layers inside it."""
        return self._table("modules")

    @property
    def ops(self) -> "pd.DataFrame":
        """GPU time by PyTorch's innermost operator, or by kernel where there is none."""
        return self._table("ops")

    @property
    def roofline(self) -> "pd.DataFrame":
        """One launch of each kernel whose hardware counters were read."""
        import pandas as pd  # Late: it is slow to import.

        frame = pd.DataFrame(loads.roofline(self.observation), columns=list(loads.Place._fields))
        return frame.astype({"operations": float})

    def _table(self, kind: str) -> "pd.DataFrame":
        import pandas as pd  # Late: it is slow to import.

        rows = [(each.name, each.seconds, each.launches) for each in self.places[kind]]
        return pd.DataFrame(rows, columns=["name", "seconds", "launches"]).astype({"seconds": float, "launches": float})

    def write_options_as_flags(self) -> None:
        """For a reader who has `--budget`, and not `budget=`."""
        self._flags = True
        self.notes = list(map(with_flags, self.notes))

    def _offered(self, text: str) -> str:
        return only_options(text, self._options)

    def _spelled(self, text: str) -> str:
        return with_flags(text) if self._flags else text

    @property
    def verdict(self) -> str:
        seen = self.observation
        words = f"{seen.name} takes {format_seconds(self.wall)} on {seen.device}"
        if self.steps > 1:
            words = words.replace(" takes ", f" makes {self.steps:,} steps, and each takes ", 1)
        if self.gpu and not self.split:
            words += f", and events on the GPU span {format_seconds(self.gpu)}"
        steady = [each for each in self.findings if each.cause != "first_call"]
        if steady:
            outcome = f"The costliest cause is {steady[0].cause}, at an estimated {format_seconds(steady[0].seconds)}."
        elif self.split:
            outcome = f"No known cause costs much. {outlook(seen, self.split)}"
        else:
            outcome = "Without a trace, most causes cannot be looked for."
        if self.course:
            outcome += report.startup_and_ending(self.course)
        elif len(steady) < len(self.findings) and self.first_call > _DOMINANT_START * self.wall:
            outcome += (
                f" The first call took {format_seconds(self.first_call)}, as long as "
                f"{self.first_call / self.wall:,.0f} later ones."
            )
        rest = " ".join([outcome, *seen.warnings, *([self.cpu.verdict] if self.cpu else [])])
        return self._spelled(f"{words}. {self._offered(rest)}")

    def try_fixes(self, *, budget: float | None = None) -> Trials:
        """Apply each fix that needs no edit, alone and then the winners together, and race them against the code.

        Settings, weights and optimizer state are put back afterwards. `budget` is that of each race.
        """
        if self._again is None:
            raise InputError("Trying fixes calls the code again, so it takes a diagnosis from `gpulab.explain(fn)`.")
        work, options = self._again
        return try_fixes(self.observation, work, replace(options, budget=budget))

    def __getstate__(self) -> dict[str, Any]:
        """The callable, and all that it holds, stays in this process."""
        return vars(self) | {"_again": None}

    def save_trace(self, path: str | Path) -> Path:
        """Write the traced call as a JSON file that https://ui.perfetto.dev opens, and `gpulab explain` too."""
        if not self.observation.trace:
            raise TracingError(f"There is no trace to save. {self.notes[0]}")
        path = user_path(path)
        try:
            with path.open("w", encoding="utf-8") as file:
                file.write('{"displayTimeUnit":"ns","traceEvents":[')
                for index, event in enumerate(trace_events(self.observation.trace)):
                    file.write(f"{',' * bool(index)}\n{json.dumps(event)}")
                file.write(f'\n],"gpulab":{json.dumps(self.observation.to_dict())}}}\n')
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Check the path.") from None
        return path

    def to_dict(self) -> dict[str, Any]:
        """Everything but the trace itself, as JSON's types."""
        times: dict[str, Any] = {
            "wall": self.wall,
            "mean": self.mean,
            "gpu": self.gpu,
            "first_call": self.first_call,
            "parts": self.parts,
            "steps": self.steps,
            "course": self.course and asdict(self.course),
            "peak_memory": self.peak_memory,
        }
        lists = {name: list(map(asdict, getattr(self, name))) for name in ("findings", "kernels", "copies")}
        lists |= {kind: list(map(asdict, totals)) for kind, totals in self.places.items()}
        lists["roofline"] = [place._asdict() for place in loads.roofline(self.observation)]
        about = {"name": self.observation.name, "device": self.observation.device, "verdict": self.verdict}
        if tried := self._trials:
            fixes = {"verdict": tried.verdict, "helped": tried.helped, "lines": tried.lines, "failed": tried.failed}
            times["fixes"] = fixes | {"seconds": {name: each.seconds for name, each in tried.timings.items()}}
        return about | times | lists | {"cpu": self.cpu and asdict(self.cpu), "notes": self.notes}

    def _measurement_notes(self) -> Iterator[str]:
        seen = self.observation
        if seen.gpu and seen.returned < seen.wall / 2:
            if seen.library == "jax":
                yield "This code does not wait for JAX, as `block_until_ready()` would. These times include that wait."
            yield (
                f"A timer that does not wait for the GPU would show {format_seconds(seen.returned)}: the call returns "
                "as soon as the work is queued."
            )
        yield from notes_on_kernels(seen, self.split) if self.split else ()
        yield from waits(seen, self.split) if self.split else ()
        if seen.first_call > 2 * seen.wall and not seen.course:
            yield f"Timing only the first call would show {format_seconds(seen.first_call)}."
        if seen.trace and seen.trace.repeats > 1:
            yield (
                f"The trace was full after {len(seen.trace.ops):,} kernels and copies, about "
                f"{format_share(1 / seen.trace.repeats)} of the call. Counts and times assume that the rest is alike."
            )
        if seen.trace and seen.trace.steps > 1:
            unit = "step" if seen.course else "call"
            yield f"The trace holds {seen.trace.steps} {unit}s in a row. Times and sizes are their averages per {unit}."
        if seen.course:
            if seen.course.others:
                yield " ".join(["This is the process that kept a GPU busiest.", *seen.course.others])
        elif seen.restored:
            yield "The code was run repeatedly, and the arrays, modules and optimizers that it changes were put back."
        else:
            yield "The code was run repeatedly. If it changes its inputs or anything else, restore that in setup=."

    def _report(self) -> report.Report:
        return report.Report(*(getattr(self, name) for name in report.Report._fields))

    def __repr__(self) -> str:
        return report.as_text(self._report()) + (self._spelled(f"\n\n{self._trials}") if self._trials else "")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return report.as_html(self._report()) + (self._spelled(self._trials._repr_html_()) if self._trials else "")

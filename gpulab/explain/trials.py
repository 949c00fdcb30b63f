"""`Diagnosis.try_fixes`: each fix that needs no edit, checked and raced against the code as written."""

import random
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gpulab.errors import DeviceFaultError, InputError
from gpulab.explain.flags import only_options
from gpulab.explain.observation import Observation
from gpulab.explain.settings import Setting, settings_for
from gpulab.timing.contender import Contender, waiting_on
from gpulab.timing.display import Summary, progress
from gpulab.timing.options import Options, Work
from gpulab.timing.outputs import relative_error
from gpulab.timing.passes import time_contenders
from gpulab.timing.race_result import Race
from gpulab.timing.restore.checkpoint import Checkpoint
from gpulab.timing.session import Session
from gpulab.timing.snapshots import snapshot
from gpulab.timing.units import format_ratio

AS_WRITTEN, TOGETHER = "as written", "together"

_WORTHWHILE = 1.02
_SAME_PRECISION, _FEWER_BITS = 0.02, 0.1  # The relative error of the result from which a fix counts as wrong.
_TOO_NOISY = 0.3  # An error that is allowed for randomness alone. From here on, the check means little.
_UNCHECKED = "The result was not checked"
_RIVALS = {"cuDNN's autotuner", "no autotuner", "no cuDNN"}  # Only the best of these joins the other winners.


@dataclass(frozen=True, repr=False)
class Trials(Race):
    """A race of the code as written and under each fix."""

    lines: dict[str, str] = field(default_factory=dict)
    """What to paste for each fix that ran."""
    failed: dict[str, str] = field(default_factory=dict)
    """Why each other fix was not raced."""

    @property
    def helped(self) -> list[str]:
        """The fixes that beat the code as written, best first."""
        return [
            name for name in self.ranking if name != AS_WRITTEN and self.interval(name, AS_WRITTEN)[0] > _WORTHWHILE
        ]

    @property
    def verdict(self) -> str:
        if not self.lines:
            return f"No fix that needs no edit {'could be applied' if self.failed else 'applies to this code'}."
        slower = [name for name in self.lines if self.interval(name, AS_WRITTEN)[1] < 1 / _WORTHWHILE]
        losses = ", ".join(f"{name} ({format_ratio(self.speedup(name, AS_WRITTEN))})" for name in slower)
        said = ["No fix that needs no edit makes it faster."]
        if self.helped:
            best = self.helped[0]
            what = "The fixes that help, together, make" if best == TOGETHER else f"With {best} it is"
            said = [f"{what}{' it' * (best == TOGETHER)} {format_ratio(self.speedup(best, AS_WRITTEN))} as fast."]
            said += [note for note in self.timings[best].notes if note.startswith(_UNCHECKED)]
        said += [f"Slower than as written: {losses}."] * bool(slower)
        said += [f"Failed: {', '.join(self.failed)}."] * bool(self.failed)
        return " ".join([*said, *self._warnings()])

    def _row(self, name: str, leader: str) -> dict[str, str]:
        row = super()._row(name, leader)
        del row["relative"]
        return row | {"speed-up": format_ratio(self.speedup(name, AS_WRITTEN))}

    def _summary(self) -> Summary:
        summary = super()._summary()
        failures = [f"{name}: {why}" for name, why in self.failed.items()]
        return replace(
            summary, notes=[*failures, *summary.notes], code=self.lines[self.helped[0]] if self.helped else ""
        )


def try_fixes(seen: Observation, work: Work, options: Options) -> Trials:
    with warnings.catch_warnings(action="ignore"), _untouched(work), _seeds() as reseed:
        bench = _Bench(work, replace(options, flops=None, nbytes=None), reseed)
        settings = settings_for(seen, work)
        for each in progress(settings, "fix"):
            bench.add(each.name, [each])
        alone = bench.race()
        left_out = [name for name in alone.helped if name in _RIVALS][1:]
        winners = [each for each in settings if each.name in alone.helped and each.name not in left_out]
        if len(winners) < 2:
            return alone
        return bench.race() if bench.add(TOGETHER, winners) else replace(alone, failed=dict(bench.failed))


class _FixFailed(Exception):
    """It holds the fix's name, and is caused by its error."""


class _Bench:
    def __init__(self, work: Work, options: Options, reseed: Work) -> None:
        self._work, self._options, self._reseed = work, options, reseed
        self._works, self._lines, self._notes = {AS_WRITTEN: work}, dict[str, str](), dict[str, list[str]]()
        self.failed: dict[str, str] = {}
        with _untouched(work) as checkpoint:
            self._expected = self._call_once(work)
        noise = relative_error(self._expected, self._result(work))
        self._noise = noise or 0.0
        """How far two runs from the same random state are apart anyway."""
        self._chance = relative_error(self._expected, self._result(work, reseed=False)) or 0.0
        """How far they are with other random numbers, which a fix may draw."""
        self._has_effect = checkpoint.has_changes or noise is not None

    def add(self, name: str, settings: Sequence[Setting]) -> bool:
        if not self._has_effect and any(each.prunes for each in settings):
            self.failed[name] = "It would skip work that nothing uses. Return the function's result."
            return False
        try:
            fixed = self._work
            for each in settings:
                with _untouched(self._work):
                    fixed = each.wrap(fixed)
            result = self._result(fixed)
        except DeviceFaultError:
            raise
        except Exception as failure:
            self.failed[name] = f"It could not be applied: {_reason(failure)}"
            return False
        types = " and ".join(each.precision for each in settings if each.precision)
        error, limit = relative_error(self._expected, result), _FEWER_BITS if types else _SAME_PRECISION
        noise = self._noise
        if error is not None and not error <= limit + 2 * noise:
            noise = max(noise, self._chance)
        # An error relative to the original alone is at most 1 for any result that has shrunk.
        if error is not None and not max(error, self._seen_from(result, noise)) <= limit + 2 * noise:
            self.failed[name] = f"It changes the result, by a relative error of {error:.2g}."
            return False
        notes = [f"It is {', '.join(each.name for each in settings)}."] * (len(settings) > 1)
        notes += [f"It computes in {types}."] * bool(types)
        self._notes[name] = [*notes, _agreement(error, noise)]
        self._works[name] = partial(_call, name, fixed, self._work)
        self._lines[name] = "\n".join(each.lines for each in settings)
        return True

    def _seen_from(self, result: Any, noise: float) -> float:
        return (relative_error(result, self._expected) or 0.0) if 2 * noise > _TOO_NOISY else 0.0

    def race(self) -> Trials:
        try:
            with _untouched(self._work), Session(self._options) as session:
                timings = time_contenders(self._works, session, wall_only=True)
        except _FixFailed as failure:
            (name,) = failure.args
            self.failed[name] = f"It failed when it was repeated: {_reason(failure.__cause__)}"
            del self._works[name], self._lines[name]
            return self.race()
        # What the first calls took was paid in the checks.
        noted = {
            name: replace(each, first_call=None, notes=(*self._notes.get(name, ()), *map(_for_trials, each.notes)))
            for name, each in timings.items()
        }
        return Trials(noted, dict(self._lines), dict(self.failed))

    def _result(self, work: Work, *, reseed: bool = True) -> Any:
        with _untouched(self._work):
            return self._call_once(work, reseed=reseed)

    def _call_once(self, work: Work, *, reseed: bool = True) -> Any:
        steps = [*filter(None, [self._options.setup]), *[self._reseed] * reseed]
        with waiting_on(self._options.device, everywhere=self._options.follow) as wait:
            return snapshot(Contender("fix", work, wait, steps).timed_call()[1])


def _call(name: str, fixed: Work, original: Work) -> object:
    """Holding the original is what lets the timers find the data that it changes."""
    try:
        return fixed()
    except DeviceFaultError:
        raise
    except Exception as error:
        raise _FixFailed(name) from error


def _reason(failure: BaseException | None) -> str:
    cause = failure.__cause__ if isinstance(failure, InputError) and failure.__cause__ else failure
    return f"{(str(cause).strip() or type(cause).__name__).splitlines()[0]:.200}"


def _for_trials(note: str) -> str:
    return only_options(note, {"budget"})


def _agreement(error: float | None, noise: float) -> str:
    if error is None:
        return f"{_UNCHECKED}, since no numbers are returned."
    if error and 2 * noise > _TOO_NOISY:
        return f"{_UNCHECKED} beyond its size, since it is mostly random."
    apart = f", and by {noise:.1e} between two runs as written" * bool(noise)
    return f"The result differs by {error:.1e} (relative){apart}." if error else "The result is the same."


@contextmanager
def _untouched(work: Work) -> Iterator[Checkpoint]:
    """Whatever `work` can reach is afterwards as it was before, also after an error."""
    checkpoint = Checkpoint(work)
    try:
        yield checkpoint
    finally:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        checkpoint.after_first_call()
        checkpoint.undo()


@contextmanager
def _seeds() -> Iterator[Work]:
    """Gives the function that sets the global random generators back to where they are now."""
    states: list[tuple[Any, Any]] = [(random.setstate, random.getstate()), (np.random.set_state, np.random.get_state())]
    if torch := sys.modules.get("torch"):
        states.append((torch.set_rng_state, torch.get_rng_state()))
        if torch.cuda.is_initialized():
            states.append((torch.cuda.set_rng_state, torch.cuda.get_rng_state()))

    def reseed() -> None:
        for put_back, state in states:
            put_back(state)

    try:
        yield reseed
    finally:
        reseed()

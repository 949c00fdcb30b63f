"""The search behind `tune`.

Each point takes turns with one pacer until it has clearly lost, so drift cancels, and the data of two points at most
is held for putting back. The leaders are then halved in interleaved rounds, and the last few race afresh.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from gpulab.cuda import compiler
from gpulab.errors import CompileError, DeviceFaultError, InputError, is_out_of_memory
from gpulab.timing import estimates
from gpulab.timing.display import progress
from gpulab.timing.gpu_time import RankingClock
from gpulab.timing.options import Options, Work
from gpulab.timing.outputs import REFERENCE
from gpulab.timing.passes import time_contenders
from gpulab.timing.race_result import Race
from gpulab.timing.sampling import sample_rounds
from gpulab.timing.session import Session
from gpulab.timing.statistics import SHORTEST, median, ratio, ratio_interval
from gpulab.timing.timing import Samples, Timing
from gpulab.timing.tune_checks import Evidence, Judge, WrongResultError
from gpulab.timing.tune_making import Made, Maker
from gpulab.timing.tune_result import Outcome, Status, Tuning

_SHORTLIST, _FINALISTS = 12, 3
_SECONDS_EACH, _SECONDS_TO_HALVE = 0.02, 0.15
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 64  # For a point that has not clearly lost.
_NEW_PACER = 0.7  # Each change of pacer adds its error to all later scores, so it takes a large gain.
_POINTS_PER_WORKER = 4
_SHOW_STALLS = 40  # Rounds. In fewer, two stray stalls would pass for ones that recur.
_NOISE_AT_FIRST, _LEAST_NOISE = 0.3, 0.05


@dataclass(eq=False)
class _Entry:
    name: str
    point: dict[str, Any]
    status: Status = "not run"
    reason: str = ""
    work: Work | None = None
    """Held only while it may win, since it may own memory."""
    evidence: Evidence | None = None
    timing: Timing | None = None
    wall: float = math.nan
    """One sample, where the GPU's clock counts."""
    score: float = math.inf
    """Its seconds, had the machine stayed as it was for the first pacer."""


class _PointError(Exception):
    """A point's own code raised this one's cause."""

    def __init__(self, entry: _Entry) -> None:
        self.entry = entry


class _Session(Session):
    def forget(self, name: str) -> None:
        """Also what its later calls have changed."""
        if name in self._checkpoints:
            self._checkpoints[name].finish()
        super().forget(name)

    def wait(self) -> None:
        self._wait()

    def forget_all(self) -> None:
        for name in reversed(list(self._checkpoints)):
            self.forget(name)


class Search:
    def __init__(
        self, make: Callable[..., Work], points: dict[str, dict[str, Any]], options: Options, judge: Judge, workers: int
    ) -> None:
        self._judge, self._maker = judge, Maker(make, options.device, workers)
        self._budget, self._batch_size = options.budget, _POINTS_PER_WORKER * workers
        self._entries = [_Entry(name, point) for name, point in points.items()]
        self._session = _Session(replace(options, budget=options.budget and options.budget / 4))
        self._gpu_clock = RankingClock(options.device)
        self._shortlist: list[_Entry] = []
        self._pacer: _Entry | None = None
        self._running: _Entry | None = None
        self._first_error: BaseException | None = None
        self._bar = progress(self._entries, "point")
        self._noise = deque([_NOISE_AT_FIRST] * 2, maxlen=200)
        """By how much the pacer's samples have differed from the ones before."""
        self._confirmed: set[type] = set()
        """The kinds of failure that also happen when `make` runs on the caller's thread."""

    def run(self, reference: object) -> Tuning:
        started, race = perf_counter(), None
        try:
            with self._bar, self._session as session, compiler.remembering_failures(), closing(self._gpu_clock):
                self._session.wait()  # An earlier fault is no point's.
                if reference is not None:
                    self._judge.expect(
                        session.first_call(REFERENCE, reference)[1] if callable(reference) else reference
                    )
                    session.forget(REFERENCE)
                self._screen_all()
                race = self._decide()
        except DeviceFaultError as error:
            if self._running is None:
                raise
            self._running.status, self._running.reason = "fault", str(error)
            self._rule(final=True)
        return self._result(race, perf_counter() - started)

    def _screen_all(self) -> None:
        waiting = deque(self._entries)
        while waiting:
            batch = [waiting.popleft() for _ in range(min(self._batch_size, len(waiting)))]
            made, doubtful = self._made(batch), []
            for entry in batch:
                threaded = made[0].threaded
                if (failure := self._screen(entry, made.popleft())) and (threaded or failure is MemoryError):
                    doubtful.append((entry, failure))
                if self._shortlist:
                    self._bar.set_postfix_str(f"leading: {min(self._shortlist, key=_score).name}", refresh=False)
                self._bar.update()
            for entry, failure in doubtful:
                self._retry(entry, failure)

    def _retry(self, entry: _Entry, failure: type) -> None:
        """It may have lacked the memory that other points held, or `make` may not be safe in threads."""
        if failure is MemoryError:
            for other in [each for each in self._shortlist if each is not self._pacer]:
                self._drop(other)
        elif failure in self._confirmed:
            return
        if self._screen(entry, self._made([entry], here=True).pop()):
            self._confirmed.add(failure)
        elif failure is MemoryError:
            self._batch_size = max(self._batch_size // 2, 1)
        elif entry.status == "slower":
            self._maker.may_thread = False

    def _made(self, batch: list[_Entry], *, here: bool = False) -> deque[Made]:
        self._session.forget_all()  # `make` finds the data as the user left it.
        made = deque[Made]()
        for each in self._maker.batch([entry.point for entry in batch], here=here):
            self._running = batch[len(made)]
            if isinstance(each.work, DeviceFaultError):
                raise each.work
            self._session.wait()
            made.append(each)
            self._bar.update(0)
        self._set_pacer(self._pacer)
        return made

    def _screen(self, entry: _Entry, made: Made) -> type | None:
        """If the point is skipped, the kind of its failure, unless it simply does not compile."""
        try:
            if isinstance(made.work, Exception):
                raise _PointError(entry) from made.work
            entry.work = made.work
            work, results = self._guarded(entry), list[object]()
            first_call = self._first_call(entry, results)
            entry.evidence = self._judge.examine(entry.name, work, self._session, results)
            del results
            self._duel(entry, first_call)
        except (_PointError, WrongResultError) as error:
            self._skip(entry, error)
            cause = error.__cause__ or error
            return MemoryError if is_out_of_memory(cause) else None if isinstance(cause, CompileError) else type(cause)
        entry.status, entry.reason = "slower", ""
        self._shortlist.append(entry)
        self._session.forget(entry.name)
        self._rule(final=False)
        if entry in self._shortlist and self._paces_better(entry):
            self._set_pacer(entry)
        return None

    def _paces_better(self, entry: _Entry) -> bool:
        """A point that seems wrong may do next to no work, and would not drift as the others do."""
        if self._pacer is None:
            return True
        new, old = (each.evidence and self._judge.objection(each.evidence, final=True) for each in (entry, self._pacer))
        return not new and (bool(old) or entry.score < _NEW_PACER * self._pacer.score)

    def _duel(self, entry: _Entry, first_call: float) -> None:
        """Sample it in turns with the pacer, until it has clearly lost to the best of its kind or its time is up."""
        pacer, best = self._pacer, min(map(_score, self._peers(entry)), default=math.inf)
        samplers = self._samplers([pacer, entry] if pacer else [entry])
        seconds = self._budget / 2 / len(self._entries) if self._budget else _SECONDS_EACH
        deadline, own, paced = perf_counter() + seconds, list[float](), list[float]()
        score, least = math.inf, 2 if self._budget else _FEWEST_ROUNDS
        # A new best is what later points are held against, so it has to be surer.
        while len(own) < least * (3 if score < best else 1) or perf_counter() < deadline:
            rounds = max(len(own) // 4, 1)
            try:
                taken = sample_rounds(samplers, budget=0, least=rounds, most=rounds)
            except _PointError as error:
                if error.entry is entry:
                    raise
                self._skip(error.entry, error)
                return self._duel(entry, first_call)
            own, paced = own + taken[entry.name], paced + taken[(pacer or entry).name]
            if pacer and len(own) == 1 and entry.evidence:  # A single sample may have met a stall.
                own = [min(own[0], entry.evidence.seconds)]
            score = _undisturbed(own) * (pacer.score / _undisturbed(paced) if pacer else 1)
            # Quick calls are cheap to repeat, and the first few find the caches cold.
            early = perf_counter() < deadline - 0.9 * seconds
            margin = max(3 * max(float(np.quantile(self._noise, 0.9)), _LEAST_NOISE), early) / len(own) ** 2
            if len(own) >= _MOST_ROUNDS or (pacer and _has_lost(own, paced, best / pacer.score, margin)):
                break
        self._noise += [abs(math.log(max(a, SHORTEST) / max(b, SHORTEST))) for a, b in pairwise(paced[:8])]
        entry.score, entry.timing = score, self._timing(entry, own, first_call)
        return None

    def _decide(self) -> Race:
        """Afterwards the data is as one call of the winner leaves it."""
        self._pacer = None
        if self._judge.undecided:
            self._session.forget_all()
            raise InputError(
                "The points disagree, and no result is the most common. Pass reference=, allow more with tolerance=, "
                "or pass check=False."
            )
        self._rule(final=True)
        while any(each.status == "slower" for each in self._entries):
            with self._skipping():
                race = self._race(self._finalists(self._leaders()))
                self._session.forget_all()
                self._checked_call(self._named(race.winner or race.ranking[0]))
                return race
        self._session.forget_all()
        reasons = {each.reason: each.name for each in reversed(self._entries)}
        listed = "".join(f"\n  {name}: {reason}" for reason, name in list(reasons.items())[:-4:-1])
        raise InputError(f"No point of the space works. Fix `make` or the reference.{listed}") from self._first_error

    def _leaders(self) -> list[_Entry]:
        """Those that were let go, for memory or behind others that have failed since, are made again."""
        ranked = sorted((each for each in self._entries if each.status == "slower"), key=_score)
        wanted = ranked[:2] + [each for each in ranked[2:_SHORTLIST] if each.score < 2 * ranked[0].score]
        # A load that slows some points more than others distorts the scores, so their own times count too.
        own = {each: _undisturbed(list(each.timing.counted)) for each in ranked if each.timing}
        wanted += [e for e in sorted(own, key=own.__getitem__)[:2] if e not in wanted and own[e] < own[ranked[0]]]
        for entry in set(ranked) - set(wanted):
            self._drop(entry)
        for entry in (each for each in wanted if each.work is None):
            work = self._made([entry], here=True).pop().work
            if not isinstance(work, Exception):
                entry.work = work
            elif is_out_of_memory(work) and entry is not wanted[0]:
                break
            else:
                raise _PointError(entry) from work
        return [each for each in wanted if each.work]

    def _finalists(self, field: list[_Entry]) -> list[_Entry]:
        samples: dict[str, list[float]] = {each.name: [] for each in field}
        while len(field) > _FINALISTS:
            self._session.forget_all()
            for entry in field:
                self._first_call(entry, [])
            seconds = self._budget / 8 if self._budget else _SECONDS_TO_HALVE
            least = 2 if self._budget else 2 * _FEWEST_ROUNDS
            for name, taken in sample_rounds(self._samplers(field), budget=seconds, least=least).items():
                samples[name] += taken
            leader, lowest = min(field, key=lambda each: median(samples[each.name])), min(map(_score, field))
            compare = estimates.ratio if len(samples[leader.name]) >= _SHOW_STALLS else ratio
            for entry in field:
                assert entry.timing is not None
                entry.score = lowest * compare(samples[entry.name], samples[leader.name])
                entry.timing = self._timing(entry, samples[entry.name], entry.timing.first_call or 0)
            close = sum(ratio_interval(samples[each.name], samples[leader.name])[0] <= 1 for each in field)
            field = sorted(field, key=_score)[: max(min(len(field) // 2, close), _FINALISTS)]
        return field

    def _race(self, field: list[_Entry]) -> Race:
        self._gpu_clock.close()
        self._session.forget_all()
        works = {entry.name: self._guarded(entry) for entry in field}
        for entry in field:  # Here a failure is undone, which one in a race's first call is not.
            self._checked_call(entry)
            self._session.forget(entry.name)
        race = Race(time_contenders(works, self._session))
        leader = min(field, key=_score)
        scores = [leader.score * race.speedup(leader.name, entry.name) for entry in field]
        for entry, score in zip(field, scores, strict=True):
            assert entry.timing is not None
            entry.score, entry.timing = score, replace(race.timings[entry.name], first_call=entry.timing.first_call)
        return race

    def _checked_call(self, entry: _Entry) -> None:
        assert entry.evidence is not None
        self._first_call(entry, results := list[object]())
        if self._judge.checks and (difference := entry.evidence.answer.difference(results[0])):
            raise _PointError(entry) from WrongResultError(f"It was right at first, but not later: {difference}")

    def _first_call(self, entry: _Entry, results: list[object]) -> float:
        """The session takes note of what it changes even if it raises, so that this too can be undone."""
        assert entry.work is not None
        seconds, result = self._session.first_call(entry.name, partial(self._caught, entry, entry.work))
        if isinstance(result, BaseException):
            if not isinstance(result, DeviceFaultError):
                self._session.forget(entry.name)
            raise result
        results.append(result)
        return seconds

    def _guarded(self, entry: _Entry) -> Work:
        assert entry.work is not None
        return partial(self._call, entry, entry.work)

    def _call(self, entry: _Entry, work: Work) -> object:
        self._running = entry
        try:
            return work()
        except DeviceFaultError:
            raise
        except Exception as error:
            raise _PointError(entry) from error

    def _caught(self, entry: _Entry, work: Work) -> object:
        try:
            return self._call(entry, work)
        except BaseException as error:
            return error

    @contextmanager
    def _skipping(self) -> Iterator[None]:
        try:
            yield
        except _PointError as error:
            self._skip(error.entry, error)

    def _skip(self, entry: _Entry, error: Exception) -> None:
        self._session.wait()  # Each library has an exception of its own for a fault.
        cause = error.__cause__ or error
        wrong = isinstance(cause, WrongResultError)
        entry.status, entry.reason = ("wrong", str(cause)) if wrong else ("failed", _reason(cause))
        if self._first_error is None and not wrong:
            self._first_error = cause if not is_out_of_memory(cause) else None
        self._session.forget(entry.name)
        self._drop(entry)
        if entry is self._pacer:
            self._set_pacer(min(self._shortlist, key=_score, default=None))

    def _set_pacer(self, entry: _Entry | None) -> None:
        self._session.forget_all()
        former, self._pacer = self._pacer, entry
        if former and former is not entry and former not in self._shortlist:
            former.work = None
        if entry:
            with self._skipping():
                self._first_call(entry, [])

    def _rule(self, *, final: bool) -> None:
        """Drop those that have turned out wrong, and those that too many others of their kind have beaten."""
        for entry in self._entries if final else list(self._shortlist):
            objection = entry.evidence and self._judge.objection(entry.evidence, final=final)
            if objection and entry.status == "slower":
                entry.status, entry.reason = "wrong", objection
            if entry.status != "slower" or entry in sorted(self._peers(entry), key=_score)[_SHORTLIST:]:
                self._drop(entry)

    def _drop(self, entry: _Entry) -> None:
        with suppress(ValueError):
            self._shortlist.remove(entry)
        if entry is not self._pacer:
            entry.work = None

    def _peers(self, entry: _Entry) -> list[_Entry]:
        """The leaders that are as sure to be right as it is. No other may push it out."""
        kind = entry.evidence and entry.evidence[:3]
        return [each for each in self._shortlist if each.evidence and each.evidence[:3] == kind]

    def _samplers(self, field: list[_Entry]) -> dict[str, Callable[[], float]]:
        contenders = [self._session.contender(entry.name, self._guarded(entry)) for entry in field]
        if self._session.options.by == "wall":
            return {each.name: each.wall for each in contenders}
        for entry, each in zip(field, contenders, strict=True):  # The hold goes by how long this one's launches take.
            entry.wall = each.wall()
        return {each.name: self._gpu_clock.sampler(each) for each in contenders}

    def _timing(self, entry: _Entry, seconds: list[float], first_call: float) -> Timing:
        options = self._session.options
        on_gpu = options.by == "gpu"
        return Timing(
            contender=entry.name,
            samples=Samples((entry.wall,), tuple(seconds)) if on_gpu else Samples(tuple(seconds)),
            workload=dict(options.workload),
            device=str(options.device),
            by=options.by,
            first_call=first_call,
            method=self._gpu_clock.method if on_gpu else "wall",
            cache=options.cache,
            flops=options.flops and float(options.flops),
            nbytes=options.nbytes and float(options.nbytes),
        )

    def _named(self, name: str) -> _Entry:
        return next(entry for entry in self._entries if entry.name == name)

    def _result(self, race: Race | None, seconds: float) -> Tuning:
        timed = {each.name: each for each in self._entries if each.status == "slower"}
        best = self._named(race.winner or race.ranking[0]) if race else min(timed.values(), key=_score, default=None)
        for name in race.timings if race else ():
            timed[name].status = "finalist"
        if best:
            best.status = "best"
        outcomes = {
            each.name: Outcome(
                each.point,
                each.status,
                each.reason,
                each.score / best.score if best and each.name in timed else math.nan,
            )
            for each in self._entries
        }
        timings = {name: each.timing for name, each in timed.items() if each.timing}
        warnings = self._judge.warnings(best.evidence) if best and best.evidence else []
        return Tuning(outcomes, timings, seconds, tuple(warnings))


def _score(entry: _Entry) -> float:
    return entry.score


def _undisturbed(samples: list[float]) -> float:
    """The lower quartile. On a busy machine, half of a few samples can be stalled."""
    return max(sorted(samples)[(len(samples) - 1) // 4], SHORTEST)


def _has_lost(own: list[float], paced: list[float], best: float, margin: float) -> bool:
    """Whether its best round is behind by the margin, or its interval at all. `best` is a ratio to the pacer."""
    if min(a / max(b, SHORTEST) for a, b in zip(own, paced, strict=True)) > best * (1 + margin):
        return True
    return len(own) >= _FEWEST_ROUNDS and ratio_interval(own, paced)[0] > best


def _reason(error: BaseException) -> str:
    """One line: a compiler's first error, or else the message's first."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\b(error|fatal) *:", line)]
    return ": ".join([type(error).__name__, *(errors or lines)[:1]])[:300]

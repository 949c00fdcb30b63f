"""Which points are right. One can also seem so, because the memory that it returns held the answer already.

As in a race, each runs again on a zeroed output. If one point gives the result then, so must the others.
"""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpulab.errors import DeviceFaultError, GpulabError, InputError
from gpulab.timing.options import Work
from gpulab.timing.outputs import ResultChecker
from gpulab.timing.restore import images
from gpulab.timing.restore.images import Image
from gpulab.timing.restore.rebindings import leaves
from gpulab.timing.restore.regions import is_array, layout_of, region_of
from gpulab.timing.session import Session
from gpulab.timing.snapshots import Opaque, snapshot
from gpulab.timing.tune_making import reached_by

_MOST_ANSWERS = 8  # Each holds a copy of its result.
_NOTHING = "It returns nothing that can be compared. Make the function that `make` gives return its output."
_INHERITED = "It leaves some of its output unwritten: the result is right only where the buffer held it already."

Span = tuple[int, int]


class WrongResultError(Exception):
    """Its message is the reason for skipping the point."""


@dataclass(eq=False)
class Answer:
    """A result, and the points that give it."""

    checker: ResultChecker | None
    """None for results that cannot be compared."""
    votes: int = 0
    filled: set[Span] | None = None
    """The shared buffers that some point has filled from zeros. None until one has made the result on its own."""
    notes: dict[str, None] = field(default_factory=dict)
    _known: dict[Hashable, str] = field(default_factory=dict)

    def difference(self, result: object) -> str:
        """Empty if there is none. Arrays with a checksum that has been seen are not fetched and compared again."""
        if not _comparable(result):
            return _NOTHING if self.checker else ""
        if self.checker is None:
            return "It returns a result, which the others do not."
        key = _checksum(result)
        if key is None or key not in self._known:
            try:
                self.notes |= dict.fromkeys(self.checker.compare("it", result))
                self._known[key] = ""
            except InputError as error:
                found = re.search(r"disagree: (.*?) is (.*?) against (.*)\. Fix", str(error), re.DOTALL)
                self._known[key] = "{} should be {}, and is {}.".format(*found.groups()) if found else str(error)
        return self._known[key]


class Evidence(NamedTuple):
    answer: Answer
    reads_output: bool = False
    """Whether its result depends on what the output held, as also that of an update in place does."""
    found_answer: bool = False
    """Whether the output held the result before the call."""
    shared: frozenset[Span] = frozenset()
    seconds: float = math.inf
    """The wall time of a later call that gave the right result."""


class Judge:
    """Holds results against the reference. Without one, it goes by the result that most points give."""

    def __init__(self, make: object, *, check: bool, tolerance: float | None) -> None:
        self.checks, self._tolerance = check, tolerance
        self._shared = _images(reached_by(make))
        self.answers: list[Answer] = []
        self._given = False

    def expect(self, result: object) -> None:
        self.answers, self._given = [self._answer(result)], True

    def examine(self, name: str, work: Work, session: Session, results: list[object]) -> Evidence:
        """`results` holds the only reference to the first call's result. This calls `work` once or twice more."""
        answer = self._match(results[0])
        if not self.checks or answer.checker is None:
            return Evidence(answer)
        within = [thing for thing in reached_by(work) if is_array(thing)]
        returned = _images(leaves(results[0]))
        lasting = _overlapping(returned, _images(within))
        # It may return a copy of the buffer that it writes.
        sources = [each for each in within if not lasting and _holds(each, results[0], answer)]
        outputs = returned + _images(sources)

        def zero() -> None:
            images.capture(outputs, outputs)
            images.clear([image for image in outputs if image.copy is not None])

        try:
            seconds, *results[1:] = session.contender(name, work, last=[zero]).timed_call()
            difference = answer.difference(results[1])
            lasting = lasting or _overlapping(returned, _images(leaves(results[1])))
        except Exception as error:
            if not (lasting or sources) or isinstance(error.__cause__ or error, DeviceFaultError):
                raise
            difference = "Zeros make no sense as its input."
        finally:
            images.put_back(outputs)
        shared = frozenset(image.region.locate() for image in _overlapping(self._shared, outputs))
        if difference and (lasting or sources):
            found = not answer.difference(sources[0] if sources else results[0])
            return Evidence(answer, reads_output=True, found_answer=found, shared=shared)
        if returned and not (difference or lasting):
            # An allocator may have handed it another point's result. Now it gets its own memory back, zeroed.
            images.clear(returned + _images(leaves(results[1])))
            for held in (returned, outputs, results):
                held.clear()
            difference = answer.difference(session.contender(name, work).timed_call()[1])
        if difference:
            raise WrongResultError(f"It was right at first, but not when called again: {difference}")
        answer.filled = {*shared, *(answer.filled or ())}
        return Evidence(answer, seconds=seconds)

    def objection(self, evidence: Evidence, *, final: bool) -> str:
        """Why a point is wrong, by all that has been seen. Only the `final` ruling counts the votes."""
        answer, leader = evidence.answer, self._leader()
        if answer not in self.answers or (final and answer is not leader):
            return f"Its result differs from the one that {leader.votes:,} other points give."
        if not evidence.reads_output or answer.filled is None:
            return ""
        return _INHERITED if evidence.found_answer or evidence.shared & answer.filled else ""

    @property
    def undecided(self) -> bool:
        return sum(each.votes == self._leader().votes for each in self.answers) > 1

    def warnings(self, winner: Evidence) -> list[str]:
        if not self.checks:
            return []
        if winner.answer.checker is None:
            return ["No result was checked, since the functions return nothing that can be compared."]
        voted = "The points disagree, and the result that most give was taken as right. Pass reference= to be sure."
        found = "The output held the result before any call, so a point that skips work would pass. Reset it first."
        return [voted] * (len(self.answers) > 1) + [found] * winner.found_answer + list(winner.answer.notes)

    def _leader(self) -> Answer:
        return max(self.answers, key=lambda each: each.votes)

    def _match(self, result: object) -> Answer:
        result = result if self.checks else None
        for answer in sorted(self.answers, key=lambda each: -each.votes):
            if not (difference := answer.difference(result)):
                break
            if self._given:
                raise WrongResultError(difference)
        else:
            if len(self.answers) == _MOST_ANSWERS:
                self.answers.remove(min(self.answers, key=lambda each: each.votes))
            self.answers.append(answer := self._answer(result) if _comparable(result) else Answer(None))
        answer.votes += 1
        return answer

    def _answer(self, result: object) -> Answer:
        checker = ResultChecker(self._tolerance)
        checker.expect(result)
        return Answer(checker)


def _comparable(result: object) -> bool:
    if is_array(result) or isinstance(result, list | tuple | Mapping):
        return True
    return not isinstance(snapshot(result), Opaque | None)


def _holds(array: object, result: object, answer: Answer) -> bool:
    alike = is_array(result) and getattr(array, "shape", None) == getattr(result, "shape", ())
    return alike and not answer.difference(array)


def _images(things: Iterable[Any]) -> list[Image]:
    found = []
    for thing in filter(is_array, things):
        with suppress(GpulabError, ValueError, RuntimeError):  # It has been freed, or no kernel can write to it.
            found += [Image(region, "")] if (region := region_of(thing)) else []
    return found


def _overlapping(these: list[Image], others: list[Image]) -> list[Image]:
    spans = [image.region.locate() for image in others]
    return [
        image
        for image in these
        for low, high in [image.region.locate()]
        if any(low < end and start < high for start, end in spans)
    ]


def _checksum(result: Any) -> Hashable:
    """None unless the result is an array, or a tuple of them."""
    parts = result if isinstance(result, tuple) else (result,)
    found = _images(parts)
    if not found or len(found) != len(parts):
        return None
    images.capture(found, [])
    strides = [each.stride() if hasattr(each, "stride") else getattr(each, "strides", None) for each in parts]
    return type(result), *map(layout_of, parts), *strides, *(image.checksum for image in found)

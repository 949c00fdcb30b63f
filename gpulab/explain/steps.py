"""Finding the loop of a run, from the order of its launches.

A launch that comes once in each pass cuts the run into pieces of like length. Layers within a step and epochs around it
do that too, so the step is the shortest piece that holds most of the work and is not known to be a layer.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda.activity import Call
from gpulab.trace import calls
from gpulab.trace.run import Run
from gpulab.trace.scopes import COMPILERS

Indices = NDArray[np.intp]

_FEWEST, _FEW = 3, 5
_MOST_COUNTS, _TOKENS_PER_COUNT = 200, 4
_MOST_OF_THE_WORK = 0.7
_MOST_PASSES = 128
_TINY = 10e-6


class Loop(NamedTuple):
    steps: int
    cuts: Indices
    """The index of each step's first op. The last step has an end here only if it is known to be whole."""
    start: float
    """When the host began the first step, or else made its first launch."""


class _Candidate(NamedTuple):
    cuts: Indices
    length: int
    """The launches in a usual piece."""
    kernels: float
    """Their share of all kernels, over all usual pieces."""
    score: float
    is_tiny: bool
    ends_in_wait: bool
    """Whether it was found by its waits alone."""
    reads_results: bool
    """Whether most pieces make several launches and wait for the GPU, which layers do not."""


def find_loop(run: Run, since: float) -> Loop | None:
    """`since` is when the run's own work began."""
    if marked := _marked(run):
        return marked
    launches = _Launches(run)
    if len(firsts := launches.firsts) < _FEWEST:
        return None
    found, by_name = (launches.loops(since, exact=exact) for exact in (True, False))
    if max((each.score for each in found), default=0) < 1:  # Sizes that change from step to step leave only names.
        found += by_name
    if not found:
        return None
    if not (same := launches.of_optimizer(found + by_name)):
        length = launches.step_length(found)
        found += by_name if length >= _FEW else []  # A few names alone could be the setup's.
        same = [each for each in found if length / 1.1 <= each.length < 1.5 * length]
    distinct = {each.cuts.tobytes(): each for each in same}.values()
    best = max(distinct, key=lambda x: (launches.merit(x), -len(x.cuts), not x.ends_in_wait, -x.cuts[0]))
    end = best.cuts[-1] + best.length
    tail, previous = launches.rough[best.cuts[-1] : end], launches.rough[best.cuts[-2] :][: best.length]
    cuts = np.append(best.cuts, end) if np.array_equal(tail, previous) else best.cuts
    cuts = np.append(firsts, len(run.ops))[cuts]
    return Loop(len(best.cuts), cuts, min(run.launched[cuts[0]], run.ops["start"][cuts[0]]))


def _marked(run: Run) -> Loop | None:
    """By torch.profiler's own steps."""
    steps = run.scopes.named(r"ProfilerStep#\d+$")
    if not (len(steps) and len(run.calls) and run.costs is None):
        return None
    cuts = np.unique(np.searchsorted(run.launched, np.append(steps["start"], steps["end"].max())))
    return Loop(len(cuts) - 1, cuts, steps["start"][0]) if len(cuts) > 1 else None


def _strides(count: int) -> list[int]:
    return [n for n in range(1, min(count // _FEWEST, _MOST_PASSES) + 1) if count % n == 0]


def _has_rhythm(places: Indices, stride: int) -> bool:
    """Whether most groups of so many places are spaced as the next group is."""
    gaps = np.diff(places.reshape(-1, stride))
    return bool((gaps[1:] == gaps[:-1]).all(axis=1).mean() >= 0.5)


def _is_usual(lengths: Indices, usual: int) -> NDArray[np.bool_]:
    return np.abs(lengths - usual) <= usual // 10


class _Launches:
    """A graph is one launch. The trials of a compiler's autotuner do not count."""

    def __init__(self, run: Run) -> None:
        kinds, is_trial = run.ops["kind"], np.zeros(len(run.ops), bool)
        tuning = run.scopes.named(COMPILERS.pattern)
        for start, end in zip(*(np.searchsorted(run.launched, tuning[edge]) for edge in ("start", "end")), strict=True):
            is_trial[start:end] = True
        firsts = np.flatnonzero(np.diff(run.ops["call"], prepend=run.ops["call"][:1] - 1))
        own = ~is_trial[firsts]
        self._run, self.firsts = run, firsts[own]
        weights, names = np.random.default_rng(0).integers(2**40, size=len(run.kinds)), dict[str, int]()
        by_name = np.array([names.setdefault(kind.name, index) for index, kind in enumerate(run.kinds)])
        self.exact, self.rough = (np.add.reduceat(each[kinds], firsts)[own] for each in (weights, weights[by_name]))
        is_kernel = np.array([kind.kind == "kernel" for kind in run.kinds])[kinds]
        seconds, edges = (run.ops["end"] - run.ops["start"]) * ~is_trial, np.append(self.firsts, len(kinds))
        counted = ~is_trial & (is_kernel if (is_kernel & ~is_trial).any() else ~is_kernel)
        self._kernels, self._busy, self._computing = (
            np.cumsum(np.append(0, each))[edges] for each in (counted, seconds, seconds * is_kernel)
        )
        self._times = run.finished[edges]
        waits = [n for n, name in enumerate(run.names) if calls.role(Call(name, 0, 0)) == calls.WAIT]
        waited = run.calls["start"][np.isin(run.calls["name"], waits)]
        self._waits = np.setdiff1d(np.searchsorted(run.launched[self.firsts], waited), [0])
        """The launches that come first after a wait."""

    def loops(self, since: float, *, exact: bool) -> list[_Candidate]:
        """Launches are alike if they have one name, and with `exact` one size."""
        wholes = (self._whole(each) for each in self._candidates(exact=exact) if self._matters(each, since))
        return [each for each in wholes if each and self._matters(each, since)]

    def _candidates(self, *, exact: bool) -> Iterator[_Candidate]:
        tokens = self.exact if exact else self.rough
        order = np.argsort(tokens, kind="stable")
        by_count: dict[int, list[Indices]] = defaultdict(list)
        for places in np.split(order, np.flatnonzero(np.diff(tokens[order])) + 1):
            if len(places) >= _FEWEST:
                by_count[len(places)].append(places)
        for count in sorted(by_count, reverse=True)[:_MOST_COUNTS]:
            for places in sorted(by_count[count], key=lambda each: each[0])[:_TOKENS_PER_COUNT]:
                tries = (self._candidate(places[::n]) for n in _strides(count) if n == 1 or _has_rhythm(places, n))
                if candidate := next(filter(None, tries), None):
                    yield candidate
                    # Where every launch repeats within a step, only the breaks in their rhythm mark it.
                    breaks = np.append(True, ~_is_usual(np.diff(candidate.cuts), candidate.length))
                    if breaks.sum() >= _FEWEST and (outer := self._candidate(candidate.cuts[breaks])):
                        yield outer
        if exact and len(ends := self._waits) >= _FEWEST:
            length = int(np.median(np.diff(ends)))
            starts = np.append(ends[0] - length, ends[:-1]) if ends[0] >= length else ends[:-1]
            if len(starts) >= _FEWEST and (candidate := self._candidate(starts)):
                yield candidate._replace(ends_in_wait=True)

    def _candidate(self, cuts: Indices) -> _Candidate | None:
        lengths = np.diff(cuts)
        length = int(np.quantile(lengths, 0.5, method="lower"))
        usual = _is_usual(lengths, length)
        if usual.mean() <= 0.6 and not (usual[1:].all() and len(usual) > 2):
            return None
        grown = len(cuts) / len(lengths)  # The last piece has no end.
        kernels, busy = (np.diff(each[cuts])[usual].sum() * grown for each in (self._kernels, self._busy))
        time = np.quantile(np.diff(self._times[cuts])[usual], 0.5, method="lower") * usual.sum() * grown
        shares = kernels / self._kernels[-1], busy / (self._busy[-1] or 1), time / (np.ptp(self._times[1:]) or 1)
        is_tiny = length < _FEW and busy < _TINY * length * len(cuts)
        reads = length >= _FEW and bool(np.mean(np.diff(np.searchsorted(self._waits, cuts, "right")) > 0) > 0.5)
        score = np.minimum(shares, 1).sum()
        return _Candidate(cuts - self._lead(cuts, length), length, min(shares[0], 1), score, is_tiny, False, reads)

    def _lead(self, cuts: Indices, length: int) -> int:
        """How long before its cut a pass begins: as far back as the first two are alike."""
        most = min(cuts[0], length - 1)
        first, second = (self.rough[cut - most : cut][::-1] for cut in cuts[:2])
        return int(np.argmin(np.append(first == second, False)))

    def _matters(self, loop: _Candidate, since: float) -> bool:
        """Whether it is the run's main work, and not a few like launches beside that."""
        first, last = loop.cuts[0], min(loop.cuts[-1] + loop.length, len(self.firsts))
        span = self._times[last] - self._run.ops["start"][self.firsts[first]]
        outside = self._computing[-1] - self._computing[last] + self._computing[first]
        is_long = len(loop.cuts) >= _FEW or span > 0.3 * (self._times[-1] - since)
        kernels = self._kernels[last] - self._kernels[first]
        return bool(is_long and span >= outside / 2 and kernels >= self._kernels[-1] / 10)

    def _whole(self, loop: _Candidate) -> _Candidate | None:
        """The loop, or the one that takes as few of its passes at a time as make a whole."""
        tries = (self._candidate(loop.cuts[::n]) for n in _strides(len(loop.cuts))[1:])
        return next((each for each in chain([loop], tries) if each and not self._is_part(each)), None)

    def of_optimizer(self, found: list[_Candidate]) -> list[_Candidate]:
        """Those with a pass for each step of PyTorch's optimizer. Its launches are known from the steps followed."""
        steps = self._run.scopes.named(r"Optimizer\.step#")
        spans = np.searchsorted(self._run.launched[self.firsts], np.column_stack((steps["start"], steps["end"])))
        if not len(spans := spans[spans[:, 0] < spans[:, 1]]):
            return []
        tokens, in_one = np.unique(self.exact[slice(*spans[-1])], return_counts=True)
        places = np.flatnonzero(np.isin(self.exact, tokens))
        kinds = np.searchsorted(tokens, self.exact[places])
        in_all, later = (np.bincount(each, minlength=len(tokens)) for each in (kinds, kinds[places >= spans[-1, 1]]))
        # The first step makes the optimizer's state, with launches of its own and perhaps without a later step's.
        if not (repeats := np.flatnonzero(in_all >= _FEWEST * in_one)).size:
            return []
        rarest = repeats[np.argmin(in_all[repeats] / in_one[repeats])]
        count, left = (round(each[rarest] / in_one[rarest]) for each in (in_all, later))
        most = max(each.kernels for each in found)
        large = [each for each in found if each.kernels >= most / 5]
        with_first = [each for each in large if len(each.cuts) == len(spans) + left == count + 1]
        return with_first or [each for each in large if len(each.cuts) == count]

    def step_length(self, found: list[_Candidate]) -> int:
        """The launches in a pass of the loop that a person would call the step."""
        main = max(found, key=lambda each: each.score)
        rivals = [
            each
            for each in found
            if each.kernels >= (0.5 if each.reads_results else _MOST_OF_THE_WORK) * main.kernels
            and each.score >= main.score / 3
        ]
        for inner in sorted(rivals, key=lambda each: each.length):
            outer = [each for each in rivals if each.length >= 1.5 * inner.length]
            if not outer or (self.merit(inner) > len(inner.cuts) / 2 and not self._is_inner(inner, outer)):
                break
        return inner.length

    def _is_inner(self, loop: _Candidate, outer: list[_Candidate]) -> bool:
        """Whether it is a loop within a step, rather than the step with something else every so many passes."""
        only_waits = loop.length < _FEW and all(each.ends_in_wait for each in outer)
        has_prologue = any(self._has_prologue(loop, each) for each in outer)
        return not loop.reads_results and (loop.is_tiny or only_waits or has_prologue)

    def _has_prologue(self, loop: _Candidate, outer: _Candidate) -> bool:
        """Whether the outer passes begin with a launch that the inner ones lack, as a model does before its layers."""
        first, second, third = outer.cuts[:3]
        if outer.length > _MOST_PASSES * loop.length or not _is_usual(second - first, outer.length):
            return False
        lengths = np.diff(loop.cuts[: 2 * _MOST_PASSES])
        inside = loop.cuts[0] + np.flatnonzero(np.repeat(lengths <= loop.length, lengths))
        return any(
            np.setdiff1d(np.intersect1d(tokens[first : loop.cuts[0]], tokens[second:third]), tokens[inside]).size
            for tokens in (self.rough, self.exact)
        )

    def merit(self, loop: _Candidate) -> int:
        """The pieces that hold most of a usual one's launches, less those that do not.

        A launch that an evaluation also makes cuts too often, and one that a smaller batch lacks too seldom.
        """
        names, launches = np.unique(self.rough[loop.cuts[0] :], return_inverse=True)
        sizes = np.diff(loop.cuts, append=len(self.rough))
        pieces = np.repeat(np.arange(len(sizes)), sizes)
        usual = np.flatnonzero(sizes[:-1] == loop.length)
        wanted = np.bincount(launches[pieces == usual[len(usual) // 2]], minlength=len(names))
        pairs, counts = np.unique(pieces * len(names) + launches, return_counts=True)
        held = np.bincount(pairs // len(names), np.minimum(counts, wanted[pairs % len(names)]))
        return int(np.where(held >= _MOST_OF_THE_WORK * loop.length, 1, -1).sum())

    def _is_part(self, loop: _Candidate) -> bool:
        """Whether its passes are the layers of one model, or the inner loop of one operator."""
        run = self._run
        if not len(run.calls) or not len(run.scopes.table):
            return False
        rows = np.sort(run.calls[run.callers[self.firsts[loop.cuts[:_FEW]]]], order="start").tolist()
        if run.scopes.one_operator_holds(rows[0][0], rows[1][0]):
            return True
        labels = run.scopes.labels([Call("", start, end, 0, thread) for start, end, _, thread, _ in rows], rows[0][0])
        return len({label.module for label in labels} - {""}) > 1

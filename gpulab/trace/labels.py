"""Putting lines, layers and operators on a trace.

Following slows the host, so its labels are carried over from a call or a step that was followed to one that was not.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpulab.cuda.activity import Call
from gpulab.trace.scopes import Label, Scopes
from gpulab.trace.trace import Range, Trace

_Key = tuple[object, ...]


class Followed(NamedTuple):
    """A trace, and what the scopes say of it."""

    trace: Trace
    labels: list[Label]
    """One for each call, and one for the trace's return."""
    ranges: list[Range]

    @property
    def completeness(self) -> float:
        return sum(bool(label.line) + bool(label.ranges) for label in self.labels[:-1]) / len(self.labels)

    def labelled(self) -> Trace:
        return labelled(self, self)


def follow(trace: Trace, scopes: Scopes, origin: float = 0.0, since: float = 0.0) -> Followed:
    """`origin` is the trace's time 0 among the scopes, and `since` the time in the trace when the host began on it."""
    calls = [call._replace(start=call.start + origin, end=call.end + origin) for call in _with_return(trace)]
    ranges = scopes.ranges(origin + since, origin + trace.returned)
    ranges = [Range(name, start - origin, min(end - origin, trace.seconds)) for name, start, end in ranges]
    return Followed(trace, scopes.labels(calls, origin + since), ranges)


def labelled(target: Followed, source: Followed, others: Iterable[Followed] = ()) -> Trace:
    """The n-th launch of a kernel, or call of a function, takes the labels of the n-th in `source`.

    One that has no such twin takes the labels of the last that is like it, there or in `others`. What was seen of
    the host between the calls of `target` itself is kept.
    """
    trace = target.trace
    if target is source:
        own, ranges = source.labels, source.ranges
    else:
        twins = _twins(trace, source.trace)
        own = [Label() if twin is None else source.labels[twin] for twin in twins]
        ranges = _warped(source, trace, twins)
    alike = {
        key: label._replace(lead=0.0, statement=0, invocation=0, before=label.before[-1:])
        for each in (*others, source)
        for keys, label in zip(_keys(each.trace), each.labels, strict=True)
        if label.line or label.ranges
        for key in keys
    }
    labels = [
        label if label.line or label.ranges or keys == _RETURN else alike.get(keys[0]) or alike.get(keys[1], label)
        for keys, label in zip(_keys(trace), own, strict=True)
    ]
    labels = [
        label._replace(before=seen.before) if any(seen.before) else label
        for label, seen in zip(labels, target.labels, strict=True)
    ]
    by_id = {call.id: label for call, label in zip(trace.calls, labels, strict=False)}
    ops = (
        op._replace(ranges=x.ranges, operator=x.operator, module=x.module, line=x.line, shapes=x.shapes)
        if (x := by_id.get(op.call))
        else op
        for op in trace.ops
    )
    calls = (
        call._replace(line=x.line, lead=x.lead, ranges=x.ranges, statement=x.statement, invocation=x.invocation)
        for call, x in zip(trace.calls, labels, strict=False)
    )
    return replace(trace, ops=tuple(ops), calls=tuple(calls), ranges=tuple(ranges), host_lines=_busiest(trace, labels))


_RETURN: tuple[_Key, _Key] = ("return",), ("return",)


def _with_return(trace: Trace) -> list[Call]:
    return [*trace.calls, Call("", trace.returned, trace.returned, -1, trace.calls[0].thread if trace.calls else 0)]


def _keys(trace: Trace) -> Iterator[tuple[_Key, _Key]]:
    """For each call and for the return: what it does exactly, and roughly."""
    queued = {op.call: op for op in reversed(trace.ops)}
    for call in trace.calls:
        op = queued.get(call.id)
        yield ((op.name, op.blocks, op.nbytes), (op.name,)) if op else ((call.name,), (call.name,))
    yield _RETURN


def _twins(trace: Trace, source: Trace) -> list[int | None]:
    """For each call, the index of its twin. Sizes may change from step to step, so they count only if they must."""
    ours, theirs = list(_keys(trace)), list(_keys(source))
    places: dict[_Key, list[int]] = defaultdict(list)
    for index, keys in reversed(list(enumerate(theirs))):
        for key in set(keys):
            places[key].append(index)
    counts = Counter(rough for _, rough in ours)
    agreed = {rough for rough, count in counts.items() if len(places[rough]) == count}
    chosen = (rough if rough in agreed or not places[exact] else exact for exact, rough in ours)
    return [places[key].pop() if places[key] else None for key in chosen]


def _warped(source: Followed, trace: Trace, twins: Sequence[int | None]) -> list[Range]:
    """The ranges, stretched so that they hold the twins of the calls that they held."""
    theirs, knots = _with_return(source.trace), []
    for call, twin in zip(_with_return(trace), twins, strict=True):
        if twin is not None:
            knots += [(theirs[twin].start, call.start), (theirs[twin].end, call.end)]
    before, after = np.array(sorted([*knots, (min(0.0, theirs[0].start), min(0.0, knots[0][1]))])).T
    after = np.maximum.accumulate(after)
    return [Range(name, *np.interp(span, before, after).tolist()) for name, *span in source.ranges]


def _busiest(trace: Trace, labels: Sequence[Label]) -> dict[str, float]:
    spent, since = defaultdict[str, float](float), 0.0
    for call, label in zip(_with_return(trace), labels, strict=True):
        for line in label.before or ("",):
            spent[line] += max(call.start - since, 0.0) / (len(label.before) or 1)
        since = max(since, call.end)
    total = sum(spent.values())
    return {line: spent[line] / total for line in sorted(spent, key=lambda x: -spent[x])[:3] if line and spent[line]}

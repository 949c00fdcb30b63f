"""What the host was in the middle of: a line, a layer, an operator. Each CUDA call is labelled by its moment."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda.activity import Call
from gpulab.inputs.secrets import Redactor
from gpulab.trace.calls import COPY, role
from gpulab.trace.trace import Range

OPERATOR, BACKWARD, ANNOTATION, COMPILING, MODULE, LINE, FUNCTION, SAMPLE = range(8)
"""A line is one stretch of one line's execution. A function is a whole call, for traces that know no more.

A sample is the line at one moment, where lines were not being followed.
"""

_BY_NAME = {"operator": OPERATOR, "backward": BACKWARD, "annotation": ANNOTATION, "compiling": COMPILING}
_BY_NAME |= {"module": MODULE, "line": LINE, "sample": SAMPLE}
_RANGES, _MODULES, _LINES = range(3)
_GROUPS = (_RANGES, _RANGES, _RANGES, _RANGES, _MODULES, _LINES, _LINES, _LINES)
_FIELDS = np.dtype([(name, "f8") for name in ("start", "end", "kind", "name", "thread", "shapes", "sequence")])
_TELLING = re.compile("Torch-Compiled Region|CompiledFunction|dynamo_timed|DataLoader|Optimizer\\.|ProfilerStep")
COMPILERS = re.compile(".*dynamo_timed|compile_or_get_cached")
"""The names of the ranges in which PyTorch and JAX compile and autotune."""

_SAMPLES = 200
_SAMPLED_GAP = 2e-3  # A sample waits for the GIL, and so says little of shorter ones.


class Scope(NamedTuple):
    start: float
    end: float
    kind: float
    name: float
    """An index of `Scopes.texts`, as is `shapes`."""
    thread: float
    shapes: float
    sequence: float
    """Ties backward work to its forward operator. -1 where there is none."""


class Label(NamedTuple):
    line: str = ""
    module: str = ""
    operator: str = ""
    shapes: str = ""
    ranges: tuple[str, ...] = ()
    lead: float = 0.0
    statement: int = 0
    invocation: int = 0
    before: tuple[str, ...] = ()
    """The lines that were running at evenly spaced moments since the previous call."""


def _number(scope: Scope) -> int:
    """It differs between scopes, and is never 0."""
    return int(scope.start * 1e9) % 2**40 + 1


class Scopes:
    """Millions of them fit. Add them all before asking anything."""

    def __init__(self) -> None:
        self._cells, self._indices = array("d"), {"": 0}

    def add(
        self, kind: int, name: str, thread: int, start: float, end: float, shapes: str = "", sequence: int = -1
    ) -> None:
        index = self._indices.setdefault
        texts = index(name, len(self._indices)), index(shapes, len(self._indices))
        self._cells.extend((start, end, kind, texts[0], thread, texts[1], sequence))

    def add_followed(self, scopes: Iterable[Sequence[Any]], origin: int) -> None:
        """Those of a follower. `origin` is time 0 by its clock."""
        hide, lines = Redactor(), dict[str, str]()  # These lines reach records and saved traces.
        for kind, name, thread, start, end, *details in scopes:
            if kind in ("line", "sample"):
                if name not in lines:
                    file, number, text = name.split("\n", 2)
                    lines[name] = describe_line(file, number, hide.text(text.strip(), is_code=True))
                name = lines[name]
            # CUPTI keeps 32 bits of a thread's id.
            self.add(_BY_NAME[kind], name, thread % 2**32, (start - origin) / 1e9, (end - origin) / 1e9, *details)

    @cached_property
    def texts(self) -> list[str]:
        return list(self._indices)

    @cached_property
    def table(self) -> NDArray[Any]:
        """In order of their start, and the outer ones first."""
        rows, self._cells = np.frombuffer(self._cells, _FIELDS), array("d")
        return rows[np.lexsort((-rows["end"], rows["start"]))]

    @cached_property
    def _starts(self) -> NDArray[np.float64]:
        return np.ascontiguousarray(self.table["start"])

    def has(self, *kinds: int) -> bool:
        return bool(np.isin(self.table["kind"], kinds).any())

    def named(self, pattern: str) -> NDArray[Any]:
        names = [index for index, text in enumerate(self.texts) if re.match(pattern, text)]
        rows: NDArray[Any] = self.table[np.isin(self.table["name"], names)]
        return rows

    def one_operator_holds(self, start: float, end: float) -> bool:
        rows = self._between(start, start)
        return bool(((rows["kind"] <= BACKWARD) & (rows["end"] > end)).any())

    def ranges(self, start: float, end: float) -> list[Range]:
        """Those that matter even without a launch, and that begin in this stretch."""
        rows = self.table[slice(*np.searchsorted(self._starts, (start, end)))]
        telling = [index for index in np.unique(rows["name"]) if _TELLING.search(self.texts[int(index)])]
        is_range = rows["kind"] < MODULE
        rows = rows[is_range & (np.isin(rows["name"], telling) | np.isin(rows["kind"], (ANNOTATION, COMPILING)))]
        return [Range(self._text(row.name), row.start, row.end) for row in map(Scope._make, rows.tolist())]

    def labels(self, calls: Sequence[Call], since: float) -> list[Label]:
        """For calls in order of their start. The host's time before the first of them counts from `since`."""
        if not len(self.table) or not calls:
            return [Label()] * len(calls)
        labels, origins, latest = [], dict[int, Scope](), dict[int, Scope]()
        moments = [((call.start + call.end) / 2, call.thread) for call in calls]
        for index, (call, (ranges, modules, lines)) in enumerate(zip(calls, self._around(moments), strict=True)):
            operators = [scope for scope in ranges if scope.kind in (OPERATOR, BACKWARD)]
            line = lines[-1] if lines and lines[-1].kind == LINE else None
            aten = [scope for scope in operators if self._text(scope.name).startswith("aten::")]
            entered = [line] if line else aten
            labels.append(
                Label(
                    *self._place(modules, lines),
                    self._text(operators[-1].name) if operators else "",
                    self._text(operators[-1].shapes) if operators else "",
                    tuple(self._text(scope.name) for scope in ranges),
                    max(call.start - entered[0].start, 0.0) if entered and role(call) == COPY else 0.0,
                    _number(line) if line else 0,
                    _number(aten[0]) if aten else 0,
                )
            )
            if backward := [scope for scope in ranges if scope.kind == BACKWARD]:
                latest[call.thread] = next((x for x in backward[::-1] if x.sequence >= 0), latest.get(call.thread))  # type: ignore[assignment]
            # Gradients are accumulated just after the node that made them. A layer that is recomputed names itself.
            in_engine = backward or any(name.startswith("autograd::engine") for name in labels[-1].ranges)
            if in_engine and latest.get(call.thread) and not (modules and modules[-1].start > ranges[0].start):
                origins[index] = latest[call.thread]
        forward = self._forward_places(set(origins.values()))
        for index, node in origins.items():
            if node in forward:
                line_text, module = forward[node]
                labels[index] = labels[index]._replace(line=line_text or labels[index].line, module=module)
        return [label._replace(before=lines) for label, lines in zip(labels, self._before(calls, since), strict=True)]

    def _before(self, calls: Sequence[Call], since: float) -> list[tuple[str, ...]]:
        ends = np.maximum.accumulate([since, *(call.end for call in calls[:-1])])
        gaps = np.maximum([call.start for call in calls] - ends, 0)
        counts = np.ceil(_SAMPLES * gaps / (gaps.sum() or 1)).astype(int).tolist()
        moments = [
            (start + gap * (sample + 0.5) / count, call.thread)
            for call, start, gap, count in zip(calls, ends.tolist(), gaps.tolist(), counts, strict=True)
            for sample in range(count)
        ]
        lines = iter([self._place([], found)[0] for _, _, found in self._around(moments, lines_only=True)])
        found = [tuple(next(lines) for _ in range(count)) for count in counts]
        samples = self._between(since, calls[-1].start)
        samples = samples[samples["kind"] == SAMPLE]
        for index in np.flatnonzero(gaps > _SAMPLED_GAP).tolist():
            if not any(found[index]):
                within = slice(*np.searchsorted(samples["start"], (ends[index], calls[index].start)))
                found[index] = tuple(map(self._text, samples["name"][within]))
        return found

    def _forward_places(self, nodes: set[Scope]) -> dict[Scope, tuple[str, str]]:
        """Operators take the next sequence number until one makes a node of it, so that one is the last to have it."""
        if not nodes:
            return {}
        rows = self.table
        rows = rows[(rows["kind"] == OPERATOR) & np.isin(rows["sequence"], [node.sequence for node in nodes])]
        numbered: dict[float, list[Scope]] = defaultdict(list)
        for scope in map(Scope._make, rows.tolist()):
            numbered[scope.sequence].append(scope)
        makers = {node: [each for each in numbered[node.sequence] if each.start < node.start] for node in nodes}
        moments = {node: ((x[-1].start + x[-1].end) / 2, int(x[-1].thread)) for node, x in makers.items() if x}
        around = self._around(list(moments.values()))
        return {node: self._place(modules, lines) for node, (_, modules, lines) in zip(moments, around, strict=True)}

    def _around(self, moments: list[tuple[float, int]], *, lines_only: bool = False) -> list[list[list[Scope]]]:
        """For each time and thread: the ranges, the modules and the lines that enclose it, outermost first.

        Where the thread has none, another's stand in: autograd and JAX launch from threads of their own, and a trace
        may number threads in two ways.
        """
        found: list[list[list[Scope]]] = [[] for _ in moments]
        rows = self._between(min(moments)[0], max(moments)[0]) if moments else self.table[:0]
        callers = {thread for _, thread in moments}
        stacks: list[dict[float, list[Scope]]] = [defaultdict(list) for _ in range(3)]
        pending = _scopes(rows[rows["kind"] >= LINE] if lines_only else rows)
        scope = next(pending, None)
        for index in sorted(range(len(moments)), key=moments.__getitem__):
            time, thread = moments[index]
            while scope and scope.start <= time:
                if scope.end >= time:
                    stacks[_GROUPS[int(scope.kind)]][scope.thread].append(scope)
                scope = next(pending, None)
            for group, threads in enumerate(stacks):
                for each in list(threads):
                    threads[each] = [open_ for open_ in threads[each] if open_.end >= time]
                    if not threads[each]:
                        del threads[each]
                others = (stack for each, stack in threads.items() if group != _RANGES or each not in callers)
                chosen = threads.get(thread) or max(others, key=lambda stack: stack[-1].start, default=[])
                found[index].append(chosen[:])
        return found

    def _between(self, start: float, end: float) -> NDArray[Any]:
        rows = self.table[: np.searchsorted(self._starts, end, "right")]
        overlapping: NDArray[Any] = rows[rows["end"] >= start]
        return overlapping

    def _place(self, modules: list[Scope], lines: list[Scope]) -> tuple[str, str]:
        return self._text(lines[-1].name) if lines else "", ".".join(self._text(each.name) for each in modules)

    def _text(self, index: float) -> str:
        return self.texts[int(index)]


def _scopes(rows: NDArray[Any]) -> Iterator[Scope]:
    for start in range(0, len(rows), 2**16):
        yield from map(Scope._make, rows[start : start + 2**16].tolist())


def describe_line(file: str, number: int | str, text: str) -> str:
    """Such as "train.py:12: total += loss.item()"."""
    name = PurePath(file).name
    # IPython names the code of a cell after its hash.
    where = f"line {number}" if name.removesuffix(".py").isdigit() or name.startswith("<") else f"{name}:{number}"
    return f"{where}: {text[:100]}" if text else where

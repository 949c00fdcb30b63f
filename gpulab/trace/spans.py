"""Sets of moments, as sorted lists of disjoint (start, end) pairs."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter

from gpulab.cuda.activity import Call, Op

Span = tuple[float, float]


def union(items: Iterable[Op | Call | Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted((item.start, item.end) if isinstance(item, Op | Call) else item for item in items):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        elif end > start:
            merged.append((start, end))
    return merged


def without(spans: list[Span], holes: list[Span]) -> list[Span]:
    left = []
    for start, end in spans:
        index = bisect_right(holes, start, key=itemgetter(1))
        while index < len(holes) and holes[index][0] < end:
            if holes[index][0] > start:
                left.append((start, holes[index][0]))
            start = holes[index][1]
            index += 1
        if start < end:
            left.append((start, end))
    return left


def length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


def overlap(spans: list[Span], others: list[Span]) -> float:
    return max(length(spans) - length(without(spans, others)), 0.0)

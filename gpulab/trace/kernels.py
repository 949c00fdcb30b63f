"""A trace's kernels, as groups of like launches."""

from collections import defaultdict
from collections.abc import Iterable

from gpulab.cuda.activity import Op
from gpulab.trace.trace import Trace

Key = tuple[str, int, int]
"""A kernel's name, its blocks, and the threads in each."""


def key_of(op: Op) -> Key:
    return op.name, op.blocks, op.threads


def alike(ops: Iterable[Op]) -> dict[Key, list[Op]]:
    groups: dict[Key, list[Op]] = defaultdict(list)
    for op in ops:
        groups[key_of(op)].append(op)
    return dict(groups)


def typical(ops: list[Op]) -> Op:
    return sorted(ops, key=lambda op: op.seconds)[len(ops) // 2]


def alone(trace: Trace) -> list[Op]:
    """The kernels beside which no kernel of another stream ran on their GPU."""
    running: list[Op] = []
    crowded: set[Op] = set()
    for op in trace.kernels:
        running = [each for each in running if each.end > op.start]
        if others := [each for each in running if each.device == op.device and each.stream != op.stream]:
            crowded.update(others, [op])
        running.append(op)
    return [op for op in trace.kernels if op not in crowded]

"""A trace in Chrome's trace event format, which ui.perfetto.dev opens."""

from collections.abc import Iterator
from typing import Any

from gpulab.cuda.activity import Call, Op
from gpulab.trace.names import short_name
from gpulab.trace.trace import Trace

_HOST, _FIRST_GPU = 1, 2  # Shown as processes.


def trace_events(trace: Trace) -> Iterator[dict[str, Any]]:
    """A track for each host thread and each stream, and an arrow from each call to the work that it queued."""
    threads = {thread: index for index, thread in enumerate(dict.fromkeys(call.thread for call in trace.calls), 1)}
    yield _label("process", _HOST, 0, "Host: CUDA calls")
    yield from (_label("thread", _HOST, index, f"thread {index}") for index in threads.values())
    yield from (_label("process", _FIRST_GPU + gpu, 0, f"GPU {gpu}") for gpu in {op.device for op in trace.ops})
    for gpu, stream in {(op.device, op.stream) for op in trace.ops}:
        yield _label("thread", _FIRST_GPU + gpu, len(threads) + stream, f"stream {stream}")
    callers = {call.id: _at(call, _HOST, threads[call.thread]) for call in trace.calls}
    for call in trace.calls:
        yield callers[call.id] | _slice(call, call.name, "call", {"line": call.line})
    for number, op in enumerate(trace.ops):
        place = _at(op, _FIRST_GPU + op.device, len(threads) + op.stream)
        launch = {"name": op.name, "blocks": op.blocks, "threads": op.threads}
        details = launch if op.kind == "kernel" else {"bytes": op.nbytes, "pageable": op.pageable}
        yield place | _slice(op, short_name(op.name), op.kind, details)
        if op.call in callers:
            arrow = {"name": "queued", "cat": "queued", "id": number}
            yield from (callers[op.call] | arrow | {"ph": "s"}, place | arrow | {"ph": "f", "bp": "e"})


def _label(kind: str, process: int, thread: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": f"{kind}_name", "pid": process, "tid": thread, "args": {"name": name}}


def _at(record: Op | Call, process: int, thread: int) -> dict[str, Any]:
    return {"pid": process, "tid": thread, "ts": round(record.start * 1e6, 3)}


def _slice(record: Op | Call, name: str, category: str, details: dict[str, Any]) -> dict[str, Any]:
    return {"ph": "X", "name": name, "cat": category, "dur": round(record.seconds * 1e6, 3), "args": details}

"""Reading a file in Chrome's trace event format, as torch.profiler has written it since PyTorch 1.8, or gpulab."""

import math
import re
import sys
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpulab.cuda.activity import DOWNLOAD, UPLOAD, Op
from gpulab.errors import InputError
from gpulab.files import user_path
from gpulab.inputs.json_stream import NotJsonError, stream_items
from gpulab.trace import scopes
from gpulab.trace.origins import is_core
from gpulab.trace.run import CALLS, OPS, Run
from gpulab.trace.trace import Trace

_WANTED = "Give the file that torch.profiler's export_chrome_trace or gpulab's --trace wrote."
_DIRECTIONS = {"HtoD": UPLOAD, "HtoA": UPLOAD, "DtoH": DOWNLOAD, "AtoH": DOWNLOAD, "HtoH": "host to host"}
_NO_LABELS = (), "", "", "", ""  # An op's fields between its threads and its registers.
_FRAME = re.compile(r"(?P<file>.+?)\((?P<line>\d+)\): (?P<function>.*)")
# The profiler cuts the folder of installed packages from each path, so they can be told only by name.
_PACKAGES = re.compile(
    r"torch\w+|functorch|transformers|timm|diffusers|accelerate|peft|datasets|deepspeed|\w*lightning\w*|tqdm|PIL|einops"
    r"|IPython|ipykernel\w*|tornado|traitlets|vllm|pandas|scipy|sklearn|typing_extensions|sympy|_pytest|pluggy|hydra"
)

Event = dict[str, Any]


@dataclass(frozen=True)
class TraceFile:
    run: Run
    header: dict[str, Any]
    """The file's keys besides its events."""
    sm_count: int
    """0 where it does not tell."""


def read_trace(path: str | Path) -> Trace:
    """The whole of a file, labelled."""
    run = read_file(path).run
    return run.stretch(0, len(run.ops), 0.0, to_the_end=True).labelled()


def read_file(path: str | Path) -> TraceFile:
    path, header, reader = user_path(path), dict[str, Any](), _Reader()
    try:
        for number, event in enumerate(stream_items(path, "traceEvents", header), 1):
            try:
                reader.add(event)
            except (TypeError, ValueError, KeyError, AttributeError, OverflowError) as error:
                problem = f"it has no {error}" if isinstance(error, KeyError) else error
                raise InputError(f"Event {number:,} of {path} is not one of a trace: {problem}. {_WANTED}") from None
    except NotJsonError as error:
        raise InputError(f"{error} {_WANTED}") from None
    if (run := reader.run()) is None:
        if "gpulab" not in header:
            raise InputError(f"{path} holds no operators, CUDA calls or kernels that gpulab knows. {_WANTED}")
        run = Run(0.0, 0.0, np.zeros(0, OPS), [], np.zeros(0, CALLS), [])
    return TraceFile(run, header, reader.sm_count)


class _Reader:
    def __init__(self) -> None:
        self.sm_count = 0
        self._ops, self._calls, self._scopes = array("d"), array("d"), scopes.Scopes()
        self._kinds: dict[tuple[Any, ...], int] = {}
        self._names: dict[str, int] = {}
        self._threads: dict[str, int] = {}
        self._callers: dict[tuple[object, object], int] = {}
        self._origin: float | None = None
        self._peak, self._autotuned = 0, False
        handlers = {
            self._add_kernel: ("kernel",),
            self._add_copy: ("gpu_memcpy", "memcpy", "copy"),
            self._add_memset: ("gpu_memset", "memset"),
            self._add_call: ("cuda_runtime", "cuda_driver", "runtime"),
            self._add_own_call: ("call",),
            self._add_operator: ("cpu_op", "operator", "user_annotation"),
            self._add_function: ("python_function",),
        }
        self._handlers: dict[str, Callable[[Event, Event, float, float], None]] = {
            category: handler for handler, categories in handlers.items() for category in categories
        }

    def add(self, event: Event) -> None:
        phase = event.get("ph")
        if phase == "X":
            if handler := self._handlers.get(str(event.get("cat")).lower()):
                stamp, length = _time(event, "ts"), _time(event, "dur")
                # The profiler gives a record that CUPTI left unfinished the time 0, or a negative length.
                if length >= 0 and (stamp or not self._origin or self._origin < 1e9):
                    self._origin = stamp if self._origin is None else self._origin
                    start = (stamp - self._origin) / 1e6
                    handler(event, event.get("args") or {}, start, start + length / 1e6)
        elif phase == "i" and event.get("name") == "[memory]":
            if event["args"].get("Device Type") == 1:
                self._peak = max(self._peak, int(event["args"].get("Total Allocated", 0)))
        elif phase == "s" and event.get("cat") == "queued" and self._ops:  # gpulab's arrow follows its op.
            self._ops[-2] = self._callers.get((event["tid"], event["ts"]), 0)

    def _add_kernel(self, event: Event, args: Event, start: float, end: float) -> None:
        blocks = int(math.prod(map(int, args["grid"])) if "grid" in args else args.get("blocks", 0))
        threads = int(math.prod(map(int, args["block"])) if "block" in args else args.get("threads", 0))
        if not self.sm_count and blocks > 1000 and 0 < (share := float(args.get("blocks per SM", 0))) < blocks:
            self.sm_count = round(blocks / share)
        name, held = args.get("name") or event["name"], (args.get("registers per thread"), args.get("shared memory"))
        sizes = 0, False, blocks, threads, *_NO_LABELS, *(int(each or 0) for each in held)
        self._add_op(args, start, end, "kernel", str(name), *sizes)

    def _add_copy(self, event: Event, args: Event, start: float, end: float) -> None:
        name = event["name"]
        way = name if event["cat"] == "copy" else _DIRECTIONS.get(name[7:11], "device to device")
        pageable = bool(args.get("pageable")) or "Pageable" in name
        self._add_op(args, start, end, "copy", way, int(args.get("bytes", 0)), pageable, 0, 0)

    def _add_memset(self, event: Event, args: Event, start: float, end: float) -> None:
        self._add_op(args, start, end, "memset", "memset", int(args.get("bytes", 0)), False, 0, 0)

    def _add_op(self, args: Event, start: float, end: float, kind: str, name: str, *sizes: object) -> None:
        key = kind, name, 0.0, 0.0, 0, int(args.get("stream", 0)), int(args.get("device", 0)), *sizes
        call = int(args.get("correlation", 0))
        self._ops.extend((start, end, call, self._kinds.setdefault(key, len(self._kinds))))

    def _add_call(self, event: Event, args: Event, start: float, end: float) -> None:
        name = self._names.setdefault(_plain_name(event["name"]), len(self._names))
        self._calls.extend((start, end, int(args.get("correlation", 0)), self._thread(event), name))

    def _add_own_call(self, event: Event, args: Event, start: float, end: float) -> None:
        number = self._callers[event["tid"], event["ts"]] = len(self._calls) + 1
        self._add_call(event, {"correlation": number}, start, end)
        if line := args.get("line"):
            self._scopes.add(scopes.FUNCTION, str(line), self._thread(event), start, end)

    def _add_operator(self, event: Event, args: Event, start: float, end: float) -> None:
        name, thread, shapes = event["name"], self._thread(event), args.get("Input Dims") or args.get("Input dims")
        kind = _kind_of(name, event["cat"], bool(args.get("Fwd thread id")))
        self._scopes.add(kind, name, thread, start, end, str(shapes or ""), int(args.get("Sequence number", -1)))
        if name == "aten::cudnn_convolution":  # Its `benchmark` argument.
            self._autotuned |= args.get("Concrete Inputs", [])[6:7] == ["True"]
        if "Call stack" in args and (line := _innermost_line(args["Call stack"])):
            self._scopes.add(scopes.FUNCTION, line, thread, start, end)

    def _add_function(self, event: Event, args: Event, start: float, end: float) -> None:
        name = event["name"]
        if name.startswith("nn.Module: "):
            self._scopes.add(scopes.MODULE, name.removeprefix("nn.Module: "), self._thread(event), start, end)
        elif line := _innermost_line(name):
            self._scopes.add(scopes.FUNCTION, line, self._thread(event), start, end)

    def _thread(self, event: Event) -> int:
        return self._threads.setdefault(str(event.get("tid")), len(self._threads) + 1)

    def run(self) -> Run | None:
        ops, calls = (_table(cells, dtype) for cells, dtype in ((self._ops, OPS), (self._calls, CALLS)))
        ranges = self._scopes.table
        if not len(ops) + len(calls) + len(ranges):
            return None
        if not ops["call"].any():  # Nothing ties them to calls, so each gets an id that no call has.
            ops["call"][np.argsort(ops["start"])] = np.arange(-len(ops), 0)
        # Python's frames reach back to before the profiler began, and on through its own stopping.
        timed = [x for x in (ops, calls, ranges[ranges["kind"] < scopes.MODULE]) if len(x)] or [ranges]
        first, last = min(x["start"].min() for x in timed), max(x["end"].max() for x in timed)
        for column in (table[name] for table in (ops, calls, ranges) for name in ("start", "end")):
            column -= first
        kinds, seconds = [Op(*key) for key in self._kinds], float(last - first)
        return Run(
            seconds,
            seconds,
            ops,
            kinds,
            calls,
            list(self._names),
            self._scopes,
            peak_memory=self._peak or None,
            autotuned=self._autotuned,
        )


def _time(event: Event, key: str) -> float:
    try:
        if math.isfinite(time := float(event[key])):
            return time
    except (TypeError, ValueError):
        pass
    raise ValueError(f"its {key!r} is {event[key]!r:.40}, which is not a number")


def _table(cells: "array[float]", dtype: np.dtype[Any]) -> Any:
    return np.frombuffer(cells, [(name, "f8") for name in dtype.names or ()]).astype(dtype)


@cache
def _plain_name(name: str) -> str:
    return re.sub(r"^_+|(_v\d+|_pt[sd][zs])+$", "", name)


@cache
def _kind_of(name: str, category: str, has_forward: bool) -> int:
    if has_forward or re.match(r"autograd::engine::|\w+Backward\d*$", name):
        return scopes.BACKWARD
    return scopes.ANNOTATION if category == "user_annotation" or "#" in name else scopes.OPERATOR


@cache
def _innermost_line(stack: str) -> str:
    """Of frames such as "train.py(12): step", the first that is the user's."""
    for frame in filter(None, map(_FRAME.fullmatch, stack.split(";"))):
        file = frame["file"]
        package = file.partition("/")[0].removesuffix(".py")
        installed = re.search(r"-packages/|/lib/python\d|torchinductor|^<(?!ipython|stdin)", file)
        if not (installed or is_core(package) or package in sys.stdlib_module_names or _PACKAGES.fullmatch(package)):
            return scopes.describe_line(file, frame["line"], f"in {frame['function']}")
    return ""

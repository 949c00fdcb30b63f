"""Everything that was seen of a callable. The diagnosis is a pure function of this."""

from dataclasses import asdict, dataclass, field
from typing import Any

from gpulab.cuda.activity import Call, Op
from gpulab.trace.counted import Counted
from gpulab.trace.trace import Range, Trace

PCIE_3, PCIE_4 = 12e9, 25e9
"""Bytes per second that pinned copies are taken to reach, where the link was not measured."""
_TEXTS = ("notes", "warnings", "graph_breaks", "shipped")


@dataclass(frozen=True, kw_only=True)
class CpuRun:
    """The user's CPU version."""

    seconds: float
    threads: int
    """The most that its libraries may use."""
    cores_busy: float
    """CPU time over wall time."""
    checked: bool
    """Whether both versions returned something to compare."""
    result_bytes: int


@dataclass(frozen=True, kw_only=True)
class Recurring:
    """Something that makes one step in every so many slower."""

    every: int
    seconds: float
    """How much slower."""
    what: str
    is_regular: bool = True
    """Otherwise `every` is an average."""


@dataclass(frozen=True, kw_only=True)
class Course:
    """A run that was watched once. Times are seconds, less what tracing added."""

    steps: int = 1
    seconds: float
    startup: float = 0.0
    """Until the steps were steady, beyond what steady steps would have taken."""
    startup_work: str = ""
    """The kernel or copy that takes much of it."""
    steady: float
    """The median step. Without steps, all that lies between the start-up and the ending."""
    recurring: tuple[Recurring, ...] = ()
    ending: float = 0.0
    overhead: float = 0.0
    """What was taken off each step for tracing."""
    others: tuple[str, ...] = ()
    """The other processes that used a GPU."""
    status: int | None = None
    """A command's exit status, which is negative for a signal."""


@dataclass(frozen=True, kw_only=True)
class Observation:
    """Times are seconds, and `wall` and `first_call` were taken with tracing off."""

    name: str
    device: str
    wall: float
    """The median, or the mean where slow calls recur."""
    first_call: float
    returned: float
    """When the call returned, whether or not the GPU had finished."""
    mean: float | None = None
    gpu: float | None = None
    trace: Trace | None = None
    library: str = ""
    sm_count: int = 0
    model: str = ""
    capability: int = 0
    """Such as 90."""
    nbytes: float | None = None
    flops: float | None = None
    ceilings: dict[str, float] = field(default_factory=dict)
    """The measured rates that matter for this callable: "memory", kinds of arithmetic and directions of copies."""
    counted: tuple[Counted, ...] = ()
    """The hardware counters of the kernels that matter, the costliest first."""
    shipped: tuple[str, ...] = ()
    """The names of those kernels that are gpulab's own."""
    clocks: dict[str, Any] = field(default_factory=dict)
    other_processes: int = 0
    others_load: float = 0.0
    """The GPU's utilization while this process left it alone."""
    cpu: CpuRun | None = None
    autotuned: bool = False
    """Whether cuDNN's autotuner was on."""
    graph_breaks: tuple[str, ...] = ()
    """Where and why torch.compile has split a graph in this process."""
    course: Course | None = None
    """Where the code ran once. `wall` is then that of a step."""
    peak_memory: int | None = None
    restored: bool = False
    warnings: tuple[str, ...] = ()
    """What the verdict must not be read without."""
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Observation":
        trace, cpu = content["trace"], content["cpu"]
        if trace:
            kinds = {"ops": Op, "calls": Call, "ranges": Range}
            trace = Trace(**trace | {name: _rows(kind, trace.get(name, ())) for name, kind in kinds.items()})
        texts: dict[str, Any] = {name: tuple(content.get(name, ())) for name in _TEXTS}
        texts["counted"] = tuple(Counted(**each) for each in content.get("counted", ()))
        if course := content.get("course"):
            lists = {"recurring": tuple(Recurring(**x) for x in course["recurring"]), "others": tuple(course["others"])}
            texts["course"] = Course(**course | lists)
        return cls(**content | {"trace": trace, "cpu": cpu and CpuRun(**cpu)} | texts)


def _rows(kind: Any, rows: list[list[Any]]) -> tuple[Any, ...]:
    """JSON has lists for tuples."""
    return tuple(kind(*(tuple(cell) if isinstance(cell, list) else cell for cell in row)) for row in rows)

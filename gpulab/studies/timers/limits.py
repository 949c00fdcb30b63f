"""What this GPU and its link cannot do faster: launches and transfers."""

from gpulab.cuda import context
from gpulab.cuda.graphs import Graph
from gpulab.cuda.streams import DEFAULT, Stream
from gpulab.studies.timers.readings import Row, summary
from gpulab.studies.timers.spin import GpuSpin
from gpulab.timing.ceilings.transfers import copiers
from gpulab.timing.contender import Contender
from gpulab.timing.options import Work
from gpulab.timing.sampling import sample_rounds
from gpulab.timing.statistics import SEQUENTIAL_FROM, median

ROUND_TRIP = "one launch, and waiting for it"

_LAUNCHES = 500


def launch_costs() -> dict[str, float]:
    """Seconds for each launch of a kernel that does nothing."""
    empty = GpuSpin(0)

    def many(stream: Stream = DEFAULT) -> None:
        for _ in range(_LAUNCHES):
            empty.launch(stream)

    return {
        ROUND_TRIP: _wall(empty.launch),
        "a launch in a Python loop": _wall(many) / _LAUNCHES,
        "a launch in a CUDA graph": _wall(Graph(many).launch) / _LAUNCHES,
    }


def transfer_rates(largest: int) -> list[Row]:
    """Bytes per second for each size, direction and kind of host memory."""
    return [
        {"bytes": size, "direction": direction, "memory": memory}
        | summary([size / seconds for seconds in _samples(copy)], "rate")
        for size in (4**power for power in range(5, largest.bit_length() // 2 + 1))
        for memory in ("pinned", "pageable")
        for direction, copy in copiers(size, pinned=memory == "pinned").items()
    ]


def _wall(work: Work) -> float:
    return median(_samples(work))


def _samples(work: Work) -> list[float]:
    contender = Contender("work", work, context.synchronize)
    contender.wall()
    return sample_rounds({"work": contender.wall}, budget=0.01, least=SEQUENTIAL_FROM)["work"]

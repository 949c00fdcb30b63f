"""Causes outside the code, read from NVML."""

from gpulab.explain.finding import Suspicion
from gpulab.explain.observation import Observation
from gpulab.timing.units import format_count, format_share

_USUAL_UNDER_LOAD = 0.6  # Any GPU at full stretch meets its power cap, and keeps more than this share of its clock.


def throttled(seen: Observation) -> Suspicion | None:
    reasons, now, most = (seen.clocks.get(name) for name in ("throttled", "sm_mhz", "max_sm_mhz"))
    if not (reasons and now and most and seen.gpu) or (reasons == "power cap" and now / most > _USUAL_UNDER_LOAD):
        return None
    return Suspicion(seen.gpu * (1 - now / most), f"The GPU ran at {now} of {most} MHz, held down by: {reasons}.")


def shared_gpu(seen: Observation) -> Suspicion | None:
    if not seen.other_processes:
        return None
    # The GPU takes turns between processes, so a neighbour that is always busy gets half of the time.
    return Suspicion(
        seen.wall * seen.others_load / (1 + seen.others_load),
        f"{format_count(seen.other_processes, 'other process', 'other processes')} kept this GPU "
        f"{format_share(seen.others_load)} busy while your code was not running.",
    )

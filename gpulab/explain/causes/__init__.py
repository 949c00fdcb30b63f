"""The rules. Each is a pure function of an observation, and is named after the cause that it looks for."""

from gpulab.explain.causes import compiling, copies, fusion, host, insides, kernels, libraries, syncs
from gpulab.explain.finding import Estimate, Finding
from gpulab.explain.fixes import USE_THE_CPU, fix
from gpulab.explain.observation import Observation
from gpulab.explain.split import Split

LEAST_SHARE = 0.1
LEAST_SECONDS = 50e-6
_ALWAYS_WORTH_IT, _SMALLEST_SHARE = 5e-3, 0.03  # In a long call, a smaller share is still a real saving.
_INSIDE_KERNELS = 0.3  # Of LEAST_SECONDS. The GPU's clock is steadier than the host's.
_UNFUSED_SHARE = 0.15  # All eager code has some.

# A cause comes before those that it explains.
_OF_TRACES = (
    compiling.recompiles,
    fusion.graph_breaks,
    libraries.algorithm,
    libraries.layout,
    fusion.unfused,
    host.allocations,
    host.tiny_launches,
    host.host_bound,
    syncs.hidden_syncs,
    copies.transfers,
    copies.pageable_memory,
    copies.communication,
    kernels.serial_kernel,
    kernels.unaligned,
)


def find_causes(seen: Observation, split: Split | None) -> list[Finding]:
    """What slows every call, costliest first, and then `first_call`, which is paid only once."""
    estimates: dict[str, Estimate | None] = {rule.__name__: rule(seen) for rule in (host.throttled, host.shared_gpu)}
    if split:
        estimates |= {rule.__name__: rule(seen, split) for rule in _OF_TRACES}
        inside = insides.look_inside(seen, split)
        estimates |= inside.estimates
        by_name = kernels.precision(seen, split, inside.faulty, inside.measured)
        estimates["precision"] = Estimate.joined([inside.estimates.get("precision"), by_name])
        estimates["low_bandwidth"] = kernels.low_bandwidth(seen, split, inside.faulty | inside.busy)
    found: dict[str, Estimate] = {}
    for cause, each in estimates.items():
        if each:
            roots = [name for name, root in found.items() if cause in root.explains]
            own = each.seconds - sum(found[name].seconds for name in roots)
            evidence = each.evidence + f" Some of that is counted under {' and '.join(roots)}." * bool(roots)
            found |= {cause: each._replace(seconds=own, evidence=evidence)} if own >= _least(cause, seen) else {}
    # These two describe the whole call, and leave nothing else worth fixing, unless the host is at fault.
    if split and not split.trace.ops:
        found = {"no_gpu_work": idle} if (idle := host.no_gpu_work(seen, split)) else {}
    elif (small := host.too_small(seen, split)) and not found.keys() & {"recompiles", "allocations", "host_bound"}:
        found = {"too_small": small}
    ranked = sorted(found.items(), key=lambda item: -item[1].seconds)
    if first := compiling.first_call(seen, split):
        ranked.append(("first_call", first))
    left = seen.wall - sum(each.seconds for cause, each in found.items() if cause != "no_gpu_work")
    hopeless = seen.cpu is not None and seen.cpu.seconds < left
    return [
        Finding(
            cause,
            seconds if cause == "first_call" else min(seconds, seen.wall),
            why,
            USE_THE_CPU if hopeless and cause != "first_call" else fix(cause, seen.library, variants),
        )
        for cause, (seconds, why, variants, _) in ranked
    ]


def _least(cause: str, seen: Observation) -> float:
    """The smallest saving that is worth a finding. Even good code leaves the GPU idle a little between launches."""
    wall, least = seen.wall, LEAST_SECONDS / (seen.course.steps if seen.course else 1)
    if cause == "unfused":
        return max(_UNFUSED_SHARE * wall, least)
    if cause in insides.INSIDE:
        least *= _INSIDE_KERNELS
    launching = min(wall / 4, 1e-3) if cause in ("tiny_launches", "host_bound") else 0
    return max(min(LEAST_SHARE * wall, _ALWAYS_WORTH_IT), _SMALLEST_SHARE * wall, least, launching)

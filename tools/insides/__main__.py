"""Traces and counts every case and its twin, and saves what was seen.

It needs an idle GPU, PyTorch, CuPy, Numba and Triton.

python -m tools.insides [GROUP ...]
"""

import gzip
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from unittest.mock import patch

from gpulab.cuda import context
from gpulab.cuda.devices import default_gpu
from gpulab.cuda.launch_hooks import hooked
from gpulab.explain import inspection
from gpulab.explain.observation import Observation
from gpulab.timing.ceilings.transfers import link_rates
from gpulab.timing.contender import Contender
from gpulab.timing.gpu_time import tracing
from gpulab.trace.kernels import Key, key_of
from tools.insides import CASES, FOLDER, GROUPS

Side = tuple[str, bool]


def traced(works: dict[Side, Callable[[], object]]) -> dict[Side, Observation]:
    gpu, seen = default_gpu(), {}
    card = {"sm_count": gpu.sm_count, "model": gpu.name, "capability": 10 * gpu.capability[0] + gpu.capability[1]}
    card["ceilings"] = link_rates(gpu)
    with tracing(calls=False) as tracer:
        for side, work in works.items():
            traces = [tracer.trace(Contender(side[0], work, context.synchronize)) for _ in range(3)]
            trace = sorted(traces, key=lambda each: each.busy)[1]
            times = dict.fromkeys(("wall", "first_call", "returned"), trace.seconds) | {"gpu": trace.busy}
            seen[side] = Observation(
                name=side[0], device=str(gpu), trace=trace, shipped=inspection.shipped_in(trace), **times, **card
            )
    return seen


def batches(seen: dict[Side, Observation]) -> list[list[Side]]:
    """Starting the counters takes longer than reading them, so cases whose launches can be told apart go together."""
    found: list[tuple[list[Side], set[Key]]] = []
    for side, each in seen.items():
        counted, keys = set(inspection.that_matter(each.trace, each.wall)), set(map(key_of, each.trace.kernels))
        if counted:
            if not (batch := next((x for x in found if not x[1] & keys), None)):
                found.append(batch := ([], set()))
            batch[0].append(side)
            batch[1].update(keys)
    return [sides for sides, _ in found]


def counted(works: list[Callable[[], object]], seen: list[Observation]) -> list[Observation]:
    def call_all() -> None:
        for work in works:
            work()

    groups = {key: ops for each in seen for key, ops in inspection.that_matter(each.trace, each.wall).items()}
    everything = replace(seen[0], shipped=tuple(name for each in seen for name in each.shipped))
    with patch.object(inspection, "MOST_SECONDS", 60), hooked() as hooks:
        looking = inspection.Inspection(everything, Contender("all", call_all, context.synchronize), groups)
        looking.survey(hooks)
        looking.count(hooks)
    return list(map(looking.added_to, seen))


def prepared(groups: list[str]) -> dict[Side, Callable[[], object]]:
    for group in groups:
        import_module(f"tools.insides.{group}")
    cases = {name: case for name, case in CASES.items() if case.group in groups}
    works = {(name, fixed): case.make(fixed) for name, case in cases.items() for fixed in {False, bool(case.cause)}}
    for work in works.values():
        work()
    return works


def main(groups: list[str]) -> None:
    with context.activate(default_gpu()):
        works = prepared(groups)
        seen = traced(works)
        for sides in batches(seen):
            seen |= zip(sides, counted([works[x] for x in sides], [seen[x] for x in sides]), strict=True)
    FOLDER.mkdir(exist_ok=True)
    for group in groups:
        content = {
            name: [case.cause, *(seen[name, fixed].to_dict() for fixed in (False, True) if (name, fixed) in seen)]
            for name, case in CASES.items()
            if case.group == group
        }
        (FOLDER / f"{group}.json.gz").write_bytes(gzip.compress(json.dumps(content).encode(), mtime=0))


if __name__ == "__main__":
    main(sys.argv[1:] or list(GROUPS))

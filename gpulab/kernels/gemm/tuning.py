"""Autotuning: times the cost model's favourites on the user's operands, and remembers the winner on disk."""

import hashlib
import json
import re
from contextlib import suppress
from functools import partial
from statistics import median

from gpulab.cuda import arrays, context
from gpulab.cuda.compiler import cache_folder
from gpulab.cuda.devices import Device
from gpulab.cuda.graphs import Graph
from gpulab.cuda.launch import build_together
from gpulab.cuda.streams import Stream
from gpulab.files import write_atomically
from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.cost import ranked_plans
from gpulab.kernels.gemm.launches import Call
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Product

_FINALISTS = 8
_GRAPH_MICROSECONDS = 300
_SECONDS_EACH, _FEWEST_REPLAYS = 0.03, 3


def tuned_plan(product: Product, chip: Chip, path: str, device: Device) -> Plan:
    problem = product.problem
    ranked = ranked_plans(problem, chip, path)
    plans, calls = [plan for _, plan in ranked], 1 + int(_GRAPH_MICROSECONDS / ranked[0][0])
    name = hashlib.sha256(repr((problem, chip, path)).encode()).hexdigest()[:24]
    entry = cache_folder() / "gemm" / re.sub(r"\W+", "-", device.name) / f"{name}.json"
    with suppress(OSError, ValueError, TypeError):
        # A damaged entry, or one that this version would not propose, is tuned again.
        return plans[plans.index(Plan(*json.loads(entry.read_text())))]
    finalists = plans[:_FINALISTS]
    build_together([kernel for plan in finalists for kernel in plan.kernels(problem)], chip.architecture)
    # The trials read the operands, which any stream may still be writing, and must leave the user's output alone.
    context.synchronize()
    _memory, spare = arrays.allocate(product.out.shape, product.out.dtype)
    trial = product._replace(out=spare)
    winner = min(finalists, key=lambda plan: _seconds(trial, plan, chip, device, calls))
    with suppress(OSError):  # With a read-only cache, each process tunes for itself.
        write_atomically(entry, json.dumps(winner))
    return winner


def _seconds(product: Product, plan: Plan, chip: Chip, device: Device, calls: int) -> float:
    """Not by `measure`, which would wait for a measurement that is in turn waiting for this thread's backward pass."""
    assert device.index is not None
    graph, taken = Graph(partial(_repeat, Call(product, plan, chip, device.index), calls)), []
    for seconds in graph.replay_seconds():
        taken.append(seconds)
        if len(taken) >= _FEWEST_REPLAYS and sum(taken) >= _SECONDS_EACH:
            break
    return median(taken)


def _repeat(call: Call, times: int, stream: Stream) -> None:
    for _ in range(times):
        call(stream)

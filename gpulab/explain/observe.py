"""Running a callable to see what it does: timed first, then traced."""

import re
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from time import perf_counter, sleep
from types import ModuleType
from typing import Any

from gpulab.cuda import nvml
from gpulab.cuda.devices import Device
from gpulab.errors import CompileError, OutOfMemoryError, TracingError
from gpulab.explain.inspection import inspect_kernels
from gpulab.explain.observation import Observation
from gpulab.explain.outlook import product_flops
from gpulab.explain.typical import typical_trace
from gpulab.timing.ceilings import ARITHMETIC, ceiling
from gpulab.timing.ceilings.transfers import link_rates
from gpulab.timing.estimates import per_call
from gpulab.timing.gpu_time import GpuSamples, kernel_names, sample_gpu, tracing
from gpulab.timing.options import Work
from gpulab.timing.passes import DEFAULT_BUDGET
from gpulab.timing.restore.reach import Found, walk
from gpulab.timing.sampling import Budget
from gpulab.timing.session import Session
from gpulab.timing.timing import Samples, Timing, describe_stalls, describe_unrestored
from gpulab.trace.counted import HOST
from gpulab.trace.probe.libraries import graph_breaks
from gpulab.trace.trace import Trace

_NVML_PERIOD = 1.1  # Utilization is an average over the last period, which lasts up to a second.
_QUIET = 0.1
_LIBRARIES = ("torch", "jax", "cupy", "numba", "pycuda")
_KERNEL_NAMES = {"torch": r"\bat::|^triton_", "cupy": r"^cupy_", "numba": r"cudapy|\[abi:v\d"}
_MOST_OBJECTS = 2000
_SOME_SECTORS = 1000


def observe(work: Work, timing: Timing, session: Session, *, versus_cpu: bool) -> tuple[Observation, Timing]:
    """Add a trace, the ceilings and the GPU's state to the wall `timing` of `work`, which comes back with GPU time."""
    options = session.options
    device, budget = options.device, (options.budget or DEFAULT_BUDGET) / 2
    seen = Observation(
        name=timing.contender,
        device=str(device),
        wall=timing.seconds,
        mean=timing.mean,
        first_call=timing.first_call or timing.wall,
        returned=timing.wall,
        sm_count=device.sm_count,
        model=device.name,
        restored=options.restore,
        capability=10 * device.capability[0] + device.capability[1],
        nbytes=timing.nbytes,
        flops=timing.flops,
        clocks=timing.clocks,
        warnings=(*describe_stalls(timing.counted), *describe_unrestored(timing.unrestored)),
    )
    if not device.is_gpu:
        return replace(seen, notes=("The device is the CPU, so nothing was traced.", *timing.notes)), timing
    contender, trace, peak, autotuned = session.contender(seen.name, work), None, None, False
    contender.quickest = min(timing.counted)
    try:
        with tracing(calls=True, sustain="throttled" in timing.clocks and not timing.uneven) as tracer:
            trace, busy, peak, notes, autotuned = typical_trace(tracer, contender, work, timing.counted, budget)
        stray = [] if session.follows else _stray_work(trace, device)
        gpu = GpuSamples(busy, "trace", [*notes, *stray], kernel_names(trace))
    except TracingError as error:
        contender.wall()  # The events need to know how long the call keeps the host.
        gpu = sample_gpu([contender], replace(options, asked=device, method="events"), Budget(budget))[seen.name]
        gpu.notes.insert(0, f"There is no trace, so this is what timers alone show. {error}")
    timing = replace(
        timing,
        samples=Samples(timing.samples.wall, tuple(gpu.seconds)),
        method=gpu.method,
        kernels=gpu.kernels,
        notes=(*gpu.notes, *timing.notes),
    )
    seen = replace(
        seen,
        returned=contender.quickest_dispatch,
        gpu=trace.busy * trace.repeats if trace else per_call(gpu.seconds),
        trace=trace,
        peak_memory=peak,
        autotuned=autotuned,
        library=library_of(work, trace),
        ceilings=ceilings_for(device, trace, options.flops, options.nbytes, copies=versus_cpu),
        graph_breaks=graph_breaks(),
        other_processes=nvml.other_processes(device),
        others_load=others_load(device),
        notes=timing.notes,
    )
    seen = inspect_kernels(seen, contender)
    if any(kernel.total(*HOST) > _SOME_SECTORS for kernel in seen.counted):
        seen = replace(seen, ceilings=seen.ceilings | ceilings_for(device, None, None, None, copies=True))
    return seen, timing


def _stray_work(trace: Trace, device: Device) -> list[str]:
    return [
        f"Work ran on cuda:{index}, which was not waited for, so these times may miss some of it. Pass device=."
        for index in sorted({op.device for op in trace.ops} - {device.index})
    ]


def ceilings_for(
    device: Device, trace: Trace | None, flops: float | None, nbytes: float | None, *, copies: bool
) -> dict[str, float]:
    """Only those that a rule will use, since each takes time to measure."""
    rates: dict[str, float] = {}
    with suppress(OutOfMemoryError):
        if copies or (trace and any(op.is_transfer for op in trace.ops)):
            rates |= link_rates(device)
    has_flops = flops or (trace and any(map(product_flops, trace.kernels)))
    kinds = ["memory"] * bool(nbytes) + list(ARITHMETIC) * bool(has_flops)
    with suppress(CompileError, OutOfMemoryError):  # The timing has a note on it.
        rates |= {kind: rate for kind in kinds if (rate := ceiling(device, kind))}
    return rates


def others_load(device: Device) -> float:
    """The GPU's utilization once this process's own work has left NVML's average."""
    if len(nvml.processes(device)) == 1:  # This one alone. In some containers NVML lists none, whatever runs.
        return 0.0
    deadline = perf_counter() + _NVML_PERIOD
    while (load := nvml.utilization(device) or 0.0) > _QUIET and perf_counter() < deadline:
        sleep(0.05)
    return load if load > _QUIET else 0.0


def library_by_kernels(trace: Trace) -> str:
    names = {op.name for op in trace.kernels}
    return next((library for library, mark in _KERNEL_NAMES.items() if any(re.search(mark, x) for x in names)), "")


def library_of(work: Work, trace: Trace | None) -> str:
    """The GPU library, judged by kernel names, else by what `work` refers to, else by imports. Empty if none tells."""
    if trace and (library := library_by_kernels(trace)):
        return library
    for visit in islice(walk([Found(work, "")], {}), _MOST_OBJECTS):
        thing = visit.found.thing
        # The search does not enter gpulab's own objects, whose arrays tell all the same.
        own = getattr(thing, "__dict__", {}).values() if str(type(thing).__module__).startswith("gpulab.") else ()
        if home := next((home for home in map(_home, (thing, *own)) if home in _LIBRARIES), ""):
            return home
    # gpulab imports PyCUDA itself, so that says nothing.
    imported = [library for library in _LIBRARIES[:-1] if library in sys.modules]
    return imported[0] if len(imported) == 1 else ""


def _home(thing: Any) -> str:
    name = thing.__name__ if issubclass(type(thing), ModuleType) else type(thing).__module__
    return str(name).partition(".")[0].removesuffix("lib")  # JAX's arrays come from jaxlib.

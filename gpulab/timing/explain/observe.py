"""Running a callable to see what it does: timed first, then traced."""

from contextlib import suppress
from dataclasses import replace
from time import perf_counter, sleep

from gpulab.cuda import nvml
from gpulab.cuda.devices import Device
from gpulab.errors import CompileError, OutOfMemoryError, TracingError
from gpulab.timing.ceilings import ARITHMETIC, ceiling
from gpulab.timing.ceilings.transfers import link_rates
from gpulab.timing.contender import Contender, waiting_on
from gpulab.timing.explain.library import library_of
from gpulab.timing.explain.observation import CpuRun, Observation
from gpulab.timing.gpu_time import GpuSamples, kernel_names, sample_gpu
from gpulab.timing.options import Options, Work
from gpulab.timing.passes import DEFAULT_BUDGET, untimed_steps
from gpulab.timing.timing import Samples, Timing
from gpulab.timing.traces import calls
from gpulab.timing.traces.lines import LineLog
from gpulab.timing.traces.trace import Trace
from gpulab.timing.traces.tracer import tracing

_MOST_TRACES = 5
_NVML_PERIOD = 1.1  # Utilization is an average over the last period, which lasts up to a second.
_QUIET = 0.1


def observe(work: Work, timing: Timing, options: Options, cpu: CpuRun | None) -> tuple[Observation, Timing]:
    """Add a trace, the ceilings and the GPU's state to the wall `timing` of `work`, which comes back with GPU time."""
    device, budget = options.device, (options.budget or DEFAULT_BUDGET) / 2
    seen = Observation(
        name=timing.contender,
        device=str(device),
        wall=timing.wall,
        first_call=timing.first_call or timing.wall,
        returned=timing.wall,
        sm_count=device.sm_count,
        capability=10 * device.capability[0] + device.capability[1],
        nbytes=timing.nbytes,
        flops=timing.flops,
        clocks=timing.clocks,
        cpu=cpu,
    )
    if not device.is_gpu:
        return replace(seen, notes=("The device is the CPU, so nothing was traced.", *timing.notes)), timing
    with waiting_on(device) as wait:
        contender, trace = Contender(seen.name, work, wait, untimed_steps(options)), None
        try:
            trace, busy = _trace(contender, work, budget)
            gpu = GpuSamples(busy, "trace", _stray_work(trace, device), kernel_names(trace))
        except TracingError as error:
            contender.wall()  # The events need to know how long the call keeps the host.
            gpu = sample_gpu([contender], replace(options, method="events"), budget=budget, least=1)[seen.name]
            gpu.notes.insert(0, f"There is no trace, so this is what timers alone show. {error}")
        timing = replace(
            timing,
            samples=Samples(timing.samples.wall, tuple(gpu.seconds)),
            method=gpu.method,
            kernels=gpu.kernels,
            notes=(*gpu.notes, *timing.notes),
        )
        others = nvml.other_processes(device)
        seen = replace(
            seen,
            returned=contender.quickest_return,
            gpu=timing.gpu,
            trace=trace,
            library=library_of(work, trace),
            ceilings=_ceilings(options, copies=bool(cpu or (trace and any(op.is_transfer for op in trace.ops)))),
            other_processes=others,
            others_load=_idle_load(device) if others else 0.0,
            notes=timing.notes,
        )
    return seen, timing


def _trace(contender: Contender, work: Work, budget: float) -> tuple[Trace, list[float]]:
    """A trace of typical length, labelled with the user's lines, and the GPU's busy time in each trace taken."""
    with tracing(calls=True) as tracer:
        deadline = perf_counter() + budget
        traces = [tracer.trace(contender)]
        while len(traces) < _MOST_TRACES and perf_counter() < deadline:
            traces.append(tracer.trace(contender))
        trace = sorted(traces, key=lambda each: each.seconds)[(len(traces) - 1) // 2]
        if not trace.ops and any(calls.role(call) == calls.LAUNCH for call in trace.calls):
            raise TracingError("The call launches work, but CUPTI delivered no record of it. It may use another GPU.")
        log = LineLog(work)
        followed = tracer.trace(contender, log)
        return log.label(trace, followed, tracer.began), [each.busy * each.repeats for each in traces]


def _stray_work(trace: Trace, device: Device) -> list[str]:
    return [
        f"Work ran on cuda:{index}, which was not waited for, so these times may miss some of it. Pass device=."
        for index in sorted({op.device for op in trace.ops} - {device.index})
    ]


def _ceilings(options: Options, *, copies: bool) -> dict[str, float]:
    """Only those that a rule will use, since each takes time to measure."""
    rates: dict[str, float] = {}
    with suppress(OutOfMemoryError):
        if copies:
            rates |= link_rates(options.device)
    kinds = ["memory", *(ARITHMETIC if options.flops else ())] if options.nbytes else []
    with suppress(CompileError, OutOfMemoryError):  # The timing has a note on it.
        rates |= {kind: rate for kind in kinds if (rate := ceiling(options.device, kind))}
    return rates


def _idle_load(device: Device) -> float:
    """The GPU's utilization once this process's own work has left NVML's average."""
    deadline = perf_counter() + _NVML_PERIOD
    while (load := nvml.utilization(device) or 0.0) > _QUIET and perf_counter() < deadline:
        sleep(0.05)
    return load if load > _QUIET else 0.0

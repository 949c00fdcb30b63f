"""From a run to an observation: the one path for a watched block, a command and a saved trace."""

import shlex
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpulab.cuda import context
from gpulab.cuda.activity import DOWNLOAD, UPLOAD
from gpulab.cuda.devices import Device, cpu, gpu_required, gpus
from gpulab.errors import CudaError, InputError, NoGpuError
from gpulab.explain.course import chart
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import PCIE_3, PCIE_4, Course, Observation
from gpulab.explain.observe import ceilings_for, library_by_kernels
from gpulab.inputs.secrets import Redactor
from gpulab.timing.units import format_count, format_seconds
from gpulab.trace import scopes
from gpulab.trace.chrome import TraceFile, read_file
from gpulab.trace.names import short_name
from gpulab.trace.once import Recording, launch_overhead, record_command
from gpulab.trace.run import Run

_MOST_OTHERS = 8


def explain_command(words: Sequence[str], *, must_trace: bool = False) -> Diagnosis:
    """Run a command once, unchanged, and say where its time went."""
    try:
        device, problem = gpus()[0], ""
    except NoGpuError as error:
        if must_trace or gpu_required():
            raise
        device, problem = cpu(), str(error)
    recording = record_command(words, traced=device.is_gpu)
    recording.problem = recording.problem or problem
    shown = [Path(word).name if word.startswith("/") else word for word in words]
    names = (Redactor().text(shlex.join(shown[:count])) for count in (len(shown), 3, 2))
    name = f"`{next((each for each in names if len(each) <= 60 and each.isprintable()), shown[0])}`"
    seen = observe_recording(recording, name, device, has_startup=True)
    assert seen.course
    course = replace(seen.course, status=-signal.SIGINT if recording.interrupted else recording.status)
    return Diagnosis(replace(seen, course=course, warnings=(*_outcome(recording), *seen.warnings)), options=())


def _outcome(recording: Recording) -> Iterator[str]:
    if recording.run and not recording.processes:
        yield "No traced process used CUDA. If docker, ssh, sudo or srun starts the program, run gpulab inside that."
    if recording.interrupted:
        yield "It was interrupted, so this is what ran until then."
    elif recording.status < 0:
        yield f"It ended with a signal ({signal.strsignal(-recording.status)}), so its last moments may be missing."
    elif recording.status:
        yield f"It failed with exit status {recording.status}, so this is what ran until then."


def observe_recording(
    recording: Recording,
    name: str,
    device: Device,
    *,
    has_startup: bool = False,
    flops: float | None = None,
    nbytes: float | None = None,
) -> Observation:
    """`flops` and `nbytes` are those of the whole run."""
    if (run := recording.run) is None:
        why = "The device is the CPU, so nothing was traced."
        why = f"There is no trace, so only the time is known. {recording.problem}" if recording.problem else why
        return _untraced(name, str(device), recording.seconds, why)
    per_launch = 0.0
    if len(run.ops):
        index = run.kinds[run.ops["kind"][len(run.ops) // 2]].device
        device = gpus()[index] if index < len(gpus()) else device
        with suppress(CudaError):
            per_launch = launch_overhead(device)
    seen = _observe(run, name, per_launch, has_startup=has_startup)
    assert seen.course and seen.trace
    flops, nbytes, rates = flops and flops / seen.course.steps, nbytes and nbytes / seen.course.steps, {}
    with suppress(CudaError), context.activate(device):
        rates = ceilings_for(device, seen.trace, flops, nbytes, copies=False)
    imported = [library for library in recording.told("libraries") if library != "pycuda" or has_startup]
    warnings = ["It ran a profiler of its own, which takes over CUPTI, so the trace may end there."]
    return replace(
        seen,
        device=str(device),
        model=device.name,
        sm_count=device.sm_count,
        capability=10 * device.capability[0] + device.capability[1],
        flops=flops,
        nbytes=nbytes,
        ceilings=rates,
        library=seen.library or (imported[0] if len(imported) == 1 else ""),
        graph_breaks=tuple(recording.told("graph_breaks")),
        course=replace(seen.course, others=tuple(_others(recording))),
        warnings=tuple(warnings * bool(recording.told("met_profiler"))),
        notes=(*seen.notes, *_limits(run, seen.course, per_launch)),
    )


def _observe(run: Run, name: str, per_launch: float, *, has_startup: bool) -> Observation:
    course, trace = chart(run, per_launch, has_startup=has_startup)
    wall = trace.seconds * trace.repeats if course.steps > 1 or trace.repeats <= 1 else course.steady
    return Observation(
        name=name,
        device=f"cuda:{trace.ops[0].device if trace.ops else 0}",
        wall=wall,
        first_call=course.startup + wall,
        returned=wall * min(run.returned / (run.seconds or 1), 1),
        mean=max(course.seconds - course.startup - course.ending, wall * (course.steps == 1)) / course.steps,
        gpu=trace.busy * trace.repeats,
        trace=trace,
        library=library_by_kernels(trace),
        course=course,
        peak_memory=run.peak_memory,
        autotuned=run.autotuned,
    )


def _untraced(name: str, device: str, seconds: float, why: str) -> Observation:
    seconds = max(seconds, 1e-9)
    course = Course(seconds=seconds, steady=seconds)
    times: dict[str, Any] = dict.fromkeys(("wall", "first_call", "returned"), seconds)
    return Observation(name=name, device=device, course=course, notes=(why,), **times)


def _others(recording: Recording) -> Iterator[str]:
    others = [(number, process) for number, process in recording.processes.items() if process.ticks][1:]
    for number, process in others[:_MOST_OTHERS]:
        kernels = ", ".join(f"`{short_name(name)}`" for name, _ in process.kernel_ticks.most_common(3)) or "copies"
        yield f"Process {number} kept a GPU busy for {format_seconds(process.ticks / 1e9)}, with {kernels}."
    if len(others) > _MOST_OTHERS:
        yield f"So did {len(others) - _MOST_OTHERS:,} more processes."


def _limits(run: Run, course: Course, per_launch: float) -> Iterator[str]:
    if course.overhead > 0.01 * course.steady:
        yield (
            f"Tracing slowed {'each step' if course.steps > 1 else 'it'} by an estimated "
            f"{format_seconds(course.overhead)}, which has been taken off these times."
        )
    if len(run.ops) and not per_launch:
        yield "What tracing adds to a launch could not be measured, so short launches may be faster than shown."
    if run.unkept:
        yield f"The steps are judged by the first {format_seconds(run.finished[-1])}. Later ones were only counted."


def explain_trace(path: str | Path) -> Diagnosis:
    """Say where the time goes in a trace that torch.profiler or gpulab has saved. It needs no GPU."""
    file, name = read_file(path), Path(path).name
    try:
        if "gpulab" in file.header:
            return Diagnosis(Observation.from_dict(file.header["gpulab"]), options=())
        card = _card(file)
    except (TypeError, KeyError, ValueError, AttributeError, IndexError, ZeroDivisionError) as error:
        raise InputError(f"{path} has a damaged header ({error!r}). Copy or export it again.") from None
    if not len(file.run.ops):
        why = "This trace holds no kernels or copies. Record it with `activities=[ProfilerActivity.CPU, "
        seen = _untraced(name, "the CPU", file.run.seconds, f"{why}ProfilerActivity.CUDA]`, on a machine with a GPU.")
        return Diagnosis(seen, options=())
    seen = _observe(file.run, name, 0.0, has_startup=False)
    assert seen.trace
    link = PCIE_4 if card["capability"] >= 80 else PCIE_3
    pinned = [op.nbytes / op.seconds for op in seen.trace.ops if op.is_bulk and op.seconds and not op.pageable]
    notes = list(_blind_spots(file, card))
    if not pinned and any(op.is_bulk for op in seen.trace.ops):
        notes.append(f"The trace holds no large pinned copy, so these are taken to reach {link / 1e9:.0f} GB/s.")
    return Diagnosis(
        replace(
            seen,
            device=card["model"] or seen.device,
            library=seen.library or "torch" * file.run.scopes.has(scopes.OPERATOR),
            ceilings=dict.fromkeys((UPLOAD, DOWNLOAD), max([link, *pinned])),
            notes=tuple(notes),
            **card,
        ),
        options=(),
    )


def _card(file: TraceFile) -> dict[str, Any]:
    used = file.run.kinds[0].device if file.run.kinds else 0
    cards = file.header.get("deviceProperties") or file.header.get("computeProperties") or [{}]
    card = next((each for each in cards if each.get("id") == used), cards[0])
    major, minor = (int(card.get(f"compute{part}", card.get(part.lower(), 0))) for part in ("Major", "Minor"))
    sm_count = int(card.get("numSms") or card.get("multi_processor_count") or file.sm_count)
    return {"model": str(card.get("name") or ""), "sm_count": sm_count, "capability": 10 * major + minor}


def _blind_spots(file: TraceFile, card: dict[str, Any]) -> Iterator[str]:
    run = file.run
    yield (
        "A saved trace cannot show throttling, other processes or this GPU's ceilings. Its times include the "
        "profiler's own overhead, which makes the host look slower than it is."
    )
    if not len(run.calls):
        yield "This trace has no CUDA calls, so it cannot show waits, allocations or late launches."
    missing = {
        "operators need `ProfilerActivity.CPU`": run.scopes.has(scopes.OPERATOR),
        "lines and layers need `with_stack=True`": run.scopes.has(scopes.FUNCTION, scopes.MODULE),
        "shapes need `record_shapes=True`": run.scopes.table["shapes"].any(),
        "peak memory needs `profile_memory=True`": run.peak_memory,
    }
    if lacking := [what for what, is_there in missing.items() if not is_there]:
        yield f"This trace cannot show everything. In torch.profiler, {'; '.join(lacking)}."
    if run.scopes.has(scopes.FUNCTION) and run.scopes.has(scopes.MODULE):
        yield "torch.profiler records functions, so each line here stands for the whole function that it names."
    if not card["capability"]:
        yield "This trace does not name its GPU, so it cannot show whether the tensor cores would help."
    if len(used := {kind.device for kind in run.kinds}) > 1:
        yield f"It ran on {format_count(len(used), 'GPU')}, which count as busy while any one of them is."

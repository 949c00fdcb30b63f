"""AlexNet under one stack: which stacks a device gets, and the job that checks and times each."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpulab.cuda.devices import Device
from gpulab.peers import alexnet
from gpulab.peers.alexnet import AUTOTUNED, CUDNN_OFF, FLOAT16, FLOAT32, HEURISTIC, ONEDNN, ONEDNN_OFF, TF32, Stack
from gpulab.peers.optional import plain_memory_errors
from gpulab.studies.generations.limits import step_flops
from gpulab.studies.jobs import WrongResultError
from gpulab.timing.measure import measure
from gpulab.timing.race import race
from gpulab.timing.timing import ClockName, Label, Timing

# The contenders. A CPU's step has a name of its own, since it shares neither a batch nor a library with a GPU's.
STEP, CPU_STEP, AGAIN = "PyTorch step", "PyTorch step on the CPU", "PyTorch step, again"
PASSES, LAYERS = "PyTorch passes", "PyTorch layers"
BASELINES = (Stack(HEURISTIC, FLOAT32), Stack(ONEDNN, FLOAT32))

_CHECKED_IMAGES = 4
_SCORE_LIMITS = {FLOAT32: 2e-4, TF32: 2e-2, FLOAT16: 2e-2}
# Rounding can switch a ReLU or a pool's winner, which moves a gradient far more than it moves a score.
_GRADIENT_LIMIT = 0.3
_WARM_UP = 2


def batch_size(device: Device) -> int:
    """The same at both sizes of the study, so that any two runs can be compared."""
    return 256 if device.is_gpu else 16


def stacks(device: Device, full: bool) -> list[Stack]:
    """The baseline, then one change at a time. A full run adds two changes at once, to see whether they interact."""
    if not device.is_gpu:
        return [Stack(ONEDNN, FLOAT32), Stack(ONEDNN_OFF, FLOAT32)]
    precisions = [TF32, FLOAT16] if device.capability >= (8, 0) else [FLOAT16]
    return [
        *(Stack(library, FLOAT32) for library in (HEURISTIC, CUDNN_OFF, AUTOTUNED)),
        *(Stack(HEURISTIC, precision) for precision in precisions),
        *([Stack(AUTOTUNED, FLOAT16)] if full else []),
    ]


def stack_of(timing: Timing) -> Stack:
    return Stack(str(timing.workload["library"]), str(timing.workload["precision"]))


def time_stack(stack: Stack, device: Device, full: bool, again: bool = False) -> Iterator[Timing | dict[str, str]]:
    """The libraries' versions, then the timings. With `again`, the step alone. It needs a process of its own."""
    yield alexnet.versions(device)
    batch = batch_size(device)
    labels: dict[str, Label] = {**stack._asdict(), "batch": batch}
    budget = (1.2 if full else 0.4) if device.is_gpu else (4.0 if full else 2.0)
    # A fast card can finish a step's kernels sooner than Python launches them, so wall time would measure the host.
    by: ClockName = "gpu" if device.is_gpu else "wall"
    with plain_memory_errors():
        trainer, errors = _checked_trainer(stack, device, batch)
        for _ in range(_WARM_UP):
            trainer.step()
        name = AGAIN if again else STEP if device.is_gpu else CPU_STEP
        step = measure(trainer.step, device=device, budget=budget, by=by, name=name, workload=labels)
        yield replace(step, flops=batch * step_flops(), metrics=errors, first_call=None)
        if again:
            return
        for part, timing in _time_parts(trainer.passes(), device, budget, by).items():
            yield replace(timing, contender=PASSES, workload=labels | {"pass": part})
        for (layer, part), timing in _time_parts(trainer.layer_passes(), device, budget, by).items():
            yield replace(timing, contender=LAYERS, workload=labels | {"layer": layer, "pass": part})


def _checked_trainer(stack: Stack, device: Device, batch: int) -> tuple[alexnet.Trainer, dict[str, float]]:
    trainer = alexnet.Trainer(batch)
    exact = trainer.exact_answers(_CHECKED_IMAGES)
    stack.apply()
    trainer.move(device, stack.precision)
    return trainer, require_accurate(trainer.answers(_CHECKED_IMAGES), exact, stack.precision)


def require_accurate(answers: list[Any], exact: list[Any], precision: str) -> dict[str, float]:
    """The relative errors of the scores and of the worst gradient. Raises if one is more than rounding gives."""
    scores, *gradients = (np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(answers, exact, strict=True))
    worst = np.max(gradients)
    if not (scores <= _SCORE_LIMITS[precision] and worst <= _GRADIENT_LIMIT):
        raise WrongResultError(
            f"its scores are off by {scores:.2g} and a gradient by {worst:.2g} against float64, so it was not timed"
        )
    return {"error": float(scores), "gradient error": float(worst)}


def _time_parts(works: Mapping[Any, alexnet.Work], device: Device, budget: float, by: ClockName) -> dict[Any, Timing]:
    """In interleaved rounds. The parts do different work, so there is no result to compare."""
    timings = race({str(key): work for key, work in works.items()}, device=device, budget=budget, by=by, check=False)
    return {key: timings.timings[str(key)] for key in works}

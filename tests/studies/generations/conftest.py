"""Made-up runs with planted effects. None of these figures is a measurement."""

import math
import random

import pytest

from gpulab.cuda.devices import Device
from gpulab.peers import alexnet
from gpulab.results.records import Record, save_record
from gpulab.studies.generations import builds, runs, study, training
from gpulab.studies.generations.processes import Result
from gpulab.timing.timing import Samples, Timing

CEILINGS = {"memory": 1e12, "float32": 2e13, "tf32": 1e14, "float16": 2e14}
SLOWER = {"cuDNN off": 4, "cuDNN autotuned": 0.8, "TF32": 0.625, "float16": 0.5, "Turing": 10, "Ampere": 2}
SLOWER |= {"oneDNN off": 3}


def timing(contender, seconds, device, **workload):
    rng = random.Random(f"{contender} {seconds} {workload}")
    seconds *= math.prod(SLOWER.get(label, 1) for label in workload.values())
    taken = tuple(seconds * math.exp(rng.gauss(0, 1e-4)) for _ in range(20))
    on_gpu = {"method": "trace", "by": "gpu"}
    return Timing(
        contender=contender,
        workload=workload,
        samples=Samples(taken, taken if device.is_gpu else ()),
        device=str(device),
        flops=1e11,
        metrics={"error": 1e-6},
        **(on_gpu if device.is_gpu else {}),
    )


def trained(stack, device, seconds=0.02, again=False):
    labels = {**stack._asdict(), "batch": training.batch_size(device)}
    if again:
        return [timing(training.AGAIN, seconds * 1.02, device, **labels)]
    found = [timing(training.STEP if device.is_gpu else training.CPU_STEP, seconds, device, **labels)]
    for part in ({"pass": "forward"}, {"pass": "backward"}):
        found.append(timing(training.PASSES, seconds / 2, device, **labels, **part))
        for number, layer in enumerate(alexnet.LAYERS, 10):
            found.append(timing(training.LAYERS, seconds / number / 2, device, **labels, **part, layer=layer.name))
    return found


def multiplied(build, device, seconds=1e-3):
    labels = [case.workload("builds") | {builds.BUILD: build} for case in builds.CASES]
    return [timing(builds.GEMM, seconds, device, **each) for each in labels]


@pytest.fixture
def card():
    return Device("Card C", 2**34, index=0, capability=(9, 0))


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """An empty folder in place of data/recorded."""
    monkeypatch.setattr("gpulab.results.records.data_path", lambda name: tmp_path / name)
    return tmp_path / "recorded"


@pytest.fixture
def save_run(card):
    """Writes the record of a full run on a card that is `speed` times as fast as the first."""

    def save(folder, gpu, speed=1.0, torch="2.0"):
        timings = [each for stack in training.stacks(card, True) for each in trained(stack, card, 0.02 / speed)]
        timings += trained(training.BASELINES[0], card, 0.02 / speed, again=True)
        timings += [each for build in builds.targets(card) for each in multiplied(build, card, 1e-3 / speed)]
        made = Record(
            study=runs.STUDY,
            environment={"gpu": gpu, "cpu": "Chip", "libraries": {"torch": torch}},
            timings=timings,
            tables={"ceilings": [CEILINGS]},
            factors=list(runs.FACTORS),
        )
        save_record(made, folder / "generations.json")
        return folder

    return save


@pytest.fixture
def pretend(monkeypatch):
    """Answers each job without running it. Gives a dict in which to plant errors, by a job's first argument."""
    errors = {}

    def answer(job, variables=None):
        if error := errors.get(str(job.args[0])):
            return Result([], error)
        if job.func is training.time_stack:
            return Result([{"torch": "2.0"}, *trained(*job.args[:2], **job.keywords)], None)
        if job.func is builds.time_build:
            assert variables == {"GPULAB_ARCH": builds.targets(job.args[1])[job.args[0]]}
            return Result(multiplied(*job.args), None)
        return Result([CEILINGS], None)

    monkeypatch.setattr(study, "in_own_process", answer)
    monkeypatch.setattr(study, "find_spec", lambda name: True)
    monkeypatch.setattr(study, "gpu_library", lambda name: True)
    return errors


@pytest.fixture
def on_card(card, pretend, monkeypatch):
    """A device that passes for a GPU, as far as the study's own process can tell."""
    monkeypatch.setattr("gpulab.results.recording.resolve", lambda name: card)
    monkeypatch.setattr("gpulab.results.environment.nvml.driver_version", lambda: "1.0")
    monkeypatch.setattr("gpulab.results.environment.nvml.clocks", lambda device: {})
    return card

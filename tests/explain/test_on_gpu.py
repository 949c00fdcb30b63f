"""`explain` on real programs. With GPULAB_SAVE_TRACES=DIR, what it saw is saved there for test_recorded.py."""

import gzip
import itertools
import json
import os
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import gpulab
from gpulab.cuda import cupti
from tests.spin import GpuSpin, busy_neighbour

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


def save(name, slow, fixed):
    if folder := os.environ.get("GPULAB_SAVE_TRACES"):
        content = json.dumps([each and each.observation.to_dict() for each in (slow, fixed)])
        Path(folder, f"{name}.json.gz").write_bytes(gzip.compress(content.encode(), mtime=0))


def test_the_planted_cause_ranks_first(program, check_twins, monkeypatch, request):
    library, name = program.split("-")
    if name.startswith("low_bandwidth"):  # Counters would name the cause behind it.
        monkeypatch.setenv("GPULAB_COUNTERS", "0")
    pytest.importorskip("numba.cuda" if library == "numba" else library)
    if library == "torch":
        request.getfixturevalue("torch")
    monkeypatch.syspath_prepend(Path(__file__).with_name("programs"))
    twins = import_module(f"with_{library}").PROGRAMS[name]()
    slow, fixed = (fn and gpulab.explain(fn, budget=0.04, **twins.options) for fn in (twins.slow, twins.fixed))
    save(program, slow, fixed)
    check_twins(program, slow, fixed)


def test_without_a_trace_the_timers_still_answer(monkeypatch):
    monkeypatch.setenv("GPULAB_TRACE", "0")
    diagnosis = gpulab.explain(GpuSpin(1e-3).launch, budget=0.03)
    assert diagnosis.gpu == pytest.approx(1e-3, rel=0.05)
    assert diagnosis.parts == {} and "There is no trace" in diagnosis.notes[0]
    assert "no_gpu_work" not in [each.cause for each in diagnosis.findings]


def test_an_exception_while_tracing_is_the_users_and_leaves_tracing_usable():
    launch = GpuSpin(1e-4).launch

    def fails_when_traced():
        launch()
        if cupti._attached.locked():
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        gpulab.explain(fails_when_traced, budget=0.02)
    assert gpulab.measure(launch, budget=0.02).method == "trace"


def test_a_tiny_job_should_stay_on_the_cpu():
    values = np.arange(16, dtype=np.float32)
    diagnosis = gpulab.explain(gpulab.to_device(values).get, cpu=values.copy, budget=0.03)
    assert diagnosis.cpu.verdict.startswith("Stay on the CPU.") and "The results agree." in diagnosis.verdict


def test_more_launches_than_a_trace_holds_are_estimated(monkeypatch):
    monkeypatch.setattr("gpulab.cuda.cupti.MOST_BUFFERS", 4)
    launch, count = GpuSpin(0).launch, 30_000

    def flood():
        for _ in range(count):
            launch()

    diagnosis = gpulab.explain(flood, budget=0.01)
    assert len(diagnosis.observation.trace.ops) < count / 2
    assert diagnosis.findings[0].cause == "tiny_launches"
    assert diagnosis.kernels[0].launches == pytest.approx(count, rel=0.05)
    assert sum(diagnosis.parts.values()) == pytest.approx(diagnosis.wall)


def test_a_busy_neighbour_is_found(check_twins):
    increment = gpulab.Kernel(Path(__file__).with_name("programs") / "kernels.cu", "increment")
    x = gpulab.to_device(np.zeros(2**24, np.float32))

    def work():
        for _ in range(240):
            increment(4096, 256, x, x.size)

    alone = gpulab.explain(work, budget=0.05)
    with busy_neighbour():
        diagnosis = gpulab.explain(work, budget=0.1)
    save("pycuda-shared_gpu", diagnosis, alone)
    check_twins("pycuda-shared_gpu", diagnosis, alone)


def test_waiting_for_a_loader_is_not_kernel_time(torch):
    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            time.sleep(0.06)
            return index

    launch, batches = GpuSpin(0.01).launch, iter(torch.utils.data.DataLoader(Slow(), num_workers=2))

    def step():
        next(batches)
        launch()

    diagnosis = gpulab.explain(step)
    assert diagnosis.wall == pytest.approx(0.03, rel=0.15), diagnosis
    assert diagnosis.parts["kernels"] <= diagnosis.gpu * (1 + 1e-9) < 0.011, diagnosis
    assert diagnosis.findings[0].cause == "host_bound" and "next(batches)" in diagnosis.findings[0].evidence, diagnosis


def test_a_copy_in_every_twentieth_step_is_found(torch):
    launch, x, steps = GpuSpin(1e-3).launch, torch.ones(2**25, device="cuda"), itertools.count(1)
    diagnosis = gpulab.explain(lambda: (launch(), next(steps) % 20 or x.cpu())[0])
    assert diagnosis.findings[0].cause in ("pageable_memory", "transfers") and "recur" in diagnosis.verdict, diagnosis
    assert diagnosis.copies[0].copies == pytest.approx(0.05) and diagnosis.parts["kernels"] < 1.1e-3, diagnosis


def test_every_wait_is_counted(torch):
    x = torch.ones(1000, device="cuda")
    diagnosis = gpulab.explain(lambda: x * sum(x[index].item() for index in range(1000)), budget=0.1)
    assert diagnosis.findings[0].cause == "hidden_syncs" and "1,000 times" in diagnosis.findings[0].evidence, diagnosis

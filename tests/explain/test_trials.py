"""`try_fixes`. The settings are stand-ins on the CPU, and the real ones on a GPU."""

import json
import random
import sys
import time
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import gpulab
from gpulab.cli import app
from gpulab.cuda.activity import Call, Op
from gpulab.errors import InputError
from gpulab.explain import settings
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import Observation
from gpulab.explain.settings import Setting
from gpulab.explain.trials import Trials
from gpulab.results.encoding import decode, encode
from gpulab.trace.trace import Trace


class Program:
    """Takes 8 ms, less what its settings save, and changes its weights."""

    def __init__(self):
        self.weights, self.saved, self.scale = np.ones(4), [0.0], [1.0]

    def __call__(self):
        time.sleep(0.008 - self.saved[0])
        self.weights += 1
        return self.weights * self.scale[0]

    def setting(self, name, saves=0.0, scales=1.0, precision="", fails=False):
        def wrap(work):
            def fixed():
                self.saved[0] += saves
                self.scale[0] *= scales
                try:
                    result = work()
                finally:
                    self.saved[0] -= saves
                    self.scale[0] /= scales
                if fails:
                    raise RuntimeError("no such kernel\nand a long story")
                return result

            return fixed

        return Setting(name, f"use({name!r})", wrap, precision)


def tried(program, found, monkeypatch):
    monkeypatch.setattr(sys.modules[Trials.__module__], "settings_for", lambda *_: found)
    monkeypatch.setattr("gpulab.timing.passes.DEFAULT_BUDGET", 0.1)
    return gpulab.explain(program, device="cpu", budget=0.02).try_fixes()


def test_winners_are_joined_and_losers_and_failures_are_shown_as_that(monkeypatch):
    program = Program()
    found = [
        program.setting("a", saves=0.003),
        program.setting("b", saves=0.003, scales=1.03125, precision="float16"),
        program.setting("slow", saves=-0.008),
        program.setting("wrong", saves=0.007, scales=2),
        program.setting("broken", fails=True),
    ]
    trials = tried(program, found, monkeypatch)
    assert trials.helped[0] == "together" and set(trials.helped) == {"together", "a", "b"}
    assert trials.lines["together"] == "use('a')\nuse('b')"
    assert trials.failed == {
        "wrong": "It changes the result, by a relative error of 1.",
        "broken": "It could not be applied: no such kernel",
    }
    assert "Slower than as written: slow (0." in trials.verdict and "Failed: wrong, broken." in trials.verdict
    assert trials.timings["b"].notes[:2] == ("It computes in float16.", "The result differs by 3.1e-02 (relative).")
    assert str(trials).endswith("To paste:\nuse('a')\nuse('b')")
    assert str(decode(encode(trials))) == str(trials)
    assert program.weights.tolist() == [2] * 4  # As `explain` left them, though one fix failed after changing them.


def test_a_fix_that_fails_only_when_repeated_leaves_the_others_raced(monkeypatch):
    program, calls = Program(), iter(range(2))
    late = Setting("late", "late()", lambda work: lambda: (next(calls), work())[1])
    trials = tried(program, [late, program.setting("a", saves=0.004)], monkeypatch)
    assert trials.failed == {"late": "It failed when it was repeated: StopIteration"} and trials.helped == ["a"]
    assert program.weights.tolist() == [2] * 4


@pytest.mark.parametrize(
    "draw", [lambda: np.random.random(500), lambda: np.array([random.random() for _ in range(500)])]
)
def test_a_random_result_is_still_checked(draw, monkeypatch):
    def dropout():
        return (draw() > 0.5) * 2.0

    fixes = {
        "same": lambda work: work,
        "other numbers": lambda work: lambda: (draw(), work())[1],
        "zeros": lambda work: lambda: 0 * work(),
        "shrunk": lambda work: lambda: work() / 10,
    }
    trials = tried(dropout, [Setting(name, "", wrap) for name, wrap in fixes.items()], monkeypatch)
    assert set(trials.failed) == {"zeros", "shrunk"}
    assert trials.timings["same"].notes[0] == "The result is the same."
    assert trials.timings["other numbers"].notes[0].startswith("The result was not checked beyond its size")


def test_a_compiler_is_not_raced_on_work_that_nothing_uses_and_an_unchecked_winner_says_so(monkeypatch):
    compiler, weights = Setting("compiler", "", lambda work: int, prunes=True), np.ones(4)
    assert (
        "Return the function's result." in tried(lambda: time.sleep(0.003), [compiler], monkeypatch).failed["compiler"]
    )

    def in_place():
        weights[:] += 1
        time.sleep(0.003)

    trials = tried(in_place, [compiler._replace(wrap=lambda work: lambda: None)], monkeypatch)
    assert trials.helped == ["compiler"] and "The result was not checked" in trials.verdict


def test_the_budget_that_a_hint_names_is_honoured(monkeypatch):
    monkeypatch.setattr(sys.modules[Trials.__module__], "settings_for", lambda *_: [])
    trials = gpulab.explain(Program(), device="cpu", budget=0.02).try_fixes(budget=0.03)
    assert len(trials.timings["as written"].counted) <= 4


@pytest.mark.parametrize("library", ["torch", "cupy", "jax"])
@pytest.mark.parametrize("capability", [70, 90])
def test_the_lines_to_paste_are_python_alone_and_together(library, capability, monkeypatch):
    torch = pytest.importorskip("torch")
    if library != "torch":
        monkeypatch.setitem(
            sys.modules,
            library,
            type("Library", (), {"__getattr__": lambda own, _: own, "__call__": lambda own: own})(),
        )
    model = torch.nn.Conv2d(1, 1, 1)
    trace = Trace(1, 1, (Op("kernel", "sgemm_conv", 0, 0.1),), (Call("cudaMalloc", 0, 0.1),))
    times = {"wall": 1, "first_call": 1, "returned": 1, "gpu": 0.1}
    seen = Observation(name="", device="", trace=trace, library=library, capability=capability, **times)
    lines = [each.lines for each in settings.settings_for(seen, lambda: model)]
    assert len(lines) >= 2
    for code in (*lines, "\n".join(lines)):
        compile(code, "pasted", "exec")


def test_trying_tf32_leaves_each_backend_following_the_global_setting():
    backends = pytest.importorskip("torch", "2.9").backends
    before = backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision
    with settings._tf32(sys.modules["torch"]):
        assert backends.cuda.matmul.fp32_precision == "tf32"
    assert (backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision) == before


@pytest.mark.parametrize("place", ["weights", "output", "list", "deque"])
def test_jit_leaves_no_tracer_where_a_step_stores_arrays(place, quick):
    jax = pytest.importorskip("jax")
    weights, output, log = {"w": jax.numpy.ones(8)}, None, deque(maxlen=3) if place == "deque" else []

    def step():
        nonlocal weights, output
        loss = weights["w"].sum()
        if place == "weights":
            weights = {"w": weights["w"] / 2}
        elif place == "output":
            output = loss
        else:
            log.append(loss)
        return loss

    diagnosis = gpulab.explain(step, budget=0.01)
    diagnosis.observation, before = replace(diagnosis.observation, library="jax"), weights["w"].tolist()
    assert "It stores arrays outside itself." in diagnosis.try_fixes().failed["jax.jit"]
    assert weights["w"].tolist() == before
    assert not any(isinstance(each, jax.core.Tracer) for each in (output, *log))


def test_where_nothing_applies_it_says_so(monkeypatch):
    assert tried(Program(), [], monkeypatch).verdict == "No fix that needs no edit applies to this code."


def test_a_diagnosis_without_its_callable_cannot_try_fixes():
    with pytest.raises(InputError, match=r"gpulab\.explain\(fn\)"):
        Diagnosis(gpulab.explain(int, device="cpu", budget=0.01).observation).try_fixes()


def test_the_command_line_tries_fixes_on_a_function_only(tmp_path):
    (tmp_path / "mine.py").write_text("def f():\n    return sum(range(1000))\n")
    words = ["explain", "--try-fixes", "--device", "cpu", "--budget", "0.01", f"{tmp_path}/mine.py:f"]
    assert "as written" in json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["fixes"]["seconds"]
    assert "as written" in CliRunner().invoke(app, words).stdout
    assert "--try-fixes applies only to" in str(CliRunner().invoke(app, [*words[:2], "--", "true"]).exception)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("gpulab.timing.passes.DEFAULT_BUDGET", 0.05)
    monkeypatch.setattr("gpulab.timing.passes._WHILE_THROTTLED", 0.1)


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu", "quick")
def test_a_training_step_keeps_its_weights_optimizer_and_settings(torch):
    nn = torch.nn
    layers = [nn.Conv2d(16, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.Flatten(), nn.Linear(64 * 28 * 28, 4096)]
    model, x = nn.Sequential(*layers).cuda(), torch.rand(512, 16, 32, 32, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

    def step():
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def state():
        tensors = [*model.parameters(), *(each["momentum_buffer"] for each in optimizer.state.values())]
        flags = torch.backends.cudnn.benchmark, torch.get_float32_matmul_precision(), model._compiled_call_impl
        return [each.double().sum().item() for each in tensors], flags, len(model[0]._forward_pre_hooks)

    diagnosis = gpulab.explain(step, budget=0.05)
    before, trials = state(), diagnosis.try_fixes()
    print(trials)
    assert state() == before
    assert {"torch.compile", "autocast", "channels last", "cuDNN's autotuner", "no cuDNN"} <= set(trials.lines)
    assert "autocast" in trials.helped and "It computes in bfloat16." in trials.timings["autocast"].notes


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu", "quick")
def test_the_autotuner_chooses_afresh_for_a_shape_that_has_already_run(torch):
    w, x = torch.rand(1, 1, 45, 45, device="cuda"), torch.rand(4, 1, 600, 600, device="cuda")
    trials = gpulab.explain(lambda: torch.conv2d(x, w), budget=0.05).try_fixes()
    print(trials)
    assert "cuDNN's autotuner" in trials.helped


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu", "quick")
@pytest.mark.parametrize(
    ("library", "fix"), [("torch", "CUDA graph"), ("cupy", "CUDA graph"), ("jax.numpy", "jax.jit")]
)
def test_a_loop_of_tiny_launches_is_cured(library, fix):
    xp = pytest.importorskip(library)
    x = xp.ones(1000, device="cuda") if library == "torch" else xp.ones(1000)

    def loop():
        y = x
        for _ in range(40):
            y = xp.cos(y)
        return y

    trials = gpulab.explain(loop, budget=0.05).try_fixes()
    print(trials)
    assert fix in trials.helped


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu", "quick")
def test_cupys_products_are_tried_in_tf32():
    cupy = pytest.importorskip("cupy")
    a = cupy.random.default_rng(0).random((4096, 4096), dtype=cupy.float32)
    before, trials = (a @ a).get(), gpulab.explain(lambda: a @ a, budget=0.05).try_fixes()
    print(trials)
    assert "TF32" in trials.helped and ((a @ a).get() == before).all()

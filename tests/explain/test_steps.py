"""Finding the step of made-up runs, and allowing for the tracer's overhead."""

import gzip
import json
import random
from dataclasses import replace

import numpy as np
import pytest

from gpulab.cuda.activity import Op
from gpulab.explain.course import chart
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import Observation
from gpulab.explain.runs import _observe
from gpulab.trace import scopes
from gpulab.trace.run import CALLS, OPS, Run
from tools.reports import FOLDER

US = 1e-6


class Program:
    """A host, and a GPU with one queue. Arguments are microseconds."""

    def __init__(self, launch=5):
        self.host, self.gpu, self.cost, self.ops, self.calls, self.kinds = 0.0, 0.0, launch, [], [], {}
        self.scopes = scopes.Scopes()

    def python(self, length):
        self.host += length * US

    def launch(self, *names, length=200, blocks=1000, layer=""):
        """Several names are one graph."""
        self.calls.append((self.host, self.host + self.cost * US, len(self.calls) + 1, 1, 0))
        if layer:
            self.scopes.add(scopes.MODULE, layer, 1, *self.calls[-1][:2])
        self.python(self.cost)
        for name in names:
            kind = self.kinds.setdefault(Op("kernel", name, 0, 0, blocks=blocks, threads=256), len(self.kinds))
            start = max(self.host, self.gpu)
            self.gpu = start + length * US
            self.ops.append((start, self.gpu, len(self.calls), kind))

    def each(self, names, **details):
        for name in names:
            self.launch(name, **details)

    def wait(self):
        self.calls.append((self.host, max(self.host, self.gpu) + US, len(self.calls) + 1, 1, 1))
        self.host = self.calls[-1][1]

    def run(self):
        ops, calls, names = np.array(self.ops, OPS), np.array(self.calls, CALLS), ["cuLaunchKernel", "cuCtxSynchronize"]
        return Run(self.host, self.host, ops, list(self.kinds), calls, names, self.scopes)

    def chart(self, overhead=0.0):
        return chart(self.run(), overhead * US, has_startup=False)


def one_kernel(p, step):
    p.launch("a")


def layers_forward_and_back(p, step):
    p.each("e" + "abc" * 12 + "l" + "xyz" * 12 + "o" * (3 if step else 40))


def all_repeated(p, step):
    p.each("aabb")


def one_name_in_three_sizes(p, step):
    for blocks in (100, 200, 300):
        p.launch("gemm", blocks=blocks)


def ever_new_sizes(p, step):
    p.each("abcab", blocks=100 + step, length=100 + 7 * (step % 5))


def a_graph(p, step):
    p.launch(*"aaaaaaaabc")


def tiny_launches_and_a_read(p, step):
    p.each("ab" * 100 + "s", length=2)
    p.wait()


def like_kernels_and_a_wait(p, step):
    p.each("a" * 10)
    p.wait()


def named_layers(p, step):
    for layer in range(24):
        p.each("abcdef", layer=f"Net.{layer}")
    p.launch("head")


def nothing_but_named_layers(p, step):
    for layer in range(6):
        p.each("ab", layer=f"Net.{layer}")


def evaluating_now_and_then(p, step):
    p.each("abcxyzo" + "abc" * 4 * (step % 10 == 9))


def now_longer_now_shorter(p, step):
    p.each("s" + "ab" * 20 + "c" * (step * 7 % 3))


@pytest.mark.parametrize("count", [7, 40])
@pytest.mark.parametrize("setup", ["", "fafbf" + "i" * 30])
@pytest.mark.parametrize(
    "step",
    [
        layers_forward_and_back,
        one_name_in_three_sizes,
        ever_new_sizes,
        a_graph,
        tiny_launches_and_a_read,
        like_kernels_and_a_wait,
        named_layers,
        nothing_but_named_layers,
        evaluating_now_and_then,
        now_longer_now_shorter,
        all_repeated,
        one_kernel,
    ],
)
def test_the_steps_are_counted(step, setup, count):
    program = Program()
    program.each(setup, length=3, blocks=7)
    program.python(10**6)
    for number in range(count):
        step(program, number)
    course, trace = program.chart()
    assert course.steps == count
    assert course.startup == pytest.approx(1, rel=0.03)
    assert trace.seconds * trace.repeats == pytest.approx((max(program.gpu, program.host) - 1) / count, rel=0.15)


class Model:
    """Batches of one size or of ever new ones, through layers that have names only if the program is followed."""

    def __init__(self, pick, followed):
        self.program, self.followed, self.layers = Program(), followed, pick([1, 2, 6])
        self.length, self.sizes = pick([4, 300]), pick([[100], [100], range(100, 180, 2)])
        self.program.each("if" * pick([0, 20]), length=3, blocks=7)

    def run(self, names, blocks, layer=""):
        self.program.each(names, length=self.length, blocks=blocks, layer=layer * self.followed)

    def forward(self, batch, attention="a"):
        self.run("e", batch, "Net.embed")
        for layer in range(self.layers):
            self.run(f"ng{attention}gngag", batch, f"Net.{layer}")
        self.run("ngl", batch + 1, "Net.head")

    def backward(self, batch):
        self.run("LGGN", batch + 1, "Net.head")
        for layer in reversed(range(self.layers)):
            self.run("GGAGGNGGAGGN", batch, f"Net.{layer}")

    def update(self, is_first):
        began = self.program.host
        self.run("f" * 9 * is_first + "opq", 500)
        if self.followed and began < 0.01:
            self.program.scopes.add(scopes.ANNOTATION, "Optimizer.step#Adam.step", 1, began, self.program.host)

    def read(self):
        self.run("r", 1)
        self.program.wait()


@pytest.mark.parametrize("followed", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_the_step_of_training_is_neither_a_layer_nor_an_epoch_nor_an_evaluation(seed, followed):
    """Only the optimizer tells a step from its micro-batches, or from an evaluation that outweighs it."""
    pick = random.Random(seed).choice
    model, epochs, batches, logs = Model(pick, followed), pick([1, 2, 4]), pick([10, 20]), pick([1, 5, 99])
    parts, every, tests = (
        pick([1, 2, 4] if followed else [1]),
        pick([5, batches]),
        pick([0, 1, 20] if followed else [1]),
    )
    for step in range(1, epochs * batches + 1):
        batch = pick(model.sizes) if step % batches else pick([50, 100])
        for part in range(parts):
            model.forward(batch)
            model.backward(batch)
            model.run("+++" * bool(part), 9)
        model.update(step == 1)
        if step % logs == 0:
            model.read()
        for _ in range(tests * (step % every == 0)):
            model.forward(100)
            model.read()
    assert model.program.chart()[0].steps == epochs * batches


@pytest.mark.parametrize("parameters", [1, 6, 40, 150])
@pytest.mark.parametrize("later", ["mmp", "mpp"])
def test_a_first_step_that_only_copies_its_momentum_counts(parameters, later):
    model = Model(lambda choices: choices[0], followed=True)
    for step in range(20):
        model.forward(100)
        model.backward(100)
        began = model.program.host
        for parameter in range(parameters):
            model.run(later if step else "cp", 500 + parameter % 3)
        if step < 3:
            model.program.scopes.add(scopes.ANNOTATION, "Optimizer.step#SGD.step", 1, began, model.program.host)
    assert model.program.chart()[0].steps == 20


@pytest.mark.parametrize("seed", range(10))
def test_the_step_of_generating_text_is_a_token(seed):
    pick = random.Random(seed).choice
    model, prompts, tokens = Model(pick, followed=pick([True, False])), pick([1, 3, 5]), pick([10, 40])
    for _ in range(prompts):
        model.forward(5000, attention="P")
        model.read()
        for _ in range(tokens):
            model.forward(1)
            model.read()
    assert prompts * tokens <= model.program.chart()[0].steps <= prompts * (tokens + 1)


@pytest.mark.parametrize("side", ["slow", "fixed"])
@pytest.mark.parametrize("name", ["resnet_with_channels_first", "recurrence_in_python", "volumes_of_few_channels"])
def test_a_real_models_kernels_alone_give_its_steps(name, side):
    trace = Observation.from_dict(json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))[side]).trace
    program = Program()
    for op in trace.ops * 7:
        program.launch(op.name, length=op.seconds / US, blocks=op.blocks)
    assert program.chart()[0].steps == 7 * trace.steps


def test_a_short_loop_beside_the_main_work_is_no_step():
    program = Program()
    program.each("a" * 100, length=2)
    program.launch("main", length=50_000)
    course, trace = program.chart()
    assert course.steps == 1 and len(trace.ops) == 101


def test_the_layers_of_one_pass_are_no_steps():
    program = Program()
    named_layers(program, 0)
    assert program.chart()[0].steps == 1


def test_neither_an_autotuners_trials_nor_an_operators_own_loop_are_steps():
    program = Program()
    program.each("fa" * 200)
    program.wait()
    program.scopes.add(scopes.COMPILING, "benchmark_all_configs (dynamo_timed)", 1, 0, program.host)
    for _ in range(8):
        began = program.host
        program.each("abcdef" * 10 + "z")
        program.scopes.add(scopes.OPERATOR, "aten::linalg_eig", 1, began, program.host)
    assert program.chart()[0].steps == 8


def test_two_things_that_recur_are_reported_apart():
    program = Program()
    for step in range(1, 401):
        program.each("abcde")
        program.wait()
        program.python(3000 * (step % 10 == 3))
        if step % 100 == 50:
            program.launch("checkpoint", length=80_000)
    program.python(10**6)
    course, trace = program.chart()
    assert [(each.every, each.what) for each in course.recurring] == [(100, "checkpoint"), (10, "the host")]
    assert [each.seconds for each in course.recurring] == pytest.approx([0.08, 0.003], rel=0.01)
    assert (course.steps, course.steady, course.ending) == pytest.approx((400, 1e-3, 1), rel=0.01)
    assert trace.seconds * trace.repeats == pytest.approx(2.1e-3, rel=0.01)


@pytest.mark.parametrize("parts", [2, 3, 4, 8, 32])
def test_micro_batches_without_a_known_optimizer_lose_none_of_the_updates_time(parts):
    program = Program()
    for _ in range(30):
        program.each("abcdefxyzw" * parts)
        program.launch("update", length=1000 * parts)
    course, trace = program.chart()
    assert course.steps * trace.seconds * trace.repeats == pytest.approx(program.gpu, rel=0.02)
    assert [(each.every, each.what) for each in course.recurring] == [(parts, "update")]


@pytest.mark.parametrize(("kernel", "expected"), [(1, 500), (6, 600), (50, 5000)])
def test_overhead_is_taken_off_only_where_the_gpu_waited_for_it(kernel, expected):
    program = Program(launch=7)
    for _ in range(20):
        program.each("s" + "a" * 99, length=kernel)
        program.wait()
    course, trace = program.chart(overhead=2)
    assert course.steady == pytest.approx(expected * US, rel=0.03)
    assert trace.busy * trace.repeats == pytest.approx(100 * kernel * US)


@pytest.mark.parametrize("seed", range(3))
def test_any_run_gives_a_diagnosis_whose_parts_add_up(seed):
    pick = random.Random(seed).choice
    for _ in range(100):
        program, body = Program(launch=pick([0, 5])), [pick("abc") for _ in range(pick([0, 1, 2, 7]))]
        for _ in range(pick([0, 1, 2, 3, 4, 9, 30])):
            program.python(pick([0, 0, 0, 10, 30_000]))
            program.each(body + [pick("cd")] * pick([0, 0, 0, 1, 9]), length=pick([0, 2, 500]), layer=pick(["", "Net"]))
            if pick([False, True]):
                program.wait()
        run = program.run()
        run.costs = pick([None, np.zeros((0, 2)), np.array([[0.0, 1e-4], [program.host / 3, 1e-2]])])
        run.calls = run.calls[: pick([None, None, 0, 3])]
        diagnosis = Diagnosis(_observe(run, "it", pick([0, 2 * US]), has_startup=pick([False, True])))
        assert sum(diagnosis.parts.values()) == pytest.approx(diagnosis.wall)
        assert "takes" in repr(diagnosis) and json.dumps(diagnosis.to_dict(), allow_nan=False)


@pytest.mark.parametrize("waits", [False, True])
def test_a_block_that_returns_before_the_gpu_has_finished_is_told_so(waits):
    program = Program()
    program.launch("a", length=50_000)
    if waits:
        program.wait()
    seen = replace(_observe(program.run(), "The block", 0.0, has_startup=False), library="jax")
    assert any("does not wait for JAX" in note for note in Diagnosis(seen).notes) != waits


@pytest.mark.parametrize(("calls", "launches", "whose"), [(1, 60, "x.cpu()"), (60, 1, "a larger batch")])
def test_a_loop_is_a_librarys_only_if_one_call_of_the_operator_holds_it(calls, launches, whose):
    program = Program(launch=20)
    program.launch("first", length=2)
    for _ in range(calls):
        began = program.host
        for number in range(launches):
            program.launch(f"k{number}-{began}", length=2)
        program.scopes.add(scopes.OPERATOR, "aten::conv2d", 1, began, program.host)
    program.scopes.add(scopes.LINE, "train.py:3: model(x)", 1, 0, program.host)
    seen = replace(_observe(program.run(), "The block", 0.0, has_startup=False), library="torch")
    assert whose in next(each.fix for each in Diagnosis(seen).findings if each.cause == "tiny_launches")

"""Every call finds the data as the first did, and the data ends as one call leaves it."""

import array
import copy
import sys
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpulab
from gpulab.errors import InputError
from gpulab.timing.restore import checkpoint

QUICK = {"device": "cpu", "budget": 0.005}
measure, race = partial(gpulab.measure, **QUICK), partial(gpulab.race, **QUICK)
GLOBAL = np.zeros(3)


def bump(x):
    x += 1


def bump_global():
    bump(GLOBAL)


@dataclass(slots=True)
class Slotted:
    x: object

    def step(self):
        self.x += 1


class UsesAGlobal:
    def __call__(self):
        self.inner()

    def inner(self):
        [bump_global() for _ in "a"]


def through_module(x):
    module = ModuleType("config")
    module.weights = x
    return lambda: bump(module.weights)


ROUTES = {
    "closure": lambda x: lambda: bump(x),
    "partial": lambda x: partial(bump, x),
    "keyword": lambda x: partial(bump, x=x),
    "default": lambda x: lambda x=x: bump(x),
    "slots": lambda x: Slotted(x).step,
    "built-in method": lambda x: partial(x.__iadd__, 1),
    "nest": lambda x: partial(lambda nest: bump(nest["a"][0][1]), {"a": [(0, x)]}),
    "view": lambda x: partial(bump, x[::-1]),
    "module": through_module,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("timer", [gpulab.measure, gpulab.explain])
def test_an_array_is_found_however_it_is_reached(route, timer):
    x = np.zeros(5)
    result = timer(ROUTES[route](x), **QUICK)
    assert x.tolist() == [1] * 5 and "put back" not in result.verdict


@pytest.mark.parametrize("work", [bump_global, UsesAGlobal()])
def test_globals_are_found_through_helpers_and_methods(work):
    GLOBAL[:] = 0
    measure(work)
    assert GLOBAL.tolist() == [1] * 3


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.sampled_from(["b1", "i2", "f2", "c16", "U3", "M8[s]"]), st.sampled_from([1, 2, -1, -3]), st.booleans())
def test_every_call_sorts_the_same_keys(dtype, step, transposed):
    base = np.random.default_rng(0).integers(0, 2 if dtype == "b1" else 99, (9, 7)).astype(dtype)
    keys = (base.T if transposed else base)[::step]
    first, found = keys.tobytes(), set()
    expected = np.sort(keys)
    measure(lambda: (found.add(keys.tobytes()), keys.sort()))
    assert found == {first} and np.array_equal(keys, expected)


@pytest.mark.parametrize("make", [list, bytearray, partial(array.array, "i")])
def test_pythons_own_arrays_are_put_back(make):
    keys, found = make(range(100)), set()
    measure(lambda: (found.add(keys[0]), keys.reverse()))
    assert found == {0} and keys[0] == 99


def test_a_name_that_is_bound_to_new_arrays_gets_the_old_ones_back():
    state, found = {"params": {"w": [np.zeros(2)]}}, set()

    def step():
        found.add(state["params"]["w"][0][0])
        state["params"] = {"w": [state["params"]["w"][0] + 1]}

    measure(step)
    assert found == {0} and state["params"]["w"][0][0] == 1


def test_what_the_first_call_builds_is_not_built_again():
    table, built = None, []

    def work():
        nonlocal table
        if table is None:
            built.append(1)
            table = np.arange(9)
        return table.sum()

    assert measure(work).unrestored == () and built == [1]


def test_what_only_later_calls_change_is_put_back_at_the_end():
    x, calls = np.zeros(3), iter(range(10**9))
    measure(lambda: next(calls) % 4 == 3 and bump(x))
    assert not x.any()


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_leaves_what_one_call_leaves(error):
    x, calls = np.zeros(3), iter(range(9))

    def work():
        bump(x)
        if next(calls) == 1:
            bump(x)
            raise error

    with pytest.raises(error):
        measure(work)
    assert x.tolist() == [1] * 3


def test_restoring_can_be_turned_off():
    x = np.zeros(1)
    calls = len(measure(partial(bump, x), restore=False).samples.wall)
    assert x[0] > calls
    with pytest.raises(InputError, match="restore is"):
        measure(int, restore=print)


def test_setup_still_decides_what_a_call_finds():
    x, found, values = np.zeros(1), [], iter(range(10**9))
    measure(lambda: (found.append(x[0]), bump(x)), setup=lambda: x.fill(10 * next(values)))
    assert found[:3] == [0, 10, 20]


def test_contenders_that_change_one_input_each_get_it_unchanged():
    x = np.ones(50)
    race({"add": lambda: np.add(x, x, out=x), "multiply": lambda: np.multiply(x, 2, out=x)})
    assert x.tolist() == [2] * 50
    diagnosis = gpulab.explain(lambda: np.add(x, x, out=x), cpu=lambda: 2 * x, **QUICK)
    assert "The results agree." in diagnosis.verdict and x.tolist() == [4] * 50


def test_counters_and_logs_go_on_and_the_verdict_names_them():
    count, log = 0, []

    def work():
        nonlocal count
        count += 1
        log.append(count)

    for result in (measure(work), race({"a": work, "b": int}), gpulab.explain(work, **QUICK)):
        assert "Changes to count, log could not be put back" in result.verdict
    assert log == list(range(1, count + 1))
    swept = gpulab.sweep(lambda size: {"a": work if size == 2 else int, "b": int}, [1, 2], **QUICK)
    assert "At size 2: Changes to count, log" in swept.verdict and "At size 2: a: Nothing is returned" in str(swept)


def test_a_table_is_put_back_or_named():
    table = pd.DataFrame({"a": [3.0, 1.0, 2.0]})

    def add():
        table.iloc[0, 0] += 1

    assert measure(add).unrestored == () and table["a"].tolist() == [4, 1, 2]
    assert measure(lambda: table.sort_values("a", inplace=True)).unrestored == ("table",)


def test_an_array_too_large_to_copy_is_named_and_still_ends_as_one_call_leaves_it(monkeypatch):
    monkeypatch.setattr(checkpoint, "SOME_UP_TO", 100)
    large, small, read = np.zeros(1000), np.zeros(3), np.ones(1000)
    timing = measure(lambda: (bump(large[-1:]), bump(small), read.sum()))
    assert timing.unrestored == ("large",) and (large.sum(), small.sum()) == (1, 3)


@pytest.fixture
def training():
    """Makes a model, its optimizer and its training step, the same each time."""
    torch = pytest.importorskip("torch")

    def make():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1))
        optimizer = torch.optim.AdamW(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=6)
        x, losses = torch.randn(16, 4), set()

        def step():
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.add(loss.item())

        def state():
            grads = [each.grad for each in model.parameters()]
            kept = [model.state_dict(), optimizer.state_dict()["state"], grads]
            return copy.deepcopy([*kept, schedule.last_epoch, optimizer.param_groups[0]["lr"]])

        return step, state, losses

    return make


@pytest.mark.parametrize("steps_before", [0, 2])
def test_explaining_a_training_step_takes_one_step(training, steps_before):
    (step, state, losses), (twin, expected, _) = training(), training()
    for _ in range(steps_before):
        step(), twin()
    diagnosis = gpulab.explain(step, device="cpu", budget=0.05)
    twin()
    sys.modules["torch"].testing.assert_close(state(), expected(), rtol=0, atol=0)
    assert len(losses) == steps_before + 1 and "put back" not in diagnosis.verdict
    step(), twin()
    sys.modules["torch"].testing.assert_close(state(), expected(), rtol=0, atol=0)


def test_tensors_that_are_given_new_data_or_gradients_are_put_back():
    torch = pytest.importorskip("torch")
    w, half = torch.ones(3, requires_grad=True), torch.zeros(3, dtype=torch.bfloat16)

    def step():
        (w * w).sum().backward()
        w.data = w.data - 0.25 * w.grad
        half.add_(1)

    assert measure(step).unrestored == ()
    assert (w.tolist(), w.grad.tolist(), half.tolist()) == ([0.5] * 3, [2] * 3, [1] * 3)


def test_tensors_without_memory_of_their_own_are_left_alone_or_named():
    torch = pytest.importorskip("torch")
    sparse, meta, freed = torch.eye(3).to_sparse(), torch.ones(3, device="meta"), torch.ones(99)
    timing = measure(lambda: (sparse.mul_(2), meta.shape, freed.untyped_storage().resize_(0)))
    assert set(timing.unrestored) == {"sparse", "freed"}

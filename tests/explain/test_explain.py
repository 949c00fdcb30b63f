"""`explain` and the magics, as far as they go without a GPU."""

import re
import sys
import time
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from IPython.core.error import UsageError

import gpulab
from gpulab.errors import InputError
from gpulab.explain.fixes import CAUSES
from gpulab.explain.flags import only_options, with_flags
from gpulab.explain.observe import library_of, others_load

explain = partial(gpulab.explain, device="cpu", budget=0.01)
QUICK = "--device cpu --budget 0.01"


def test_on_the_cpu_it_gives_what_timers_can():
    delays = [0.1]
    diagnosis = explain(lambda: time.sleep(delays.pop() if delays else 0.001))
    assert [each.cause for each in diagnosis.findings] == ["first_call"]
    assert diagnosis.parts == {} and "nothing was traced" in diagnosis.notes[0]


def test_the_cpu_version_must_agree():
    x = np.arange(10.0)
    assert "The results agree." in explain(lambda: x + x, cpu=lambda: 2 * x).verdict
    with pytest.raises(InputError, match="disagree"):
        explain(lambda: x + x, cpu=lambda: 3 * x)
    assert "not compared" in explain(lambda: x + x, cpu=lambda: 3 * x, check=False).verdict
    assert "not compared" in explain(lambda: None, cpu=lambda: x).verdict


@pytest.mark.parametrize("options", [{"fn": 3}, {"fn": int, "cpu": 3}, {"fn": int, "nbytes": -1}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(InputError):
        explain(**options)


def test_the_library_is_found_through_closures_methods_and_partials(monkeypatch):
    for name in ("torch", "jax", "cupy", "numba"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    cupy, array = ModuleType("cupy"), type("GPUArray", (), {"__module__": "pycuda.gpuarray"})()
    holder = type("Holder", (), {"run": lambda self: None})()
    holder.data = [array]
    ours = type("Example", (), {"__module__": "gpulab.peers.example", "run": lambda self: None})()
    ours.data = array
    works = [lambda: cupy, holder.run, partial(print, array), ours.run, int]
    assert [library_of(work, None) for work in works] == ["cupy", "pycuda", "pycuda", "pycuda", ""]


@pytest.mark.parametrize(("listed", "load"), [(0, 0.8), (1, 0), (3, 0.8)])
def test_a_gpu_counts_as_idle_unasked_only_if_this_process_alone_is_listed(listed, load, monkeypatch):
    monkeypatch.setattr("gpulab.cuda.nvml.processes", lambda _: dict.fromkeys(range(listed)))
    monkeypatch.setattr("gpulab.cuda.nvml.utilization", lambda _: 0.8)
    monkeypatch.setattr(sys.modules[others_load.__module__], "_NVML_PERIOD", 0.01)
    assert others_load(None) == load


def test_the_line_magic_returns_a_diagnosis(shell):
    shell.run_cell(f"x = 4\nd = %gpulab {QUICK} --cpu 'x * 2' len({{x}}) * 8").raise_error()
    assert "The results agree." in shell.user_ns["d"].verdict


def test_the_cell_magic_runs_in_the_notebooks_namespace(shell):
    diagnosis = shell.run_cell_magic("gpulab", f'--repeat {QUICK} --setup "n = 1" --nbytes=2**10', "n += 1\nm = n * 3")
    assert shell.user_ns["m"] == 6 and diagnosis.observation.nbytes == 1024


def test_a_cell_runs_once_unless_it_is_to_be_repeated(shell, capsys):
    shell.run_cell("x = 0")
    diagnosis = shell.run_cell_magic("gpulab", QUICK, "x += 1\nprint(x)")
    assert (shell.user_ns["x"], capsys.readouterr().out, diagnosis.steps) == (1, "1\n", 1)
    assert "--budget has no effect without --repeat." in diagnosis.notes
    diagnosis = shell.run_cell_magic("gpulab", f"--repeat --no-restore {QUICK}", "x += 1")
    assert shell.user_ns["x"] > 5 and "restore that in --setup." in diagnosis.notes[-1]


def test_hints_become_flags_and_quoted_code_stays():
    hint = "Pass `flops=`, a larger budget=, cache='cold' or check=False. See `f(device=d, check=False)`."
    expected = "Pass `--flops`, a larger --budget, --cache cold or --no-check. See `f(device=d, check=False)`."
    assert with_flags(hint) == expected


def test_a_hint_is_dropped_where_its_option_does_not_exist():
    text = "It took 1.5 s. Pass calls=. See `a. b(budget=1)`. A larger budget= helps. So does `flops=`."
    assert only_options(text, {"budget"}) == "It took 1.5 s. See `a. b(budget=1)`. A larger budget= helps."
    assert only_options(text, {"budget", "calls", "flops"}) == text
    notes = gpulab.explain(int, device="cpu", budget=0.01).notes
    assert "The timer's own cost matters at this scale." in notes


def test_a_cell_shows_its_value_as_it_would_without_the_magic(shell, capsys):
    for cell in ("6 * 7", "6 * 9;"):
        shell.run_cell_magic("gpulab", "--device cpu", cell)
    assert capsys.readouterr().out == "42\n"


def test_an_interrupted_cell_still_shows_its_diagnosis(shell, capsys):
    with pytest.raises(KeyboardInterrupt):
        shell.run_cell_magic("gpulab", "--device cpu", "raise KeyboardInterrupt")
    assert capsys.readouterr().out.startswith("The cell takes ")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "no code"),
        ("--gpu 1 f()", "no option --gpu"),
        ("--cpu", "needs a value"),
        ("--device tpu 1", "Unknown"),
        ("await f()", "watch"),
    ],
)
def test_a_wrong_use_of_the_magic_is_explained(shell, line, words):
    with pytest.raises(UsageError, match=words):
        shell.run_line_magic("gpulab", line)


def test_an_exception_in_a_cell_is_the_users_own(shell):
    with pytest.raises(ZeroDivisionError) as caught:
        shell.run_cell_magic("gpulab", QUICK, "x = 1\nx / 0")
    assert caught.traceback[-1].lineno + 1 == 2


def test_the_manuals_example_runs_and_every_cause_is_documented():
    docs, names = Path(__file__).parents[2] / "docs", {}
    exec(re.search(r"```python\n(.*?)```", (docs / "explain.md").read_text(), re.DOTALL)[1], names)
    assert "The results agree." in names["d"].verdict
    causes = (docs / "explain.md").read_text().partition("## Causes")[2]
    assert set(re.findall(r"^\| `(\w+)` \|", causes, re.MULTILINE)) == set(CAUSES)

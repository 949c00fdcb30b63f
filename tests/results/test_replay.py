"""The GPU is played by a device that only has a name, so the experiments here time the CPU."""

import importlib
import json
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpulab
from gpulab.cuda.devices import cpu
from gpulab.errors import InputError, NotRecordedError
from gpulab.results.encoding import decode, encode
from gpulab.results.fingerprint import fingerprint
from gpulab.results.records import RECORD_VARIABLE, load_record, save_record
from gpulab.results.redaction import redacted
from gpulab.results.verdicts import statements

CELLS = [
    "import functools, dataclasses, numpy as np, gpulab\nsize = 'full'",
    "%%kernel TILE=8\n__global__ void scale(float* x) { x[0] *= 2; }",
    """
KS = [2, 5]
weights = np.arange(4.0)

@dataclasses.dataclass
class Model:
    bias: int = 3
    def predict(self, k):
        return k + self.bias

@functools.cache
def work(k):
    '''Sums.'''
    return Model().predict(k) + weights.sum()

CONTENDERS = {"one": lambda: work(2), "two": functools.partial(work, 2)}

def experiment():
    print("Skipped: a rival.")
    race = gpulab.race(CONTENDERS, device="cpu", budget=0.002)
    return {"race": race, "sums": [work(k) for k in KS], "size": size, "kernel": scale.name}

def other():
    return 7
""",
    "gpu = gpulab.Replay(device, records=records, size=size)",
    "found = gpu.run(experiment)",
    "sums = found['sums']",
    "total = sum(sums)",
    "seven = gpu.run(other)",
]


@pytest.fixture
def run(shell, tmp_path, monkeypatch):
    """Runs the cells, with some text replaced."""
    monkeypatch.setattr("gpulab.cuda.compiler.available", lambda: False)

    def run(*edits, device="cpu"):
        shell.push({"device": device, "records": tmp_path / "record.json"})
        cells = CELLS
        for old, new in edits:
            assert any(old in cell for cell in cells)
            cells = [cell.replace(old, new) for cell in cells]
        for cell in cells:
            shell.run_cell(cell, store_history=True).raise_error()
        return shell.user_ns

    return run


@pytest.fixture
def stored(run, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("gpulab.results.replay.resolve", lambda _: replace(cpu(), index=0, name="Card"))
        patch.setattr("gpulab.results.replay.context.activate", lambda _: nullcontext())
        patch.setenv(RECORD_VARIABLE, str(tmp_path / "record.json"))
        names = run()
        assert names["gpu"].source == "Measured on Card"
        gpulab.record(names["gpu"], verdict="Fast.")
        gpulab.record([names["gpu"], names["found"]["race"]], verdict="Again.")
    made = load_record(tmp_path / "record.json")
    save_record(redacted(replace(made, environment={"gpu": "Card"}, created="2026-01-02T03")), tmp_path / "record.json")
    capsys.readouterr()
    return names["found"]


def test_a_record_is_replayed_with_its_machine_and_parameters(stored, run, capsys):
    names = run(("'full'", "'quick'"))
    caption = "Recorded on Card, 2026-01-02, not on this machine"
    assert f"{caption} (size='full' instead of 'quick').\nSkipped: a rival.\n" in capsys.readouterr().out
    found = names["found"]
    assert (found["sums"], found["size"], names["gpu"].source) == ([11, 14], "full", caption)
    assert found["race"].timings["one"].samples == stored["race"].timings["one"].samples
    assert caption in str(found["race"])
    assert caption in found["race"].plot().get_label()


def test_a_record_keeps_what_was_printed_but_no_progress_bar(monkeypatch):
    def experiment():
        from tqdm import tqdm

        for step in tqdm(range(3), file=sys.stdout, leave=False, mininterval=0):
            if step == 1:
                print("Skipped: a rival.")
        print("Done.")

    monkeypatch.setattr("gpulab.results.replay.resolve", lambda _: replace(cpu(), index=0, name="Card"))
    monkeypatch.setattr("gpulab.results.replay.context.activate", lambda _: nullcontext())
    gpu = gpulab.Replay()
    gpu.run(experiment)
    assert gpulab.record(gpu, verdict="Fast.").experiments[0].printed == "Skipped: a rival.\nDone.\n"


def test_a_timing_is_stored_once(stored, tmp_path):
    content = json.loads((tmp_path / "record.json").read_text())
    assert (len(content["timings"]), len(content["experiments"])) == (2, 2)
    assert content["experiments"][0]["result"]["race"] == {"$race": {"one": {"$timing": 0}, "two": {"$timing": 1}}}


def test_what_was_replayed_is_never_recorded_as_measured_here(stored, run):
    names = run()
    for results in (names["gpu"], names["found"]["race"]):
        made = gpulab.record(results, verdict="Fast.\nVery.")
        assert (made.timings, made.experiments) == ([], [])
        assert statements(made) == [(text, "Card, 2026-01-02", True) for text in ("Fast.", "Very.")]
        for shown in (str(made), made._repr_html_()):
            assert shown.count("Recorded on Card, 2026-01-02, not on this machine.") == 2 and made.machine not in shown


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("[2, 5]", "[2, 50]", "KS"),
        ("def other", "KS.append(50)\ndef other", "KS"),
        ("def other", "alias = weights; alias[1] = 9\ndef other", "weights"),
        ("budget=0.002", "budget=0.003", "experiment"),
        ("k + self.bias", "k - self.bias", "Model"),
        ("int = 3", "int = 4", "Model"),
        ("weights.sum()", "weights.max()", "CONTENDERS, work"),
        ("lambda: work(2)", "lambda: work(3)", "CONTENDERS"),
        ("(work, 2)", "(work, 3)", "CONTENDERS"),
        ("def other", "CONTENDERS['mine'] = int\ndef other", "CONTENDERS"),
        ("*= 2", "*= 3", "scale"),
        ("TILE=8", "TILE=16", "scale"),
    ],
)
def test_an_edited_experiment_shows_no_result_and_the_rest_runs(stored, run, capsys, old, new, named):
    names = run((old, new))  # In the same kernel, which still holds the results from before the edit.
    output = capsys.readouterr().out
    assert f"Not run: experiment is not what was recorded: {named} changed. Run it on a GPU." in output
    for needed in ("found", "sums"):
        assert f"Skipped: this cell needs {needed}, and experiment was not run." in output
    assert not {"found", "sums", "total"} & set(names)
    assert names["seven"] == 7
    assert run()["total"] == 25


def test_comments_layout_and_unrelated_code_are_no_edit(stored, run):
    edits = [
        ("'''Sums.'''", "# Adds\n"),
        ("[2, 5]", "[2,\n 5]"),
        ("2; }", "2;\n} // Twice"),
        ("sum(sums)", "max(sums)"),
    ]
    assert run(*edits)["total"] == 14


def test_other_errors_still_fail_their_cell(stored, run, shell):
    run(("[2, 5]", "[1]"))
    assert isinstance(shell.run_cell("misspelt").error_in_exec, NameError)


def test_outside_a_notebook_a_missing_record_is_an_error(tmp_path):
    with pytest.raises(NotRecordedError, match="len has no record"):
        gpulab.Replay("cpu", records=tmp_path).run(len, [])
    with pytest.raises(InputError, match="Check the path"):
        gpulab.Replay("cpu", records=tmp_path / "absent").run(len, [])


def test_arguments_count_and_code_without_source_matches_nothing():
    assert fingerprint(len, [[1]], (), ()) == fingerprint(len, [[1]], (), ()) != fingerprint(len, [[2]], (), ())
    hidden = eval("lambda: 1", {"__name__": "__main__"})
    assert fingerprint(hidden, [], (), ()) != fingerprint(hidden, [], (), ())


def test_an_edit_of_the_users_module_counts_and_an_upgrade_of_a_library_does_not(tmp_path, monkeypatch):
    def digest(folder, body):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "helper.py").write_text(f"def f():\n    return {body}\n")
        monkeypatch.syspath_prepend(tmp_path / folder)
        monkeypatch.delitem(sys.modules, "helper", raising=False)
        helper = importlib.import_module("helper")
        return [fingerprint(len, [each], (), ()) for each in (helper, helper.f)]

    before, after = digest("a", "1"), digest("b", "2")
    assert before[0] != after[0] and before[1] != after[1]
    for folder in "cd":
        (tmp_path / folder / "helper-1.dist-info").mkdir(parents=True)
        (tmp_path / folder / "helper-1.dist-info" / "RECORD").write_text("helper.py,,\n")
    assert digest("c", "1") == digest("d", "2")


def through_json(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


_KEYS = st.sampled_from(["a", "$tuple", "$timing", 1, 2.5, (1, "b")])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(_KEYS, inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(_VALUES)
def test_plain_values_come_back_as_they_were(value):
    assert repr(through_json(value)) == repr(value)


def test_tables_arrays_and_results_come_back_as_they_were():
    frame = pd.DataFrame({"k": [1, 1, 2], "who": ["a", "b", "a"], "seconds": [0.5, np.nan, np.inf], "won": True})
    for table in (frame, frame.set_index(["k", "who"]), frame.pivot(index="k", columns="who")[["seconds"]]):
        pd.testing.assert_frame_equal(through_json(table), table, check_index_type="equiv")
    pd.testing.assert_series_equal(through_json(frame.seconds), frame.seconds)
    np.testing.assert_array_equal(through_json(np.eye(2, 3, dtype="uint8")), np.eye(2, 3, dtype="uint8"), strict=True)
    with gpulab.phases(device="cpu", workload={"k": 1}) as phases, phases.phase("a"):
        pass
    sweep = gpulab.sweep(lambda k: {"a": int, "b": int}, [{"k": 1}], device="cpu", budget=0.002)
    for result in (phases, sweep, gpulab.explain(int, device="cpu", budget=0.002)):
        pd.testing.assert_frame_equal(through_json(result).frame, result.frame)


def test_what_a_record_cannot_hold_is_refused_by_its_type():
    with pytest.raises(InputError, match="returned a set"):
        encode([{1}])

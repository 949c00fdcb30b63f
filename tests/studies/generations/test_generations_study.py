"""The study on made-up timings. nbval runs the whole notebook on real ones."""

import pytest
from IPython.core.formatters import DisplayFormatter

import gpulab
from gpulab.batch.notebooks import find_notebooks
from gpulab.errors import InputError
from gpulab.peers.alexnet import AUTOTUNED, TF32
from gpulab.results.records import Record, save_record
from gpulab.studies.generations import Study, study, training
from gpulab.studies.generations.processes import NO_MEMORY
from gpulab.studies.generations.training import CPU_STEP, STEP


def notebook_outputs(device):
    """What each one-line cell of the notebook shows."""
    parameters, *cells = find_notebooks(["generations"])[0].code
    names, shown = {}, {}
    exec(parameters, names)
    names["device"] = device
    for cell in cells:
        if "\n" in cell:
            exec(cell, names)
        elif (value := eval(cell, names)) is not None:
            shown[cell] = DisplayFormatter().format(value)[0]
    return shown


def test_with_two_recorded_cards_the_notebook_separates_card_from_stack(shipped, save_run, pretend):
    save_run(shipped / "a", "Card A"), save_run(shipped / "b", "Card B", speed=1.25)
    shown = notebook_outputs("cpu")
    assert [cell for cell in shown if "figure" in cell and "image/png" not in shown[cell]] == []
    assert "Recorded on Card A" in shown["study.step_table()"]["text/html"]
    verdict = shown["study.record()"]["text/plain"]
    for finding in (
        "oneDNN off gives 0.333x",
        "not on this machine: the network trains at 12,800 images/s with cuDNN heuristic, float32",
        "cuDNN off gives 0.250x, cuDNN autotuned gives 1.25x, TF32 gives 1.60x, float16 gives 2.00x",
        "A new process alone gives 0.980x",
        "0.100x as built for Turing, and 0.500x as built for Ampere",
        "Going from Card A to Card B, with all else equal, gives 1.25x on AlexNet and 1.25x on the GEMM.",
    ):
        assert finding in verdict


def test_an_installation_without_its_records_says_so(shipped, pretend):
    with pytest.raises(InputError, match="no recorded GPU run of generations"):
        Study("cpu")


def test_on_a_card_every_figure_is_live(shipped, on_card):
    shown = notebook_outputs(on_card)
    assert [cell for cell in shown if "figure" in cell and "image/png" not in shown[cell]] == []
    assert "Measured on Card C" in shown["study.build_table()"]["text/html"]
    assert "ecorded" not in shown["study.record()"]["text/plain"]


def test_on_a_cpu_only_live_timings_are_recorded(shipped, save_run, pretend):
    save_run(shipped / "a", "Card A")
    assert {timing.device for timing in Study("cpu").run().record().timings} == {"cpu"}


def test_a_card_that_changed_with_its_library_gets_no_credit_alone(shipped, save_run, pretend, tmp_path):
    save_run(shipped / "a", "Card A")
    mine = save_run(tmp_path / "mine", "Card B", speed=2, torch="3.0")
    assert "together with a change of torch" in Study("cpu", runs=str(mine)).run().record().verdict

    third = save_run(tmp_path / "third", "Card A", speed=0.5, torch="3.0")
    comparison = Study("cpu", runs=[mine, third]).run().comparison()
    assert comparison.effect("gpu", subject=STEP).speedup == pytest.approx(4, rel=0.01)
    assert comparison.effect("torch", subject=STEP).speedup == pytest.approx(0.5, rel=0.01)


def test_a_run_folder_does_not_name_the_user(shipped, save_run, pretend, tmp_path, monkeypatch):
    save_run(shipped / "a", "Card B")
    monkeypatch.setenv("HOME", str(tmp_path))
    alt = Study("cpu", runs=save_run(tmp_path / "mine", "Card A")).run().record().figure.alt
    assert "~/mine: Card A" in alt and str(tmp_path) not in alt


def test_the_records_need_no_options_in_compare(save_run, tmp_path):
    result = gpulab.compare(save_run(tmp_path / "a", "Card A"), save_run(tmp_path / "b", "Card B", speed=1.25))
    effect = result.effect("precision", "float32", "float16", subject=f"generations: {STEP}")
    assert effect.speedup == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("broken", ["cuDNN heuristic, float32", "cuDNN off, float32", "this card", "cuda:0"])
def test_one_failure_loses_nothing_else(shipped, on_card, pretend, broken):
    whole = len(Study(on_card).run().record().timings)
    pretend[broken] = "its process died"
    done = Study(on_card).run()
    made = done.record()
    assert whole - len(made.timings) == {"this card": 4, "cuda:0": 0}.get(broken, 29)
    assert done.check() == made.verdict.splitlines()[-1]
    assert made.tables["failed"][0]["error"] == "its process died"
    assert "its process died" in done.check()
    assert "study.step_table()" in notebook_outputs(on_card)


def test_what_does_not_fit_is_skipped_and_is_no_failure(shipped, on_card, pretend):
    pretend["cuDNN off, float32"] = NO_MEMORY
    done = Study(on_card).run()
    assert "Skipped: all or part of AlexNet with cuDNN off, float32" in repr(done)
    assert done.check().startswith("No configuration failed")


def test_without_pytorch_the_run_still_succeeds(pretend, monkeypatch):
    monkeypatch.setattr(study, "find_spec", lambda name: None)
    assert "PyTorch is not installed" in notebook_outputs("cpu")["study.record()"]["text/plain"]


def test_running_again_replaces_the_first_run(pretend):
    pretend["oneDNN off, float32"] = "its process died"
    done = Study("cpu").run()
    pretend.clear()
    assert [timing.contender for timing in done.run().record().timings].count(CPU_STEP) == 2
    assert done.check().startswith("No configuration failed")


def test_unusable_run_folders_are_refused_and_damaged_records_named(save_run, pretend, tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        Study("cpu", runs=tmp_path / "absent")
    save_record(Record(study="gemm"), tmp_path / "mine" / "gemm.json")
    with pytest.raises(InputError, match="holds no timings of this study"):
        Study("cpu", runs=tmp_path / "mine")
    (save_run(tmp_path / "mine", "Card A") / "cut.json").write_text("{")
    assert "cut.json is damaged" in repr(Study("cpu", runs=tmp_path / "mine"))


@pytest.mark.gpu
def test_on_a_gpu_each_stack_and_each_build_runs_kernels_of_its_own(shipped, monkeypatch):
    compared = [stack for stack in training.stacks(gpulab.devices()[0], False) if not {AUTOTUNED, TF32} & set(stack)]
    monkeypatch.setattr(training, "stacks", lambda *_: compared)
    done = Study("cuda:0").run()
    assert done.check().startswith("No configuration failed")
    assert "Skipped" not in repr(done)
    comparison = done.comparison()
    assert comparison.effect("library", "cuDNN heuristic", "cuDNN off").kernels["added"]
    assert comparison.effect("precision", "float32", "float16").kernels["added"]
    if gpulab.devices()[0].capability >= (8, 0):
        assert comparison.effect("built for", "Turing", "this card").speedup > 1

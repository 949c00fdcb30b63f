"""What a reader does to the your_kernel notebook, on a CPU. nbval runs it as it is."""

import pytest

import gpulab
from gpulab.batch.notebooks import find_notebooks

PARAMETERS, *CELLS = find_notebooks(["your_kernel"])[0].code


@pytest.fixture
def run(shell, monkeypatch):
    monkeypatch.delenv("GPULAB_REQUIRE_GPU", raising=False)

    def run(old="", new=""):
        for cell in (PARAMETERS, "device = 'cpu'", *CELLS):
            shell.run_cell(cell.replace(old, new)).raise_error()
        return shell.user_ns

    return run


def test_each_fix_answers_the_finding_that_the_record_shows(run, nvcc):
    names = run()
    findings = ["uncoalesced", "bank_conflicts", "none", "atomic_contention", "low_occupancy", "none"]
    assert names["steps"]["first finding"].tolist() == findings
    assert all(
        "near the ceiling of memory" in x.verdict
        for x in (names["transposes"]["padded"], names["histograms"]["more blocks"])
    )
    assert gpulab.Kernel(names["SOURCE"], "transpose", names["tuning"].best).spills == 0


def test_an_edited_kernel_shows_no_old_diagnosis(run, monkeypatch, capsys):
    monkeypatch.setattr("gpulab.cuda.compiler.available", lambda: False)
    names = run("through_tile<33>", "through_tile<34>")
    assert "explain_transpose is not what was recorded" in capsys.readouterr().out and "steps" not in names

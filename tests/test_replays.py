"""Without a GPU, every notebook shows the shipped record of each experiment. nbval would pass a skipped cell."""

import pytest

from gpulab.batch.notebooks import find_notebooks, studies
from gpulab.results.records import recorded


@pytest.mark.parametrize("name", studies())
def test_every_experiment_is_as_it_was_recorded(name, shell, capsys, monkeypatch):
    monkeypatch.delenv("GPULAB_REQUIRE_GPU", raising=False)
    parameters, *cells = find_notebooks([name])[0].code
    for cell in (parameters, "device = 'cpu'", *cells):
        shell.run_cell(cell).raise_error()
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if line.startswith(("Not run:", "Skipped: this cell"))] == []
    assert sum(line.startswith("Recorded on") for line in lines) >= len(recorded(name)[0].experiments) > 0

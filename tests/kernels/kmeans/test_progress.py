"""The bar of a long fit."""

import sys

import pytest

from gpulab import KMeans
from gpulab.kernels.kmeans import progress


@pytest.mark.parametrize(("shown", "delay", "seen"), [(True, 0, True), (False, 0, False), (True, 100, False)])
def test_it_shows_only_if_wanted_and_due(monkeypatch, capsys, shown, delay, seen):
    monkeypatch.setattr(progress, "DELAY", delay)
    bar = progress.Progress(shown)
    bar.show("first", 0.25)
    bar.show("second", 0.5)
    bar.close()
    text = "".join(capsys.readouterr())
    assert ("first:  25%" in text and "second:  50%" in text) if seen else not text


@pytest.mark.parametrize("jupyter", [False, True])
def test_it_writes_where_the_other_bars_do(monkeypatch, capsys, jupyter):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    if not jupyter:
        monkeypatch.delitem(sys.modules, "ipykernel")
    bar = progress.Progress(True)
    bar.show("first", 0.25)
    bar.close()
    out, err = capsys.readouterr()
    assert ("first" in out, bool(err)) == (jupyter, not jupyter)


@pytest.mark.gpu
def test_a_fit_shows_its_stages(normal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    KMeans(5, n_init=2, max_iter=2, tol=0).fit(normal(500, 3))
    text = "".join(capsys.readouterr())
    assert "start 1 of 2, seeding" in text
    assert "start 2 of 2, iteration 2 of at most 2" in text
    KMeans(5, progress=False).fit(normal(500, 3))
    assert not "".join(capsys.readouterr())

"""What a reader does to the k-means notebook, on a CPU. nbval runs it as it is."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "kmeans.ipynb"


def run_edited(edits):
    """All the text that it shows, and the figures' alt texts."""
    notebook = nbformat.read(NOTEBOOK, 4)
    for old, new in {'device = "auto"': 'device = "cpu"', "(20_000, 128, K)": "(2_000, 16, K)", **edits}.items():
        (cell,) = [cell for cell in notebook.cells if old in cell.source]
        cell.source = cell.source.replace(old, new)
    outputs = [output for cell in NotebookClient(notebook).execute().cells for output in cell.get("outputs", [])]
    return "\n".join(
        f"{each.get('text', '')}{each.get('data', {}).get('text/plain', '')}{each.get('metadata', '')}"
        for each in outputs
    )


@pytest.fixture
def own_file(tmp_path):
    np.savetxt(tmp_path / "mine.csv", 1.7e9 + np.arange(30.0) ** 2 / 2)
    return {'data = ""': f"data = {str(tmp_path / 'mine.csv')!r}"}


def test_another_k_new_contenders_and_a_file_of_one_feature(own_file):
    added = '"mine": lambda: lloyd(X, start, iterations), "idle": lambda: (start, None), "NumPy": lambda'
    shown = run_edited({"K = 100": "K = 50", '"NumPy": lambda': added, **own_file})
    assert "clusters=50" in shown
    assert "\nmine " in shown
    assert "Skipped: idle" in shown
    assert "its inertia is too high" in shown
    assert "Your 30 points in 8 clusters" in shown
    assert "s (your data). The first race:" in shown


def test_more_clusters_than_the_file_has_points_are_refused(own_file):
    with pytest.raises(CellExecutionError, match=r"InputError.*has 30 points\. Ask for 1 to 30"):
        run_edited({"clusters = 8": "clusters = 31", **own_file})

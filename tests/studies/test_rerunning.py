"""Notebooks as Jupyter runs them: cells again, and out of order."""

import gc
import lzma
import os

import pytest

from gpulab.batch.notebooks import find_notebooks, studies
from gpulab.cuda import context, nvml
from gpulab.errors import InputError
from gpulab.resources import data_path

_SLACK = 8 * 2**20  # The driver takes memory in blocks of 2 MiB, and may keep a few for its own use.


@pytest.mark.parametrize("name", list(studies()))
def test_a_cell_run_too_early_works_or_names_the_cell_to_run_first(name, monkeypatch):
    monkeypatch.delenv("GPULAB_REQUIRE_GPU", raising=False)
    parameters, setup, *cells = find_notebooks([name])[0].code
    names, refused = {}, []
    exec(f"{parameters}\ndevice = 'cpu'\n{setup}", names)
    for cell in cells[cells.index("study.run()") + 1 :]:
        try:
            exec(cell, names)
        except InputError as error:
            assert "study.run()" in str(error)
            refused.append(cell)
    assert "study.record()" in refused


def memory_held(gpu):
    """This process's alone. Where NVML cannot tell them apart, as in a container, that of all processes."""
    return nvml.processes(gpu).get(os.getpid()) or gpu.memory - context.free_memory()


def memory_lost_by(cells, gpu):
    """The device memory that one more pass over the cells takes, after a first has loaded kernels and workspaces."""
    names, held = {}, []
    for _ in range(2):
        for cell in cells:
            exec(cell, names)
        gc.collect()
        context.synchronize()
        held.append(memory_held(gpu))
    return held[1] - held[0]


@pytest.mark.gpu
def test_the_check_notices_a_leak(gpu):
    cell = "from gpulab.cuda import arrays; globals().setdefault('kept', []).append(arrays.empty(2**26, 'uint8'))"
    assert memory_lost_by([cell], gpu) > _SLACK


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in studies() if name != "generations"])  # Its processes end.
def test_rerunning_a_notebook_leaks_no_device_memory(gpu, name, tmp_path):
    parameters, *cells = find_notebooks([name])[0].code
    with lzma.open(data_path("wordnet.txt.xz")) as text:  # A part, or gensim would take most of the test's time.
        (tmp_path / "part.txt").write_bytes(b"".join(text.readlines(10**6)))
    assert memory_lost_by([parameters, f"corpus = {str(tmp_path / 'part.txt')!r}", *cells], gpu) <= _SLACK


@pytest.mark.gpu
def test_rerunning_the_timers_and_the_magic_leaks_no_device_memory(gpu):
    cell = """
import numpy as np, gpulab
from IPython.core.interactiveshell import InteractiveShell
a = np.ones((1024, 1024), np.float32)
shell = InteractiveShell.instance()
gpulab.load_ipython_extension(shell)
shell.user_ns |= {"gpulab": gpulab, "a": a}
for _ in range(5):
    gpulab.measure(lambda: gpulab.matmul(a, a), cache="cold", budget=0.01)
    shell.run_line_magic("gpulab", "--budget 0.01 gpulab.matmul(a, a)")
"""
    assert memory_lost_by([cell], gpu) <= _SLACK

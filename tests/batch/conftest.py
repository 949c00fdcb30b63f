import os
import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import psutil
import pytest

from gpulab.batch.notebooks import read_notebook
from gpulab.resources import checkout


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Each test has its own current folder and its own locks, so it never waits for a real run."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.setenv("PYTHONPATH", str(checkout() or ""), prepend=os.pathsep)


@pytest.fixture
def notebook(tmp_path):
    """Writes a notebook from its code cells."""

    def write(name, *cells, parameters=None, title="Is it fast?"):
        content = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(f"# {title}")])
        if parameters is not None:
            content.cells.append(nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}))
        content.cells += map(nbformat.v4.new_code_cell, cells)
        path = tmp_path / f"{name}.ipynb"
        path.parent.mkdir(exist_ok=True)
        nbformat.write(content, path)
        return read_notebook(path, folder=path.parent)

    return write


@pytest.fixture
def spawn():
    """Starts `python -m ...`, and ends whatever is left of it after the test."""
    started = []

    def start(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        started.append(psutil.Popen([sys.executable, "-m", *map(str, arguments)], **options))
        return started[-1]

    yield start
    for process in started:
        with process, suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()


@pytest.fixture
def cli(spawn):
    """Runs gpulab to its end, and gives its exit status and all that it printed."""

    def run(*arguments):
        process = spawn("gpulab", *arguments)
        output = process.communicate()[0]
        assert "Traceback" not in output, output
        return process.returncode, output

    return run


@pytest.fixture
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 180
        while not (value := condition()):
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.05)
        return value

    return wait


@pytest.fixture
def has_ended():
    def check(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return check

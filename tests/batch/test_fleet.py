"""A real Dask scheduler and two worker processes, all on loopback."""

import json
import socket
import subprocess
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import psutil
import pytest

from gpulab.batch.locks import reserve
from gpulab.results.records import find_records, load_record

distributed = pytest.importorskip("distributed")

# Says which process it is and on which worker, then waits for as long as the file `hold` exists.
HELD = """
import os, pathlib, time
folder = pathlib.Path(os.environ["MEETING_PLACE"])
(folder / "starting").write_text(f"{os.environ['WORKER']} {os.getpid()}")
(folder / "starting").rename(folder / "running")
while (folder / "hold").exists():
    time.sleep(0.05)
"""
READS = "import gpulab; gpulab.record([], verdict=open(data).read())"


@pytest.fixture
def cluster(tmp_path, spawn, wait_for, monkeypatch):
    quiet = {"stdout": subprocess.DEVNULL}
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    file = tmp_path / "scheduler.json"
    monkeypatch.setenv("MEETING_PLACE", str(tmp_path))
    scheduler = spawn("distributed.cli.dask_scheduler", *loopback, "--port", 0, "--scheduler-file", file, **quiet)
    wait_for(lambda: file.exists() and file.read_text().strip().endswith("}"))
    address = json.loads(file.read_text())["address"]
    workers = {}
    for name in "ab":
        monkeypatch.setenv("WORKER", name)
        (tmp_path / name).mkdir()
        options = [*loopback, "--no-nanny", "--nthreads", 2]
        workers[name] = spawn("distributed.cli.dask_worker", address, *options, cwd=name, **quiet)
    with distributed.Client(address) as client:
        client.wait_for_workers(2, timeout=180)
    Path("hold").touch()

    def held_job():
        wait_for(Path("running").exists)
        name, pid = Path("running").read_text().split()
        Path("running").unlink()
        return workers[name], int(pid)

    return SimpleNamespace(
        scheduler=scheduler, held_job=held_job, run=["gpulab", "run", "--scheduler", address, "--device", "cpu"]
    )


def test_the_job_of_a_killed_worker_is_retried_on_the_other(cluster, notebook, spawn, wait_for, has_ended):
    notebook("before", READS, parameters="data = ''")
    notebook("held", HELD)
    notebook("after", "1")
    Path("input.txt").write_text("sent along")
    process = spawn(*cluster.run, "before.ipynb", "held.ipynb", "after.ipynb", "-p", "data", "input.txt")
    first_worker, kernel = cluster.held_job()
    for each in (process, psutil.Process(kernel)):
        listening = [c.laddr.ip for c in each.net_connections() if c.status == psutil.CONN_LISTEN]
        assert set(listening) <= {"127.0.0.1"}
    first_worker.kill()
    second_worker, _ = cluster.held_job()
    assert second_worker is not first_worker
    wait_for(lambda: has_ended(kernel))
    Path("hold").unlink()
    output = process.communicate()[0]
    assert process.returncode == 0, output
    # The two workers share one CPU, so each study ran once.
    paths = find_records("reports")
    assert [path.stem for path in paths] == ["after", "before", "held"]
    assert load_record(paths[1]).verdict == "sent along"
    assert paths[2].with_suffix(".html").exists()
    assert "sent along" in Path("reports/index.html").read_text()


def test_a_job_that_loses_every_worker_is_shown_as_failed(cluster, notebook, spawn):
    notebook("before", "1")
    notebook("held", HELD)
    process = spawn(*cluster.run, "before.ipynb", "held.ipynb")
    for _ in range(2):
        cluster.held_job()[0].kill()
    assert process.wait() == 1
    assert [path.stem for path in find_records("reports")] == ["before"]
    assert "The worker died" in Path("reports/index.html").read_text()


def test_stopping_the_run_stops_the_job_on_the_worker(cluster, notebook, spawn, wait_for, has_ended):
    notebook("held", HELD)
    process = spawn(*cluster.run, "held.ipynb")
    worker, kernel = cluster.held_job()
    process.terminate()
    assert process.wait() == 130
    wait_for(lambda: has_ended(kernel))
    assert worker.poll() is None


def test_a_scheduler_that_does_not_answer_is_named(notebook, cli):
    notebook("mine", "1")
    with socket.socket() as closed:  # Bound and not listening, so nothing else can be behind the port.
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        status, output = cli("run", "mine.ipynb", "--scheduler", address)
    assert status == 2
    assert f"Cannot reach a Dask scheduler at {address}" in output


def test_a_scheduler_that_dies_is_named_and_costs_no_finished_job(cluster, notebook, spawn):
    for name, code in (("before", "1"), ("held", HELD), ("after", "1")):
        notebook(name, code)
    process = spawn(*cluster.run, "before.ipynb", "held.ipynb", "after.ipynb")
    cluster.held_job()
    cluster.scheduler.kill()
    output = process.communicate()[0]
    assert process.returncode == 1
    assert output.count("scheduler has stopped answering") == 2 and "Traceback" not in output
    assert [path.stem for path in find_records("reports")] == ["before"]


def test_a_wait_on_a_worker_is_said(cluster, notebook, spawn):
    notebook("mine", "1")
    with reserve(None, gpu_only=False, stop=Event()):
        process = spawn(*cluster.run, "mine.ipynb")
        assert "waiting for another gpulab job" in process.stdout.readline()
    assert process.wait() == 0

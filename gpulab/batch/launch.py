"""Running one job in a process of its own, so that a hang, a crash or a GPU fault costs that job only."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

import nbformat
import psutil

from gpulab.batch.jobs import Job, Outcome
from gpulab.batch.locks import StoppedError, reserve
from gpulab.batch.notebooks import tags
from gpulab.batch.pages import render_notebook
from gpulab.cuda.compiler import cache_folder
from gpulab.cuda.devices import Device, devices
from gpulab.resources import checkout
from gpulab.results.environment import environment
from gpulab.results.records import RECORD_VARIABLE, Record, encode_record, load_record

INPUT, OUTPUT, PARAMETERS, PROGRESS = "input.ipynb", "output.ipynb", "parameters.json", "progress"
_RECORD, _LOG = "record.json", "log"
_POLL_SECONDS = 0.25
_LOG_TAIL = 2000

Progress = Callable[[str], None]


def run_job(job: Job, *, folder: Path, paths: Mapping[str, Path], stop: Event, progress: Progress) -> Outcome:
    """Run a job here, in `folder`, with `paths` in place of the parameters of those names."""
    request = job.request
    device = next(d for d in devices() if (d.uuid if d.is_gpu else None) == job.target.uuid)
    parameters = request.given | {name: str(path) for name, path in paths.items()}
    if "device" in request.defaults:
        parameters["device"] = "cuda:0" if device.is_gpu else "cpu"
    # A socket's path has to fit in about 100 bytes.
    parent = None if len(tempfile.gettempdir()) < 70 else "/tmp"
    progress("waiting")
    with (
        reserve(job.target.uuid, gpu_only=request.notebook.gpu_only, stop=stop) as locks,
        tempfile.TemporaryDirectory(prefix="gpulab-", dir=parent) as name,
    ):
        scratch = Path(name)
        nbformat.write(request.notebook.content, scratch / INPUT)
        (scratch / PARAMETERS).write_text(json.dumps(parameters))
        with (scratch / _LOG).open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gpulab.batch.execute", scratch],
                cwd=folder,
                env=job_variables(device) | {RECORD_VARIABLE: str(scratch / _RECORD)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=locks,  # The device stays reserved for as long as anything runs on it.
                start_new_session=True,  # Ctrl-C reaches the runner only, which then stops jobs in order.
            )
        error = _watch(process, scratch, request.timeout, stop, progress)
        # Rendering is work for the CPU, so it too happens under the lock.
        return _collect(job, device, scratch, error)


def job_variables(device: Device) -> dict[str, str]:
    """The environment variables of a job. It sees its own GPU only, so no library can stray onto another job's."""
    variables = dict(os.environ)
    if device.index is not None:
        visible = variables.get("CUDA_VISIBLE_DEVICES")
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[device.index] if visible else str(device.index)
    else:
        variables["CUDA_VISIBLE_DEVICES"] = ""
        variables.pop("GPULAB_REQUIRE_GPU", None)
    # A job may run in another folder, from which neither relative entries nor an uninstalled checkout would be found.
    entries = [*variables.get("PYTHONPATH", "").split(os.pathsep), checkout()]
    variables["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in entries if entry)
    # Some containers ship no bytecode and forbid writing it beside the sources. Each of a study's many processes
    # would then compile PyTorch and pandas anew.
    if variables.get("PYTHONDONTWRITEBYTECODE") and not Path(psutil.__cached__).exists():
        del variables["PYTHONDONTWRITEBYTECODE"]
        variables.setdefault("PYTHONPYCACHEPREFIX", str(cache_folder() / "bytecode"))
    variables.pop("MPLBACKEND", None)  # With any backend but the kernel's own, pyplot's figures miss the page.
    return variables


def kill_children(process: psutil.Process) -> None:
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()


def _watch(
    process: subprocess.Popen[bytes], scratch: Path, timeout: float, stop: Event, progress: Progress
) -> str | None:
    """Wait for the process to end. Returns what went wrong with it, if anything did."""
    deadline = time.monotonic() + timeout
    with process:
        try:
            while process.poll() is None:
                if stop.wait(_POLL_SECONDS):
                    raise StoppedError
                if time.monotonic() > deadline:
                    return f"Stopped after {timeout:g} s. If it needs longer, raise --timeout."
                with suppress(FileNotFoundError, ValueError):
                    progress(f"cell {int((scratch / PROGRESS).read_text()) + 1}")
        finally:
            if process.poll() is None:
                kill_children(psutil.Process(process.pid))
                process.kill()
    if process.returncode == 0:
        return None
    log = (scratch / _LOG).read_text(errors="replace").strip()[-_LOG_TAIL:]
    return log or f"The notebook's process ended with status {process.returncode}."


def _collect(job: Job, device: Device, scratch: Path, error: str | None) -> Outcome:
    try:
        executed = nbformat.read(scratch / OUTPUT, as_version=4)
    except (OSError, ValueError):  # The process ended before papermill's first save, or in the middle of one.
        return Outcome(error=error or "The executed notebook was not saved.")
    error = error or _cell_error(executed)
    files = {".ipynb": nbformat.writes(executed), ".html": render_notebook(job, executed, error)}
    if error is None:
        files[".json"] = encode_record(_complete_record(job, device, scratch / _RECORD))
    return Outcome({suffix: text.encode() for suffix, text in files.items()}, error)


def _cell_error(executed: nbformat.NotebookNode) -> str | None:
    for cell in executed.cells:
        for output in cell.get("outputs", []):
            if output.output_type == "error" and "raises-exception" not in tags(cell):
                return f"{output.ename}: {output.evalue}\n\nin this cell:\n{cell.source}"
    return None


def _complete_record(job: Job, device: Device, path: Path) -> Record:
    """Add what the notebook could not know: its name, its parameters, and which of the machine's GPUs it had."""
    record = load_record(path) if path.exists() else Record(environment=environment(device))
    return replace(
        record,
        study=job.study,
        title=job.request.notebook.title,
        parameters=job.request.parameters,
        environment=record.environment | {"device": str(device)},
        timings=[t if t.device == "cpu" else replace(t, device=str(device)) for t in record.timings],
    )

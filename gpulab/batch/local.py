"""Running jobs on this machine's devices."""

from collections.abc import Sequence
from pathlib import Path
from threading import Event

from gpulab.batch.jobs import Job, Outcome, Target
from gpulab.batch.launch import Progress, run_job
from gpulab.cuda.devices import devices, resolve


def local_targets(names: Sequence[str]) -> list[Target]:
    chosen = [device for name in names for device in (devices() if name == "all" else [resolve(name)])]
    targets = [Target(str(d).replace(":", "-"), d.name, d.uuid if d.is_gpu else None) for d in chosen]
    return list(dict.fromkeys(targets))


def run_here(job: Job, stop: Event, progress: Progress) -> Outcome:
    folder = job.request.notebook.folder or Path.cwd()
    # Paths on the command line start from the user's folder, wherever the notebook runs.
    paths = {} if folder == Path.cwd() else job.request.paths
    return run_job(job, folder=folder, paths=paths, stop=stop, progress=progress)

"""Running jobs on this machine's devices."""

import os
import re
from collections.abc import Mapping, Sequence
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
    paths = {} if folder == Path.cwd() else job.request.paths | _functions(job.request.given)
    return run_job(job, folder=folder, paths=paths, stop=stop, progress=progress)


def _functions(given: Mapping[str, object]) -> dict[str, Path]:
    """The values of the form FILE.py:FUNCTION, whose file exists."""
    named = {name: text for name, text in given.items() if isinstance(text, str) and re.fullmatch(r".+\.py:\w+", text)}
    return {name: Path(text).absolute() for name, text in named.items() if os.path.isfile(text.rpartition(":")[0])}  # noqa: PTH113

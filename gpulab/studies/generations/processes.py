"""Running a job in a new process. Libraries' switches and caches end with it, and so does a crash."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpulab.errors import GpulabError
from gpulab.files import write_atomically
from gpulab.studies.jobs import child_variables

TIMEOUT = 180
NO_MEMORY = "it does not fit in the free memory"

_JOB, _RESULT, _LOG = "job", "result", "log"
_UNFINISHED = "it did not finish"
_LOG_TAIL = 300


class Result(NamedTuple):
    found: list[Any]
    """What the job yielded, also if it failed later."""
    error: str | None


def in_own_process(job: Callable[[], Iterable[Any]], variables: Mapping[str, str] | None = None) -> Result:
    """`job` and its findings are pickled. `variables` are added to its environment."""
    with tempfile.TemporaryDirectory(prefix="gpulab-") as name:
        scratch = Path(name)
        (scratch / _JOB).write_bytes(pickle.dumps(job))
        _save(scratch, [], _UNFINISHED)
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", name]
        ending = _run(command, {**child_variables(), **(variables or {})}, scratch / _LOG)
        result: Result = pickle.loads((scratch / _RESULT).read_bytes())
    return result._replace(error=ending) if result.error == _UNFINISHED else result


def serve() -> None:
    """The child's side."""
    scratch, found, error = Path(sys.argv[1]), [], None
    try:
        for finding in pickle.loads((scratch / _JOB).read_bytes())():
            found.append(finding)
            _save(scratch, found, _UNFINISHED)
    except MemoryError:
        error = NO_MEMORY
    except Exception as fault:
        error = str(fault) if isinstance(fault, GpulabError) else f"{type(fault).__name__}: {fault}"
    _save(scratch, found, error)
    os._exit(0)  # PyTorch takes most of a second to unload.


def _run(command: list[str], variables: Mapping[str, str], log: Path) -> str:
    """How the process ended, in words."""
    with log.open("wb") as output:
        try:
            status = subprocess.run(command, env=variables, stdout=output, stderr=output, timeout=TIMEOUT).returncode
        except subprocess.TimeoutExpired:
            return f"it was stopped after {TIMEOUT} s"
    how = f"died ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
    return f"its process {how}. {log.read_text(errors='replace').strip()[-_LOG_TAIL:]}".rstrip(". ")


def _save(scratch: Path, found: list[Any], error: str | None) -> None:
    write_atomically(scratch / _RESULT, pickle.dumps(Result(found, error)))

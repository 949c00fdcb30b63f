"""What it costs to start each contender in a new process."""

import subprocess
import sys
from functools import partial

from gpulab.cuda.devices import Device
from gpulab.studies.jobs import SkippedError, child_variables
from gpulab.studies.parallelism.contest import Entrant, contest
from gpulab.studies.parallelism.programs import ALL_THREADS, NUMPY, ONE_THREAD, SORT, TRANSFERRED
from gpulab.timing.timing import Timing

_KEYS = 256
_ROUNDS = 3
_NUMBA = "from gpulab.peers.threaded.bitonic_sort import bitonic_sort"


def time_start_ups(gpu: Device) -> list[Timing]:
    """Whole processes that sort a few keys. Compiled code comes from the disk caches, which the check has filled."""
    scripts = {
        NUMPY: ("pass", "np.sort(keys)", "cpu"),
        ONE_THREAD: (_NUMBA, "bitonic_sort(keys, threaded=False)", "cpu"),
        ALL_THREADS: (_NUMBA, "bitonic_sort(keys, threaded=True)", "cpu"),
        TRANSFERRED: ("import gpulab", f"gpulab.parallel.sort(keys, device='{gpu}')", str(gpu)),
    }
    entrants = {name: Entrant(partial(_run, *script), where) for name, (*script, where) in scripts.items()}
    return contest(entrants, str(list(range(_KEYS))), {"part": "cold", "program": SORT, "size": _KEYS}, _ROUNDS)


def _run(imports: str, call: str) -> str:
    script = f"import numpy as np; {imports}; keys = np.arange({_KEYS}, dtype=np.int32)[::-1]; print({call}.tolist())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=child_variables())
    if done.returncode:  # A GPU in exclusive mode, for one, admits no second process.
        cause = done.stderr.strip().rpartition("\n")[2].rstrip(".")
        raise SkippedError(f"a new process could not run `{call}`: {cause}")
    return done.stdout.strip()

import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(tool, dtype):
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        pytest.skip("not run: needs compute-sanitizer")
    program = [sys.executable, Path(__file__).with_name("one_of_each.py"), dtype]
    # `timeout` kills the whole process group. Killing the sanitizer alone would leave a hung kernel on the GPU.
    limit = ["timeout", "--signal=KILL", "90"]
    result = subprocess.run(
        [*limit, sanitizer, "--tool", tool, "--error-exitcode", "1", *program], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[:6000] + result.stdout[-500:] + result.stderr[-2000:]
    assert "All were right" in result.stdout

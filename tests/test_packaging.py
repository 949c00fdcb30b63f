import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_wheel_carries_kernels_templates_notebooks_and_data(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"gpulab"}

    code = "from gpulab.resources import *; print(notebook_folder(), data_path(''), sep='\\n')"
    variables = os.environ | {"PYTHONPATH": str(site)}
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=variables, text=True)
    notebooks, data = map(Path, found.splitlines())
    for source, installed, patterns in [
        ("gpulab", site / "gpulab", ["**/*.cu", "**/*.cuh", "**/*.j2", "**/*.css"]),
        ("notebooks", notebooks, ["*.ipynb"]),
        ("data", data, ["**/*.*"]),
    ]:
        assert installed.is_relative_to(site)
        for pattern in patterns:
            expected = {path.relative_to(ROOT / source) for path in (ROOT / source).glob(pattern)}
            assert expected
            assert {path.relative_to(installed) for path in installed.glob(pattern)} == expected

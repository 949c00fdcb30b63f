import pytest

from gpulab.studies.generations import training, verdict
from gpulab.timing.timing import Samples, Timing


def step(library, scale):
    taken = tuple(scale * (1 + number / 100) for number in range(12))
    return Timing(training.CPU_STEP, Samples(taken), workload={"library": library, "precision": "float32", "batch": 16})


@pytest.mark.parametrize(("slower", "unclear"), [(1.02, True), (1.1, False)])
def test_the_ratios_own_interval_decides_what_is_noise(slower, unclear):
    base, other = step("oneDNN", 1), step("oneDNN off", slower)
    assert other.interval[0] < base.interval[1]
    assert ("within the noise" in verdict.on_machine([base, other])) == unclear

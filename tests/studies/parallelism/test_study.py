"""The study's own safeguards. nbval runs the whole notebook."""

import numpy as np
import pytest

from gpulab.errors import GpulabError, InputError
from gpulab.studies.parallelism import Study, programs, spread, study
from gpulab.studies.parallelism.programs import COLLATZ, SORT, SUM


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setitem(programs.SIZES, "quick", {SUM: [1000], SORT: [1000], COLLATZ: [1000]})
    monkeypatch.setattr(study, "BEND_KEYS", 1000)
    monkeypatch.setattr(spread, "RUNS", 12)


def test_on_a_cpu_only_live_timings_are_recorded(tiny):
    made = Study("cpu").run().record()
    assert {timing.device for timing in made.timings} == {"cpu"}
    assert made.verdict.startswith("On this CPU")
    assert "not on this machine" in made.verdict


def test_a_sort_that_keeps_the_checksum_but_not_the_order_fails_the_check(tiny, monkeypatch):
    monkeypatch.setattr(programs, "bitonic_sort", lambda keys, threaded: np.sort(keys)[::-1])
    with pytest.raises(GpulabError, match="Numba, 1 thread gave a wrong answer"):
        Study("cpu").run().check()


def test_a_size_that_does_not_fit_is_marked_and_the_rest_runs(tiny):
    programs.SIZES["quick"][SUM].append(2**56)
    done = Study("cpu").run()
    assert f"Skipped: the tree sum of {2**56:,}" in repr(done)
    assert {timing.workload["program"] for timing in done.record().timings} == {SUM, SORT, COLLATZ}


def test_an_unknown_size_is_refused():
    with pytest.raises(InputError, match="'quick' or 'full'"):
        Study("cpu", size="huge")

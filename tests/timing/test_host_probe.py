import pytest

import gpulab
from gpulab.results.compare import from_records
from gpulab.timing import host_probe


def test_a_timing_notes_the_probe_under_the_name_that_compare_reads(monkeypatch):
    monkeypatch.setattr(host_probe, "_probe", lambda: 2e-5)
    monkeypatch.setattr(host_probe, "time_queued", lambda: 0.0)
    timing = gpulab.measure(lambda: sum(range(1000)), device="cpu", budget=0.02, calls=10)
    assert timing.metrics[from_records.PROBE] == pytest.approx(2e-5)

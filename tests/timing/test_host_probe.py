import sys
import tracemalloc

import pytest

import gpulab
from gpulab.results.compare import from_records
from gpulab.timing import host_probe


def test_a_timing_notes_the_probe_under_the_name_that_compare_reads(monkeypatch):
    monkeypatch.setattr(host_probe, "_probe", lambda: 2e-5)
    monkeypatch.setattr(host_probe, "time_queued", lambda: 0.0)
    timing = gpulab.measure(lambda: sum(range(1000)), device="cpu", budget=0.02, calls=10)
    assert timing.metrics[from_records.PROBE] == pytest.approx(2e-5)


@pytest.mark.parametrize(
    ("start", "stop"),
    [
        (lambda: sys.settrace(lambda *_: None), lambda: sys.settrace(None)),
        (lambda: sys.setprofile(lambda *_: None), lambda: sys.setprofile(None)),
        (tracemalloc.start, tracemalloc.stop),
    ],
)
def test_a_tracer_cannot_pass_for_a_busy_host(start, stop):
    assert host_probe.PROBE in gpulab.measure(dict, device="cpu", budget=0.02).metrics
    start()
    try:
        traced = gpulab.measure(dict, device="cpu", budget=0.02)
    finally:
        stop()
    assert host_probe.PROBE not in traced.metrics

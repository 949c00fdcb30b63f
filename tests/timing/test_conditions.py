from types import SimpleNamespace

import pynvml
import pytest

from gpulab.cuda import nvml
from gpulab.cuda.devices import Device, cpu
from gpulab.timing.conditions import read_state

CARD = Device("card", 2**30, index=0, uuid="GPU-1")


@pytest.fixture
def report(monkeypatch):
    """Makes NVML answer with the given readings, and fail as it does for all others."""

    def unsupported(*args):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def install(**readings):
        nvml._highest_clock.cache_clear()
        for name in dir(pynvml):
            if name.startswith(("nvmlDeviceGet", "nvmlSystemGet")):
                monkeypatch.setattr(pynvml, name, unsupported)
        for name, value in readings.items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda *args, value=value: value)

    monkeypatch.setattr(nvml, "_library", lambda: pynvml)
    monkeypatch.setattr(nvml, "_handle", lambda uuid: uuid)
    return install


def processes(*pids):
    return [SimpleNamespace(pid=pid, usedGpuMemory=None) for pid in pids]


def test_throttling_and_other_processes_are_noted(report):
    reasons = pynvml.nvmlClocksEventReasonSwPowerCap | pynvml.nvmlClocksEventReasonSwThermalSlowdown
    report(
        ClockInfo=1400, MaxClockInfo=1980, CurrentClocksEventReasons=reasons, ComputeRunningProcesses=processes(1, 2)
    )
    clocks, (throttled, shared) = read_state(CARD)
    assert (clocks["sm_mhz"], clocks["throttled"]) == (1400, "power cap, temperature")
    assert "1400 of 1980 MHz" in throttled and "Another process" in shared


def test_an_idle_gpu_of_ones_own_needs_no_note(report):
    report(CurrentClocksEventReasons=pynvml.nvmlClocksEventReasonGpuIdle, ComputeRunningProcesses=processes(1))
    assert read_state(CARD) == ({}, [])


def test_an_old_driver_reports_throttling_under_another_name(report):
    report(CurrentClocksThrottleReasons=pynvml.nvmlClocksEventReasonSwPowerCap)
    assert read_state(CARD)[1] == ["The GPU was throttled (power cap)."]


def test_readings_come_in_base_units(report):
    report(TotalEnergyConsumption=2500, UtilizationRates=SimpleNamespace(gpu=40), MemoryInfo=SimpleNamespace(used=7))
    assert (nvml.energy(CARD), nvml.utilization(CARD), nvml.memory_used(CARD)) == (2.5, 0.4, 7)


@pytest.mark.parametrize("device", [CARD, cpu()], ids=str)
def test_missing_readings_are_empty(report, device):
    report()
    assert read_state(device) == ({}, [])
    assert {nvml.energy(device), nvml.utilization(device), nvml.memory_used(device), nvml.driver_version()} == {None}

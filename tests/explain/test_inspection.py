"""Looking inside kernels, against stand-ins for CUPTI and the driver: what is counted, and every way to fail."""

import ctypes
import time
from types import SimpleNamespace

import pytest

from gpulab.cuda import context, counters, cupti, devices, driver, launch_hooks
from gpulab.errors import CudaError
from gpulab.explain import inspection
from gpulab.explain.causes.loads import operations_of
from gpulab.timing.contender import Contender
from gpulab.trace import counted

PASSES = 3


class Gpu:
    """Its counters add up the launches inside each range."""

    def __init__(self):
        self.log, self.statuses, self.callback, self.is_stuck = [], {}, None, False
        self.open, self.ranges, self.passes, self.calls = None, {}, 0, 0
        self.is_capturing = False

    def launch(self, name, blocks=1000, nbytes=1e6):
        params = launch_hooks.LaunchParams(5, blocks, 1, 1, 256, 1, 1)
        for site in (0, 1):
            data = launch_hooks.CallbackData(site, 0, ctypes.addressof(params), 0, name.encode(), 7)
            if self.callback:
                self.callback(None, 1, 307, ctypes.addressof(data))
            if not site and self.open is not None:
                sizes = {counted.BLOCKS: blocks, counted.CYCLES: 1.5e6, counted.DRAM: nbytes}
                self.open.append(sizes | dict.fromkeys(counted.OPERATIONS, nbytes))

    def driver_call(self, name, *args):
        if name == "cuStreamQuery" and self.is_stuck and self.open:
            error = CudaError("not ready")
            error.status = driver.NOT_READY
            raise error
        return self.is_capturing if name == "cuStreamIsCapturing" else 512

    def cuptiSubscribe(self, handle, callback, data):
        self.callback = callback
        return 0

    def cuptiUnsubscribe(self, handle):
        self.callback = None

    def __getattr__(self, name):
        def function(*args):
            self.log.append(short := name.removeprefix("cupti"))
            if short in counters.PARAMETERS and short not in self.statuses:
                self.answer(short, args[0]._obj)
            return self.statuses.get(short, 0)

        return function

    def answer(self, name, params):
        if name.endswith("NumOfPasses"):
            params.numOfPasses = PASSES
        elif name.endswith("Enable"):
            self.ranges = {}
        elif name.endswith("PushRange"):
            self.open = self.ranges[params.pRangeName] = []
        elif name.endswith("PopRange"):
            self.open = None
        elif name.endswith("Stop"):
            self.passes += 1
            params.isAllPassSubmitted = self.passes % PASSES == 0
        elif name.endswith("GetCounterDataInfo"):
            params.numTotalRanges = len(self.ranges)
        elif name.endswith("GetRangeInfo"):
            params.rangeName = list(self.ranges)[params.rangeIndex]
        elif name.endswith("GpuValues"):
            names = (ctypes.c_char_p * params.numMetrics).from_address(params.ppMetricNames)
            launches = list(self.ranges.values())[params.rangeIndex]
            values = (ctypes.c_double * params.numMetrics).from_address(params.pMetricValues)
            values[:] = [sum(each.get(metric.decode(), 0) for each in launches) for metric in names]

    @property
    def is_clean(self):
        pairs = [("RangeProfilerEnable", "RangeProfilerDisable"), ("RangeProfilerStart", "RangeProfilerStop")]
        ended = all(self.log.count(end) >= self.log.count(start) - (start in self.statuses) for start, end in pairs)
        return ended and self.callback is None and not cupti._attached.locked()


@pytest.fixture
def fake(monkeypatch):
    gpu = Gpu()
    for module in (cupti, counters):
        monkeypatch.setattr(module, "_library", lambda: gpu)
    for name, value in {"synchronize": None, "current_handle": 7, "current_index": 0}.items():
        monkeypatch.setattr(context, name, lambda value=value: value)
    monkeypatch.setattr(driver, "call", gpu.driver_call)
    monkeypatch.setattr(devices, "attribute", lambda index, name: 2e6 if "CLOCK" in name else 4000)
    monkeypatch.setattr(inspection, "other_threads_may_use_cuda", lambda: False)
    monkeypatch.delenv("GPULAB_COUNTERS", raising=False)
    return gpu


@pytest.fixture
def inspect(fake, script):
    for length, name in ((800, "main"), (5, "tiny"), (1000, "main"), (1200, "main"), (900, "other")):
        script.launch(length, name)

    def usual():
        for name, nbytes in (("main", 1), ("tiny", 2), ("main", 3), ("main", 4), ("other", 5)):
            fake.launch(name, nbytes=nbytes)

    def inspect(work=usual, **facts):
        def counting():
            fake.calls += 1
            work()

        return inspection.inspect_kernels(script.diagnose(**facts).observation, Contender("f", counting, lambda: None))

    return SimpleNamespace(run=inspect, usual=usual)


def test_one_typical_launch_of_each_kernel_that_matters_is_counted(fake, inspect):
    seen = inspect.run()
    assert [(x.name, x.total(counted.DRAM), round(x.seconds, 6)) for x in seen.counted] == [
        ("main", 3, 1e-3),
        ("other", 5, 9e-4),
    ]
    assert seen.counted[0].memory_peak == 2e12 and seen.notes == ()
    assert fake.calls == 1 + 2 * PASSES and fake.is_clean


@pytest.mark.parametrize(
    "function", [x for x in counters.PARAMETERS if not x.endswith(("nitialize", "Disable", "Properties"))]
)
def test_any_failure_leaves_what_the_launches_show(fake, inspect, function):
    fake.statuses[function] = 999
    seen = inspect.run()
    assert seen.counted == () and function in seen.notes[0] and fake.is_clean
    assert [op.local for op in seen.trace.ops] == [512, 0, 512, 512, 512]


def test_a_denial_says_how_to_allow_them(fake, inspect):
    fake.statuses["ProfilerInitialize"] = 35
    (note,) = inspect.run().notes
    assert "ERR_NVGPUCTRPERM" in note and "NVreg_RestrictProfilingToAdminUsers=0" in note and fake.calls == 1


def test_a_kernel_that_waits_for_the_host_does_not_hang_it(fake, inspect, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_SECONDS", 0.3)
    fake.is_stuck = True
    assert "did not end in time" in inspect.run().notes[0] and fake.is_clean and fake.open is None


def test_passes_that_would_not_fit_are_not_begun(fake, inspect, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_SECONDS", 0.15)
    assert "too long" in inspect.run(lambda: (inspect.usual(), time.sleep(0.05))).notes[0]
    assert fake.calls == 1 and fake.is_clean


def test_calls_that_differ_or_launch_graphs_are_not_counted(fake, inspect):
    assert "differ" in inspect.run(lambda: fake.calls > 1 or inspect.usual()).notes[0] and fake.is_clean
    assert "graph" in inspect.run(lambda: None).notes[0]


def test_a_launch_that_is_being_captured_is_left_alone(fake, inspect):
    def capture_then_launch():
        fake.is_capturing = True
        fake.launch("other", nbytes=99)
        fake.is_capturing = False
        inspect.usual()

    assert [each.total(counted.DRAM) for each in inspect.run(capture_then_launch).counted] == [3, 5]


def test_turned_off_it_makes_no_call(fake, inspect, monkeypatch):
    monkeypatch.setenv("GPULAB_COUNTERS", "0")
    assert "GPULAB_COUNTERS=0" in inspect.run().notes[0] and fake.calls == 0


def test_without_time_to_count_the_widths_the_rest_is_kept_with_a_note(fake, inspect, monkeypatch):
    monkeypatch.setattr(inspection, "may_be_uncoalesced", lambda kernel: True)
    monkeypatch.setattr(inspection, "_PATCHED", 10_000)
    seen = inspect.run()
    assert len(seen.counted) == 2 and "widths" in seen.notes[0] and "too long" in seen.notes[0] and fake.is_clean


def test_operations_are_counted_for_each_kernel_but_a_tuned_one(inspect, monkeypatch):
    assert list(map(operations_of, inspect.run().counted)) == [8 * 3, 8 * 5]
    monkeypatch.setattr(inspection, "shipped_in", lambda trace: ("main",))
    assert list(map(operations_of, inspect.run().counted)) == [None, 8 * 5]


def test_without_time_to_count_operations_they_are_unknown_and_the_rest_is_kept(fake, inspect, monkeypatch):
    monkeypatch.setattr(inspection, "_PATCHED", 10_000)
    seen = inspect.run()
    assert list(map(operations_of, seen.counted)) == [None, None] and seen.notes == () and fake.is_clean


def test_beside_a_busy_process_nothing_is_counted(fake, inspect):
    assert "Other processes" in inspect.run(others_load=0.5).notes[0] and fake.calls == 0 and fake.log == []


def test_beside_an_idle_process_counting_has_to_be_asked_for(fake, inspect, monkeypatch):
    assert "GPULAB_COUNTERS=1" in inspect.run(other_processes=1).notes[0] and fake.calls == 0 and fake.log == []
    monkeypatch.setenv("GPULAB_COUNTERS", "1")
    assert not inspect.run(other_processes=1, others_load=0.5).counted and fake.calls == 0
    assert len(inspect.run(other_processes=1).counted) == 2


def test_an_error_is_the_users_only_if_it_comes_again(fake, inspect):
    assert "ZeroDivisionError" in inspect.run(lambda: (inspect.usual(), 1 / (fake.calls - 2))).notes[0]
    with pytest.raises(ZeroDivisionError):
        inspect.run(lambda: 1 / 0)
    assert fake.is_clean


def test_ctrl_c_inside_a_hook_is_not_lost(fake, inspect, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(launch_hooks.Launched, "drain", interrupt)
    with pytest.raises(KeyboardInterrupt):
        inspect.run()
    assert fake.is_clean

"""The binding to CUPTI: its structures against the header, and its buffers against a stand-in for the library."""

import ctypes
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpulab.cuda import activity, cupti
from gpulab.cuda.cupti_buffers import BUFFER_BYTES
from gpulab.errors import TracingError

RECORD_BYTES = 256


def test_the_structures_and_constants_match_the_header(nvcc, tmp_path):
    toolkits = [Path(sys.prefix), Path(nvcc).resolve().parents[1]]
    places = ("include", "targets/*/include", "extras/CUPTI/include", "lib/python*/site-packages/nvidia/*/include")
    headers = [path for root in toolkits for place in places for path in root.glob(f"{place}/cupti.h")]
    if not headers:
        pytest.skip("not run: needs CUPTI's headers")
    layouts = {
        "Kernel9": activity.KernelRecord,
        "Memcpy6": activity.MemcpyRecord,
        "Memset4": activity.MemsetRecord,
        "API": activity.ApiRecord,
        "Memory4": activity.MemoryRecord,
    }
    claims = [
        f"offsetof(CUpti_Activity{name}, {field}) == {getattr(layout, field).offset}"
        for name, layout in layouts.items()
        for field, _ in layout._fields_
    ]
    kinds = {"CONCURRENT_KERNEL": activity.KERNEL, "MEMORY2": activity.MEMORY}
    kinds |= {name: getattr(activity, name) for name in ("MEMCPY", "MEMSET", "DRIVER", "RUNTIME")}
    claims += [f"CUPTI_ACTIVITY_KIND_{name} == {number}" for name, number in kinds.items()]
    source = tmp_path / "layout.cpp"
    source.write_text("#include <cstddef>\n#include <cupti.h>\n" + "".join(f"static_assert({c});\n" for c in claims))
    command = [nvcc, "-std=c++17", "-c", f"-I{headers[0].parent}", source, "-o", tmp_path / "layout.o"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


class Library:
    """Stands in for libcupti: it asks for buffers, fills them, and hands them back when flushed."""

    def __init__(self):
        self.log, self.statuses, self.held, self.dropped = [], {}, [], 0
        self.version = 28

    def __getattr__(self, name):
        return lambda *args: self.log.append(name) or self.statuses.get(name, 0)

    def cuptiActivityRegisterCallbacks(self, lend, take):
        self.lend = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(lend.value)
        self.take = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(take.value)
        return 0

    def cuptiGetVersion(self, number):
        number._obj.value = self.version
        return 0

    def cuptiGetCallbackName(self, domain, number, name):
        name._obj.value = b"cudaGetDevice"
        return 0

    def emit(self, record):
        if not self.held or self.held[-1][1] == BUFFER_BYTES:
            buffer, size = ctypes.c_void_p(), ctypes.c_size_t()
            self.lend(ctypes.byref(buffer), ctypes.byref(size), ctypes.byref(ctypes.c_size_t()))
            if not buffer.value:
                self.dropped += 1
                return
            self.held.append([buffer.value, 0])
        ctypes.memmove(sum(self.held[-1]), ctypes.byref(record), ctypes.sizeof(record))
        self.held[-1][1] += RECORD_BYTES

    def cuptiActivityFlushAll(self, flags):
        while self.held:
            buffer, used = self.held.pop()
            self.take(None, 0, buffer, BUFFER_BYTES, used)
        return 0

    def cuptiActivityGetNextRecord(self, buffer, used, record):
        record._obj.value = record._obj.value + RECORD_BYTES if record._obj.value else buffer.value
        return record._obj.value >= buffer.value + used.value

    def cuptiActivityGetNumDroppedRecords(self, context, stream, dropped):
        dropped._obj.value, self.dropped = self.dropped, 0
        return 0


@pytest.fixture
def library(monkeypatch):
    stand_in = Library()
    monkeypatch.setattr(cupti, "_library", lambda: stand_in)
    monkeypatch.setattr(cupti, "_reader", lambda: stand_in.cuptiActivityGetNextRecord)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.delenv("GPULAB_TRACE", raising=False)
    return stand_in


def attached():
    return cupti.attached(lambda: None, calls=False)


def test_records_become_ops_and_unfinished_ones_are_left_out(library):
    shape = {"gridX": 2, "gridY": 3, "gridZ": 1, "blockX": 32, "blockY": 4, "blockZ": 1}
    with attached():
        library.emit(activity.KernelRecord(kind=activity.KERNEL, start=5, end=9, name=b"_Z3addPf", **shape))
        library.emit(activity.MemcpyRecord(kind=activity.MEMCPY, start=10, end=12, copyKind=2, dstKind=1, bytes=64))
        library.emit(activity.MemsetRecord(kind=activity.MEMSET, start=13, end=0))
        (kernel, copy), dropped = cupti.collect(float)
    assert (kernel.name, kernel.seconds, kernel.blocks, kernel.threads) == ("add(float*)", 4, 6, 128)
    assert (copy.name, copy.nbytes, copy.pageable, dropped) == (activity.DOWNLOAD, 64, True, 0)


def test_memory_is_bounded_and_what_does_not_fit_is_counted(library, monkeypatch):
    monkeypatch.setattr(cupti, "MOST_BUFFERS", 2)
    fits, record = 2 * BUFFER_BYTES // RECORD_BYTES, activity.MemsetRecord(kind=activity.MEMSET, start=1, end=2)
    with attached():
        for _ in range(2):
            for _ in range(fits + 7):
                library.emit(record)
            records, dropped = cupti.collect(float)
            assert (len(records), dropped) == (fits, 7)


def test_what_another_thread_records_during_a_collection_is_not_chased(library, monkeypatch):
    monkeypatch.setattr(cupti, "MOST_BUFFERS", 3)
    record = activity.MemsetRecord(kind=activity.MEMSET, start=1, end=2)

    def seconds(stamp):
        library.emit(record)
        library.cuptiActivityFlushAll(0)
        return stamp

    with attached():
        for _ in range(5):
            library.emit(record)
        records, dropped = cupti.collect(seconds)
    assert (len(records), dropped) == (5, 0)


def test_cupti_is_released_also_when_the_traced_code_raises(library):
    with pytest.raises(ZeroDivisionError), attached():
        raise ZeroDivisionError
    assert library.log.count("cuptiActivityDisable") == library.log.count("cuptiActivityEnable") == 3
    assert "cuptiUnsubscribe" in library.log


@pytest.mark.parametrize(
    ("version", "mutes", "detaches", "disables"),
    [(18, False, False, 5), (22, False, False, 5), (23, True, False, 5), (24, True, True, 5), (130000, True, True, 4)],
)
def test_each_release_is_asked_only_what_it_can_do(library, version, mutes, detaches, disables):
    library.version = version
    with cupti.attached(lambda: None, calls=True):
        pass
    cupti._queries.cache_clear()
    cupti.api_name.cache_clear()
    assert ("cuptiActivityEnableDriverApi" in library.log, "cuptiFinalize" in library.log) == (mutes, detaches)
    assert library.log.count("cuptiActivityDisable") == disables


def test_it_stays_attached_beside_other_threads_and_once_detaching_has_cost_enough_memory(library, monkeypatch):
    library.version = 24
    monkeypatch.setattr(cupti, "_detachments", iter([cupti.MOST_DETACHMENTS - 1, cupti.MOST_DETACHMENTS]))
    counts = []
    for threaded in (True, False, False):
        with cupti.attached(lambda: None, calls=False, threaded=threaded):
            pass
        counts.append(library.log.count("cuptiFinalize"))
    assert counts == [0, 1, 1]


def test_another_profiler_is_left_alone(library):
    library.statuses["cuptiSubscribe"] = 39
    with pytest.raises(TracingError, match="Another profiler"), attached():
        pass
    assert library.log == ["cuptiSubscribe"]


def test_a_running_torch_profiler_is_left_alone(library, monkeypatch):
    torch = SimpleNamespace(autograd=SimpleNamespace(_profiler_enabled=lambda: True))
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.raises(TracingError, match="Another profiler"), attached():
        pass
    assert library.log == []


def test_tracing_does_not_nest(library):
    with attached(), pytest.raises(TracingError, match="already tracing"), attached():
        pass


def test_tracing_can_be_turned_off(library, monkeypatch):
    monkeypatch.setenv("GPULAB_TRACE", "0")
    with pytest.raises(TracingError, match="GPULAB_TRACE"), attached():
        pass
    assert library.log == []

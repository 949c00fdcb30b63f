"""Hardware counters, from CUPTI's range profiler (CUDA 12.6 and later, Turing and later).

The ranges and the replays are the caller's. CUPTI's own kernel replay would save and restore all of the GPU's memory
for each kernel, which takes no bounded time.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import addressof, c_char_p, c_int, c_size_t, c_uint8, c_uint16, c_uint32, create_string_buffer
from functools import cache
from typing import Any

from gpulab.cuda import context, cupti, libraries
from gpulab.errors import TracingError

USER_RANGE, USER_REPLAY = 2, 3  # CUpti_ProfilerRange, CUpti_ProfilerReplayMode
ALLOW = (
    "Run as root (in a container, with `--cap-add SYS_ADMIN`), or load the driver with "
    "`NVreg_RestrictProfilingToAdminUsers=0`."
)
_DENIED, _BUSY = (35, 40), 26  # CUptiResult

_HOST, _OWN, _DATA = "pHostObject", "pRangeProfilerObject", "pCounterDataImage counterDataImageSize"
# Each function's structure, after structSize and pPriv. A test holds them against the headers.
PARAMETERS = {
    "ProfilerInitialize": "",
    "ProfilerDeInitialize": "",
    "DeviceGetChipName": "deviceIndex pChipName",
    "ProfilerGetCounterAvailability": "ctx counterAvailabilityImageSize pCounterAvailabilityImage",
    "ProfilerHostInitialize": f"profilerType pChipName pCounterAvailabilityImage {_HOST}",
    "ProfilerHostDeinitialize": _HOST,
    "ProfilerHostGetMetricProperties": f"{_HOST} pMetricName pDescription pHwUnit pDimUnit metricType",
    "ProfilerHostConfigAddMetrics": f"{_HOST} ppMetricNames numMetrics",
    "ProfilerHostGetConfigImageSize": f"{_HOST} configImageSize",
    "ProfilerHostGetConfigImage": f"{_HOST} configImageSize pConfigImage",
    "ProfilerHostGetNumOfPasses": "configImageSize pConfigImage numOfPasses",
    "ProfilerHostEvaluateToGpuValues": f"{_HOST} {_DATA} rangeIndex ppMetricNames numMetrics pMetricValues",
    "RangeProfilerEnable": f"ctx {_OWN}",
    "RangeProfilerDisable": _OWN,
    "RangeProfilerGetCounterDataSize": (
        f"{_OWN} pMetricNames numMetrics maxNumOfRanges maxNumRangeTreeNodes counterDataSize"
    ),
    "RangeProfilerCounterDataImageInitialize": f"{_OWN} counterDataSize pCounterData",
    "RangeProfilerSetConfig": (
        f"{_OWN} configSize pConfig counterDataImageSize pCounterDataImage range replayMode maxRangesPerPass "
        "numNestingLevels minNestingLevel passIndex targetNestingLevel"
    ),
    "RangeProfilerStart": _OWN,
    "RangeProfilerStop": f"{_OWN} passIndex targetNestingLevel isAllPassSubmitted",
    "RangeProfilerPushRange": f"{_OWN} pRangeName",
    "RangeProfilerPopRange": _OWN,
    "RangeProfilerDecodeData": f"{_OWN} numOfRangeDropped",
    "RangeProfilerGetCounterDataInfo": f"{_DATA} numTotalRanges",
    "RangeProfilerCounterDataGetRangeInfo": f"{_DATA} rangeIndex rangeDelimiter rangeName",
}
_TYPES: dict[str, Any] = {  # The rest are sizes and pointers.
    **dict.fromkeys(("profilerType", "metricType", "range", "replayMode"), c_int),
    **dict.fromkeys(("pChipName", "pMetricName", "pRangeName", "rangeDelimiter", "rangeName"), c_char_p),
    **dict.fromkeys(("numNestingLevels", "minNestingLevel", "RangeProfilerSetConfig.targetNestingLevel"), c_uint16),
    "maxNumRangeTreeNodes": c_uint32,
    "isAllPassSubmitted": c_uint8,
}


@cache
def layout(function: str) -> Any:
    names = ["structSize", "pPriv", *PARAMETERS[function].split()]
    fields = [(name, _TYPES.get(f"{function}.{name}", _TYPES.get(name, c_size_t))) for name in names]
    return type(function, (ctypes.Structure,), {"_fields_": fields})


def size_of(function: str) -> int:
    """Up to the end of the last field, by which CUPTI tells a structure's version."""
    last = getattr(layout(function), layout(function)._fields_[-1][0])
    return int(last.offset + last.size)


def _call(function: str, **given: Any) -> Any:
    """Gives the structure, with its outputs."""
    plain = {name: addressof(each) if isinstance(each, ctypes.Array) else each for name, each in given.items()}
    params = layout(function)(size_of(function), **plain)
    if status := getattr(_library(), f"cupti{function}")(ctypes.byref(params)):
        if status in _DENIED:
            raise TracingError(f"The driver denies them (ERR_NVGPUCTRPERM). {ALLOW}")
        if status == _BUSY:
            raise TracingError("Another profiler holds them. Stop Nsight, or run `dcgmi profile --pause`.")
        reason = cupti.result_name(status)
        raise TracingError(f"cupti{function} failed with {reason}. They need Turing or later, and permission. {ALLOW}")
    return params


def _undo(function: str, **given: Any) -> None:
    with suppress(TracingError):
        _call(function, **given)


@cache
def _library() -> ctypes.CDLL:
    library = cupti.library()
    if not hasattr(library, "cuptiRangeProfilerEnable"):
        raise TracingError("They need the CUPTI of CUDA 12.6 or later. Update it, or the PyTorch or JAX that loads it.")
    for name in ("libnvperf_host.so", "libnvperf_target.so"):  # CUPTI asks by name, and may get another release's.
        with suppress(OSError):
            ctypes.CDLL(str(libraries.folder_of(library) / name))
    return library


class Plan:
    """How a chip collects those of `metrics` that it has. Making one needs no GPU."""

    def __init__(self, exits: ExitStack, chip: bytes, metrics: Sequence[str], available: Any = 0) -> None:
        self.host = _call("ProfilerHostInitialize", pChipName=chip, pCounterAvailabilityImage=available).pHostObject
        exits.callback(_undo, "ProfilerHostDeinitialize", pHostObject=self.host)
        self.metrics = [name for name in metrics if self._has(name)]
        self.names = (c_char_p * len(self.metrics))(*map(str.encode, self.metrics))
        _call(
            "ProfilerHostConfigAddMetrics", pHostObject=self.host, ppMetricNames=self.names, numMetrics=len(self.names)
        )
        self.image = create_string_buffer(
            _call("ProfilerHostGetConfigImageSize", pHostObject=self.host).configImageSize
        )
        image = {"configImageSize": len(self.image), "pConfigImage": self.image}
        _call("ProfilerHostGetConfigImage", pHostObject=self.host, **image)
        self.passes = int(_call("ProfilerHostGetNumOfPasses", **image).numOfPasses)

    def _has(self, metric: str) -> bool:
        try:
            _call("ProfilerHostGetMetricProperties", pHostObject=self.host, pMetricName=metric.encode())
        except TracingError:
            return False
        return True


class Profiler:
    """Counts in the current context, until `exits` is closed. Every pass must have the same ranges and work."""

    def __init__(self, exits: ExitStack, plan: Plan, ranges: int) -> None:
        self._plan, self._names, self._is_open, self.is_done = plan, [b"%d" % n for n in range(ranges)], False, False
        self._own = {_OWN: _call("RangeProfilerEnable", ctx=context.current_handle()).pRangeProfilerObject}
        exits.callback(self._disable)  # Which also keeps the images alive until then.
        size = self._call(
            "GetCounterDataSize",
            pMetricNames=plan.names,
            numMetrics=len(plan.names),
            maxNumOfRanges=ranges,
            maxNumRangeTreeNodes=ranges,
        ).counterDataSize
        data = create_string_buffer(size)
        self._data = {"pCounterDataImage": data, "counterDataImageSize": size}
        self._call("CounterDataImageInitialize", counterDataSize=size, pCounterData=data)
        self._call(
            "SetConfig",
            configSize=len(plan.image),
            pConfig=plan.image,
            range=USER_RANGE,
            replayMode=USER_REPLAY,
            maxRangesPerPass=ranges,
            numNestingLevels=1,
            minNestingLevel=1,
            targetNestingLevel=1,
            **self._data,
        )

    def _call(self, function: str, **given: Any) -> Any:
        return _call(f"RangeProfiler{function}", **self._own, **given)

    def _disable(self) -> None:
        _undo("RangeProfilerDisable", **self._own)

    @contextmanager
    def one_pass(self) -> Iterator[None]:
        self._call("Start")
        try:
            yield
        except BaseException:
            if self._is_open:
                _undo("RangeProfilerPopRange", **self._own)
            _undo("RangeProfilerStop", **self._own)
            raise
        self.is_done = bool(self._call("Stop").isAllPassSubmitted)

    def push(self, number: int) -> None:
        """The waits keep the work of non-blocking streams on its own side of the range's edges."""
        context.synchronize()
        self._call("PushRange", pRangeName=self._names[number])
        self._is_open = True
        context.synchronize()

    def pop(self) -> None:
        self._call("PopRange")
        self._is_open = False
        context.synchronize()

    def values(self) -> dict[int, dict[str, float]]:
        """Each range's metrics, by its number, once all passes are done."""
        self._call("DecodeData")
        plan, found = self._plan, {}
        metrics = {"pHostObject": plan.host, "ppMetricNames": plan.names, "numMetrics": len(plan.names)}
        for index in range(_call("RangeProfilerGetCounterDataInfo", **self._data).numTotalRanges):
            place, values = {"rangeIndex": index, **self._data}, (ctypes.c_double * len(plan.names))()
            name = _call("RangeProfilerCounterDataGetRangeInfo", rangeDelimiter=b"/", **place).rangeName
            _call("ProfilerHostEvaluateToGpuValues", pMetricValues=values, **metrics, **place)
            found[int(name)] = {each: x for each, x in zip(plan.metrics, values, strict=True) if math.isfinite(x)}
        return found


@contextmanager
def chip() -> Iterator[tuple[bytes, Any]]:
    """Start CUPTI's profiling. Gives the current GPU's chip, and which of its counters are available."""
    _call("ProfilerInitialize")
    try:
        name, own = _call("DeviceGetChipName", deviceIndex=context.current_index()).pChipName, context.current_handle()
        size = _call("ProfilerGetCounterAvailability", ctx=own).counterAvailabilityImageSize
        image = create_string_buffer(size)
        _call(
            "ProfilerGetCounterAvailability",
            ctx=own,
            counterAvailabilityImageSize=size,
            pCounterAvailabilityImage=image,
        )
        yield name, image
    finally:
        _undo("ProfilerDeInitialize")

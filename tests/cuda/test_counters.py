"""The bindings to CUPTI's callbacks and range profiler against the headers, and the metrics against real chips."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from gpulab.cuda import counters, launch_hooks
from gpulab.errors import TracingError
from gpulab.trace import counted

STRUCTURES = {
    "DeviceGetChipName": "Device_GetChipName",
    "RangeProfilerCounterDataImageInitialize": "RangeProfiler_CounterDataImage_Initialize",
    "RangeProfilerCounterDataGetRangeInfo": "RangeProfiler_CounterData_GetRangeInfo",
}


def fields(name, layout):
    for field, _ in layout._fields_:
        own = getattr(layout, field)
        yield f"offsetof({name}, {field}) == {own.offset} && sizeof({name}::{field}) == {own.size}"


def claims():
    for function in counters.PARAMETERS:
        name = function.replace("Profiler", "Profiler_", 1).replace("_Host", "_Host_")
        name = f"CUpti_{STRUCTURES.get(function, name)}_Params"
        yield from fields(name, counters.layout(function))
        yield f"{name}_STRUCT_SIZE >= {counters.size_of(function)} && sizeof(cupti{function}(({name}*)0))"
    yield from fields("CUpti_CallbackData", launch_hooks.CallbackData)
    for number, api in launch_hooks.LAUNCHES.items():
        yield f"CUPTI_DRIVER_TRACE_CBID_cu{api} == {number}"
        yield from fields(f"cu{api}_params", launch_hooks.LaunchExParams if "Ex" in api else launch_hooks.LaunchParams)
    yield f"CUPTI_UserRange == {counters.USER_RANGE} && CUPTI_UserReplay == {counters.USER_REPLAY}"
    yield f"CUPTI_CB_DOMAIN_DRIVER_API == {launch_hooks.DRIVER_API} && CUPTI_API_ENTER == 0 && CUPTI_API_EXIT == 1"


def test_the_structures_and_constants_match_the_headers(nvcc, tmp_path):
    toolkits = [Path(sys.prefix), Path(nvcc).resolve().parents[1]]
    places = ("include", "targets/*/include", "extras/CUPTI/include", "lib/python*/site-packages/nvidia/*/include")
    found = [path for root in toolkits for place in places for path in root.glob(f"{place}/cupti_range_profiler.h")]
    if not found:
        pytest.skip("not run: needs CUPTI's headers")
    headers = ("cstddef", "cupti.h", "cupti_target.h", "cupti_profiler_host.h", "cupti_range_profiler.h")
    source = tmp_path / "layout.cpp"
    source.write_text("".join([*(f"#include <{x}>\n" for x in headers), *(f"static_assert({x});\n" for x in claims())]))
    command = [nvcc, "-std=c++17", "-c", f"-I{found[0].parent}", source, "-o", tmp_path / "layout.o"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("chip", [b"GH100", b"GA100", b"AD102", b"TU104", b"GB202"])
def test_a_chip_has_every_metric_in_a_few_passes(chip):
    try:
        counters._library()
    except TracingError as error:
        pytest.skip(f"not run: {error}")
    with ExitStack() as exits:
        plan = counters.Plan(exits, chip, [*counted.METRICS, "no__such_metric.sum"])
        assert set(counted.METRICS) ^ set(plan.metrics) <= {*counted.HOST, *counted.TENSOR} and 1 <= plan.passes <= 10
        assert len({*counted.HOST} & {*plan.metrics}) == 1 and {*counted.TENSOR} & {*plan.metrics}
        widths = counters.Plan(exits, chip, [*counted.USED["load"], *counted.USED["store"]])
        assert len(widths.metrics) >= 2 and widths.passes <= 3
        operations = counters.Plan(exits, chip, list(counted.OPERATIONS))
        assert (operations.metrics, operations.passes) == (list(counted.OPERATIONS), 1)

import json
import sys
import time
from time import perf_counter

import pytest

from gpulab.cuda.activity import Call
from gpulab.trace import lines
from gpulab.trace.lines import LineLog
from gpulab.trace.trace import Trace


def labelled(program):
    """Runs `program(cuda)`, where `cuda(name)` is a library's function that makes a CUDA call."""
    calls, began = [], perf_counter()
    library = {"__name__": "cupy.core", "calls": calls, "Call": Call, "clock": perf_counter, "began": began}
    library["now"] = eval(compile("lambda: clock() - began", "cupy/clock.py", "eval"), library)
    exec(compile("def cuda(name): calls.append(Call(name, now(), now()))", "cupy/core.py", "exec"), library)
    log = LineLog(program)
    with log:
        program(library["cuda"])
    trace = Trace(perf_counter() - began, perf_counter() - began, calls=tuple(calls))
    return log.label(trace, trace, began)


def texts(trace):
    return [call.line.partition(": ")[2] for call in trace.calls]


def test_each_call_gets_the_innermost_line_of_the_user():
    def helper(cuda):
        cuda("cuLaunchKernel")

    def program(cuda):
        json.dumps([helper(cuda), cuda("cuMemcpy")])
        cuda("cuLaunchKernel")  # again

    trace = labelled(program)
    assert texts(trace) == [
        'cuda("cuLaunchKernel")',
        'json.dumps([helper(cuda), cuda("cuMemcpy")])',
        'cuda("cuLaunchKernel")  # again',
    ]
    assert trace.calls[0].line.startswith(f"test_lines.py:{helper.__code__.co_firstlineno + 1}: ")


def test_the_line_that_keeps_the_host_busy_is_named():
    def program(cuda):
        time.sleep(0.05)
        cuda("cuLaunchKernel")

    line, share = next(iter(labelled(program).host_lines.items()))
    assert line.endswith("time.sleep(0.05)") and share > 0.5


def test_a_full_log_gives_no_line_rather_than_a_wrong_one(monkeypatch):
    monkeypatch.setattr(lines, "MOST_STEPS", 10)

    def program(cuda):
        for _ in range(50):
            cuda("cuLaunchKernel")

    found = texts(labelled(program))
    assert found[0] == 'cuda("cuLaunchKernel")' and set(found[10:]) == {""}


def test_an_earlier_trace_function_is_restored_after_an_error():
    before = sys.gettrace()
    with pytest.raises(ZeroDivisionError):
        labelled(lambda cuda: 1 / 0)
    assert sys.gettrace() is before


def test_a_secret_in_a_line_is_masked():
    def program(cuda):
        cuda("cuLaunchKernel"), dict(password="correct-horse")  # noqa: C408

    (text,) = texts(labelled(program))
    assert "password" in text and "horse" not in text

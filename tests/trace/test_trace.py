import pytest

from gpulab.cuda.activity import Call, Op
from gpulab.trace.trace import assemble


def kernel(start, end, call=0):
    return Op("kernel", "k", start, end, call)


def test_work_that_overlaps_counts_once():
    assert assemble([kernel(5, 9), kernel(1, 6), kernel(10, 11)], 0, 2, 12).busy == 9


def test_a_driver_call_inside_a_runtime_call_is_dropped_but_another_threads_is_kept():
    outer, inner = Call("cudaMemcpy", 1, 5, thread=1), Call("cuMemcpy", 2, 4, thread=1)
    beside = Call("cuLaunchKernel", 2, 3, thread=2)
    assert assemble([inner, beside, outer], 0, 6, 6).calls == (outer, beside)


def test_the_tracers_own_calls_are_dropped():
    own = [Call("cuCtxSynchronize", -2, -1), Call("cuCtxSynchronize", 3, 4)]
    assert assemble(own, 0, 2, 4).calls == ()


def test_no_work_starts_before_it_was_asked_for():
    trace = assemble([Call("cuLaunchKernel", 3, 4, id=1), kernel(1, 6, call=1)], 0, 5, 7)
    assert (trace.ops[0].start, trace.ops[0].end, trace.seconds) == (3, 8, 8)


def test_a_full_trace_says_how_much_is_missing():
    records = [Call("cuLaunchKernel", step, step + 0.5, id=step) for step in range(100)]
    records += [kernel(step + 0.25, step + 0.5, call=step) for step in range(100)]
    trace = assemble(records, 1800, 1000, 1000)
    assert trace.repeats == pytest.approx(10)
    assert trace.seconds == 99.5

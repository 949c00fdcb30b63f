import os
import re
from functools import partial

import pytest

from gpulab.studies.generations import processes
from gpulab.studies.generations.processes import NO_MEMORY, in_own_process


def job(*expressions):
    """A job that yields the value of each expression. It is made of built-ins, so the child can unpickle it."""
    return partial(map, eval, [re.sub(r"\b(os|sys|signal)\.", r"__import__('\1').", each) for each in expressions])


def test_a_job_has_its_own_process_and_variables():
    found, error = in_own_process(job("os.getpid()", "os.environ['GPULAB_ARCH']"), {"GPULAB_ARCH": "compute_75"})
    assert (found[0] != os.getpid(), found[1], error) == (True, "compute_75", None)
    assert os.environ.get("GPULAB_ARCH") != "compute_75"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("bytes(2**60)", NO_MEMORY),
        ("os.kill(os.getpid(), 9)", "its process died (Killed)"),
        ("sys.exit('gave up')", "its process ended with status 1. gave up"),
    ],
)
def test_a_failure_keeps_what_came_before(fault, message):
    assert in_own_process(job("'first'", fault, "'last'")) == (["first"], message)


def test_a_crash_after_the_work_is_no_failure():
    assert in_own_process(job("bool(__import__('atexit').register(os._exit, 3))")) == ([True], None)


def test_a_hang_is_stopped(monkeypatch):
    monkeypatch.setattr(processes, "TIMEOUT", 1)
    assert in_own_process(job("signal.pause()")).error == "it was stopped after 1 s"

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import gpulab
from gpulab.errors import InputError

measure = partial(gpulab.measure, device="cpu", budget=0.02)


def test_threads_take_turns():
    running, together = set(), []

    def work():
        running.add(threading.get_ident())
        time.sleep(0.001)
        together.append(len(running))
        running.remove(threading.get_ident())

    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(measure, [work] * 3))) == 3
    assert set(together) == {1}


def test_timed_code_may_time_other_code_but_not_wait_for_a_thread_that_does(monkeypatch):
    monkeypatch.setattr("gpulab.timing.lock.PATIENCE", 0.05)
    assert measure(lambda: measure(int, budget=1e-4)).seconds > 0
    with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="one thing at a time"):
        measure(lambda: pool.submit(measure, int).result())

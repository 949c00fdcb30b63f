import numpy as np
import pytest

import gpulab
from gpulab.errors import InputError


def sweep(clock, sizes, **options):
    """The GPU has a fixed cost of 64 and the CPU a cost of 1 per item, so they tie at 64."""

    def make(size):
        return {"cpu": clock.work(size / 1024, size), "gpu": clock.work(64 / 1024, size)}

    return gpulab.sweep(make, sizes, device="cpu", **options)


def test_break_even_is_the_first_size_of_the_last_winner(clock):
    result = sweep(clock, np.array([256, 16, 128, 64, 32, 32]), workload={"op": "sum"})
    assert result.break_even == 128
    assert result.verdict == "gpu wins from size 128; at 32, cpu still wins."
    table = result.table
    assert table[table.won][["size", "contender"]].values.tolist() == [
        [16, "cpu"],
        [32, "cpu"],
        [128, "gpu"],
        [256, "gpu"],
    ]
    assert ((table.low <= table.seconds) & (table.seconds <= table.high)).all()
    assert result.races[16].timings["cpu"].workload == {"op": "sum", "size": 16}
    assert "too close to call" in str(result)


@pytest.mark.parametrize(
    ("sizes", "verdict"),
    [
        ([1, 2], "cpu wins at every size, from 1 to 2."),
        ([64, 128], "gpu wins at every size that is not too close to call, from 64 to 128."),
        ([64], "Too close to call at every size."),
    ],
)
def test_there_is_no_break_even_unless_the_lead_changes(clock, sizes, verdict):
    result = sweep(clock, sizes)
    assert (result.break_even, result.verdict) == (None, verdict)


def test_declared_work_may_follow_the_size(clock, monkeypatch):
    monkeypatch.setattr("gpulab.timing.conditions.ceiling", lambda device, kind: 1e9)
    timing = sweep(clock, [8], flops=lambda size: 2 * size, nbytes=4).timings[8, "cpu"]
    assert (timing.flops, timing.nbytes) == (16, 4)


def test_a_failure_names_its_size():
    with pytest.raises(InputError, match="at size 2"):
        gpulab.sweep(lambda n: {"a": lambda: n, "b": lambda: n * n}, [1, 2], device="cpu", budget=0.01)


@pytest.mark.parametrize("sizes", [[], 5, [0], ["big"], [(2, 3)]])
def test_bad_sizes_are_refused(clock, sizes):
    with pytest.raises(InputError, match="size"):
        sweep(clock, sizes)

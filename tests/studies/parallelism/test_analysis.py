"""The study's reasoning, on timings whose answers are known."""

import numpy as np
import pytest

from gpulab.kernels.parallel.collatz import candidates
from gpulab.studies.parallelism import break_even, libraries, limits, spread, work_and_span
from gpulab.studies.parallelism.contest import Entrant, WrongResultError, contest
from gpulab.studies.parallelism.programs import ALL_THREADS, NUMPY, ONE_THREAD, RESIDENT, SORT, SUM, TRANSFERRED
from gpulab.timing.timing import Samples, Timing

SIZES = (10, 100, 1000, 10_000)


def timing(contender, seconds, part, size, program=SORT):
    samples = Samples(tuple(np.atleast_1d(seconds).tolist()))
    return Timing(contender=contender, samples=samples, workload={"part": part, "program": program, "size": size})


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        (lambda n: 300, "300"),
        (lambda n: n / 2, "10 or less"),
        (lambda n: 5 + 2 * n, "never"),
        (lambda n: 50_000 + n / 2, "100,000 (extrapolated)"),
        (lambda n: {10: 1, 100: 1, 1000: 2000, 10_000: 5000}[n], "3,200"),
    ],
)
def test_the_crossing_is_where_the_gpu_stays_ahead(gpu, expected):
    assert break_even.crossing({n: gpu(n) for n in SIZES}, {n: n for n in SIZES}) == expected


def test_a_cold_process_pays_for_its_start_and_the_transfer():
    costs = {ALL_THREADS: lambda n: n, RESIDENT: lambda n: 30, TRANSFERRED: lambda n: 300}
    timings = [timing(name, cost(n), "sizes", n) for name, cost in costs.items() for n in SIZES]
    timings += [timing(ALL_THREADS, 1000, "cold", 1), timing(TRANSFERRED, 50_700, "cold", 1)]
    timings.append(timing(NUMPY, 100, "cold", 1))
    found = break_even.table(timings).set_index("data")[ALL_THREADS].to_dict()
    assert found == {
        "resident": "30",
        "transferred": "300",
        "cold process": "50,000 (extrapolated)",
        "cold, CPU code precompiled": "51,000 (extrapolated)",
    }


def test_a_link_slower_than_the_cpus_memory_never_pays():
    rates = {"cpu memory": 4e9, "gpu memory": 4e12, "pinned": 8e9, "pageable": 2e9, "call": 1e-5}
    assert list(limits.prediction(rates)["beats the CPU from"]) == ["", "10,000", "20,000", "never"]


def test_wrong_winners_are_counted_round_by_round():
    upsets = np.where(np.arange(100) % 10 == 9, 3.0, 1.0)
    timings = [timing(ALL_THREADS, upsets, spread.BENDS, 8), timing(ONE_THREAD, np.full(100, 2.0), spread.BENDS, 8)]
    (row,) = spread.table(timings).to_dict("records")
    assert (row["faster"], row["one run is wrong"]) == (ALL_THREADS, "10%")
    assert 10 < int(row["runs to know"]) < 30
    assert spread.least_reliable(timings)[:3] == (0.1, ALL_THREADS, ONE_THREAD)


def test_a_tie_has_no_wrong_winner():
    noise = np.random.default_rng(0).lognormal(0, 0.1, (2, 100))
    timings = [timing(name, each, spread.BENDS, 8) for name, each in zip((ALL_THREADS, ONE_THREAD), noise, strict=True)]
    assert spread.table(timings)["runs to know"][0].startswith("too close to call")
    assert spread.least_reliable(timings)[0] == 0


def test_look_ups_are_counted_in_twelves_of_halvings():
    def count(n):
        look_ups = 1
        while n >= 4096:
            for _ in range(12):
                n = (3 * n + 1 if n % 2 else n) // 2
            look_ups += 1
        return look_ups

    assert work_and_span.look_ups(6000).tolist() == [count(n) for n in candidates(6000)]


def test_a_wrong_answer_is_not_timed():
    calls = []
    entrants = {"right": Entrant(lambda: calls.append(1) or [1, 2]), "unsorted": Entrant(lambda: [2, 1])}
    with pytest.raises(WrongResultError, match="unsorted"):
        contest(entrants, [1, 2], {"program": SUM})
    assert calls == [1]


def test_a_radix_sort_that_is_still_behind_is_not_said_to_stay_so():
    sorts = [timing(name, n * cost, "libraries", n) for n in SIZES for name, cost in (("gpulab", 1), ("CuPy", 2))]
    assert libraries.radix_takes_over(sorts) == {"CuPy": "over 10,000"}

"""--fail-slower, on made-up runs whose drift and slowdown are known."""

import math
import random
import re

import pytest

import gpulab
from gpulab.errors import InputError
from gpulab.results.compare.compare import compare_records
from gpulab.results.compare.regression import find_slowdowns
from gpulab.results.records import Record, save_record
from gpulab.timing.host_probe import PROBE
from gpulab.timing.timing import Samples, Timing
from tools.gate_results import GateResults, status


def timing(seconds, size=0, probe=None, **more):
    samples = Samples(tuple(seconds * (1 + step / 1e4) for step in range(-5, 6)))
    more = {"contender": "mine", "workload": {"size": size}, "metrics": {PROBE: probe} if probe else {}} | more
    return Timing(samples=samples, **more)


def record(processes, **more):
    first, *repeats = processes
    return Record(timings=first, repeats=repeats, **({"study": "mine"} | more))


def drifting(rng, slower=1.0, *, drift, count=5, workloads=1):
    """The first workload is `slower`. A process's drift is common to all of them."""
    factors = [math.exp(rng.gauss(0, drift)) for _ in range(count)]
    return record(
        [timing(each * (1 if size else slower) * math.exp(rng.gauss(0, 0.005)), size) for size in range(workloads)]
        for each in factors
    )


def on_busy_host(rng, slower=1.0, *, slope):
    hosts = [rng.choice([1, 1.9]) * math.exp(rng.gauss(0, 0.02)) for _ in range(5)]
    return record([timing(slower * host**slope * math.exp(rng.gauss(0, 0.025)), probe=host)] for host in hosts)


def failed(make, slower, **options):
    rng = random.Random(0)
    return sum(status(make(rng, **options), make(rng, slower, **options)) == 1 for _ in range(200)) / 200


@pytest.mark.parametrize("workloads", [1, 10])
@pytest.mark.parametrize(("drift", "count"), [(0.03, 5), (0.1, 5), (0.3, 5), (0.2, 2), (0.2, 1), (0.2, 20)])
def test_drift_seldom_fails_the_gate(drift, count, workloads):
    assert failed(drifting, 1, drift=drift, count=count, workloads=workloads) <= 0.05


@pytest.mark.parametrize(("drift", "workloads"), [(0.05, 1), (0.02, 10)])
def test_a_slowdown_fails_it(drift, workloads):
    assert failed(drifting, 1.3, drift=drift, workloads=workloads) >= 0.9


@pytest.mark.parametrize("slope", [0, 0.6, 1.1])
def test_the_probe_takes_out_a_busy_host_as_far_as_the_workload_feels_it(slope):
    assert failed(on_busy_host, 1, slope=slope) <= 0.05
    assert failed(on_busy_host, 1.3, slope=slope) >= 0.9


def test_a_change_that_slows_the_probe_too_does_not_pass():
    before, after = (record([timing(k * each, probe=k * each)] for each in (1, 1.1, 1.05, 1.2, 1)) for k in (1, 2))
    assert status(before, after) == 2


def test_nor_does_it_pass_on_a_host_so_noisy_that_the_runs_overlap():
    sides = (250, 161, 282, 158, 294), (521, 440, 471, 510, 265)
    assert status(*(record([timing(each, probe=each)] for each in side) for side in sides)) == 2


def test_a_workload_that_only_some_processes_have_does_not_pass():
    whole = [timing(1, 1), timing(1, 2)]
    assert status(record([whole] * 3), record([whole, whole[:1], whole[:1]])) == 2
    assert status(record([whole] * 5), record([whole] * 3)) == 0


def test_the_probe_of_another_cpu_excuses_nothing():
    before, after = (
        record(([timing(k * each, probe=k * each)] for each in (1, 1.1, 1.05, 1.2, 1)), environment={"cpu": str(k)})
        for k in (1, 2)
    )
    assert compare_records({"a": before, "b": after}).effect("cpu").speedup == pytest.approx(0.5)


def test_drift_does_not_average_out_over_workloads():
    def width(workloads):
        before, after = (record([timing(e, s) for s in range(workloads)] for e in (1, 1.1, 1.2)) for _ in "ab")
        return compare_records({"a": before, "b": after}).effects[0].interval[1]

    assert width(50) == pytest.approx(width(1), rel=1e-3)


@pytest.mark.parametrize(("slower", "expected"), [(0.5, 0), (1.09, 0), (1.3, 2), (2, 2), (3, 1)])
def test_one_process_confirms_only_what_no_drift_explains(slower, expected):
    assert status(record([[timing(1)]]), record([[timing(slower)]])) == expected


def test_the_run_that_is_named_settles_it():
    rng, settled = random.Random(1), []
    while len(settled) < 30:
        runs = {"a": drifting(rng, drift=0.15), "b": drifting(rng, 1.3, drift=0.15)}
        try:
            find_slowdowns(compare_records(runs), 0.1)
        except InputError as error:
            count = int(re.search(r"gpulab run --repeat (\d+)", str(error))[1])
            settled.append(status(*(drifting(rng, k, drift=0.15, count=count) for k in (1, 1.3))) == 1)
    assert sum(settled) >= 24


def test_the_stored_runs_meet_the_targets():
    results = GateResults()
    table = results.table().set_index("later run")
    counts = table["status 1"].str.split().str[0].astype(int) / table["pairs"]
    assert counts["Unchanged"] <= 0.05 and counts["30% slower"] >= 0.9


ALL = {
    "cpu/a.json": record([[timing(1), timing(1, 2), timing(1, contender="other")]], study="a"),
    "cpu/b.json": record([[timing(1)]], study="b"),
    "cuda-0/b.json": record([[timing(5, device="cuda:0")]], study="b", environment={"gpu": "H100"}),
}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"cpu/a.json": None}, "a: mine size=0 is missing"),
        ({"cpu/a.json": record([[timing(1), timing(1, 2)]], study="a")}, "a: other size=0 is missing"),
        ({"cpu/a.json": record([[timing(1), timing(1, contender="other")]], study="a")}, "size=2 is missing"),
        ({"cuda-0/b.json": None}, "b: mine size=0 has no match .* gpu=H100"),
    ],
)
def test_whatever_is_missing_after_the_baseline_does_not_pass_and_what_is_new_does(tmp_path, change, named):
    for side, records in (("all", ALL), ("part", ALL | change)):
        for name in filter(records.get, records):
            save_record(records[name], tmp_path / side / name)
    with pytest.raises(InputError, match=named):
        find_slowdowns(gpulab.compare(tmp_path / "all", tmp_path / "part"), 0.1)
    assert find_slowdowns(gpulab.compare(tmp_path / "part", tmp_path / "all"), 0.1) == []


@pytest.mark.parametrize(
    ("tables", "factors"),
    [
        (["op,ms\na,1\nb,2", "op,ms\na,1"], ""),
        (["op,ms\na,1\nb,2", "op,ms\na,1", "op,ms\na,1\nb,2"], ""),
        (["v,op,ms\n1,a,1\n1,b,2\n2,a,1"], "v"),
        (["gpu,op,ms\nx,a,1\ny,a,1", "gpu,op,ms\nx,a,1.5\ny,a,1.5"], "gpu"),
        (["op,ms\na,10\na,10.1\na,10.2", "op,ms\na,11\na,19\na,30"], ""),
    ],
)
def test_tables_that_cannot_be_checked_do_not_pass(tmp_path, tables, factors):
    for number, text in enumerate(tables):
        (tmp_path / f"{number}.csv").write_text(text)
    with pytest.raises(InputError, match="Cannot tell"):
        find_slowdowns(gpulab.compare(*sorted(tmp_path.iterdir()), factors=factors), 0.1)


def test_each_run_of_a_raced_command_is_a_process():
    before, after = (record([[timing(k, metrics={"cpu_seconds": 1})]], study="race") for k in (1, 1.3))
    assert status(before, after) == 1

"""Other tools' files, in the shape that each tool writes, and units and labels in anyone's table."""

import bz2
import gzip
import json
import lzma
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

import gpulab
from gpulab.errors import InputError
from gpulab.results.compare.regression import find_slowdowns

NOISE = (0.99, 1.0, 1.01, 0.995, 1.005)
BASE = {"a": 1e-3, "b": 4e-3}


def csv(rows):
    return pd.DataFrame(rows).to_csv(index=False)


def statistics(seconds):
    return {"mean": seconds, "stddev": seconds / 100, "median": seconds, "min": seconds * 0.99, "max": seconds * 1.01}


def hyperfine(times, form, status=0):
    rows = [{"command": name, **statistics(each), "user": 0.0, "system": 0.0} for name, each in times.items()]
    runs = [{"times": [row["mean"] * each for each in NOISE], "exit_codes": [status] * 5} for row in rows]
    return csv(rows) if form == "csv" else json.dumps({"results": [a | b for a, b in zip(rows, runs, strict=True)]})


def pytest_benchmark(times, form):
    stats = {
        f"test_x.py::test[{name}]": statistics(each)
        | {"iqr": each / 99, "outliers": "1;0", "ops": 1 / each, "rounds": int(1 / each), "iterations": 1}
        for name, each in times.items()
    }
    if form == "csv":
        return csv({"name": name, "param:f": f"<function at {id(each):#x}>", **each} for name, each in stats.items())
    data = {name: each | {"data": [each["mean"] * noise for noise in NOISE]} for name, each in stats.items()}
    return json.dumps({"benchmarks": [{"fullname": n, "params": None, "stats": s} for n, s in data.items()]})


def google_benchmark(times, form, repetitions=NOISE):
    unit, size = ("us", 1e-6) if times == BASE else ("ms", 1e-3)

    def row(name, iterations, time, unit=unit):
        return {"name": name, "iterations": iterations, "real_time": time, "cpu_time": time, "time_unit": unit}

    rows = []
    for name, seconds in times.items():
        rows += [row(name, int(1 / seconds), seconds * noise / size) for noise in repetitions]
        rows += [row(f"{name}_{each}", 5, seconds / size) for each in ("mean", "median", "max")]
        rows += [row(f"{name}_stddev", 5, 0), row(f"{name}_cv", 5, 0.01, "")]
    rows.append(row("a_BigO", None, 3.5, "N"))
    if form == "csv":
        return "2026-01-01T00:00:00+00:00\nRun on (2 X 2596 MHz CPU s)\nLoad Average: 0.33, 0.84, 0.65\n" + csv(rows)
    return json.dumps({"context": {}, "benchmarks": rows})


def nvbench(times, form, more=()):
    a, b = times.values()
    if form == "csv":
        return (
            "Benchmark,Device,Device Name,N (pow2),N,Skipped,Samples,CPU Time (sec),Noise,GPU Time (sec),Noise,"
            "Elem/s (elem/sec),BWUtil,Samples,Batch GPU (sec),Fill,Mine\n"
            f"a,0,H100,2^8,256,No,{1 / a:.0f},1,0.5,{a},0.01,{1 / a},{a},9,{a},,\n"
            f"b,0,H100,,,No,{1 / b:.0f},1,0.5,{b},0.01,{1 / b},{b},9,{b},0.3,{b / 7}\n"
            "b,0,H100,,,Yes,,,,,,,,,,0.5,\n"
        )

    def state(axis, level, seconds):
        found = [("Samples", "sample_size", 99), ("CPU Time", "duration", 1), ("Noise", "percentage", 0.5)]
        found += [("GPU Time", "duration", seconds), ("Noise", "percentage", 0.01)]
        summaries = [
            {"tag": "", "name": n, "hint": h, "data": [{"name": "value", "value": str(v)}]} for n, h, v in found
        ]
        axes = [{"name": axis, "value": level}]
        return {
            "device": 0,
            "axis_values": axes,
            "summaries": seconds and [*summaries, *more],
            "is_skipped": not seconds,
        }

    states = {"a": [state("N", "256", a)], "b": [state("Fill", "0.29999999999999999", b), state("Fill", "0.5", None)]}
    return json.dumps({"benchmarks": [{"name": name, "states": each} for name, each in states.items()]})


def compare(folder, before, after, names=("before.csv", "after.csv"), **options):
    for name, text in zip(names, (before, after), strict=True):
        (folder / name).write_text(text)
    return gpulab.compare(*(folder / name for name in names), **options)


def speedups(result):
    (effect,) = result.effects
    return [pair.speedup for pair in effect.pairs]


@pytest.mark.parametrize("forms", [("json", "json"), ("csv", "csv"), ("json", "csv")], ids="-".join)
@pytest.mark.parametrize("tool", [hyperfine, pytest_benchmark, google_benchmark, nvbench])
def test_each_tools_files_need_no_options(tmp_path, tool, forms):
    texts = tool(BASE, forms[0]), tool({"a": 2e-3, "b": 4e-3}, forms[1])
    result = compare(tmp_path, *texts, names=(f"before.{forms[0]}", f"after.{forms[1]}"))
    assert speedups(result) == pytest.approx([0.5, 1])
    low, high = result.effects[0].pairs[0].interval
    assert 0.45 < low < 0.5 < high < 0.55
    assert result.failures == []


def test_aggregates_stand_in_for_repetitions_that_were_not_reported(tmp_path):
    texts = (google_benchmark(times, "csv", repetitions=()) for times in (BASE, {"a": 2e-3, "b": 4e-3}))
    result = compare(tmp_path, *texts, value="cpu_time")
    assert {p.workload["name"]: p.speedup for p in result.effects[0].pairs} == pytest.approx({"a": 0.5, "b": 1})


def test_a_benchmark_that_began_to_fail_is_not_faster(tmp_path):
    content = json.loads(google_benchmark(BASE, "json"))
    failed = {"name": "b", "error_occurred": True, "iterations": 1, "real_time": 0, "cpu_time": 0, "time_unit": "ns"}
    after = json.dumps({"benchmarks": [row for row in content["benchmarks"] if row["name"][0] == "a"] + [failed]})
    assert "name=b has no value" in compare(tmp_path, json.dumps(content), after).failures[0]
    with pytest.raises(InputError, match="No workload"):
        compare(tmp_path, hyperfine(BASE, "json"), hyperfine({"a": 1e-5, "b": 1e-5}, "json", status=1))


def test_one_file_of_hyperfine_compares_its_commands(tmp_path):
    (tmp_path / "one.json").write_text(hyperfine({"ls -r": 1, "ls -R": 4}, "json"))
    assert gpulab.compare(tmp_path / "one.json").effect("command").speedup == pytest.approx(0.25)


def test_a_commands_secret_is_not_shown_and_may_change(tmp_path):
    result = compare(tmp_path, *(hyperfine({f"TOKEN=zqxj{n} ./a": n}, "json") for n in (1, 2)))
    assert [pair.workload for pair in result.effects[0].pairs] == [{"command": "TOKEN=*** ./a"}]


@pytest.mark.parametrize(
    ("name", "shown"),
    [("KEY", ["int32 ./a", "int64 ./a", "float ./a"]), ("API_KEY", ["*** ./a", "*** ./a (2)", "*** ./a (3)"])],
)
def test_masking_merges_no_commands(tmp_path, name, shown):
    sides = ({f"{name}=int32 ./a": 1, f"{name}=int64 ./a": 2, f"{name}=float ./a": last} for last in (3, 9))
    result = compare(tmp_path, *(hyperfine(side, "json") for side in sides))
    assert {pair.workload["command"] for pair in result.effects[0].pairs} == {f"{name}={each}" for each in shown}


def test_nvbenchs_binary_samples_are_used(tmp_path):
    (tmp_path / "after.json-bin").mkdir()
    np.array([7e-3, 8e-3, 9e-3], "<f4").tofile(tmp_path / "after.json-bin" / "0.bin")
    data = [{"name": "filename", "value": "out/after.json-bin/0.bin"}, {"name": "size", "value": "3"}]
    after = nvbench(BASE, "json", [{"tag": "nv/json/bin:nv/cold/sample_times", "data": data}])
    assert speedups(compare(tmp_path, nvbench(BASE, "json"), after)) == pytest.approx([1 / 8, 1 / 2])


@pytest.mark.parametrize("tool", [pytest_benchmark, google_benchmark, nvbench])
def test_the_samples_of_one_process_fail_no_gate_and_a_folder_of_runs_does(tmp_path, tool):
    for side, slower in (("before", 1), ("after", 1.3)):
        (tmp_path / side).mkdir()
        for run, noise in enumerate(NOISE):
            (tmp_path / side / f"{run}.json").write_text(tool({"a": 1e-3 * slower * noise, "b": 4e-3}, "json"))
    with pytest.raises(InputError, match="5 times for each side, and give two folders"):
        find_slowdowns(gpulab.compare(tmp_path / "before/0.json", tmp_path / "after/0.json"), 0.1)
    slowest = find_slowdowns(gpulab.compare(tmp_path / "before", tmp_path / "after"), 0.1)[0]
    assert slowest.speedup == pytest.approx(1 / 1.3)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("op,time,unit\na,1000,us\nb,2,s", "op,time,unit\na,2,ms\nb,2000,ms"),
        ("op,value,Units\na,1000,us/op\nb,2,s/op", "op,value,Units\na,2,ms/op\nb,2000,ms/op"),
        ("op,latency,latency_unit\na,1000,µs\nb,2,sec", "op,latency\na,2 ms\nb,2 s"),
        ("op,time_us\na,1000\nb,5", "op,Time (ms)\na,2\nb,0.005"),
        ("op,time [ns]\na,1e6\nb,5", "op,time\na,2ms\nb,5ns"),
        ("op,time\n,s\na,1\nb,1", "op,time\n,(ms)\na,2000\nb,1000"),
        ("op,value,unit\na,8,GB/s\nb,1,GB/s", "op,value,unit\na,4,GB/s\nb,1,GB/s"),
        ("op,throughput,unit\na,8,ms\nb,1,ms", "op,throughput,unit\na,4,ms\nb,1,ms"),
        ("unit,ms\nALU,1\nFPU,3", "unit,ms\nALU,2\nFPU,3"),
        ("n,ms\n256,1\n0.5,3", "n,ms\n256.000000,2\n0.50,3"),
        ("n,ms\nsort/256.0,1\n1000000,3", "n,ms\nsort/256,2\n1e+06,3"),
        ("n,ms\n1024,1\n16,3", 'n,ms\n"1,024",2\n16,3'),
        ("python,ms\n3.1,1\n3.10,3", "python,ms\n3.1,2\n3.10,3"),
        ("n;ms\n1;1\n1,000;3", "n;ms\n1;2\n1,000;3"),
        ("op,ms\na,1\na,1\na_mean,1\na_stddev,0\nb,3", "op,ms\na,2\na,2\na_mean,2\na_stddev,0\nb,3"),
        ("op,ms\nreduce_mean,1\nreduce_max,3", "op,ms\nreduce_mean,2\nreduce_max,3"),
        ("op,ms\na,1\na_mean,1\na_stddev,1\nb,3", "op,ms\na,2\na_mean,2\na_stddev,9\nb,3"),
        ("op,ms\na_median,1\na_mean,1\na_stddev,1\nb,3", "op,ms\na_median,2\na_mean,2\na_stddev,9\nb,3"),
        ("id,ms\ngemm,1\nsort,3", "id,ms\ngemm,2\nsort,3"),
        ("op,ms\npool,1\npool_mean,3", "op,ms\npool,2\npool_mean,3"),
    ],
)
def test_units_labels_and_aggregates_in_any_table(tmp_path, before, after):
    result = compare(tmp_path, before, after)
    assert speedups(result) == pytest.approx([0.5, 1])
    assert result.failures == []


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("op,ms\na_mean,1\na_stddev,1", "op,ms\na_mean,1\na_stddev,0.1", "two workloads or the statistics of one"),
        ("op,time_ms\na,1", "op,time\na,1", "a time in .*before.csv, no unit in"),
        ("op,value,unit\na,8,GB/s", "op,value,unit\na,8,MB/s", "different units"),
        ("op,value,unit\na,8,ms\nb,8,ops/s", "op,value,unit\na,8,ms", "line 3: .* one unit"),
        (hyperfine(BASE, "csv"), nvbench(BASE, "csv"), "Different tools"),
        (hyperfine(BASE, "json"), hyperfine(BASE, "json")[:99], "after.csv is damaged"),
        (hyperfine(BASE, "json"), '{"results": [1], "benchmarks": []}', "holds no results of gpulab, hyperfine"),
    ],
)
def test_what_does_not_fit_together_is_refused(tmp_path, before, after, message):
    with pytest.raises(InputError, match=message):
        compare(tmp_path, before, after)


FRAME = pd.DataFrame({"size": [256.0, 512.0], "ms": [2.0, 3.0]})
WRITERS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(csv(FRAME).encode())),
    "t.CSV.XZ": lambda path: path.write_bytes(lzma.compress(csv(FRAME).encode())),
    "t.csv.bz2": lambda path: path.write_bytes(bz2.compress(csv(FRAME).encode())),
    "t.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_index("size").to_parquet,
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_in_another_container_is_read_or_else_named(tmp_path, name):
    (before := tmp_path / "before.csv").write_text("size,ms\n256,1\n512,3")
    if name == "t.xlsx" and not find_spec("openpyxl"):
        pytest.skip("not run: needs openpyxl")
    WRITERS[name](path := tmp_path / name)
    assert speedups(gpulab.compare(before, path)) == pytest.approx([0.5, 1])
    (misnamed := tmp_path / "misnamed.csv").write_bytes(path.read_bytes())
    with pytest.raises(InputError, match=r"is (compressed with|a Parquet|a zip archive or a spreadsheet)"):
        gpulab.compare(before, misnamed)
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(InputError, match="is not a whole"):
        gpulab.compare(before, path)


def test_a_spreadsheet_without_its_reader_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xlrd", None)
    (path := tmp_path / "t.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))
    with pytest.raises(InputError, match=r"is a spreadsheet.*xlrd"):
        gpulab.compare(path)


def test_twice_the_time_in_another_tools_file_fails_the_gate(tmp_path):
    for name, time, unit in (("before", 1000, "us"), ("after", 1.95, "ms")):
        (tmp_path / f"{name}.csv").write_text(
            f"name,iterations,real_time,cpu_time,time_unit\nspin,9,{time},{time},{unit}\n"
        )
    (slowdown,) = find_slowdowns(gpulab.compare(tmp_path / "before.csv", tmp_path / "after.csv"), 0.1)
    assert slowdown.speedup == pytest.approx(1 / 1.95)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("op,ms" + "\na,1" * 5, "op,ms\na,1" + "\na,OOM" * 4, "no value in 4 of its repeats"),
        ("op,ms" + "\na,1" * 5, "op,ms" + "\na,1" * 3 + "\na,9" * 2, "the slowest 9"),
        ("op,iterations,ms\na,10,1\na,100,10\na,1000,99", "op,iterations,ms\na,10,1\na,100,10", "1000 is missing"),
    ],
)
def test_what_goes_wrong_in_only_some_rows_does_not_pass(tmp_path, before, after, message):
    with pytest.raises(InputError, match=message):
        find_slowdowns(compare(tmp_path, before, after), 0.1)


def test_the_home_folder_is_not_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shown = str(compare(tmp_path, "op,ms\na,1", "op,ms\na,2").to_dict())
    assert "~/" in shown
    assert str(tmp_path) not in shown


def test_a_benchmark_that_takes_no_time_leaves_the_others_readable(tmp_path):
    content = json.loads(google_benchmark(BASE, "json"))
    content["benchmarks"].append(
        {"name": "empty", "iterations": 9, "real_time": 0.0, "cpu_time": 0.0, "time_unit": "ns"}
    )
    assert speedups(compare(tmp_path, json.dumps(content), json.dumps(content))) == pytest.approx([1, 1])


def test_the_mean_of_hyperfines_runs_can_confirm_a_slowdown(tmp_path):
    for name, mean in (("before", 1.0), ("after", 1.3)):
        result = {"command": "a", "mean": mean, "stddev": 0.01, "median": 1, "user": 1, "system": 0, "min": 1, "max": 2}
        (tmp_path / f"{name}.json").write_text(json.dumps({"results": [result | {"times": [mean] * 10}]}))
    found = gpulab.compare(tmp_path / "before.json", tmp_path / "after.json", value="mean")
    assert [effect.speedup for effect in find_slowdowns(found, 0.1)] == pytest.approx([1 / 1.3])

import getpass
import json
import re
import socket

import numpy as np
import pandas as pd
import pytest

import gpulab
from gpulab.errors import InputError
from gpulab.results import style
from gpulab.results.records import RECORD_VARIABLE, load_record
from gpulab.timing.race_result import Race
from gpulab.timing.timing import Samples, Timing


def timing(name):
    return Timing(contender=name, samples=Samples((1.0,)))


def test_outside_a_run_it_shows_the_verdict_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record = gpulab.record(timing("a"), verdict="a < b")
    assert "a &lt; b" in record._repr_html_()
    assert "a < b" in repr(record)
    assert not list(tmp_path.iterdir())


def test_results_may_be_nested_in_any_way():
    with gpulab.phases(device="cpu", name="d") as phases:
        pass
    results = {"x": [timing("a"), Race({"b": timing("b"), "c": timing("c")})], "y": (phases,)}
    assert [each.contender for each in gpulab.record(results, verdict="v").timings] == list("abcd")


def test_in_a_run_a_later_call_adds_to_an_earlier_one(tmp_path, monkeypatch):
    monkeypatch.setenv(RECORD_VARIABLE, str(tmp_path / "record.json"))
    fig = style.describe(style.figure()[0], "Empty axes")
    gpulab.record(timing("a"), verdict="One.", figure=fig, libraries={"cublas": "13.1"})
    gpulab.record(timing("b"), verdict="Two.")
    record = load_record(tmp_path / "record.json")
    assert (record.verdict, [each.contender for each in record.timings]) == ("One.\nTwo.", ["a", "b"])
    assert (record.figure.png[:4], record.figure.alt) == (b"\x89PNG", "Empty axes")
    assert record.environment["libraries"].items() >= {("cublas", "13.1"), ("numpy", np.__version__)}


def test_a_table_keeps_a_meaningful_index_and_its_gaps():
    frame = pd.DataFrame({"name": ["a", "b"], "time": [1.5, None]})
    tables = {"plain": frame, "indexed": frame.set_index("name"), "both": frame.set_index("name", drop=False)}
    rows = [{"name": "a", "time": 1.5}, {"name": "b", "time": None}]
    assert gpulab.record([], verdict="v", tables=tables).tables == dict.fromkeys(tables, rows)


def test_the_environment_names_neither_user_nor_host():
    words = set(re.findall(r"[\w.-]+", json.dumps(gpulab.record([], verdict="v").environment)))
    assert {"threads", "os", "wsl"} <= words
    assert not words & {getpass.getuser(), socket.gethostname()}


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        (1.5, {}, "Cannot record a float"),
        ({"a": "text"}, {}, "Cannot record a str"),
        ([], {"verdict": None}, "verdict has to be text"),
        ([], {"figure": "plot.png"}, "Pass a Matplotlib Figure"),
        ([], {"tables": {"a": 3}}, "maps names to DataFrames"),
        ([], {"tables": pd.DataFrame({"a": [1, 2]})}, "dict of names and DataFrames"),
        ([], {"libraries": ["numpy"]}, "dict of names and versions"),
    ],
)
def test_what_cannot_be_recorded_is_refused(results, options, message):
    with pytest.raises(InputError, match=message):
        gpulab.record(results, **{"verdict": "v"} | options)


def test_a_contender_keeps_its_colour():
    assert style.colour("gpulab (fp16)") == style.colour("gpulab") != style.colour("cuBLAS")
    assert style.colour("mine") != style.colour("theirs")
    assert style.colour("mine") == style.colour("mine")

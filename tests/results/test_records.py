import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulab.errors import InputError
from gpulab.results.records import Picture, Record, encode_record, find_records, load_record, save_record
from gpulab.timing.timing import Samples, Timing

TIMING = Timing(
    contender="ours",
    samples=Samples((2e-3, 3e-3), (1.234567e-6,)),
    workload={"n": 3, "op": "NN", "exact": True},
    device="cuda:0",
    by="gpu",
    first_call=0.5,
    flops=54,
    clocks={"sm_mhz": 1980},
    notes=("a note",),
    kernels=("multiply",),
    metrics={"error": 1e-7},
)
RECORD = Record(
    study="s",
    title="Is it fast?",
    created="2026-01-01T00:00:00+00:00",
    parameters={"size": "quick"},
    environment={"gpu": "A card", "libraries": {"numpy": "2.0"}},
    verdict="Yes, 2 µs.",
    figure=Picture(b"\x89PNG", "A line"),
    timings=[TIMING],
    tables={"t": [{"a": 1}]},
)


def test_a_record_comes_back_as_it_was_saved(tmp_path):
    save_record(RECORD, tmp_path / "new/s.json")
    assert load_record(tmp_path / "new/s.json") == RECORD


def test_so_do_its_repeats(tmp_path):
    record = replace(RECORD, repeats=[[replace(TIMING, first_call=0.25)], []])
    save_record(record, tmp_path / "s.json")
    assert load_record(tmp_path / "s.json") == record


def test_format_1_stays_readable():
    assert load_record(Path(__file__).with_name("format_1.json")) == RECORD


def test_numbers_that_json_lacks_are_null(tmp_path):
    timing = replace(TIMING, workload={"n": np.int64(3)}, metrics={"error": np.float32("nan")})
    save_record(replace(RECORD, timings=[timing], tables={"t": [{"a": math.inf}]}), tmp_path / "s.json")
    json.loads((tmp_path / "s.json").read_text(), parse_constant=pytest.fail)
    record = load_record(tmp_path / "s.json")
    assert record.timings[0].workload == {"n": 3}
    assert math.isnan(record.timings[0].metrics["error"])
    assert record.tables == {"t": [{"a": None}]}


def test_a_failed_write_leaves_the_old_record_whole(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("disk full")

    save_record(RECORD, tmp_path / "s.json")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="disk full"):
        save_record(Record(), tmp_path / "s.json")
    assert [load_record(path) for path in tmp_path.iterdir()] == [RECORD]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "damaged"), ("[1]", "not a gpulab record"), ('{"format": 1}', "damaged"), ('{"format": 2}', "Upgrade")],
)
def test_an_unreadable_record_is_named(tmp_path, content, message):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(InputError, match=f"s.json.*{message}"):
        load_record(tmp_path / "s.json")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data(), st.sampled_from([None, "text", -1, [], [None], {}, {"x": None}]))
def test_a_damaged_field_is_refused_or_harmless(tmp_path_factory, data, damage):
    content = json.loads(encode_record(RECORD))
    timing = content["timings"][0]
    part = data.draw(st.sampled_from([content, timing, timing["samples"], content["figure"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = damage
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(content))
    try:
        record = load_record(path)
    except InputError:
        return
    assert all("ours" in repr(timing) or timing.contender == damage for timing in record.timings)


def test_history_and_hidden_files_are_not_results(tmp_path):
    for name in ("cpu/s.json", "history/1/cpu/s.json", "cpu/.ipynb_checkpoints/s.json"):
        save_record(RECORD, tmp_path / name)
    assert find_records(tmp_path) == [tmp_path / "cpu/s.json"]
    assert find_records(tmp_path / "history/1") == [tmp_path / "history/1/cpu/s.json"]

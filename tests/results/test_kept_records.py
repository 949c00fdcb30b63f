"""What earlier versions wrote stays usable, and damage to one file costs no other."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markupsafe import escape

import gpulab
from gpulab.batch.index import write_index
from gpulab.batch.notebooks import studies
from gpulab.results.records import FORMAT, find_records, load_record

KEPT = Path(__file__).with_name("kept")
FORMATS = [KEPT / f"format_{number}" for number in range(1, FORMAT + 1)]


@pytest.mark.parametrize("path", find_records(KEPT), ids=lambda path: str(path.relative_to(KEPT)))
def test_a_record_opens_with_all_that_it_holds(path):
    written, record = json.loads(path.read_bytes()), load_record(path)
    for name in ("study", "verdict", "parameters", "environment", "tables"):
        assert getattr(record, name) == written[name]
    assert [(each.contender, each.workload, list(each.samples.wall)) for each in record.timings] == [
        (each["contender"], each["workload"], each["samples"]["wall"]) for each in written["timings"]
    ]


def test_each_study_has_a_record_in_the_current_format():
    assert set(studies()) <= {load_record(path).study for path in find_records(FORMATS[-1])}


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_run_folder_can_be_reported_and_compared(folder, tmp_path):
    records = [load_record(path) for path in find_records(folder)]
    write_index([folder], tmp_path)
    index = (tmp_path / "index.html").read_text()
    assert "Skipped files" not in index and "ZeroDivisionError" in index
    assert all(escape(record.title) in index for record in records)
    effects = gpulab.compare(folder, shutil.copytree(folder, tmp_path / "again")).effects
    assert {effect.subject.partition(":")[0] for effect in effects} == {each.study for each in records if each.timings}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data(), st.sampled_from([None, "", "\ud800", -1, 1e308, True, [], [[]], {}, {"x": [None]}]))
def test_damage_anywhere_in_one_record_loses_no_other(tmp_path_factory, data, damage):
    folder, source = tmp_path_factory.mktemp("run"), FORMATS[0] / "cuda-0" / "gemm.json"
    part = content = json.loads(source.read_bytes())
    while True:
        key = data.draw(st.sampled_from(list(part) if isinstance(part, dict) else range(len(part))))
        if not (isinstance(part[key], dict | list) and part[key] and data.draw(st.integers(0, 3))):
            break
        part = part[key]
    part[key] = damage
    for run in ("a", "b"):
        (folder / run).mkdir()
        shutil.copy(source, folder / run)
    (folder / "a" / "damaged.json").write_text(json.dumps(content))
    write_index([folder], folder)
    assert (folder / "index.html").read_text().count("gemm.json") >= 2
    assert str(gpulab.compare(folder / "a", folder / "b"))

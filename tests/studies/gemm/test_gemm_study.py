from dataclasses import replace

import numpy as np
import pytest

from gpulab.errors import InputError
from gpulab.inputs.shapes import Shape
from gpulab.studies.gemm import Study, contest, tables, verdict
from gpulab.studies.gemm.cases import Case, choose_cases
from gpulab.studies.gemm.operands import COLD_BYTES, operand_sets, sets_needed, worst_row_error
from gpulab.timing.timing import Samples, Timing

CEILINGS = {"memory": 1e12, "float32": 10e12, "tf32": 90e12, "float16": 200e12}


def timings(shape, ours, theirs, group="skinny"):
    case = Case(shape, np.dtype("float32"), group)
    for name, seconds in ((contest.OURS, ours), (contest.THEIRS, theirs)):
        samples = tuple(seconds * np.linspace(0.99, 1.01, 21))
        work = {"flops": case.flops, "nbytes": case.nbytes, "workload": case.workload("shapes")}
        yield Timing(contender=name, samples=Samples(samples, ()), kernels=("fma 64x64",), metrics={"error": 0}, **work)


def test_the_full_study_has_deepbenchs_classes_and_forty_other_shapes():
    cases = [case for case in choose_cases("full", "") if case.dtype == "float16"]
    groups = [case.group for case in cases]
    counts = {group: groups.count(group) for group in groups}
    assert counts == {"skinny": 48, "large aligned": 8, "large ragged": 14, "narrow": 8, "random": 40}
    assert len({case.shape for case in cases}) == 118


def test_a_readers_shapes_replace_the_listed_ones(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("m;n;k\n3;4;5\n3;4;5\n")
    assert [(case.shape, case.group) for case in choose_cases("full", str(path))] == 2 * [(Shape(3, 4, 5), "yours")]
    with pytest.raises(InputError, match="'quick' or 'full'"):
        choose_cases("huge", "")


def test_operand_sets_are_disjoint_and_outgrow_the_cache():
    shape, dtype = Shape(35, 1761, 1023, "TN"), np.dtype("float16")
    spans = sorted(
        array.span for product in operand_sets(shape, dtype, sets_needed(shape, dtype), 0) for array in product[:3]
    )
    assert all(spans[i][1] <= spans[i + 1][0] for i in range(len(spans) - 1))
    assert sum(high - low for low, high in spans) >= COLD_BYTES


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 1.1])
def test_one_wrong_output_stops_a_contender(wrong):
    result = np.ones((64, 64))
    result[40, 7] = wrong
    with pytest.raises(contest.WrongResultError):
        case = Case(Shape(64, 64, 64), np.dtype("float16"), "")
        contest.require_accurate("it", case, worst_row_error(result, np.ones((64, 64))))


def test_the_floor_names_the_limit_that_binds():
    assert tables.floor(1e6, 1e9, "float32", CEILINGS) == (1e-3, "memory")
    assert tables.floor(30e12, 1e9, "float32", CEILINGS) == (1, "arithmetic")


def test_the_verdict_shows_a_loss_beside_a_win():
    both = [*timings(Shape(16, 512, 512), 1e-5, 8e-5), *timings(Shape(32, 512, 512), 2e-5, 1e-5)]
    words = verdict.on_gpu(tables.by_shape(both, CEILINGS))
    assert "2.00x in float32" in words
    assert "loses 1 of 2 races, at worst 0.50x on 32 x 512 x 512" in words


@pytest.mark.gpu
def test_a_shape_that_does_not_fit_is_marked_and_the_rest_run(tmp_path, monkeypatch):
    monkeypatch.setattr("gpulab.studies.gemm.python_loop.CASES", [])
    (path := tmp_path / "shapes.csv").write_text("M,N,K,op\n33,515,260,NT\n600000,600000,64,NN\n")
    study = Study("cuda:0", shapes=str(path)).run()
    assert "agrees" in study.check()
    assert "600000 x 600000 x 64 NN in float16, which does not fit" in repr(study)
    assert "1 of your shapes" in study.record().verdict


@pytest.mark.parametrize(("rows", "credited"), [(1, False), (4096, True)])
def test_tensor_cores_get_the_credit_only_where_multiply_adds_would_be_the_limit(rows, credited):
    ours, theirs = timings(Shape(rows, 4096, 4096), 1.0, 2.0)
    shapes = tables.by_shape([replace(ours, kernels=("split_k 64x64, K in 2",)), theirs], CEILINGS)
    (why,) = tables.explained(shapes)["why"]
    assert why.startswith("win: ") and "K is shared out" in why
    assert ("tensor cores" in why) == credited

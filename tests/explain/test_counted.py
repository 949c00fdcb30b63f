"""The rules on real kernels' counters, as `python -m tools.insides` saved them on an H100."""

from dataclasses import replace

import pytest

from gpulab.explain.causes.insides import INSIDE
from gpulab.explain.causes.kernels import BLOCK_START
from gpulab.explain.diagnosis import Diagnosis
from gpulab.trace.counted import USED
from tools.insides.results import healthy, saved, twins


def test_every_planted_cause_is_first_and_within_a_factor_of_two_and_no_twin_keeps_it():
    counted = twins().query("counts")
    assert counted.query("not right").case.tolist() == []
    assert set(counted.cause) == {*INSIDE, "precision"} and counted.cause.value_counts().min() >= 2


def test_without_counters_most_spills_and_low_occupancy_still_show_and_no_twin_gets_them():
    denied = twins(counters=False).query("counts and cause in ('register_spills', 'low_occupancy')")
    assert denied.right.mean() >= 0.75 and not denied.stays.any()


def test_nothing_is_found_inside_tuned_kernels():
    assert len(healthy()) >= 30 and {name: causes for name, causes in healthy().items() if causes} == {}


@pytest.mark.parametrize(
    ("name", "evidence", "fix"),
    [
        ("transpose", "Each store of a warp touches 32 sectors of 32 bytes, where 4 would do.", "threadIdx.x"),
        ("table_by_eights", "take 8 turns where one would do", "pad each row"),
        ("first_lane", "on 1 of a warp's 32 threads", "same branches"),
        ("host_input", "16.8 MB in the host's memory", "Copy the array"),
        ("torch_index_add", "queue for a few addresses", "a reduction or a matrix product"),
    ],
)
def test_the_evidence_has_the_right_figure(name, evidence, fix):
    first = Diagnosis(sides_of(name)[0]).findings[0]
    assert evidence in first.evidence and fix in first.fix


def sides_of(name):
    return next(sides for _, each, _, sides in saved() if each == name)


def test_a_kernel_of_one_element_a_thread_is_limited_by_starting_its_blocks_and_not_by_bandwidth():
    seen = sides_of("cupy_pinned_input")[1]
    diagnosis = Diagnosis(replace(seen, nbytes=2**24, ceilings=seen.ceilings | {"memory": 3.17e12}))
    assert diagnosis.roofline.limit.tolist() == ["blocks"] and diagnosis.findings == []
    assert any("nearest to the ceiling of starting blocks, at 94%" in note for note in diagnosis.notes)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_librarys_product_has_its_operations_without_a_patched_copy(dtype):
    roofline = Diagnosis(sides_of(f"cublas_4096x4096x4096_{dtype}")[0]).roofline
    assert roofline.operations[0] == pytest.approx(2 * 4096**3, rel=0.01)


def test_no_saved_kernel_starts_its_blocks_faster_than_the_rules_assume():
    least = min(x.seconds / x.blocks for *_, sides in saved() for seen in sides for x in seen.counted)
    assert 1 <= least / BLOCK_START < 1.02


def test_without_the_widths_a_kernel_that_scatters_more_than_any_width_explains_is_still_found():
    used = {name for names in USED.values() for name in names}
    for _, name, _, (slow, *_) in saved():
        if name in ("product_by_columns", "matrix_times_vector", "particles"):
            counted = tuple(
                replace(x, values={k: v for k, v in x.values.items() if k not in used}) for x in slow.counted
            )
            assert Diagnosis(replace(slow, counted=counted)).findings[0].cause == "uncoalesced", name

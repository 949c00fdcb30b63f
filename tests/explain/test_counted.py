"""The rules on real kernels' counters, as `python -m tools.insides` saved them on an H100."""

from dataclasses import replace

import pytest

from gpulab.explain.causes.insides import INSIDE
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
    first = next(Diagnosis(sides[0]).findings[0] for _, each, _, sides in saved() if each == name)
    assert evidence in first.evidence and fix in first.fix


def test_without_the_widths_a_kernel_that_scatters_more_than_any_width_explains_is_still_found():
    used = {name for names in USED.values() for name in names}
    for _, name, _, (slow, *_) in saved():
        if name in ("product_by_columns", "matrix_times_vector", "particles"):
            counted = tuple(
                replace(x, values={k: v for k, v in x.values.items() if k not in used}) for x in slow.counted
            )
            assert Diagnosis(replace(slow, counted=counted)).findings[0].cause == "uncoalesced", name

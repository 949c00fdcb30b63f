"""The causes that counters show, on made-up counts: a kernel of 1 ms and a million cycles, on 100 SMs."""

import json

import pytest

from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import Observation
from gpulab.trace import counted as c

LOADS, STORES = ([c.REQUESTS[way], c.SECTORS[way], c.USED[way][0]] for way in ("load", "store"))
INDEX_ADD = "void at::native::indexFuncLargeIndex<float>()"


def busy(**units):
    """`memory` is a share of 2 TB/s."""
    values = {c.DRAM: units.pop("memory", 0) * 2e9}
    for unit, share in units.items():
        values |= {f"{c.UNITS[unit][0]}.avg": share * 1e6, f"{c.UNITS[unit][0]}.avg.peak_sustained": 1}
    return values


def access(names, sectors, width):
    return dict(zip(names, (1e6, sectors * 1e6, 32 * width * 1e6), strict=True))


def diagnose(script, values, name="mine", registers=32, blocks=1000, **facts):
    script.launch(1000, name, blocks, line="cell:3")
    script.ops[-1] = script.ops[-1]._replace(registers=registers)
    usual = {c.CYCLES: 1e6, c.BLOCKS: blocks, c.INSTRUCTIONS: 1e8, c.THREAD_INSTRUCTIONS: 32e8}
    return script.diagnose(counted=(c.Counted(name, blocks, 256, 1e-3, 2e12, usual | values),), **facts)


SCATTERED = access(LOADS, 4, 4) | access(STORES, 32, 4)
CONFLICTING = {c.SHARED: 8e7, c.CONFLICTS[0]: 7e7}
QUEUEING = {c.ATOMICS["max"][0]: 4e5, c.ATOMICS["avg"][0]: 5e3, c.ATOMICS["sum"][0]: 4e5, c.L2_SECTORS: 6e3}
MOVING = {
    c.ATOMICS["max"][0]: 6e3,
    c.ATOMICS["avg"][0]: 5e3,
    c.ATOMICS["sum"][0]: 4e5,
    c.L2_SECTORS: 6e3,
    c.WARPS: 50e6,
}
DOUBLES = access(LOADS, 8, 8) | {c.FLOAT64: 32e6}
HALF_IDLE = {c.THREAD_INSTRUCTIONS: 8e8}


@pytest.mark.parametrize(
    ("values", "cause", "saved", "words"),
    [
        (
            SCATTERED | busy(L2=0.8, memory=0.2),
            "uncoalesced",
            0.78,
            "store of a warp touches 32 sectors of 32 bytes, where 4",
        ),
        (access(LOADS, 32, 0) | busy(memory=0.5), "uncoalesced", 0.87, "4 would do for 4-byte values"),
        (CONFLICTING | busy(L1=0.9, memory=0.3), "bank_conflicts", 0.67, "8 turns"),
        (HALF_IDLE | busy(issue=0.9, float32=0.8), "divergence", 0.75, "8 of a warp's 32"),
        (QUEUEING | HALF_IDLE | busy(memory=0.1), "atomic_contention", 0.9, "80 times its share"),
        (
            {c.SHARED: 8e7, c.SHARED_ATOMIC: 8e7, c.SHARED_ATOMICS: 5e6} | busy(L1=0.8),
            "atomic_contention",
            0.94,
            "16 turns",
        ),
        ({c.LOCAL[0]: 3e8} | access(LOADS, 4, 4) | busy(L2=0.8, issue=0.4), "register_spills", 0.75, "9.60 GB"),
        (MOVING | busy(L2=0.04), "atomic_contention", 0.95, "83% of its traffic"),
        (DOUBLES | busy(memory=0.9, float64=0.02, issue=0.2), "precision", 0.5, "loads float64 too"),
        ({c.LOCAL[0]: 3e8, c.TENSOR[0]: 1e11} | busy(L2=0.8, tensor=0.2), "register_spills", 0.75, "9.60 GB"),
        ({c.HOST[0]: 1.5e6}, "host_memory", 0.95, "48.0 MB"),
        ({c.FLOAT64: 30e8} | busy(float64=0.9, issue=0.45), "precision", 0.52, "94% of its instructions"),
    ],
)
def test_the_waste_on_the_busiest_unit_is_the_cause(script, values, cause, saved, words):
    (finding,) = diagnose(script, values, nbytes=1e6).findings
    assert finding.cause == cause and words in finding.evidence and "cell:3" in finding.evidence
    assert finding.seconds == pytest.approx(saved * 1e-3, rel=0.03) and finding.fix


@pytest.mark.parametrize("waste", [SCATTERED | busy(L2=0.3), CONFLICTING | busy(L1=0.5), {c.LOCAL[0]: 1e7}, QUEUEING])
def test_waste_that_another_unit_hides_is_no_finding(script, waste):
    diagnosis = diagnose(script, waste | busy(float32=0.9), nbytes=1e6)
    assert diagnosis.findings == []


@pytest.mark.parametrize(
    "values",
    [
        MOVING | {c.WARPS: 4e6} | busy(L2=0.04),
        MOVING | busy(L2=0.7),
        DOUBLES | {c.SPECIAL: 2e6} | busy(memory=0.9),
        {c.FLOAT64: 4e8} | busy(integer=0.9, float64=0.2),
    ],
    ids=["too few warps to queue", "atomics at L2's rate", "floats added in float64", "integers are the limit"],
)
def test_what_only_resembles_a_cause_is_no_finding(script, values):
    assert diagnose(script, values).findings == []


@pytest.mark.parametrize("name", ["sgemm_naive(float*)", "flash(float*)", "relu_fusion(float*)", "cupy_mine(float*)"])
def test_a_users_kernel_is_not_taken_for_a_librarys_by_a_word_in_its_name(script, name):
    (finding,) = diagnose(script, CONFLICTING | busy(L1=0.9, memory=0.5), name).findings
    assert finding.cause == "bank_conflicts"


NAMED_DOUBLE = {
    "streaming": (DOUBLES | busy(memory=0.9, issue=0.2), {"precision": 0.5}),
    "copying": (access(LOADS, 8, 8) | busy(memory=0.9), {"precision": 0.5}),
    "structs": (dict(zip(LOADS, (7e6, 24 * 7e6, 1.8e9), strict=True)) | busy(memory=0.9), {"precision": 0.5}),
    "beside broadcasts": (DOUBLES | access(LOADS, 4.5, 0) | busy(memory=0.9), {"precision": 0.5}),
    "floats": (access(LOADS, 4, 0) | busy(memory=0.9), {}),
    "converted floats": (DOUBLES | access(LOADS, 4, 0) | {c.SPECIAL: 1e6} | busy(memory=0.9), {}),
    "conflicts": (DOUBLES | CONFLICTING | busy(L1=0.9, memory=0.5), {"precision": 0.5, "bank_conflicts": 0.44}),
    "few float64 units": ({c.FLOAT64: 30e8} | busy(float64=0.9, issue=0.09), {"precision": 0.9}),
    "waiting": (DOUBLES | busy(memory=0.05, issue=0.02), {}),
    "integers": (DOUBLES | busy(memory=0.2, integer=0.9), {}),
    "scattered": (access(LOADS, 32, 8) | busy(L2=0.8), {"uncoalesced": 0.75}),
    "no instructions counted": (busy(memory=0.1) | {c.THREAD_INSTRUCTIONS: 0}, {}),
}


@pytest.mark.parametrize(("values", "expected"), NAMED_DOUBLE.values(), ids=NAMED_DOUBLE)
def test_counters_say_what_float32_saves_a_kernel_that_is_named_double(script, values, expected):
    findings = diagnose(script, values, "mine(double*)").findings
    assert {each.cause: each.seconds / 1e-3 for each in findings} == pytest.approx(expected, rel=0.03)


def test_float64_inside_a_kernel_gets_advice_on_its_literals(script):
    (finding,) = diagnose(script, {c.FLOAT64: 30e8} | busy(float64=0.9), library="cupy").findings
    assert "0.5f" in finding.fix and "dtype" not in finding.fix


@pytest.mark.parametrize(("load", "words"), [(0.2, "mostly waits"), (0.6, "reaches 60% of"), (0.8, "near the ceiling")])
def test_the_verdict_fits_the_load(script, load, words):
    assert words in diagnose(script, busy(memory=load)).verdict


def test_a_kernel_that_its_blocks_starts_limit_is_told_to_have_fewer(script):
    verdict = diagnose(script, busy(memory=0.5), blocks=1_600_000).verdict
    assert "near the ceiling of starting blocks, so only fewer blocks, each with more elements, would help" in verdict


def test_gpulabs_own_kernels_are_a_librarys(script):
    assert diagnose(script, HALF_IDLE | busy(issue=0.9), shipped=("mine",)).findings == []


def test_declared_bytes_do_not_hide_the_ceiling_that_a_kernel_is_near(script):
    assert "near the ceiling of float32" in diagnose(script, busy(float32=0.9), nbytes=1e6).verdict


def test_wide_accesses_are_coalesced_and_at_the_ceiling(script):
    diagnosis = diagnose(script, access(LOADS, 16, 16) | busy(memory=0.9, L2=0.5) | dict.fromkeys(c.OPERATIONS, 0))
    assert diagnosis.findings == [] and "near the ceiling of memory bandwidth" in diagnosis.verdict
    assert diagnosis.roofline.iloc[0].tolist() == ["mine", 1e-3, 1.8e9, 0, "memory", pytest.approx(0.9)]
    assert diagnosis.to_dict()["roofline"] == diagnosis.roofline.to_dict("records")
    assert any("1.80 TB/s" in note and "90%" in note for note in diagnosis.notes)


def test_index_arithmetic_is_no_operation(script):
    products = {name: 1e8 * ("fmul" in name) for name in c.OPERATIONS}
    diagnosis = diagnose(script, busy(float32=0.9) | {c.FLOAT32: 4e8} | products)
    assert diagnosis.roofline.operations.tolist() == [1e8] and any("100 Gop/s" in note for note in diagnosis.notes)


def test_operations_that_were_not_counted_are_blank(script):
    diagnosis = diagnose(script, busy(float32=0.9) | {c.FLOAT32: 30e8})
    assert diagnosis.roofline.operations.isna().all() and diagnosis.roofline.operations.dtype == float
    assert diagnosis.to_dict()["roofline"][0]["operations"] is None and "op/s" not in str(diagnosis)


def test_low_bandwidth_stays_for_a_kernel_that_moves_more_than_it_must(script):
    assert [each.cause for each in diagnose(script, busy(memory=0.9), nbytes=1e8).findings] == ["low_bandwidth"]


def test_a_librarys_kernel_gets_the_librarys_fix(script):
    (finding,) = diagnose(script, QUEUEING, INDEX_ADD, library="torch").findings
    assert "one_hot" in finding.fix and "shared memory" not in finding.fix


@pytest.mark.parametrize(
    ("name", "values"),
    [
        (INDEX_ADD, CONFLICTING | busy(L1=0.9)),
        ("sm90_xmma_gemm_f16", SCATTERED | busy(L2=0.8)),
        ("mine", HALF_IDLE | busy(issue=0.8, tensor=0.5)),
    ],
)
def test_what_nobody_should_mend_is_no_finding(script, name, values):
    assert diagnose(script, values, name).findings == []


@pytest.mark.parametrize(("load", "causes"), [(0.2, ["low_occupancy"]), (0.8, [])])
def test_many_registers_matter_only_while_every_unit_idles(script, load, causes):
    assert [each.cause for each in diagnose(script, busy(float32=load), registers=255).findings] == causes


def test_counters_are_saved_with_the_observation(script):
    diagnosis = diagnose(script, HALF_IDLE | busy(issue=0.9))
    saved = json.loads(json.dumps(diagnosis.observation.to_dict()))
    assert Diagnosis(Observation.from_dict(saved)).findings == diagnosis.findings != []

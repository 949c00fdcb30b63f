"""The causes that a kernel's launch shows without counters."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest

from gpulab.cuda import activity
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import Course, Observation
from gpulab.explain.runs import explain_trace

HERE = Path(__file__).parent
INSIDE = {"low_occupancy", "register_spills"}


def diagnose(script, *launches, **facts):
    for launch in launches:
        launch = {"name": "mine", "blocks": 50_000, "threads": 256, "registers": 32} | launch
        script.launch(1000, launch.pop("name"), line="cell:3")
        script.ops[-1] = script.ops[-1]._replace(**launch)
    return script.diagnose(**facts)


@pytest.mark.parametrize(
    ("launch", "cause", "evidence", "fix"),
    [
        ({"blocks": 50}, "low_occupancy", "has 128 threads where it could hold 2,048", "more blocks"),
        ({"threads": 64, "shared": 100_000}, "low_occupancy", "has 128 threads", "less shared memory"),
        ({"threads": 32, "blocks": 10**6}, "low_occupancy", "as fast as the GPU can start them", "128 to 256"),
        ({"threads": 8}, "low_occupancy", "has 256 threads", "128 to 256"),
        ({"local": 512, "name": "mine(gemm_tile*)"}, "register_spills", "512 B per thread", "constants"),
        ({"local": 512}, "register_spills", "512 B per thread in local memory", "constants"),
    ],
)
def test_a_launch_shows_its_cause(script, launch, cause, evidence, fix):
    (finding,) = diagnose(script, launch, nbytes=1e6).findings
    assert finding.cause == cause and evidence in finding.evidence and fix in finding.fix
    assert "`mine`" in finding.evidence and "cell:3" in finding.evidence and 0.5e-3 <= finding.seconds < 1e-3


@pytest.mark.parametrize(
    "launch",
    [
        {},
        {"blocks": 200},
        {"threads": 32},
        {"local": 32},
        {"blocks": 100, "threads": 128, "registers": 200, "shared": 200_000},
        {"blocks": 50, "registers": 0},
        {"blocks": 50, "name": "nvjet_hsh_64x8_64x16_4x1_v_bz_NNT"},
        {"local": 512, "operator": "aten::erfinv"},
    ],
)
def test_tuned_healthy_and_unknown_launches_show_none(script, launch):
    assert diagnose(script, launch).findings == []


def test_a_note_gives_the_footprint_and_code_that_ran_once_is_told_how_to_get_counters(script):
    notes = " ".join(diagnose(script, {"registers": 64, "shared": 2000}).notes)
    assert "64 registers" in notes and "2.00 kB of shared" in notes and "occupancy of 50%" in notes
    assert "--repeat" not in notes
    assert "--repeat" in " ".join(script.diagnose(course=Course(steps=1, seconds=1e-3, steady=1e-3)).notes)


def test_the_same_launch_is_judged_by_the_card(script):
    launch = {"threads": 128, "shared": 45_000}
    assert diagnose(script, launch).findings == []
    assert script.diagnose(capability=86).findings[0].cause == "low_occupancy"
    assert script.diagnose(capability=999).findings == []


def test_a_kernel_at_the_ceiling_needs_no_more_threads(script):
    assert diagnose(script, {"blocks": 100}, nbytes=1.8e9).findings == []


def test_kernels_that_share_the_gpu_fill_it_together(script):
    diagnosis = diagnose(script, {"blocks": 50}, {"blocks": 50, "stream": 2, "start": 5e-6})
    assert not INSIDE & {each.cause for each in diagnosis.findings}


def test_a_record_gives_the_footprint():
    sizes = {"registersPerThread": 40, "staticSharedMemory": 100, "dynamicSharedMemory": 28, "localMemoryPerThread": 16}
    op = activity.op_of(activity.KernelRecord(kind=activity.KERNEL, **sizes), b"k", 0, 1)
    assert (op.registers, op.shared, op.local) == (40, 128, 16)


def test_no_recorded_program_gets_a_false_finding_even_with_few_registers():
    """These traces hold no footprints, so each kernel gets the one that is likeliest to be blamed."""
    judged = 0
    for path in [*HERE.glob("recorded/*.gz"), *HERE.glob("reported/*.gz")]:
        saved = json.loads(gzip.decompress(path.read_bytes()))
        for content in saved.values() if isinstance(saved, dict) else saved:
            if isinstance(content, dict) and content.get("trace"):
                seen = Observation.from_dict(content)
                ops = tuple(op._replace(registers=32) for op in seen.trace.ops)
                findings = Diagnosis(replace(seen, trace=replace(seen.trace, ops=ops))).findings
                assert not [each for each in findings if each.cause in INSIDE], path.name
                judged += 1
    assert judged > 150


def test_a_profilers_trace_gives_footprints_and_no_false_finding():
    for path in HERE.glob("profiled/*.gz"):
        diagnosis = explain_trace(path)
        assert all(op.registers for op in diagnosis.observation.trace.kernels)
        assert not INSIDE & {each.cause for each in diagnosis.findings}

"""The edges of the split and of the rules, on made-up traces. test_recorded.py has real ones."""

import re

import pytest

from gpulab.cuda.activity import DOWNLOAD, UPLOAD
from gpulab.explain.fixes import CAUSES, fix
from gpulab.explain.observation import Course, CpuRun

MS, MB = 1e-3, 10**6


def causes(diagnosis):
    return [each.cause for each in diagnosis.findings]


def test_waiting_for_a_kernel_is_not_copy_time(script):
    diagnosis = script.launch(10_000).copy(DOWNLOAD, MB, 100, pageable=True).diagnose()
    assert diagnosis.parts["kernels"] == pytest.approx(10 * MS)
    assert diagnosis.parts["copies"] < 0.11 * MS
    assert causes(diagnosis) == []


def test_host_work_and_allocations_behind_a_kernel_are_free(script):
    diagnosis = script.launch(10_000).python(4000).call("cuMemAlloc", 4000).launch(1000).diagnose()
    assert diagnosis.parts["allocation"] == 0 and causes(diagnosis) == []


@pytest.mark.parametrize("wall", [0.5 * MS, 1.5 * MS, 3 * MS, 9 * MS])
def test_the_parts_add_up_to_the_untraced_wall_time(script, wall):
    parts = script.python(2000).call("cuMemAlloc", 1000).launch(1000).diagnose(wall=wall).parts
    assert sum(parts.values()) == pytest.approx(wall) and min(parts.values()) >= 0


def test_the_tracers_overhead_is_not_blamed_on_the_code(script):
    diagnosis = script.python(1000).launch(1000).diagnose(wall=1.02 * MS)
    assert diagnosis.parts["kernels"] == pytest.approx(MS) and causes(diagnosis) == []


def test_a_sync_that_keeps_host_and_gpu_from_overlapping_costs_the_overlap(script):
    for _ in range(10):
        script.python(100).launch(100).copy(DOWNLOAD, 4, 2, line="a.py:3: x.item()")
    (finding,) = script.diagnose().findings
    assert finding.cause == "hidden_syncs" and "9 times" in finding.evidence and "a.py:3" in finding.evidence
    assert finding.seconds == pytest.approx(MS, rel=0.1)


def test_a_full_trace_is_scaled_to_the_whole_call(script):
    for _ in range(1000):
        script.python(6).launch(2)
    diagnosis = script.diagnose(repeats=1000)
    assert diagnosis.kernels[0].launches == 10**6 and diagnosis.parts["kernels"] == pytest.approx(2)
    assert causes(diagnosis) == ["tiny_launches"] and diagnosis.findings[0].seconds > 8
    assert any("trace was full" in note for note in diagnosis.notes)


def test_what_follows_a_full_trace_is_not_guessed(script):
    diagnosis = script.launch(1000).diagnose(repeats=2, wall=1.0)
    assert diagnosis.parts["not traced"] == pytest.approx(0.998, abs=1e-4) and causes(diagnosis) == []


def test_narrow_kernels_are_fine_when_together_they_fill_the_gpu(script):
    script.launch(5000, blocks=10)
    assert causes(script.diagnose()) == ["serial_kernel"]
    script.ops += [script.ops[0]._replace(stream=stream) for stream in range(1, 8)]
    assert causes(script.diagnose()) == []


@pytest.mark.parametrize("name", ["ncclDevKernel_AllReduce_Sum_f64_RING_LL(x)", "ncclKernel_SendRecv_RING_SIMPLE"])
@pytest.mark.parametrize("hidden", [0, 2, 6])
def test_a_collective_costs_what_no_kernel_hides_and_its_few_blocks_are_no_fault(script, name, hidden):
    script.launch(10_000).gpu -= hidden * MS
    found = script.launch(6000, name, blocks=4).diagnose().findings
    assert {each.cause: each.seconds for each in found} == pytest.approx(
        {"communication": (6 - hidden) * MS} if hidden < 6 else {}
    )


def test_a_kernel_that_is_limited_by_arithmetic_is_not_blamed_for_bandwidth(script):
    script.launch(10_000)
    assert causes(script.diagnose()) == []
    assert causes(script.diagnose(nbytes=1e9)) == ["low_bandwidth"]
    assert causes(script.diagnose(nbytes=1e9, flops=4e11, ceilings={"memory": 2e12, "float32": 5e13})) == []


def test_tensor_cores_are_not_recommended_to_a_card_without_them(script):
    script.launch(5000, "maxwell_sgemm_128x64_nn")
    assert causes(script.diagnose(capability=52)) == []
    assert causes(script.diagnose(capability=86)) == ["precision"]


@pytest.mark.parametrize(("nanoseconds", "saved"), [(5.4, 0.5), (0.69, 0.13), (0.6, 0)])
def test_float32_is_no_quicker_than_its_blocks_can_start(script, nanoseconds, saved):
    """A block takes so long on an H100 if it moves 16 kB, 2 kB or nothing."""
    diagnosis = script.launch(1000 * nanoseconds, "cupy_add__float64_float_float64", blocks=10**6).diagnose()
    found = sum(each.seconds for each in diagnosis.findings if each.cause == "precision")
    assert found / diagnosis.gpu == pytest.approx(saved, abs=0.005)


def test_a_double_that_is_only_a_setting_is_not_float64_work(script):
    assert causes(script.launch(5000, "void adam<float>(float*, double, double)").diagnose()) == []


@pytest.mark.parametrize(
    ("mhz", "reason", "found"),
    [(1000, "temperature", True), (1000, "power cap", True), (1500, "power cap", False), (1000, "", False)],
)
def test_throttling_is_a_finding_unless_it_is_the_usual_power_cap(script, mhz, reason, found):
    diagnosis = script.launch(10_000).diagnose(clocks={"sm_mhz": mhz, "max_sm_mhz": 2000, "throttled": reason})
    assert [(each.cause, round(each.seconds / MS)) for each in diagnosis.findings] == [("throttled", 5)] * found


def test_a_neighbour_counts_only_if_it_is_busy(script):
    script.launch(10_000)
    assert causes(script.diagnose(other_processes=1)) == []
    assert causes(script.diagnose(other_processes=1, others_load=1.0)) == ["shared_gpu"]


def test_a_missing_trace_is_never_taken_for_no_work(script):
    script.python(5000)
    assert causes(script.diagnose()) == ["no_gpu_work"]
    assert causes(script.diagnose(trace=None)) == []


def test_the_first_call_follows_what_every_call_pays(script):
    assert causes(script.python(5000).launch(100).diagnose(first_call=2.0)) == ["host_bound", "first_call"]


def test_an_unsynchronized_timer_is_a_note_and_no_finding(script):
    diagnosis = script.launch(10_000).diagnose()
    assert "would show 4.00 µs" in diagnosis.notes[0] and causes(diagnosis) == []


@pytest.mark.parametrize(
    ("seconds", "advice"),
    [(50 * MS, "Use the GPU."), (2 * MS, "Use the GPU only if the data can stay there."), (MS / 2, "Stay on the CPU.")],
)
def test_the_verdict_on_the_cpu_version_weighs_the_transfers(script, seconds, advice):
    run = CpuRun(seconds=seconds, threads=8, cores_busy=7.5, checked=True, result_bytes=0)
    versus = script.copy(UPLOAD, 200 * MB, 4000).launch(1000).diagnose(cpu=run).cpu
    assert versus.verdict.startswith(advice) and "8 threads" in versus.verdict
    assert (versus.with_transfers, versus.without_transfers) == pytest.approx((5 * MS, MS), rel=0.02)


def test_transfers_that_the_call_does_not_make_are_estimated(script):
    run = CpuRun(seconds=2 * MS, threads=1, cores_busy=1, checked=True, result_bytes=200 * MB)
    versus = script.launch(1000).diagnose(cpu=run).cpu
    assert versus.with_transfers == pytest.approx(5 * MS, rel=0.01) and "only if" in versus.verdict


def test_fixes_are_in_the_users_library():
    assert ".item()" in fix("hidden_syncs", "torch") and ".item()" not in fix("hidden_syncs", "pycuda")
    assert all(fix(cause, "torch").startswith(fix(cause, "unknown")) for cause in CAUSES)


@pytest.mark.parametrize(("launches", "cause"), [(9, "too_small"), (10, "tiny_launches")])
def test_no_count_of_tiny_kernels_falls_between_the_two_rules(script, launches, cause):
    for _ in range(launches):
        script.python(6).launch(2)
    assert causes(script.diagnose()) == [cause]


@pytest.mark.parametrize("then_launches", [False, True])
def test_every_wait_is_counted(script, then_launches):
    script.launch(20)
    for _ in range(1000):
        script.python(3).copy(DOWNLOAD, 4, 2, line="a.py:3: x[i].item()").call("cudaStreamSynchronize", 1)
    finding = (script.launch(20) if then_launches else script).diagnose().findings[0]
    assert finding.cause == "hidden_syncs" and f"{999 + then_launches:,} times" in finding.evidence


def test_no_part_is_given_more_than_was_seen_of_it(script):
    diagnosis = script.launch(28_000).diagnose(wall=94 * MS)
    assert (diagnosis.parts["kernels"], diagnosis.parts["not traced"]) == pytest.approx((28 * MS, 66 * MS), rel=0.01)


@pytest.mark.parametrize(
    ("model", "capability", "sixteen_bits", "tf32"),
    [
        ("Tesla V100-SXM2-16GB", 70, True, False),
        ("Tesla T4", 75, True, False),
        ("NVIDIA GeForce GTX 1660 Ti", 75, False, False),
        ("NVIDIA T1000", 75, False, False),
        ("NVIDIA GeForce RTX 4090", 89, True, False),
        ("NVIDIA A100-SXM4-40GB", 80, True, True),
    ],
)
@pytest.mark.parametrize("library", ["torch", "cupy", "jax", ""])
def test_advice_on_precision_fits_the_card(script, model, capability, sixteen_bits, tf32, library):
    card = {"model": model, "capability": capability, "library": library}
    advice = "".join(each.fix for each in script.launch(5000, "volta_sgemm_128x64_nn").diagnose(**card).findings)
    assert ("float16" in advice, bool(re.search('TF32|"high"|tensorfloat', advice))) == (sixteen_bits, tf32)
    script.ops[0] = script.ops[0]._replace(name="void add<double>(double*)")
    assert not re.search("TF32|float16", script.diagnose(**card).findings[0].fix)


@pytest.mark.parametrize(("loads", "cause"), [(1, "first_call"), (5, "recompiles")])
def test_code_that_runs_once_may_load_each_kernel_once(script, loads, cause):
    for _ in range(loads):
        script.call("cuLibraryLoadData", 20_000, line="a.py:1").launch(1000)
    (finding,) = script.diagnose(course=Course(seconds=script.gpu, steady=script.gpu)).findings
    assert finding.cause == cause and "a.py:1" in finding.evidence


def test_a_small_call_is_too_small_also_where_the_trace_holds_many_calls(script):
    for _ in range(40):
        script.python(20).launch(2)
    assert causes(script.diagnose(repeats=1 / 40)) == ["too_small"]


def test_a_wait_is_not_blamed_for_the_gaps_in_a_librarys_own_loop(script):
    for _ in range(2):
        for _ in range(500):
            script.gpu += 4e-6
            script.launch(2, line="a.py:2: qr(x)")
        script.copy(DOWNLOAD, 4, 2, line="a.py:3: q.item()")
    assert causes(script.diagnose()) == ["tiny_launches"]


def test_a_read_that_only_waits_is_said_to_and_no_finding_is_no_dead_end(script):
    diagnosis = script.launch(10_000, name="nvjet_gemm").copy(DOWNLOAD, 4, 2, line="a.py:3: x.item()").diagnose()
    assert any("only waits" in note and "a.py:3" in note for note in diagnosis.notes)
    assert "led by `nvjet_gemm`" in diagnosis.verdict and "flops=" in diagnosis.verdict
    assert "95% of the memory ceiling" in script.diagnose(nbytes=19e9).verdict


def test_a_large_saving_in_a_long_call_is_reported_though_its_share_is_small(script):
    assert causes(script.launch(200_000).launch(20_000, name="cutlass_tensorop_align1").diagnose()) == ["unaligned"]


@pytest.mark.parametrize(("kernel", "advises_a_grid"), [("mine", True), ("void at::native::scan<float>()", False)])
def test_only_the_users_own_kernel_is_advised_another_grid(script, kernel, advises_a_grid):
    (finding,) = script.launch(1000, name=kernel, blocks=1).diagnose().findings
    assert ("many blocks" in finding.fix) == advises_a_grid


def test_a_first_call_that_dominates_is_in_the_verdict(script):
    assert "as long as 3,000 later ones" in script.launch(1000).diagnose(wall=MS, first_call=3).verdict

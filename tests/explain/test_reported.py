"""The rules on programs rebuilt from public reports, as `python -m tools.reports` saved them on an H100."""

import gzip
import json
from dataclasses import replace

import pytest

from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import CpuRun, Observation
from gpulab.explain.runs import explain_trace
from tools.reports import FOLDER
from tools.reports.results import outcomes


def observed(name, side):
    return Observation.from_dict(json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))[side])


def test_the_true_cause_is_first_in_most_and_no_twin_keeps_it():
    counted = outcomes().query("counts")
    assert len(counted) >= 25
    assert counted.right.mean() >= 0.85
    assert counted.query("stays").program.tolist() == []


@pytest.mark.parametrize(
    ("name", "advised", "not_advised"),
    [
        ("upload_of_a_strided_view", "dense", "pinned"),
        ("scan_with_conditions", "on the CPU", "jax.jit"),
        ("many_small_qr", "x.cpu()", "Python loop"),
        ("moving_average_of_weights", "Python loop", "x.cpu()"),
        ("recurrence_in_python", "Python loop", "x.cpu()"),
        ("filter_as_large_as_the_image", "more independent work", "Scan and reduce"),
        ("autotuning_on_any_length", "benchmark = False", "torch.compile"),
        ("volumes_of_few_channels", "benchmark = True", "autocast"),
        ("attention_written_out", "scaled_dot_product_attention", "fused=True"),
        ("adamw_pass_by_pass", "fused=True", "scaled_dot_product_attention"),
    ],
)
def test_the_advice_fits_the_code(name, advised, not_advised):
    first = Diagnosis(observed(name, "slow")).findings[0]
    assert advised in first.fix and not_advised not in first.fix
    assert ".py:" in first.evidence


def test_a_few_small_products_do_not_stand_for_a_steps_distance_from_the_ceiling():
    verdict = Diagnosis(observed("resnet_with_channels_first", "fixed")).verdict
    assert "No known cause" in verdict and "FLOP/s" not in verdict and "convolutions for 62%" not in verdict


def test_a_loader_is_advised_only_where_one_ran():
    advice = {each.cause: each.fix for each in Diagnosis(observed("attention_written_out", "fixed")).findings}
    assert "DataLoader" not in advice["host_bound"]


def test_a_call_that_only_copies_can_be_set_against_the_cpu():
    on_cpu = CpuRun(seconds=1e-3, threads=1, cores_busy=1, checked=True, result_bytes=0)
    verdict = Diagnosis(replace(observed("upload_of_a_strided_view", "fixed"), cpu=on_cpu)).verdict
    assert "Use the GPU only if the data can stay there." in verdict and "nothing would be left" in verdict


def test_a_saved_trace_names_no_option(tmp_path):
    diagnosis = Diagnosis(observed("resnet_with_channels_first", "fixed"))
    assert "`flops=`" in diagnosis.verdict
    again = explain_trace(diagnosis.save_trace(tmp_path / "own.json"))
    assert "flops" not in repr(again) and "Nsight Compute" in again.verdict

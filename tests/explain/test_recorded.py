"""The rules on real traces, which test_on_gpu.py saved on an H100. To renew them:

GPULAB_SAVE_TRACES=tests/explain/recorded pytest tests/explain/test_on_gpu.py
"""

import gzip
import json
from pathlib import Path

from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import Observation

RECORDED = Path(__file__).with_name("recorded")


def diagnoses(program):
    content = json.loads(gzip.decompress((RECORDED / f"{program}.json.gz").read_bytes()))
    return [each and Diagnosis(Observation.from_dict(each)) for each in content]


def test_the_planted_cause_ranks_first(program, check_twins):
    check_twins(program, *diagnoses(program))


def test_a_copy_that_waits_for_a_long_kernel_is_kernel_time():
    _, diagnosis = diagnoses("torch-healthy_wait_then_copy")
    waited = max(call.seconds for call in diagnosis.observation.trace.calls if "Memcpy" in call.name)
    assert waited > diagnosis.wall / 2 and diagnosis.parts["copies"] < diagnosis.wall / 20


def test_pytorchs_kernels_are_named_by_what_they_do():
    slow, _ = diagnoses("torch-hidden_syncs")
    assert [(each.name, each.launches) for each in slow.kernels] == [
        ("vectorized_elementwise_kernel: MulFunctor", 100),
        ("reduce_kernel: sum_functor", 100),
    ]


def test_a_busy_neighbour_ranks_first(check_twins):
    check_twins("pycuda-shared_gpu", *diagnoses("pycuda-shared_gpu"))

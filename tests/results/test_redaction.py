from gpulab.results.records import Record
from gpulab.results.redaction import redacted
from gpulab.timing.timing import Timing


def test_masking_merges_no_workloads_and_no_contenders():
    workloads = [{"key": "float32x4", "api_key": secret, "n": 3} for secret in ("zqxj1", "zqxj2")]
    timings = [
        Timing(contender=f"TOKEN=zqxj{n} ./a", samples=(1.0,), workload=workload)
        for n, workload in enumerate(workloads)
    ]
    record = redacted(Record(timings=timings, repeats=[timings[::-1]]))
    expected = [
        ("TOKEN=*** ./a", {"key": "float32x4", "api_key": "***", "n": 3}),
        ("TOKEN=*** ./a (2)", {"key": "float32x4", "api_key": "*** (2)", "n": 3}),
    ]
    for run in (record.timings, record.repeats[0][::-1], redacted(record).timings):
        assert [(each.contender, each.workload) for each in run] == expected

import pytest

from gpulab.errors import GpulabError
from gpulab.studies.jobs import Outcomes, SkippedError, WrongResultError


def raising(error):
    def job():
        raise error

    return job


def test_jobs_of_one_name_each_keep_their_whole_reason():
    outcomes = Outcomes()
    reasons = ["nvcc failed.\na.cu(3): error: no x\n1 error detected.", "a row is off"]
    outcomes.work_through([("case", raising(WrongResultError(reason))) for reason in reasons])
    with pytest.raises(GpulabError, match=r"a.cu\(3\): error: no x.*\nFailed: case: a row is off\."):
        outcomes.require_right()
    assert len(outcomes.tables["failed"]) == 2


def test_only_the_errors_that_are_named_are_survived():
    jobs = [("full", raising(MemoryError())), ("broken", raising(KeyError("x"))), ("fine", lambda: ["timing"])]
    with pytest.raises(KeyError):
        Outcomes().work_through(jobs)
    outcomes = Outcomes()
    outcomes.work_through(jobs, survived=Exception)
    assert (outcomes.live, outcomes.failed, len(outcomes.skipped)) == (["timing"], [("broken", "'x'")], 1)


def test_a_job_that_cannot_run_here_is_skipped_with_its_reason():
    torch, outcomes = pytest.importorskip("torch"), Outcomes()
    outcomes.work_through([("a", raising(SkippedError("it is late"))), ("b", raising(torch.cuda.OutOfMemoryError()))])
    assert outcomes.skipped == ["a, since it is late", "b, which does not fit in the free memory"]

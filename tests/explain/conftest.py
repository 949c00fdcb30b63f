import re
from pathlib import Path

import pytest

from gpulab.cuda.activity import DOWNLOAD, UPLOAD, Call, Op
from gpulab.explain.causes import LEAST_SHARE
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.fixes import CAUSES
from gpulab.explain.observation import Observation
from gpulab.trace.trace import Trace

PROGRAMS = Path(__file__).with_name("programs")
US = 1e-6


def pytest_generate_tests(metafunc):
    if "program" in metafunc.fixturenames:
        names = [
            f"{file.stem.removeprefix('with_')}-{name}"
            for file in sorted(PROGRAMS.glob("with_*.py"))
            for name in re.findall(r"@program\ndef (\w+)", file.read_text())
        ]
        metafunc.parametrize("program", names)


@pytest.fixture
def check_twins():
    """Holds the diagnoses of a program and of its fixed twin to what `explain` promises."""

    def check(program, slow, fixed):
        library, name = program.split("-")
        for each in filter(None, (slow, fixed)):
            assert sum(each.parts.values()) == pytest.approx(each.wall)
        left = [each.cause for each in fixed.findings if each.cause != "first_call"]
        if slow is None:
            assert left == [], fixed
            return
        cause, first = next(cause for cause in CAUSES if name.startswith(cause)), slow.findings[0]
        saved = slow.first_call - fixed.first_call if cause == "first_call" else slow.wall - fixed.wall
        assert first.cause == cause, slow
        assert saved / 2 <= first.seconds <= 2 * saved, f"The twin saves {saved}.\n{slow}"
        assert saved > LEAST_SHARE * slow.wall
        assert cause not in left, fixed
        if cause in ("hidden_syncs", "transfers", "pageable_memory"):
            assert f"with_{library}.py:" in first.evidence
        assert slow.observation.library == library or cause == "no_gpu_work"  # which uses none

    return check


class Script:
    """Makes up a trace, step by step, of a host and a GPU with one queue. Arguments are microseconds."""

    def __init__(self):
        self.host, self.gpu, self.ops, self.calls = 0.0, 0.0, [], []

    def python(self, length):
        self.host += length * US
        return self

    def call(self, name, length, line=""):
        self.calls.append(Call(name, self.host, self.host + length * US, len(self.calls) + 1, line=line))
        return self.python(length)

    def launch(self, length, name="work", blocks=1000, line=""):
        self.call("cuLaunchKernel", 4, line)._queue("kernel", name, length, blocks=blocks, threads=256)
        return self

    def copy(self, direction, nbytes, length, pageable=False, line=""):
        started = self.host
        self.call("cuMemcpy", 1, line)._queue("copy", direction, length, nbytes=nbytes, pageable=pageable)
        self.host = self.gpu + 5 * US
        self.calls[-1] = self.calls[-1]._replace(start=started, end=self.host)
        return self

    def _queue(self, kind, name, length, **details):
        start = max(self.host, self.gpu)
        self.gpu = start + length * US
        self.ops.append(Op(kind, name, start, self.gpu, len(self.calls), **details))

    def diagnose(self, repeats=1.0, **facts):
        trace = Trace(max(self.host, self.gpu), self.host, tuple(self.ops), tuple(self.calls), repeats)
        wall = facts.pop("wall", trace.seconds * repeats)
        times = {"wall": wall, "first_call": wall, "returned": self.host, "gpu": trace.busy, "trace": trace}
        chip = {"sm_count": 100, "capability": 90, "ceilings": {UPLOAD: 50e9, DOWNLOAD: 50e9, "memory": 2e12}}
        return Diagnosis(Observation(**{"name": "f", "device": "cuda:0"} | times | chip | facts))


@pytest.fixture
def script():
    return Script()

"""The study's own safeguards and arithmetic. nbval runs the whole notebook."""

import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from gpulab.cuda.devices import cpu
from gpulab.cuda.launch import Kernel
from gpulab.errors import InputError
from gpulab.kernels.kmeans.plan import Problem, choose_plan
from gpulab.peers import flash, scikit_kmeans
from gpulab.results.records import Record
from gpulab.studies import gpu_side
from gpulab.studies.jobs import WrongResultError
from gpulab.studies.kmeans import Study, cases, checks, exactness, figures, fits, iterations, prediction
from gpulab.studies.kmeans.cases import OURS, Shape
from gpulab.studies.kmeans.findings import Findings
from gpulab.studies.kmeans.rivals import Rivals
from gpulab.timing.timing import Samples, Timing
from tools import tune_kmeans

TINY = Shape(1200, 32, 40)


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    """Shrinks the study, and gives the path of a reader's file."""
    sizes = cases.Sizes(TINY, TINY, (TINY,), TINY._replace(points=4000), 8)
    limits = {"link": 1e9, "memory": 1e10, "arithmetic": 1e11, "value_bytes": 4}
    monkeypatch.setattr(cases, "sizes", lambda **_: sizes)
    monkeypatch.setattr(fits, "SWEPT_CLUSTERS", (2, 40))
    monkeypatch.setattr(prediction, "measure_limits", lambda _: limits)
    np.savetxt(tmp_path / "mine.csv", cases.normal_points(50, 3), delimiter=";")
    return str(tmp_path / "mine.csv")


def timing(name, seconds, shape=TINY, part=iterations.PART, **labels):
    return Timing(contender=name, samples=Samples((seconds,)), workload=shape.labels(part, **labels))


def test_on_a_cpu_only_live_timings_are_recorded(tiny):
    study = Study("cpu", data=tiny, clusters=3).run()
    made = study.record()
    assert {each.device for each in made.timings} == {"cpu"}
    assert "\nRecorded on" in made.verdict
    assert study.real_data()[0].get_label().startswith("Your 50 points in 3 clusters")


def test_on_a_cpu_a_recorded_run_is_shown_as_such(tiny, monkeypatch):
    timings = [timing(OURS, 1.0, dtype="float32"), timing("flashlib", 2.0, dtype="float32")]
    tables = {"limits": [{"threads": 4}], "skipped": [{"what": "flash-kmeans, which is not installed"}]}
    stored = Record(environment={"gpu": "Some GPU"}, timings=timings, tables=tables)
    monkeypatch.setattr(gpu_side, "recorded", lambda _: [stored])
    study = Study("cpu", data=tiny).run()
    assert "Recorded on Some GPU" in study.per_iteration()[-1].caption
    assert study.per_iteration()[-1].caption.endswith("machine. Skipped: flash-kmeans, which is not installed")
    assert "not on this machine: per iteration" in study.record().verdict


@pytest.mark.parametrize("features", [1, 2])
def test_few_features_get_a_picture(tiny, tmp_path, features):
    np.save(tmp_path / "few.npy", cases.normal_points(30, features))
    assert isinstance(Study("cpu", data=str(tmp_path / "few.npy")).run().real_data()[0], Figure)


@pytest.mark.parametrize(("clusters", "words"), [(51, "has 50 points, fewer than"), (0, "clusters is 0")])
def test_a_file_that_cannot_give_the_clusters_is_refused_before_anything_runs(tiny, clusters, words):
    with pytest.raises(InputError, match=words):
        Study("cpu", data=tiny, clusters=clusters)


@pytest.mark.parametrize("scale", [1e-19, 1e40])
def test_a_file_beyond_the_range_of_float32_is_refused_before_anything_runs(tiny, tmp_path, scale):
    np.save(tmp_path / "far.npy", scale * np.eye(9))
    with pytest.raises(InputError, match="Scale them"):
        Study("cpu", data=str(tmp_path / "far.npy"))


@pytest.mark.parametrize(
    "cell", ["check", "one_timer", "phases", "whole_fit", "per_iteration", "exactness", "real_data", "record"]
)
def test_a_cell_that_is_run_too_early_says_so(tiny, cell):
    with pytest.raises(InputError, match=r"study\.run\(\)"):
        getattr(Study("cpu", data=tiny), cell)()


def test_the_lead_is_over_the_faster_peer_of_each_shape():
    other = TINY._replace(clusters=7)
    times = [(OURS, 1, TINY), ("flashlib", 2, TINY), ("flash-kmeans", 3, TINY), ("scikit-learn", 1.5, TINY)]
    times += [(OURS, 1, other), ("flashlib", 9, other), ("flash-kmeans", 8, other)]
    assert iterations.mean_leads([timing(*each, dtype="float16") for each in times]) == {"float16": pytest.approx(4)}
    assert iterations.mean_leads([timing(OURS, 1.0, dtype="float16")]) == {}


def test_the_chart_of_iterations_has_intervals_and_room_for_a_missing_peer():
    samples = Samples(tuple(np.linspace(1, 2, 9)))
    ours = [replace(timing(OURS, 1, dtype=dtype), samples=samples) for dtype in iterations.TYPES]
    chart = figures.per_iteration([*ours, timing("flashlib", 3.0, dtype="float16")], "Somewhere")
    (bar,) = chart.axes[0].collections[0].get_segments()
    assert bar[:, 0].tolist() == pytest.approx(ours[0].interval)


def test_the_checks_notice_one_wrong_label_and_poor_centres():
    points = cases.normal_points(500, 8) + 10_000
    centres = points[:20]
    labels = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    assert checks.share_nearest(points, centres, labels) == 1
    assert checks.share_nearest(points, centres, labels - 20) == checks.share_nearest(points, centres, labels + 20) == 0
    labels[3] = 4
    with pytest.raises(WrongResultError, match=r"99\.80%"):
        checks.require_nearest(points, centres, labels, "it")
    for poor in (centres + 0.3, centres * np.nan):
        with pytest.raises(WrongResultError, match="inertia"):
            checks.require_as_good(points, poor, centres, "it")


@pytest.mark.gpu
def test_on_a_gpu_every_part_is_shown(tiny, monkeypatch):
    monkeypatch.setattr(flash, "usable", lambda _: ({}, ["flashlib, which is not installed"]))
    study = Study("cuda", data=tiny).run()
    assert study.check() == "No check failed."
    assert "Skipped: flashlib" in repr(study)
    parts = (study.one_timer, study.phases, study.whole_fit, study.per_iteration, study.exactness, study.real_data)
    assert [len(part()) for part in parts] == [1, 2, 2, 2, 1, 2]
    assert "as fast as scikit-learn" in study.record().verdict


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "words"), [("idle", "flashlib reached"), ("at once", "no room"), ("while timed", "no room")]
)
def test_a_peer_that_fails_or_does_not_iterate_costs_only_its_own_times(gpu, monkeypatch, fault, words):
    class Peer:
        def __init__(self, function, points, start, gpu):
            reached = start if fault == "idle" else scikit_kmeans.iterate(points, start, 20).cluster_centers_
            self.runs, self.centres = 0, lambda: reached

        def run(self, iterations):
            self.runs += 1
            if (fault, self.runs) in (("at once", 1), ("while timed", 2)):
                raise RuntimeError("no room")

    monkeypatch.setattr(flash, "Lloyd", Peer)
    monkeypatch.setattr(iterations, "_BUDGET", 0.01)
    rivals = Rivals({"flashlib": None}, [])
    timed = [each.contender for each in iterations.time_shape(TINY._replace(clusters=10), gpu, rivals)]
    assert (timed.count(OURS), timed.count("flashlib")) == (2, 0)
    assert [words in reason for reason in rivals.skipped] == [True, True]


def test_a_peer_that_fails_on_offset_data_is_left_out_of_that_table(monkeypatch):
    monkeypatch.setattr(flash, "Lloyd", lambda *_: 1 / 0)
    rivals = Rivals({"flashlib": None}, [])
    assert {row["contender"] for row in exactness.shares(cpu(), rivals)} == {exactness.EXPANDED, "scikit-learn"}
    assert rivals.skipped[0].startswith("flashlib on the data offset by 0, which failed (ZeroDivisionError")


def test_the_verdict_also_gives_the_lead_with_the_set_up_timed():
    times = {OURS: 1, iterations.WITH_SET_UP: 2, "flashlib": 6}
    verdict = Findings([timing(*each, dtype="float16") for each in times.items()], [], [], "").verdict()
    assert re.search(r"peer is 6\S* in float16.* set-up .* is 3\S* in float16", verdict)


def test_the_tuner_builds_the_kernels_of_the_sweep_ahead(monkeypatch):
    built = set()
    monkeypatch.setattr(Kernel, "build", lambda kernel, _: built.add(kernel))
    tune_kmeans.build("sm_90a", [], [])
    problem = Problem(*cases.REPORTED._replace(clusters=200))
    assert built >= set(choose_plan(problem, "sm_90a").kernels(problem))

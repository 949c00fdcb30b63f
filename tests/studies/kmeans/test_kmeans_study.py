"""The study's own safeguards and arithmetic. nbval runs the whole notebook."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from gpulab.errors import GpulabError, InputError
from gpulab.peers import flash
from gpulab.results.records import Record
from gpulab.studies import gpu_side
from gpulab.studies.jobs import WrongResultError
from gpulab.studies.kmeans import Study, cases, checks, fits, iterations, prediction
from gpulab.studies.kmeans.cases import OURS, Shape
from gpulab.timing.timing import Samples, Timing

TINY = Shape(1200, 32, 40)


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    """Shrinks the study, and gives the path of a reader's file."""
    sizes = cases.Sizes(TINY, TINY, (TINY,), TINY._replace(points=4000), 8)
    limits = {"link": 1e9, "memory": 1e10, "arithmetic": 1e11, "value_bytes": 4}
    monkeypatch.setattr(cases, "sizes", lambda **_: sizes)
    monkeypatch.setattr(fits, "SWEPT_CLUSTERS", (2, 40))
    monkeypatch.setattr(prediction, "measure_limits", lambda _: limits)
    monkeypatch.setattr(gpu_side, "recorded", lambda _: [])
    np.savetxt(tmp_path / "mine.csv", cases.normal_points(50, 3), delimiter=";")
    return str(tmp_path / "mine.csv")


def timing(name, seconds, shape=TINY, part=iterations.PART, **labels):
    return Timing(contender=name, samples=Samples((seconds,)), workload=shape.labels(part, **labels))


def test_on_a_cpu_it_says_that_no_gpu_run_is_recorded(tiny):
    study = Study("cpu", data=tiny, clusters=3).run()
    made = study.record()
    assert {each.device for each in made.timings} == {"cpu"}
    assert made.verdict.endswith(gpu_side.NOT_RECORDED)
    assert study.real_data()[0].get_label().startswith("Your 50 points in 3 clusters")


def test_on_a_cpu_a_recorded_run_is_shown_as_such(tiny, monkeypatch):
    timings = [timing(OURS, 1.0, dtype="float32"), timing("flashlib", 2.0, dtype="float32")]
    stored = Record(environment={"gpu": "Some GPU"}, timings=timings, tables={"limits": [{"threads": 4}]})
    monkeypatch.setattr(gpu_side, "recorded", lambda _: [stored])
    study = Study("cpu", data=tiny).run()
    assert "Recorded on Some GPU" in study.per_iteration()[-1].caption
    assert "not on this machine: per iteration" in study.record().verdict


@pytest.mark.parametrize("features", [1, 2])
def test_few_features_get_a_picture(tiny, tmp_path, features):
    np.save(tmp_path / "few.npy", cases.normal_points(30, features))
    assert isinstance(Study("cpu", data=str(tmp_path / "few.npy")).run().real_data()[0], Figure)


@pytest.mark.parametrize(("clusters", "words"), [(51, "has 50 points, fewer than"), (0, "clusters is 0")])
def test_a_file_that_cannot_give_the_clusters_is_refused_before_anything_runs(tiny, clusters, words):
    with pytest.raises(InputError, match=words):
        Study("cpu", data=tiny, clusters=clusters)


def test_the_lead_is_over_the_faster_peer_of_each_shape():
    other = TINY._replace(clusters=7)
    times = [(OURS, 1, TINY), ("flashlib", 2, TINY), ("flash-kmeans", 3, TINY), ("scikit-learn", 1.5, TINY)]
    times += [(OURS, 1, other), ("flashlib", 9, other), ("flash-kmeans", 8, other)]
    assert iterations.mean_leads([timing(*each, dtype="float16") for each in times]) == {"float16": pytest.approx(4)}
    assert iterations.mean_leads([timing(OURS, 1.0, dtype="float16")]) == {}


def test_the_checks_notice_one_wrong_label_and_poor_centres():
    points = cases.normal_points(500, 8) + 10_000
    centres = points[:20]
    labels = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    assert checks.share_nearest(points, centres, labels) == 1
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
def test_a_peer_that_does_not_iterate_is_not_timed(tiny, monkeypatch):
    class Idle:
        def __init__(self, function, points, start, gpu):
            self.run, self.centres, self.labels = abs, lambda: start, lambda: np.zeros(len(points), int)

    monkeypatch.setattr(flash, "usable", lambda _: ({"flashlib": None}, []))
    monkeypatch.setattr(flash, "Lloyd", Idle)
    with pytest.raises(GpulabError, match="flashlib reached"):
        Study("cuda", data=tiny).run().check()

"""`.frame` and `.plot()` of every result."""

import matplotlib
import pytest

import gpulab
from gpulab.resources import data_path
from gpulab.results.style import png

QUICK = {"device": "cpu", "budget": 0.002}
WORKS = {"$\\bad{$": lambda: sum(range(9)), "_b": lambda: sum(range(9))}


def phases():
    with gpulab.phases(device="cpu") as split, split.phase("$\\bad{$"):
        return split


RESULTS = {
    "timing": (lambda: gpulab.measure(int, workload={"n": 1, "clock": 2}, **QUICK), "n workload_clock contender clock"),
    "race": (lambda: gpulab.race(WORKS, **QUICK), "contender device seconds low high mean wall gpu"),
    "sweep": (lambda: gpulab.sweep(lambda n: WORKS, [1, 8], **QUICK), "size contender device seconds"),
    "phases": (phases, "phase seconds share"),
    "diagnosis": (lambda: gpulab.explain(int, **QUICK), "kind name seconds"),
    "comparison": (lambda: gpulab.compare(data_path("maxwell_pascal.csv"), factors="gpu,cuda,cudnn"), "subject factor"),
    "record": (lambda: gpulab.record(gpulab.race(WORKS, **QUICK), verdict="Yes."), "contender device seconds"),
    "empty record": (lambda: gpulab.record([], verdict="No."), "contender seconds"),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_every_result_has_a_table_and_a_picture_and_leaves_the_settings_alone(kind):
    make, columns = RESULTS[kind]
    result = make()
    assert " ".join(result.frame.columns).startswith(columns)
    with matplotlib.rc_context({"font.size": 17, "axes.grid": False}):
        before = dict(matplotlib.rcParams)
        figure = result.plot()
        assert png(figure).startswith(b"\x89PNG") and figure.get_label()
        assert dict(matplotlib.rcParams) == before


def test_a_races_table_holds_its_figures():
    race = gpulab.race({"slow": lambda: sum(range(10**4)), "quick": lambda: 49995000}, device="cpu", budget=0.05)
    table = race.frame.set_index("contender")
    assert table["seconds"].to_dict() == {name: timing.seconds for name, timing in race.timings.items()}
    assert table["relative"].to_dict() == {"slow": race.speedup("quick", "slow"), "quick": 1}
    assert table["won"].to_dict() == {"slow": False, "quick": True}

import math
import random
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpulab
from gpulab.errors import InputError
from gpulab.resources import data_path
from gpulab.results.compare import effects

CNN = Path(__file__).parents[4] / "shared" / "data" / "cnn_benchmarks.csv"


def table(folder, header, rows, name="timings.csv"):
    path = folder / name
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), encoding="utf-8")
    return path


def planted(folder, *, card=1.3, stack=0.8, both=1.0, noise=0.0, repeats=1, seed=0):
    """Two cards by two stacks, on three models of very different cost."""
    rng = random.Random(seed)
    rows = [
        (gpu, lib, model, run, cost / speed * math.exp(rng.gauss(0, noise)))
        for (gpu, a), (lib, b) in product([("old", 1), ("new", card)], [("1.0", 1), ("2.0", stack)])
        for speed in [a * b * (both if (gpu, lib) == ("new", "2.0") else 1)]
        for (model, cost), run in product([("small", 2), ("medium", 30), ("large", 500)], range(repeats))
    ]
    return gpulab.compare(table(folder, "gpu,lib,model,run,ms", rows), factors="gpu,lib")


def test_the_new_card_is_faster_and_the_new_stack_slower():
    result = gpulab.compare(
        data_path("maxwell_pascal.csv"), value="images_per_s", factors=["gpu", "cuda", "cudnn"], higher_is_better=True
    )
    card, stack = result.effects
    assert (card.factor, card.after, round(card.speedup, 2)) == ("gpu", {"gpu": "GTX 1080"}, 1.11)
    assert (stack.factor, stack.held, round(stack.speedup, 2)) == ("cuda + cudnn", {"gpu": "GTX 980 Ti"}, 0.80)
    assert card.interval is None
    assert [gap.run for gap in result.gaps] == [
        {"gpu": "GTX 980 Ti", "cuda": "8.0 RC", "cudnn": "4.0"},
        {"gpu": "GTX 1080", "cuda": "7.5", "cudnn": "4.0"},
    ]
    assert "cannot separate cuda from cudnn" in str(result)


@pytest.mark.skipif(not CNN.exists(), reason="not run: needs ../shared/data/cnn_benchmarks.csv")
def test_the_published_cnn_benchmarks():
    result = gpulab.compare(CNN, value="total_ms", factors="gpu,cudnn")
    cudnn = result.effect("cudnn", "4.0.07", "5.1.05")
    by_model = {pair.workload["model"]: pair.speedup for pair in cudnn.pairs}
    assert cudnn.held == {"gpu": "Maxwell Titan X"}
    assert len(by_model) == 10 and min(by_model.values()) > 1
    assert round(by_model["AlexNet"], 2) == 1.19
    card = result.effect("gpu", "Maxwell Titan X", "GTX 1080")
    (at_5_1,) = [part for part in card.split() if part.held == {"cudnn": "5.1.05"}]
    assert [round(end, 2) for end in at_5_1.range] == [1.05, 1.17]
    assert {"gpu": "GTX 1080 Ti", "cudnn": "5.1.05"} in [gap.run for gap in result.gaps]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(0.1, 10), st.floats(0.1, 10))
def test_planted_effects_are_recovered_exactly(tmp_path_factory, card, stack):
    result = planted(tmp_path_factory.mktemp("planted"), card=card, stack=stack)
    assert [effect.speedup for effect in result.effects] == pytest.approx([card, stack])
    assert not result.interactions and not result.gaps


@pytest.mark.parametrize("repeats", [3, 15])
def test_intervals_hold_the_planted_effect_and_exclude_none(tmp_path, repeats):
    results = [planted(tmp_path, noise=0.05, repeats=repeats, seed=seed) for seed in range(40)]
    intervals = [result.effect("gpu").interval for result in results]
    assert sum(low < 1.3 < high for low, high in intervals) >= 38
    assert all(low > 1 for low, _ in intervals)
    assert sum(bool(result.interactions) for result in results) <= 1


def test_a_planted_interaction_is_reported_once(tmp_path):
    result = planted(tmp_path, both=1.5, noise=0.01, repeats=5)
    (found,) = result.interactions
    assert found.factors == ("gpu", "lib")
    assert found.interval[0] < 1.5 < found.interval[1]
    assert (found.first.speedup, found.second.speedup) == pytest.approx((1.3, 1.95), rel=0.03)
    assert "Interaction: changing gpu from old to new" in str(result)


def test_unmatched_rows_do_not_move_an_effect(tmp_path):
    rows = [("a", "small", 2), ("b", "small", 1), ("b", "huge", 900), ("c", "small", 4)]
    result = gpulab.compare(table(tmp_path, "gpu,model,ms", rows), factors="gpu")
    assert result.effect("gpu", "a", "b").speedup == pytest.approx(2)
    assert "only one setting, and left out: 1 (model=huge)." in str(result)
    with pytest.raises(InputError, match="3 effects match"):
        result.effect("gpu")


def test_the_named_run_closes_the_gap(tmp_path):
    rows = [("a", "x", 8), ("b", "y", 4), ("b", "z", 2), ("c", "z", 1)]
    before = gpulab.compare(table(tmp_path, "gpu,lib,ms", rows), factors="gpu,lib")
    gap = next(gap for gap in before.gaps if "gpu (a against b)" in gap.problem)
    after = gpulab.compare(table(tmp_path, "gpu,lib,ms", [*rows, (*gap.run.values(), 2)]), factors="gpu,lib")
    assert after.effect("gpu", "a", "b").speedup == pytest.approx(4)


def test_sizes_identify_workloads_and_other_columns_do_not(tmp_path):
    rows = [
        (i, gpu, batch, 60, f"log{i}.txt", f"{batch * 0.37 + i / 7:.3f}", 900 + i, "ok", batch * cost)
        for i, ((gpu, cost), batch) in enumerate(product([("a", 3), ("b", 1)], [8, 64, 512]))
    ]
    path = table(tmp_path, ",gpu,batch,timeout_s,log,forward_ms,memory,Notes,total_ms", rows)
    effect = gpulab.compare(path, value="Total (ms)", factors="GPU").effect("gpu")
    assert [pair.workload for pair in effect.pairs] == [{"batch": b, "timeout_s": "60"} for b in ("8", "64", "512")]
    assert effect.speedup == pytest.approx(3)


def test_different_workloads_are_matched_only_on_request(tmp_path):
    path = table(tmp_path, "gpu,batch,ms", [("a", 64, 4), ("b", 128, 2)])
    with pytest.raises(InputError, match=r"Workload: batch.*--workload"):
        gpulab.compare(path, factors="gpu")
    assert gpulab.compare(path, factors="gpu", workload=[]).effect("gpu").speedup == pytest.approx(2)


@pytest.mark.parametrize(
    ("column", "higher", "speedup"),
    [("ms_per_step", None, 0.5), ("Images/s", None, 2), ("GFLOPS", None, 2), ("score", True, 2), ("fps", False, 0.5)],
)
def test_direction_follows_the_name_unless_it_is_given(tmp_path, column, higher, speedup):
    path = table(tmp_path, f"gpu,{column}", [("a", 10), ("b", 20)])
    result = gpulab.compare(path, value=column, factors="gpu", higher_is_better=higher)
    assert result.effect("gpu").speedup == pytest.approx(speedup)


def test_versions_rise_and_labels_ignore_case(tmp_path):
    rows = [("5.10", "AlexNet", 1), ("5.9", "alexnet", 2), ("None", "ALEXNET", 8)]
    result = gpulab.compare(table(tmp_path, "cudnn,model,ms", rows), factors="cudnn")
    changes = [(effect.before["cudnn"], effect.after["cudnn"]) for effect in result.effects]
    assert changes == [("None", "5.9"), ("None", "5.10"), ("5.9", "5.10")]


def test_a_label_may_be_spelt_in_several_ways(tmp_path):
    rows = [("GTX 1080", "4.0", 4), ("gtx1080.", "5.1", 2), ("Titan", "4", 8)]
    result = gpulab.compare(table(tmp_path, "gpu,cudnn,ms", rows), factors="gpu,cudnn")
    assert [effect.speedup for effect in result.effects] == pytest.approx([0.5, 2])


def test_two_tables_compare_as_files_however_each_was_saved(tmp_path):
    before = table(tmp_path, "model,total_ms", [("a", 3.5), ("b", 2500)], "before.csv")
    after = tmp_path / "after.CSV"
    after.write_text("Results\r\nTotal (ms);Model\r\n1,25 s;b\r\n1,75;a\r\n", encoding="utf-8-sig")
    assert gpulab.compare(before, after).effect("file").range == pytest.approx((2, 2))


def test_labels_stay_text_in_html(tmp_path):
    html = gpulab.compare(table(tmp_path, "gpu,ms", [("<b>a</b>", 2), ("b", 1)]), factors="gpu")._repr_html_()
    assert "&lt;b&gt;a" in html and "<b>a" not in html


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("a", 1, 2), ("b", 2, 3)], {"value": "x_ms"}, "--factors A,B, out of: gpu, x_ms, y_ms"),
        ([("a", 1, 2), ("b", 2, 3)], {"factors": "gpu"}, "--value COLUMN, out of: x_ms, y_ms"),
        ([("a", 1, 2), ("b", 2, 3)], {"value": "x_ms", "factors": "card"}, "no column 'card'"),
        ([("a", 1, 2), ("b", 2, 3)], {"value": "x_ms", "factors": "gpu,x_ms"}, "named twice"),
        ([("a", 0, 2), ("b", 2, 3)], {"value": "x_ms", "factors": "gpu"}, "line 2: x_ms is '0'"),
        ([("a", 1, 2), ("b", "", 3)], {"value": "x_ms", "factors": "gpu"}, "do not differ in gpu"),
        ([(i, 1, 2) for i in range(300)], {"value": "x_ms", "factors": "gpu"}, "300 combinations"),
    ],
)
def test_bad_requests_name_the_cause(tmp_path, rows, options, message):
    with pytest.raises(InputError, match=message):
        gpulab.compare(table(tmp_path, "gpu,x_ms,y_ms", rows), **options)


def test_too_many_pairs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(effects, "MAX_PAIRS", 11)
    with pytest.raises(InputError, match="12 matched pairs"):
        planted(tmp_path)


@pytest.mark.parametrize("options", [{"value": 3}, {"factors": 3}, {"workload": [0, 1]}])
def test_columns_are_given_by_name(options):
    with pytest.raises(InputError, match=r"Give (the name|names)"):
        gpulab.compare(data_path("maxwell_pascal.csv"), **options)


@pytest.mark.parametrize(
    ("name", "speedup"),
    [(name, 2) for name in ("tokens_sec", "tok_s", "img_s", "GB_s", "gflop_s", "TOPS", "TPS", "IOPS", "speed")]
    + [(name, 2) for name in ("steps_sec", "queries_s", "mean Hz", "mean speed", "speed (it/s)")]
    + [(name, 0.5) for name in ("speed (ms/iter)", "speed (s/it)", "mean", "Median [ms]", "step_s")]
    + [(name, 0.5) for name in ("speed_ms", "time_s", "sample_sec", "real_time", "time_total", "latency")],
)
def test_the_direction_follows_the_name(tmp_path, name, speedup):
    path = table(tmp_path, f"gpu,{name}", [("old", 100), ("new", 200)])
    assert gpulab.compare(path, value=name, factors="gpu").effects[0].speedup == pytest.approx(speedup)


def test_a_name_that_gives_no_direction_needs_the_option(tmp_path):
    path = table(tmp_path, "gpu,score", [("old", 100), ("new", 200)])
    with pytest.raises(InputError, match="--higher-is-better"):
        gpulab.compare(path, value="score", factors="gpu")
    assert gpulab.compare(path, value="score", factors="gpu", higher_is_better=True).effects[0].speedup > 1


@pytest.mark.parametrize(
    ("header", "before", "after"),
    [
        ("kernel,time_ms", [("sort", 10), ("scan", 20), ("sum", 4)], [("sort", 10), ("scan", 20), ("sum", 8)]),
        ("name,iterations,real_time", [("a", 900, 1), ("b", 500, 4)], [("a", 900, 1), ("b", 250, 8)]),
    ],
)
def test_the_row_that_slowed_down_is_matched(tmp_path, header, before, after):
    result = gpulab.compare(table(tmp_path, header, before, "a.csv"), table(tmp_path, header, after, "b.csv"))
    assert result.effects[0].range == pytest.approx((0.5, 1))


def two(folder, before, after, **options):
    (folder / "a.csv").write_text(before)
    (folder / "b.csv").write_text(after)
    return gpulab.compare(folder / "a.csv", folder / "b.csv", **options).effects[0].speedup


def test_a_unit_of_time_outweighs_a_vague_name(tmp_path):
    assert two(tmp_path, "model,speed\nnet,100 ms", "model,speed\nnet,200 ms") == pytest.approx(0.5)
    with pytest.raises(InputError, match="--higher-is-better"):
        two(tmp_path, "model,mean accuracy\nnet,90", "model,mean accuracy\nnet,45")


def test_a_row_of_units_counts(tmp_path):
    before = "model,time\n,s\nnet,1"
    assert two(tmp_path, before, "model,time\n,(sec)\nnet,2") == pytest.approx(0.5)
    assert two(tmp_path, before, "model,time\nnet,2") == pytest.approx(0.5)
    assert two(tmp_path, before, "model,time\n,ms\nnet,500") == pytest.approx(2)


@pytest.mark.parametrize(("separator", "agrees", "contradicts"), [("\t", "517", "1,51"), (";", "0,517", "700")])
def test_a_guess_at_the_decimal_mark_must_fit_the_other_table(tmp_path, separator, agrees, contradicts):
    def against(value):
        return two(tmp_path, *(f"model{separator}ms\nnet{separator}{each}" for each in ("1,034", value)))

    assert against(agrees) == pytest.approx(2)
    assert against("2,068") == pytest.approx(0.5)
    with pytest.raises(InputError, match=r"a\.csv, line 2: ms is '1,034', which could mean"):
        against(contradicts)

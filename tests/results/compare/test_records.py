import json
import math
import random

import pytest
from typer.testing import CliRunner

import gpulab
from gpulab.cli import app
from gpulab.errors import InputError
from gpulab.resources import data_path
from gpulab.results.records import Record, save_record
from gpulab.timing.timing import Samples, Timing


def timing(seconds, *, size=1, contender="mine", device="cuda:0", noise=0.01, seed=0, **more):
    rng = random.Random(f"{seconds} {size} {seed}")
    samples = tuple(seconds * math.exp(rng.gauss(0, noise)) for _ in range(30))
    on_gpu = device != "cpu"
    clocks = Samples(wall=tuple(s + 1 for s in samples), gpu=samples) if on_gpu else Samples(samples)
    more = {"workload": {"size": size}, "by": "gpu" if on_gpu else "wall"} | more
    return Timing(contender=contender, samples=clocks, device=device, **more)


def run(folder, timings, *, gpu="H100", cublas="12.0", place="cuda-0", **libraries):
    environment = {"gpu": gpu, "cpu": "Xeon", "threads": 16, "libraries": {"cublas": cublas, **libraries}}
    save_record(Record(study="gemm", environment=environment, timings=timings), folder / place / "gemm.json")
    return folder


def command(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


def test_records_separate_card_from_library_without_options(tmp_path):
    result = gpulab.compare(
        run(tmp_path / "a", [timing(1.0, kernels=("tile_64", "copy"))]),
        run(tmp_path / "b", [timing(1.25, kernels=("tile_128", "copy"))], cublas="13.1"),
        run(tmp_path / "c", [timing(0.625)], cublas="13.1", gpu="H200") / "cuda-0" / "gemm.json",
    )
    card, library = result.effect("gpu"), result.effect("cublas")
    assert card.interval[0] < 2 < card.interval[1] < 2.1
    assert library.interval[0] < 0.8 < library.interval[1] < 0.85
    assert library.kernels == {"removed": ["tile_64"], "added": ["tile_128"]}
    assert list(result.differences) == ["gpu", "cublas"]
    assert [gap.run for gap in result.gaps] == [{"gpu": "H200", "cublas": "12.0"}]
    for shown in ("measured on H100", "measured on H200", "cublas differs: 12.0", "added tile_128"):
        assert shown in str(result)


def test_two_runs_that_differ_twice_name_the_third(tmp_path):
    result = gpulab.compare(
        run(tmp_path / "a", [timing(1)]), run(tmp_path / "b", [timing(2)], gpu="H200", cublas="13.1", numba="0.6")
    )
    assert [effect.factor for effect in result.effects] == ["gpu + cublas"]
    assert [gap.run for gap in result.gaps] == [{"gpu": "H200", "cublas": "12.0"}]


def test_the_card_gets_no_credit_for_cpu_timings(tmp_path):
    a = run(tmp_path / "a", [timing(2), timing(9, contender="NumPy", device="cpu")])
    b = run(tmp_path / "b", [timing(1), timing(3, contender="NumPy", device="cpu")], gpu="H200")
    assert {e.subject: e.factor for e in gpulab.compare(a, b).effects} == {"gemm: mine": "gpu", "gemm: NumPy": "run"}


def test_cpu_against_gpu_uses_wall_time_and_is_no_regression(tmp_path):
    for name in "ab":
        run(tmp_path / name, [timing(1, device="cpu")], gpu=None, place="cpu")
        run(tmp_path / name, [timing(1)])
    assert gpulab.compare(tmp_path / "a").effect("gpu", "none", "H100").speedup == pytest.approx(0.5, rel=0.02)
    assert command(tmp_path / "a", tmp_path / "b", "--fail-slower", "10%").exit_code == 0


def test_a_workload_label_can_be_a_factor(tmp_path):
    folder = run(tmp_path, [timing(4, workload={"dtype": "float32"}), timing(1, workload={"dtype": "float16"})])
    assert gpulab.compare(folder, factors="dtype").effect("dtype").speedup == pytest.approx(4, rel=0.02)
    with pytest.raises(InputError, match="no 'dytpe'"):
        gpulab.compare(folder, factors="dytpe")


def test_a_setting_that_only_the_later_run_has_is_no_slowdown(tmp_path):
    usual, slow = timing(1, workload={"library": "on"}), timing(5, workload={"library": "off"})
    for name, timings in {"a": [usual], "b": [usual, slow]}.items():
        save_record(Record(timings=timings, factors=["library"]), tmp_path / name / "study.json")
    assert gpulab.compare(tmp_path / "a", tmp_path / "b").effect("library").held == {"run": str(tmp_path / "b")}
    assert command(tmp_path / "a", tmp_path / "b", "--fail-slower", "10%").exit_code == 0


def test_a_damaged_record_is_named_and_skipped(tmp_path):
    a, b = run(tmp_path / "a", [timing(2)]), run(tmp_path / "b", [timing(1)])
    (a / "cuda-0" / "broken.json").write_text("{")
    result = gpulab.compare(a, b)
    assert result.effect("run").speedup == pytest.approx(2, rel=0.02)
    assert "broken.json is damaged" in str(result)
    with pytest.raises(InputError, match="is damaged"):
        gpulab.compare(a / "cuda-0" / "broken.json", b)


def test_inputs_that_cannot_be_compared_say_why(tmp_path):
    a, b = run(tmp_path / "a", [timing(1)]), run(tmp_path / "b", [timing(1, size=2)])
    (tmp_path / "empty").mkdir()
    (tmp_path / "t.csv").write_text("gpu,ms\na,1\n")
    for paths, message in [
        ((), "Give each"),
        ((a, b), "No workload was measured in two"),
        ((a, a), "given twice"),
        ((a, tmp_path / "absent"), "does not exist"),
        ((a, tmp_path / "empty"), "holds no record"),
        ((a, tmp_path / "t.csv"), "only tables"),
    ]:
        with pytest.raises(InputError, match=message):
            gpulab.compare(*paths)


@pytest.mark.parametrize(("slower", "status"), [(1.3, 1), (1.05, 0), (0.5, 0)])
def test_fail_slower_needs_a_large_slowdown_beyond_the_drift(tmp_path, slower, status):
    for side, seconds in (("a", 1), ("b", slower)):
        for seed in range(5):
            run(tmp_path / side / str(seed), [timing(seconds, seed=seed)])
    done = command(tmp_path / "a", tmp_path / "b", "--fail-slower", "10%", "--json")
    (effect,) = json.loads(done.stdout)["effects"]
    assert done.exit_code == status and ("Slower by more than 10%" in done.stderr) == bool(status)
    assert effect["interval"][0] < 1 / slower < effect["interval"][1]


def test_fail_slower_does_not_guess(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("commit,ms\nold,10\nnew,15\n")
    assert "measured once" in str(command(path, "--factors", "commit", "--fail-slower", "10%").exception)
    assert "with its sign" in str(command(path, "--factors", "commit", "--fail-slower", "0.1").exception)
    path.write_text("commit,ms\nold,10\nold,10.1\nold,9.9\nnew,15\nnew,15.2\nnew,14.9\n")
    assert "takes 50% more time" in command(path, "--factors", "commit", "--fail-slower", "10%").stderr


def test_a_terminal_without_a_labels_letters_still_gets_the_result(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("gpu,ms\n旧,2\nnew,1\n", encoding="utf-8")
    done = CliRunner(charset="ascii").invoke(app, ["compare", str(path), "--factors", "gpu"])
    assert "from ? to new gives 2.00x" in done.stdout


def test_a_kernel_beyond_the_end_of_a_full_list_has_not_come_or_gone(tmp_path):
    names = [f"kernel_{number:02}" for number in range(21)]
    before = run(tmp_path / "a", [timing(1, kernels=tuple(names[1:]))])
    after = run(tmp_path / "b", [timing(2, kernels=tuple(names[:20]))], cublas="13.1")
    assert gpulab.compare(before, after).effect("cublas").kernels == {"removed": [], "added": ["kernel_00"]}


def test_the_recorded_cards_lead_the_verdict_and_differ_in_no_idle_clock():
    result = gpulab.compare(*(data_path("recorded") / card / "generations.json" for card in ("h100", "h200")))
    assert str(result).split("Changing ")[1].startswith("gpu from NVIDIA H100")
    assert [name for name in result.differences if "clocks" in name] == ["clocks max_memory_mhz"]


def test_timings_that_share_a_name_are_matched_in_their_order(tmp_path):
    a, b = (run(tmp_path / name, [timing(9), timing(9.1), timing(last)]) for name, last in (("a", 1), ("b", 3)))
    done = command(a, b, "--fail-slower", "10%")
    assert done.exit_code == 1 and "#=3" in done.stderr


@pytest.mark.parametrize(
    ("file", "content"), [("kmeans.error", "{}"), ("kmeans.json", '{"format": 1, "stu'), ("kmeans.json", None)]
)
def test_fail_slower_does_not_pass_what_failed_after_the_baseline(tmp_path, file, content):
    a, b = (run(tmp_path / name, [timing(1)]) for name in "ab")
    if content:
        (b / "cuda-0" / file).write_text(content)
    else:
        save_record(Record(study="kmeans", tables={"failed": [{"job": "k = 10"}]}), b / "cuda-0" / file)
    assert file in str(gpulab.compare(a, b))
    with pytest.raises(InputError, match=f"cannot be checked.*{file}"):
        raise command(a, b, "--fail-slower", "10%").exception
    assert command(b, a, "--fail-slower", "10%").exit_code == 0


def test_fail_slower_does_not_pass_a_row_that_lost_its_value(tmp_path):
    for name, last in (("a", 5), ("b", "OOM")):
        (tmp_path / f"{name}.csv").write_text(f"model,ms\nsmall,1\nlarge,{last}\nhuge,OOM\n")
    a, b = tmp_path / "a.csv", tmp_path / "b.csv"
    assert gpulab.compare(a, b).failures == [f"file={b}, model=large has no value."]
    assert "model=large" in str(command(a, b, "--fail-slower", "10%").exception)
    assert command(b, a, "--fail-slower", "10%").exit_code == 0


@pytest.mark.parametrize("after", ["small,OOM\nlarge,5", "small,\nlarge,5", "small,1\nlarge,", "small,1\nlarge"])
def test_a_row_that_lost_its_value_is_no_row_of_units_and_no_footnote(tmp_path, after):
    (a := tmp_path / "a.csv").write_text("model,ms\nsmall,1\nlarge,5")
    (b := tmp_path / "b.csv").write_text(f"model,ms\n{after}")
    assert "has no value" in str(command(a, b, "--fail-slower", "10%").exception)


def test_fail_slower_does_not_pass_many_times_the_time_for_want_of_repeats(tmp_path):
    (path := tmp_path / "t.csv").write_text("commit,ms\na,10\na,10.1\na,9.9\nb,50\nb,130")
    assert "too few or too noisy" in str(command(path, "--factors", "commit", "--fail-slower", "10%").exception)


def test_a_label_that_is_a_list_is_read_as_text(tmp_path):
    a, b = (run(tmp_path / name, [timing(seconds, size=[1, 2])]) for name, seconds in (("a", 2), ("b", 1)))
    assert [pair.workload for pair in gpulab.compare(a, b).effects[0].pairs] == [{"size": "[1, 2]"}]


def test_a_path_with_an_unknown_users_home_is_just_missing():
    with pytest.raises(InputError, match="~no-such-user/a does not exist"):
        gpulab.compare("~no-such-user/a", "b")

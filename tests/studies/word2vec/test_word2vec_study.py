"""The study on a reader's own small corpus. nbval runs the whole notebook."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpulab.cuda.devices import cpu
from gpulab.errors import InputError
from gpulab.inputs.corpus import read_corpus
from gpulab.results.records import load_record, save_record
from gpulab.results.style import png
from gpulab.studies import gpu_side
from gpulab.studies.word2vec import Study, benchmark, ladder, tables, tutorial, verdict
from gpulab.studies.word2vec.benchmark import GENSIM, OURS, SKIP_GRAM, TENFOLD, TRAINING, WHOLE
from gpulab.studies.word2vec.quality import ANALOGIES, SIMLEX, WORDSIM
from gpulab.timing.timing import Samples, Timing

ODD = ["<b>bold</b>", r"$\no$"]


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(tutorial, "BATCHES", (tutorial.BATCH, 64))
    monkeypatch.setattr(tutorial, "_PAIRS_PER_CALL", 64)
    words = np.random.default_rng(0).choice([*ODD, *map(str, range(60))], (100, 10))
    (tmp_path / "mine.gz").write_bytes(gzip.compress("\r\n".join(map("\t".join, words)).encode("utf-8-sig")))
    return str(tmp_path / "mine.gz")


def test_a_cpu_shows_its_own_side_and_keeps_words_as_text(corpus):
    study = Study("cpu", corpus=corpus, words=" ".join(ODD)).run()
    assert "62 words" in study.check()
    assert "not on this machine" in study.margin_table().caption
    (row,) = study.benchmark_table().frame.to_dict("records")
    assert (row["contender"], row[ANALOGIES], row["GPU memory"]) == (GENSIM, "n/a", "")
    assert row["alpha"] == "0.025"
    assert "&lt;b&gt;bold" in study.neighbour_table()._repr_html_()
    assert png(study.word_figure())
    assert "leave out making the pairs" in study.batch_figure().axes[0].get_xlabel()
    made = study.record()
    assert {timing.device for timing in made.timings} == {"cpu"}
    assert made.verdict.startswith("On this CPU") and "\nRecorded on" in made.verdict


def test_gensim_is_tried_on_fewer_threads_and_the_verdict_names_a_quicker_trial(corpus, monkeypatch):
    monkeypatch.setattr(benchmark, "workers", lambda: 4)
    trials = benchmark.try_fewer_threads(benchmark.CBOW, Path(corpus))
    assert [each.workload["threads"] for each in trials] == [4, 2, 1]

    def said(gensims_seconds, trials_seconds):
        labels = {"part": "benchmark", "case": "CBOW", "clock": benchmark.TRAINING}
        runs = [
            Timing(contender=name, samples=Samples((seconds,)), workload=labels, metrics={"words": 1000})
            for name, seconds in ((OURS, 0.1), (GENSIM, gensims_seconds))
        ]
        for each, seconds in zip(trials, trials_seconds, strict=True):
            runs.append(replace(each, samples=Samples((seconds,)), metrics={"words": 1000}))
        shown = [float(ratio.removesuffix("x")) for ratio in tables.threads(runs)["speed against all threads"]]
        assert shown == pytest.approx([trials_seconds[0] / seconds for seconds in trials_seconds], abs=0.005)
        return verdict.on_gpu(runs)

    assert "the lead is then 20.0x in CBOW (on 2)" in said(5, (4, 2, 3))
    assert "trial" not in said(1, (4, 2, 3))
    assert "trial" not in said(5, (4, 6, 7))


def test_a_trial_is_credited_with_the_words_that_gensim_really_read(tmp_path, monkeypatch):
    (tmp_path / "text").write_text("one two three four five\n" * 20_000)
    monkeypatch.setattr(benchmark, "workers", lambda: 4)
    monkeypatch.setattr(benchmark, "_TRIAL_WORDS", 12_000)
    four, _, one = benchmark.try_fewer_threads(benchmark.CBOW, tmp_path / "text")
    assert 12_000 <= one.metrics["words"] < four.metrics["words"] < 50_000


@pytest.mark.gpu
def test_a_gpus_record_stands_in_on_a_cpu(gpu, corpus, tmp_path, monkeypatch):
    study = Study(str(gpu), corpus=corpus).run()
    before, after = study.one_window()
    assert after < before and study.check()
    assert list(study.vectors) == [OURS, GENSIM]
    save_record(study.record(), tmp_path / "word2vec.json")
    monkeypatch.setattr(gpu_side, "recorded", lambda study: [load_record(tmp_path / "word2vec.json")])
    on_cpu = Study("cpu", corpus=corpus).run()
    assert on_cpu.margin_table().frame.equals(study.margin_table().frame)
    assert list(on_cpu.recorded_benchmark_table().frame["contender"]) == [OURS, GENSIM]
    assert list(on_cpu.recorded_benchmark_table().frame["alpha"]) == ["0.03", "0.025"]
    assert len(on_cpu.ladder_table().frame) == 4
    assert "(recorded)" in on_cpu.diagnosis().verdict
    assert all(
        "not on this machine" in each.get_label() for each in (on_cpu.ladder_figure(), on_cpu.recorded_batch_figure())
    )
    assert "The fused kernel" in on_cpu.record().verdict


def test_a_full_run_on_the_readers_text_adds_the_shipped_one_and_gives_gensim_three_seeds(corpus, monkeypatch):
    asked = {}

    def note(case, device, seeds, source, read):
        asked[case.name] = (len(seeds), source.name, len(read) > 1000)
        raise MemoryError

    monkeypatch.setattr(benchmark, "run_case", note)
    Study("cpu", size="full", corpus=corpus).run()
    assert list(asked.values()) == [*[(3, "mine.gz", False)] * 3, (3, "wordnet.txt.xz", True)]


def test_a_contender_with_another_vocabulary_fails_the_check(corpus, monkeypatch):
    monkeypatch.setattr(benchmark, "write_plain", lambda source, target, copies: target.write_text("a b\n" * 9))
    study = Study("cpu", corpus=corpus).run()
    assert study.check().startswith("Failed: gensim's skip-gram: gensim found other words")
    assert not tables.select(study.record().timings, GENSIM)


def test_every_contender_is_scored_with_its_words_in_the_same_order(corpus, monkeypatch):
    scored, read = [], read_corpus(corpus, 5)
    monkeypatch.setattr(benchmark, "scores", lambda vectors: scored.append(vectors) or {})
    _, theirs = benchmark.run_case(SKIP_GRAM, cpu(), [1], Path(corpus), read)
    assert scored[0].index_to_key == read.words != theirs.index_to_key
    assert np.array_equal(scored[0][theirs.index_to_key], theirs.vectors)


def test_a_contender_whose_process_dies_costs_no_other_its_record(corpus, monkeypatch):
    monkeypatch.setattr(benchmark, "write_plain", lambda source, target, copies: target.write_text(""))
    study = Study("cpu", corpus=corpus).run()
    assert "RuntimeError" in study.check() and "Traceback" not in study.check()
    assert study.benchmark_table().frame.empty and png(study.batch_figure())
    assert "no vectors" in study.word_figure().data and "no vectors" in study.neighbour_table().data
    made = study.record()
    assert len(made.timings) == 2 and made.tables["failed"][0]["job"] == "gensim's skip-gram"
    assert "the tutorial's design trains" in made.verdict and "have no times: gensim's skip-gram." in made.verdict


@pytest.mark.gpu
def test_failures_on_the_gpu_leave_the_benchmark_its_record(gpu, corpus, monkeypatch):
    def fail(*_):
        raise RuntimeError("cuMemAlloc failed")

    monkeypatch.setattr(tutorial, "OnGpu", fail)
    monkeypatch.setattr(ladder, "time_step", fail)
    study = Study(str(gpu), corpus=corpus).run()
    assert study.check().count("cuMemAlloc failed") == 6
    assert "no diagnosis" in study.diagnosis().data
    assert png(study.batch_figure()) and png(study.ladder_figure()) and len(study.margin_table().frame) == 1
    made = study.record()
    assert made.verdict.startswith("The fused kernel") and "the diagnosis" in made.verdict


@pytest.mark.parametrize("cell", ["check", "batch_figure", "benchmark_table", "word_figure", "record"])
def test_a_cell_before_the_run_says_what_to_do(corpus, cell):
    with pytest.raises(InputError, match="has not been run"):
        getattr(Study("cpu", corpus=corpus), cell)()


def test_an_unknown_word_is_refused_before_anything_runs(corpus):
    with pytest.raises(InputError, match="'king' occurs under 5 times"):
        Study("cpu", corpus=corpus, words="7 king")


def test_the_verdict_is_computed_from_the_timings():
    def timed(name, seconds, metrics, **labels):
        return Timing(contender=name, samples=Samples((seconds,)), workload=labels, metrics=metrics)

    ours = {"words": 1e7, "tokens": 2e6, "peak_host_bytes": 3e8, WORDSIM: 0.5, SIMLEX: 0.3, ANALOGIES: 0.2}
    ours["alpha"] = 0.04
    theirs = ours | {WORDSIM: 0.49, ANALOGIES: 0.21, "alpha": 0.02}
    timings = [
        *(timed(tutorial.ON_CPU, seconds, {"words": 1}, batch=n) for n, seconds in ((16, 1), (1024, 6))),
        *(timed(tutorial.ON_GPU, seconds, {"words": 1}, batch=n) for n, seconds in ((16, 4), (1024, 2))),
        *(timed(OURS, s, ours, case=SKIP_GRAM.name, clock=clock) for clock, s in ((TRAINING, 0.02), (WHOLE, 0.5))),
        *(timed(GENSIM, s, theirs, case=SKIP_GRAM.name, clock=clock) for clock, s in ((TRAINING, 6), (WHOLE, 7))),
        timed(OURS, 4, ours | {"tokens": 2e7, "peak_host_bytes": 3.9e8}, case=TENFOLD.name, clock=WHOLE),
    ]
    words = verdict.on_gpu(timings)
    for part in (
        "0.250x as fast at a batch of 16",
        "3.00x",
        "500M words/s",
        "300x",
        "14.0x",
        "+0.010",
        "-1.0%",
        "8.00x",
        "0.04 against 0.02",
    ):
        assert part in words
    assert "5.0 bytes" in words
    assert f"{tutorial.ON_GPU}, batch 1024" in tables.climb(timings)

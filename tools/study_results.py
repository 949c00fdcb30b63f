"""The tables and figures that the results page takes from the k-means, word2vec and generations records."""

from typing import Any

from gpulab.results.records import Record
from gpulab.studies.generations import tables as generations_tables
from gpulab.studies.kmeans import exactness, fits, iterations, real_data
from gpulab.studies.word2vec import tables as word2vec_tables
from gpulab.studies.word2vec.benchmark import OURS, SKIP_GRAM, TRAINING
from gpulab.studies.word2vec.verdict import fewer_threads


def kmeans(record: Record) -> dict[str, Any]:
    timings = record.timings
    return {
        "phases": fits.phase_table(timings),
        "race": fits.race_table(timings),
        "iterations": iterations.table(timings),
        "leads": iterations.mean_leads(timings),
        "whole_leads": iterations.leads(timings, iterations.WITH_SET_UP),
        "scaling": iterations.scaling_table(timings),
        "exactness": exactness.table(record.tables["exactness"]),
        "real_data": real_data.table(timings),
    }


def word2vec(record: Record) -> dict[str, Any]:
    timings, margins = record.timings, word2vec_tables.margins(record.timings)
    (ours,) = word2vec_tables.select(timings, OURS, case=SKIP_GRAM.name, clock=TRAINING)
    return {
        "ladder": word2vec_tables.ladder(timings),
        "benchmark": word2vec_tables.benchmark(timings),
        "margins": margins,
        "threads": word2vec_tables.threads(timings),
        "skip_gram": margins.set_index("model").loc[SKIP_GRAM.name],
        "fewer_threads": fewer_threads(timings),
        "rate": word2vec_tables.format_words(word2vec_tables.rate(ours)),
    }


def generations(record: Record) -> dict[str, Any]:
    rates = [
        generations_tables.images_per_second(step)[0] for step in generations_tables.steps(record.timings).values()
    ]
    return {
        "machine": record.machine,
        "stacks": generations_tables.by_stack(record.timings, record.tables["ceilings"][0]),
        "builds": generations_tables.by_build(record.timings),
        "slowest": f"{min(rates):,.0f}",
        "fastest": f"{max(rates):,.0f}",
    }

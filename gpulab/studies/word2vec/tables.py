"""The study's timings as tables."""

from collections.abc import Mapping, Sequence

import pandas as pd
from gensim.models import KeyedVectors

from gpulab.studies.word2vec.benchmark import GENSIM, OURS, SKIP_GRAM, TRAINING, WHOLE
from gpulab.studies.word2vec.quality import ANALOGIES, SIMLEX, WORDSIM
from gpulab.studies.word2vec.tutorial import BATCH, ON_CPU, ON_GPU
from gpulab.timing.timing import Label, Timing
from gpulab.timing.units import format_bytes, format_ratio, format_seconds

_NEIGHBOURS = 6


def select(timings: Sequence[Timing], contender: str | None = None, **labels: Label) -> list[Timing]:
    return [each for each in timings if labels.items() <= each.workload.items() and contender in (None, each.contender)]


def rate(timing: Timing) -> float:
    """Words per second, counted before subsampling."""
    return timing.metrics["words"] / timing.seconds


def format_words(per_second: float) -> str:
    millions = per_second / 1e6
    return f"{millions:,.0f}M" if millions >= 99.5 else f"{millions:#.2g}M".replace(".M", "M")


def climb(timings: Sequence[Timing]) -> dict[str, Timing]:
    """Every design of skip-gram training, from the tutorial's to the fused kernel, and then gensim."""
    steps: dict[str, Timing] = {}
    for side in (ON_CPU, ON_GPU):
        steps |= {f"{side}, batch {BATCH}": each for each in select(timings, side, batch=BATCH)}
    if swept := select(timings, ON_GPU):
        best = max(swept, key=rate)
        steps[f"{ON_GPU}, batch {best.workload['batch']}"] = best
    steps |= {each.contender: each for each in select(timings, part="ladder")}
    return steps | {
        f"{GENSIM}, all cores": each for each in select(timings, GENSIM, case=SKIP_GRAM.name, clock=TRAINING)
    }


def ladder(timings: Sequence[Timing]) -> pd.DataFrame:
    return pd.DataFrame(
        {"design": name, "words/s": format_words(rate(timing)), **_scores(timing.metrics)}
        for name, timing in climb(timings).items()
        if WORDSIM in timing.metrics
    )


def benchmark(timings: Sequence[Timing]) -> pd.DataFrame:
    rows = []
    for training, whole in zip(select(timings, clock=TRAINING), select(timings, clock=WHOLE), strict=True):
        metrics, seeds = training.metrics, len(training.counted)
        row: dict[str, Label] = {"model": training.workload["case"], "contender": training.contender, "seeds": seeds}
        row["alpha"] = f"{metrics['alpha']:g}"
        row |= {"words/s": format_words(rate(training)), TRAINING: format_seconds(training.seconds)}
        row[WHOLE] = format_seconds(whole.seconds)
        row["start-up"] = format_seconds(metrics["process_seconds"] - sum(whole.counted))
        for column, name in (("host memory", "peak_host_bytes"), ("GPU memory", "peak_gpu_bytes")):
            row[column] = format_bytes(metrics[name]) if metrics[name] > 0 else ""
        rows.append(row | _scores(metrics))
    return pd.DataFrame(rows)


def margins(timings: Sequence[Timing]) -> pd.DataFrame:
    """gpulab's speed over gensim's, and its scores less gensim's."""
    rows: dict[Label, dict[str, Label]] = {}
    for theirs in select(timings, GENSIM, clock=TRAINING) + select(timings, GENSIM, clock=WHOLE):
        case, clock = theirs.workload["case"], str(theirs.workload["clock"])
        for ours in select(timings, OURS, case=case, clock=clock):
            rows.setdefault(case, {"model": case})[clock] = format_ratio(theirs.seconds / ours.seconds)
            if clock == WHOLE:
                rows[case] |= _scores({name: ours.metrics[name] - theirs.metrics[name] for name in ours.metrics}, "+")
    return pd.DataFrame(rows.values())


def threads(timings: Sequence[Timing]) -> pd.DataFrame:
    """gensim's short trials. They can be much slower than a whole run, so they are set only against each other."""
    rows = []
    for trial in select(timings, part="threads"):
        model = trial.workload["model"]
        on_all = max(select(timings, part="threads", model=model), key=lambda each: each.workload["threads"])
        row = {"model": model, "threads": trial.workload["threads"], "words/s": format_words(rate(trial))}
        rows.append(row | {"speed against all threads": format_ratio(rate(trial) / rate(on_all))})
    return pd.DataFrame(rows)


def neighbours(models: Mapping[str, KeyedVectors], words: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {"word": word}
        | {
            name: ", ".join(near for near, _ in model.most_similar(word, topn=_NEIGHBOURS))
            for name, model in models.items()
        }
        for word in words
    )


def _scores(metrics: Mapping[str, float], sign: str = "") -> dict[str, Label]:
    """A score is missing where the corpus lacks its test's words."""
    forms = {WORDSIM: ".3f", SIMLEX: ".3f", ANALOGIES: ".1%"}
    return {
        test: "n/a" if pd.isna(metrics[test]) else format(metrics[test], sign + form) for test, form in forms.items()
    }

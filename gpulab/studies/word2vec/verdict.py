"""The study's findings in words."""

from collections.abc import Collection, Sequence

from gpulab.studies.word2vec import tables
from gpulab.studies.word2vec.benchmark import CBOW, GENSIM, OURS, SKIP_GRAM, TENFOLD, TRAINING, WHOLE
from gpulab.studies.word2vec.quality import ANALOGIES, SIMLEX, WORDSIM
from gpulab.studies.word2vec.tables import format_words, rate, select
from gpulab.studies.word2vec.tutorial import BATCH, ON_CPU, ON_GPU
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio


def on_cpu(timings: Sequence[Timing], threads: int, failed: Collection[str] = ()) -> str:
    sides = [
        f"the tutorial's design trains {format_words(rate(each))} words/s on one thread at a batch of {BATCH}"
        for each in select(timings, ON_CPU, batch=BATCH)
    ] + [
        f"gensim trains {format_words(rate(each))} words/s on {threads} thread{'s' * (threads > 1)}"
        for each in select(timings, GENSIM, case=SKIP_GRAM.name, clock=TRAINING)
    ]
    return _joined([f"On this CPU, {', and '.join(sides)}." if sides else ""], failed)


def on_gpu(timings: Sequence[Timing], failed: Collection[str] = ()) -> str:
    return _joined([_tutorial(timings), _against_gensim(timings), fewer_threads(timings), scaling(timings)], failed)


def _joined(findings: list[str], failed: Collection[str]) -> str:
    missing = f"These failed or were wrong, and have no times: {'; '.join(failed)}." if failed else ""
    return " ".join(filter(None, [*findings, missing])) or "Too few jobs fit in the free memory to compare any."


def _tutorial(timings: Sequence[Timing]) -> str:
    sides = zip(select(timings, ON_CPU), select(timings, ON_GPU), strict=True)
    gains = {int(cpu.workload["batch"]): cpu.seconds / gpu.seconds for cpu, gpu in sides}
    if not gains:
        return ""
    ends = [
        f"{format_ratio(gains[batch])} as fast at a batch of {batch:,}" for batch in sorted({min(gains), max(gains)})
    ]
    return f"With the tutorial's design, the GPU against one CPU thread is {', and '.join(ends)}."


def _against_gensim(timings: Sequence[Timing]) -> str:
    ours, theirs = (select(timings, name, case=SKIP_GRAM.name, clock=TRAINING) for name in (OURS, GENSIM))
    if not ours or not theirs:
        return ""
    row = tables.margins(timings).set_index("model").loc[SKIP_GRAM.name]
    return (
        f"The fused kernel trains {format_words(rate(ours[0]))} words/s, which is {row[TRAINING]} as fast as gensim on "
        f"all cores, and {row[WHOLE]} from file to vectors. Its scores differ from gensim's by {row[WORDSIM]} on "
        f"{WORDSIM}, {row[SIMLEX]} on {SIMLEX} and {row[ANALOGIES]} on {ANALOGIES}, with each at its default learning "
        f"rate: {ours[0].metrics['alpha']:g} against {theirs[0].metrics['alpha']:g}."
    )


def fewer_threads(timings: Sequence[Timing]) -> str:
    """Said only where a trial on fewer threads beat gensim's run on all cores."""
    found = []
    for case in (SKIP_GRAM, CBOW):
        ours, theirs = (select(timings, name, case=case.name, clock=TRAINING) for name in (OURS, GENSIM))
        trials = sorted(select(timings, part="threads", model=case.name), key=lambda each: each.workload["threads"])
        best = max(trials[:-1], key=rate, default=None)
        if ours and theirs and best and rate(best) > rate(theirs[0]):
            lead = format_ratio(rate(ours[0]) / rate(best))
            found.append(f"{lead} in {case.name} (on {best.workload['threads']})")
    return (
        f"In short trials gensim is quicker on fewer threads, and the lead is then {' and '.join(found)}."
        if found
        else ""
    )


def scaling(timings: Sequence[Timing]) -> str:
    found = [each for case in (SKIP_GRAM, TENFOLD) for each in select(timings, OURS, case=case.name, clock=WHOLE)]
    if len(found) < 2:
        return ""
    once, tenfold = found
    more = {name: tenfold.metrics[name] - once.metrics[name] for name in ("peak_host_bytes", "tokens")}
    return (
        f"Ten times the text takes {format_ratio(tenfold.seconds / once.seconds)} the time, and "
        f"{more['peak_host_bytes'] / more['tokens']:.1f} bytes of host memory for each further token."
    )

"""What a table's columns are: measurements, bookkeeping, or labels of the workload."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from gpulab.errors import InputError
from gpulab.inputs.cells import fold, is_missing, is_number, words
from gpulab.inputs.numbers import SECONDS

_UNIT = f"({'|'.join(SECONDS)})"
_COUNTED = (
    r"(tok|img|it|req|[kmgtp]?flop)s?|[kmgt]i?b"
    r"|(token|image|sample|example|frame|item|op|request|querie|word|row|byte|step|iter|iteration|batche)s"
)
_RATE = re.compile(
    rf"\b(per {_UNIT}|({_COUNTED}) (s|sec|second)|\w*flops|([kmgt]|i)ops|[fiqrtw]ps|[gm]bp?s|hz|throughput|bandwidth"
    r"|speedup|frame ?rate)\b"
)
_TIME = re.compile(
    r"\b([mun]s|secs?|(milli|micro)?seconds|latency|elapsed|duration|runtime)\b|\b(s|times?|timing|minutes)$"
)
_STATISTIC = re.compile(r"\b(mean|avg|median)\b|\b(min|max)$")
_SPEED = re.compile(r"\bspeed\b")
_OTHER_MEASURE = re.compile(r"\b(std|stde?d?ev|ratio|error|loss|accuracy|peak)\b")
# Google Benchmark picks its iterations by the speed, and hyperfine gives CPU times as user and system.
_BY_PRODUCTS = ("iterations", "user", "system")
_COUNTER = re.compile(
    r"(run|rep|repeat|repetition|replicate|trial|attempt|round|sample|iter|iteration|seed|row|)(id|no|number|index|idx|)"
)
_BOOKKEEPING = re.compile(r"date|datetime|timestamp|unnamed\d+|(note|comment|remark)s?")


def is_higher_better(name: str, unit: str) -> bool:
    """By a measure's name or unit: true of images_per_s or GB/s, and false of a time."""
    if _says(_RATE, name) or _says(_RATE, unit) or (fold(name), unit) == ("ops", ""):
        return True
    # A bare "mean" is a time, as in hyperfine's tables. "mean accuracy" is not, and "speed (ms)" is.
    if (
        _says(_TIME, name)
        or unit in SECONDS
        or {"time", "hours"} & set(words(name))
        or _STATISTIC.fullmatch(fold(name))
    ):
        return False
    if _says(_SPEED, name):
        return True
    raise InputError(f"{name} is named like neither a time nor a rate. Add --higher-is-better or --lower-is-better.")


def is_measure(name: str, cells: Sequence[str]) -> bool:
    return _is_numeric(cells) and any(
        _says(pattern, name) for pattern in (_RATE, _TIME, _STATISTIC, _SPEED, _OTHER_MEASURE)
    )


def _says(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.search(" ".join(words(name))))


def workload_columns(columns: Mapping[str, Sequence[str]], settings: Sequence[object]) -> list[str]:
    """Of the columns that are neither the value nor a factor, those that say which workload a row measured."""
    labels = [
        name
        for name, cells in columns.items()
        if not _is_bookkeeping(name, cells, settings) and not _is_outcome(name, cells, settings)
    ]
    # A column that differs on every row can match nothing. Beside real labels it is a row's name or a count.
    recurring = [name for name in labels if not _is_unique(columns[name])]
    return recurring if any(len(set(columns[name])) > 1 for name in recurring) else labels


def _is_bookkeeping(name: str, cells: Sequence[str], settings: Sequence[object]) -> bool:
    if not _COUNTER.fullmatch(fold(name)):
        return bool(_BOOKKEEPING.fullmatch(fold(name)))
    # An "id" of gemm, sort and scan names workloads. One of run1 and run2, or of a and b, counts repeats.
    recurring = [cell for cell, seen in _settings_of(cells, settings).items() if len(seen) > 1]
    return len({word for cell in recurring if len(word := re.sub(r"[\W\d_]", "", cell)) > 1}) < 2


def _settings_of(cells: Sequence[str], settings: Sequence[object]) -> dict[str, set[object]]:
    seen_in = defaultdict(set)
    for cell, setting in zip(cells, settings, strict=True):
        seen_in[cell].add(setting)
    return seen_in


def _is_outcome(name: str, cells: Sequence[str], settings: Sequence[object]) -> bool:
    if not _is_numeric(cells):
        return False
    measured = is_measure(name, cells) or fold(name) in _BY_PRODUCTS
    if any(re.search(r"[.,]\d*[1-9]", cell) for cell in cells):
        return measured or _is_unique(cells)
    if name == "column 1" and _is_unique(cells):  # the index that pandas writes
        return True
    # Whole numbers that each come back in another setting were chosen, like timeout_s, and not measured.
    # So were those of the first setting that went missing along with their rows.
    lone = [cell for cell, seen in _settings_of(cells, settings).items() if len(seen) == 1]
    first = Counter(cell for cell, setting in zip(cells, settings, strict=True) if setting == settings[0])
    gone, rows = sum(first[cell] for cell in lone), Counter(settings).values()
    dropped = all(first[cell] for cell in lone) and first.total() - gone == min(rows)
    return measured and bool(lone) and not dropped


def _is_numeric(cells: Sequence[str]) -> bool:
    """Mostly numbers: one mistyped cell does not turn a column of measurements into labels."""
    filled = [cell for cell in set(cells) if not is_missing(cell)]
    return 2 * sum(map(is_number, filled)) > len(filled)


def _is_unique(cells: Sequence[str]) -> bool:
    return len(set(cells)) > 0.9 * len(cells)

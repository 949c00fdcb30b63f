"""What one cell of a table holds: a name, a number or nothing."""

import re
import unicodedata
from functools import lru_cache

_MISSING = re.compile(r"|[-\u2013\u2014?]+|n/?a|n\.a\.|nan|null|none|oom|failed|error|timeout|#[a-z/0]+[!?]?")
NUMBER = re.compile(r"(?P<digits>[-+]?[.,]?\d(?:[\d.,' ]*\d)?)\.?(?P<exponent>e[-+]?\d+)? ?(?P<unit>[^\W\d][^\d]*|%)?")
STARTS_AS_NUMBER = re.compile(r"[-+]?[.,]?\d")


def words(name: str) -> list[str]:
    """The words of a column name: "totalTime (ms)" gives total, time, ms."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).replace("/", " per ")
    return re.findall(r"[^\W_]+", plain(spaced))


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(plain(cell)))


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(plain(cell)))


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'").replace("\u2212", "-")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A name without case or punctuation: "Total (ms)" and "total_ms" are the same column."""
    return re.sub(r"[\W_]+", "", name.casefold().replace("/", "per"))

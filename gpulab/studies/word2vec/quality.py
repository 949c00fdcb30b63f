"""How good word vectors are, on the three test sets that gensim ships."""

from functools import cache
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from scipy.stats import spearmanr

WORDSIM, SIMLEX, ANALOGIES = "WordSim-353", "SimLex-999", "analogies"
ANALOGY_WORDS = 30_000

_PAIRS = {WORDSIM: "wordsim353.tsv", SIMLEX: "simlex999.txt"}
_QUESTIONS_AT_ONCE = 512


def scores(vectors: KeyedVectors) -> dict[str, float]:
    """Two rank correlations and a share of right answers. A score is NaN where the test's words are unknown."""
    units, rows = vectors.get_normed_vectors(), _rows(vectors.index_to_key)
    found = {}
    for name, file in _PAIRS.items():
        known = [(rows[a], rows[b], float(rating)) for a, b, rating in _lines(file) if a in rows and b in rows]
        cosines = [units[a] @ units[b] for a, b, _ in known]
        found[name] = float(spearmanr(cosines, [each[2] for each in known]).statistic) if len(known) > 2 else np.nan
    return found | {ANALOGIES: analogy_accuracy(vectors)}


def analogy_accuracy(vectors: KeyedVectors, words: int = ANALOGY_WORDS) -> float:
    """What `evaluate_word_analogies` gives for the commonest `words`, but from a few large products."""
    keys, units = vectors.index_to_key[:words], vectors.get_normed_vectors()[:words]
    rows = _rows(keys)
    asked = [[rows[word] for word in line] for line in _lines("questions-words.txt") if set(line) <= rows.keys()]
    if not asked:
        return np.nan
    commonest_form = np.array([rows[key.lower()] for key in keys])
    other_forms = np.flatnonzero(commonest_form != np.arange(len(keys)))
    right = 0
    for first in range(0, len(asked), _QUESTIONS_AT_ONCE):
        a, b, c, answer = np.transpose(asked[first : first + _QUESTIONS_AT_ONCE])
        nearness = (units[b] - units[a] + units[c]) @ units.T
        for given in (a, b, c):
            nearness[np.arange(len(given)), given] = -np.inf
            questions, forms = np.nonzero(given[:, None] == commonest_form[other_forms])
            nearness[questions, other_forms[forms]] = -np.inf
        right += int(np.count_nonzero(commonest_form[nearness.argmax(axis=1)] == answer))
    return right / len(asked)


def _rows(keys: list[str]) -> dict[str, int]:
    """The tests ignore case, and a word stands for its commonest form."""
    return {key.lower(): row for row, key in reversed(list(enumerate(keys)))}


@cache
def _lines(name: str) -> list[list[str]]:
    lines = Path(datapath(name)).read_text(encoding="utf-8").lower().splitlines()
    return [line.split() for line in lines if not line.startswith(("#", ":"))]

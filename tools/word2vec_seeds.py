"""Scores one contender's word vectors over three seeds, and writes its part of data/word2vec_seeds.json.

python -m tools.word2vec_seeds CORPUS gensim
python -m tools.word2vec_seeds CORPUS gpulab

Nothing is timed, so gensim's part may come from another machine. It needs no GPU, and takes minutes.
"""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import typer
from gensim.models import KeyedVectors, Word2Vec

import gpulab
from gpulab.cuda.devices import resolve
from gpulab.inputs.corpus import read_corpus
from gpulab.peers.gensim_word2vec import corpus_file, scores
from gpulab.resources import data_path
from gpulab.results.environment import environment

STORED = data_path("word2vec_seeds.json")
OPTIONS = {"vector_size": 100, "window": 5, "negative": 5, "min_count": 5, "sample": 1e-3, "epochs": 5}
MODELS = {"skip-gram": {"sg": 1}, "CBOW": {"sg": 0}, "skip-gram, 300 dimensions": {"sg": 1, "vector_size": 300}}
SEEDS = (1, 2, 3)
WORKERS = 16
"""gensim's learning rate follows from its number of threads, so that is the same on any CPU."""


def train(contender: str, path: Path, **options: Any) -> KeyedVectors:
    if contender == "gensim":
        return Word2Vec(corpus_file=str(path), workers=WORKERS, **options).wv
    return gpulab.train_word2vec(path, progress=False, **options)


def main(corpus: Path, contender: Literal["gensim", "gpulab"]) -> None:
    words, runs = read_corpus(corpus, int(OPTIONS["min_count"])).words, []
    with corpus_file(corpus) as path:
        for model, own in MODELS.items():
            for seed in SEEDS:
                vectors = train(contender, path, seed=seed, **OPTIONS | own)
                runs.append({"model": model, "seed": seed} | scores(words, vectors[words]))
                print(runs[-1], flush=True)
    part = {
        "corpus": corpus.name,
        "created": datetime.now(UTC).date().isoformat(),
        "environment": environment(resolve("cpu" if contender == "gensim" else "cuda")),
        "runs": runs,
    } | ({"workers": WORKERS} if contender == "gensim" else {})
    others = json.loads(STORED.read_text("utf-8")) if STORED.exists() else {}
    STORED.write_text(json.dumps(others | {contender: part}, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    typer.run(main)

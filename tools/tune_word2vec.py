"""Check, time and score variants of the word2vec kernel on one corpus: python -m tools.tune_word2vec [CORPUS]

A row is printed as soon as it is known. The best choices go into `Tuning` and `Limits`, in gpulab/kernels/word2vec.
"""

import statistics
from pathlib import Path
from time import perf_counter
from typing import Annotated

import numpy as np
import typer

import gpulab
from gpulab.cuda import context
from gpulab.cuda.devices import Device, resolve
from gpulab.cuda.launch import build_together
from gpulab.errors import InputError
from gpulab.inputs.corpus import Corpus, read_corpus
from gpulab.kernels.word2vec.collisions import Limits
from gpulab.kernels.word2vec.frequencies import Frequencies
from gpulab.kernels.word2vec.layout import lay_out
from gpulab.kernels.word2vec.sampler import DRAW, SUBSAMPLE
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import PAIRS, WINDOWS, Shape, TileShape, Tuning
from gpulab.kernels.word2vec.trainer import INITIALIZE, Trainer
from gpulab.peers.gensim_word2vec import scores
from gpulab.resources import data_path
from tests.kernels.word2vec import reference

_MODELS = {"skip-gram": Settings(), "CBOW": Settings(sg=0), "300": Settings(vector_size=300)}
_COMMON = {
    "default": Tuning(),
    "float32": Tuning(WINDOWS),
    "4 warps": Tuning(warps_per_sm=4),
    "half the least learning": Tuning(limits=Limits(least_learning=Limits().least_learning / 2)),
    "twice the output steps": Tuning(limits=Limits(output_steps=Limits().output_steps * 2)),
}
_SKIP_GRAM_ONLY = {
    "twice the input steps": Tuning(limits=Limits(input_steps=Limits().input_steps * 2)),
    "runs of 512": Tuning(run_length=512),
    "runs of 8192": Tuning(run_length=8192),
    "32-byte rows": Tuning(row_alignment=16),
    "float32, 20 warps": Tuning(WINDOWS, warps_per_sm=20),
    "float32, no ring": Tuning(WINDOWS, ring=False),
    "pair by pair": Tuning(PAIRS, ring=False),
    # This one learns nothing. It shows what the atomic additions cost.
    "no writes": Tuning(limits=Limits(1e-12, 1e-12, least_learning=1e-15)),
}
VARIANTS = {
    f"{model}, {name}": (settings, tuning)
    for model, settings in _MODELS.items()
    for name, tuning in (_COMMON | (_SKIP_GRAM_ONLY if model == "skip-gram" else {})).items()
}


def error_of(shape: Shape | TileShape) -> float:
    """The kernel's largest difference from NumPy on a random run."""
    random, size = np.random.default_rng(0), shape.settings.vector_size
    before = random.normal(0, size**-0.25, (2, 12, size)).astype(shape.dtype)
    given = (*before, reference.random_run(random, shape.settings, 12, 40), shape, (0.02, 0.005))
    return float(np.abs(np.subtract(reference.on_gpu(*given), reference.on_cpu(*given))).max())


def kernel_times(trainer: Trainer) -> str:
    """The microseconds of each launch in a round: subsampling, drawing and training."""
    rounds = []
    for launches in trainer.rounds():
        context.synchronize()
        marks = [perf_counter()]
        for launch in launches:
            launch()
            context.synchronize()
            marks.append(perf_counter())
        rounds.append(np.diff(marks))
    return "/".join(f"{1e6 * each:.0f}" for each in np.median(rounds, axis=0))


def try_variant(corpus: Corpus, settings: Settings, tuning: Tuning, gpu: Device, seeds: int) -> str:
    trainer = Trainer(corpus, settings, gpu, tuning)
    # The reference has no pair-by-pair order, so only the scores speak for that kernel.
    error = "-" if tuning.kernel == PAIRS else f"{error_of(trainer.layout.shape):.0e}"
    split, times, found = kernel_times(trainer), [], []
    for seed in range(1, max(seeds, 3) + 1):
        trainer.reset(seed)
        context.synchronize()
        started = perf_counter()
        trainer.train()
        times.append(perf_counter() - started)
        if seed <= seeds:
            try:
                found.append(list(scores(corpus.words, trainer.vectors()).values()))
            except InputError:  # diverged
                found.append([np.nan] * 3)
    rate = len(corpus) * settings.epochs / statistics.median(times) / 1e6
    means = " ".join(f"{each:.3f}" for each in np.mean(found, axis=0)) if found else ""
    return f"{error:>6} {trainer.layout.blocks:6} {rate:8.0f} {split:>16}  {means}"


def main(
    corpus: Annotated[Path, typer.Argument()] = data_path("wordnet.txt.xz"),  # noqa: B008
    only: Annotated[str, typer.Option(help="Run the variants with this in their name.")] = "",
    seeds: Annotated[int, typer.Option(help="How many runs of each variant are scored.")] = 1,
) -> None:
    gpu, text = resolve("cuda"), read_corpus(corpus, Settings.min_count)
    chosen = {name: variant for name, variant in VARIANTS.items() if only in name}
    kernels = {INITIALIZE, SUBSAMPLE, DRAW}
    for settings, tuning in chosen.values():
        kernels.add(lay_out(len(text), Frequencies(text.counts, settings), settings, tuning, gpu).shape.kernel)
    build_together(kernels, gpu.architecture)

    print(f"{text} on {gpu.name}. An error above 2e-05, or with 16 bits 1e-02, is a wrong kernel.")
    print(f"{'variant':34}  error blocks Mwords/s us thin/draw/train WordSim SimLex analogies")
    with context.activate(gpu):
        for name, variant in chosen.items():
            print(f"{name:34} {try_variant(text, *variant, gpu, seeds)}", flush=True)
    gpulab.train_word2vec(corpus, epochs=1, progress=False)
    with gpulab.phases(name="train_word2vec") as split:
        gpulab.train_word2vec(corpus, progress=False)
    print(split)


if __name__ == "__main__":
    typer.run(main)

"""`gpulab.train_word2vec`, and its training alone, for experiments."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from gensim.models import KeyedVectors
from numpy.typing import NDArray
from tqdm import tqdm

from gpulab.cuda import context
from gpulab.cuda.devices import Device, resolve
from gpulab.cuda.exchange import device_for
from gpulab.errors import InputError, NoGpuError
from gpulab.inputs.corpus import Corpus, Source, read_corpus
from gpulab.kernels.word2vec.reader import read_on_gpu
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import PAIRS, TILES, WINDOWS, Shape, Tuning
from gpulab.kernels.word2vec.trainer import Trainer
from gpulab.timing.phases import phase

_GPU_ONLY = "train_word2vec runs on a GPU only. On the CPU, gensim's Word2Vec takes the same parameters."


def train_word2vec(
    corpus: Source,
    *,
    vector_size: int = Settings.vector_size,
    window: int = Settings.window,
    negative: int = Settings.negative,
    min_count: int = Settings.min_count,
    sample: float = Settings.sample,
    epochs: int = Settings.epochs,
    sg: int = Settings.sg,
    seed: int = Settings.seed,
    alpha: float = Settings.alpha,
    min_alpha: float = Settings.min_alpha,
    ns_exponent: float = Settings.ns_exponent,
    device: str | Device = "auto",
    progress: bool = True,
) -> KeyedVectors:
    """Train word vectors on a GPU, with negative sampling. The parameters mean what they do in gensim's `Word2Vec`.

    All pairs of one window share their negatives. Blocks race with each other, so a seed fixes every random choice
    but not the vectors.

    Args:
        corpus: A UTF-8 text file (plain, .gz, .bz2 or .xz) with a sentence to a line, or an iterable of token lists,
            which is read once.
        vector_size: Up to 1024.
        window: The most words on each side of a centre word, up to 255. No window crosses a line end.
        negative: Noise words for each window, up to 100.
        min_count: Rarer words are left out.
        sample: Words above this share of the corpus are thinned out. 0 keeps them all.
        sg: 1 for skip-gram, 0 for CBOW.
        alpha, min_alpha: The learning rate falls linearly from the one to the other.
        ns_exponent: Negatives are drawn in proportion to this power of their counts.
        progress: Show a bar on standard error once reading or training has taken half a second.
    """
    settings = Settings(
        vector_size=vector_size,
        window=window,
        negative=negative,
        min_count=min_count,
        sample=sample,
        epochs=epochs,
        sg=sg,
        seed=seed,
        alpha=alpha,
        min_alpha=min_alpha,
        ns_exponent=ns_exponent,
    )
    gpu = _gpu(device)
    new_bar = partial(tqdm, unit=" words", unit_scale=True, delay=0.5, disable=not progress)
    with phase("read"), new_bar(desc="Reading") as bar:
        if isinstance(corpus, str | PathLike):
            with context.activate(gpu):
                text = read_on_gpu(corpus, settings.min_count, bar.update)
        else:  # A generator may fork or use another GPU, so it runs outside the context.
            text = read_corpus(corpus, settings.min_count, bar.update)
    with context.activate(gpu):
        with phase("upload"):
            trainer = Trainer(text, settings, gpu)
        words = len(text) * settings.epochs
        with phase("train"), new_bar(desc="Training", total=words) as bar:
            trainer.train(lambda done: bar.update(round(done * words) - bar.n))
        with phase("download"):
            return downloaded(text, trainer, settings.vector_size)


def make_trainer(
    text: Corpus,
    *,
    registers: bool = True,
    ring: bool = True,
    tensor_cores: bool = True,
    warps_per_sm: int | None = None,
    **settings: Any,
) -> Trainer:
    """An untrained model and its corpus on the current GPU, with parts of the kernel's design switched off.

    Args:
        registers: Hold a window's output rows in registers. Without it, every pair reads and writes all its rows.
        ring: Hold the context words' input rows in a ring buffer, where they fit.
        tensor_cores: Train eight windows at once on 16-bit rows, where that is possible. It needs both of the above.
        warps_per_sm: How many warps train at once on each multiprocessor, if not the design's own number.
        settings: Those of `train_word2vec`. The corpus was read with its own `min_count`.
    """
    if warps_per_sm is not None and (not isinstance(warps_per_sm, int) or not 1 <= warps_per_sm <= 32):
        raise InputError(f"warps_per_sm is {warps_per_sm!r}. Give a whole number from 1 to 32.")
    kernel = PAIRS if not registers else TILES if ring and tensor_cores else WINDOWS
    chosen, tuning = Settings(**settings), Tuning(kernel, ring, warps_per_sm)
    if not registers and (ring or not chosen.sg or Shape(chosen, tuning, ring).groups > 1):
        raise InputError("registers=False trains pair by pair. Give it ring=False, sg=1 and at most 7 negatives.")
    return Trainer(text, chosen, _gpu("auto"), tuning)


def _gpu(device: str | Device) -> Device:
    if device != "auto" and not resolve(device).is_gpu:
        raise InputError(_GPU_ONLY)
    try:
        return device_for([], device)
    except NoGpuError as error:
        raise NoGpuError(f"{error} But {_GPU_ONLY}") from None


def downloaded(corpus: Corpus, trainer: Trainer, vector_size: int) -> KeyedVectors:
    """The first write to fresh memory is slower than the copy, so threads do that while the words are indexed."""
    rows = np.empty((len(corpus.words), vector_size), np.float32)
    with ThreadPoolExecutor() as pool:
        for part in np.array_split(rows, 4):
            pool.submit(part.fill, 0)
        vectors = keyed_vectors(corpus, rows)
    trainer.fill(rows)
    return vectors


def keyed_vectors(corpus: Corpus, rows: NDArray[np.float32]) -> KeyedVectors:
    """Filled in bulk, since `add_vectors` goes word by word."""
    vectors = KeyedVectors(rows.shape[1])
    vectors.index_to_key, vectors.vectors, vectors.next_index = list(corpus.words), rows, len(rows)
    vectors.key_to_index = dict(zip(corpus.words, range(len(rows)), strict=True))
    vectors.expandos["count"] = corpus.counts.copy()
    return vectors

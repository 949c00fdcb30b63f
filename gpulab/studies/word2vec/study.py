"""What the notebook calls."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from gensim.models import KeyedVectors
from IPython.display import Markdown
from matplotlib.figure import Figure
from scipy.special import log_expit

from gpulab.cuda.devices import Device, cpu, resolve
from gpulab.cuda.launch import build_together
from gpulab.errors import InputError
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import Observation
from gpulab.inputs.corpus import read_corpus
from gpulab.kernels.word2vec.layout import Shape, Tuning
from gpulab.kernels.word2vec.sampler import DRAW, SUBSAMPLE
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.trainer import INITIALIZE
from gpulab.peers.gensim_word2vec import workers
from gpulab.resources import data_path
from gpulab.results.recording import record
from gpulab.results.records import Record
from gpulab.results.table import Table
from gpulab.studies.gpu_side import caption, joint_verdict, stand_in
from gpulab.studies.jobs import Job, Outcomes, is_full, require_run
from gpulab.studies.word2vec import benchmark, examples, figures, ladder, reference, tables, tutorial, verdict
from gpulab.studies.word2vec.benchmark import CBOW, GENSIM, OURS, SHIPPED, SKIP_GRAM, TENFOLD, WIDE, Case
from gpulab.timing.contender import waiting_on
from gpulab.timing.timing import Timing

_SEEDS = (1, 2, 3)
_SHIPPED_TEXT = "wordnet.txt.xz"
_NO_DIAGNOSIS = "There is no diagnosis, since `gpulab.explain` failed in this run."
_NO_VECTORS = "There are no vectors to show, since no contender's skip-gram run succeeded."
_WORDS = ("king", "river", "guitar", "doctor", "red", "three")


class Study:
    """One run of the study. On the CPU, its contenders run live and whatever involves a GPU comes from a record."""

    def __init__(self, device: str = "auto", *, size: str = "quick", corpus: str = "", words: str = "") -> None:
        self._device, self._full, self._settings = resolve(device), is_full(size), Settings()
        self._path = Path(corpus) if corpus else data_path(_SHIPPED_TEXT)
        self.corpus = read_corpus(self._path, self._settings.min_count)
        self._words = _chosen_words(str(words).split(), self.corpus.words)
        self._examples = examples.sample_pairs(self.corpus, self._settings)
        self.vectors: dict[str, KeyedVectors] = {}
        """Each contender's skip-gram vectors, after `run`."""
        self._stored = stand_in("word2vec", self._device)
        self._outcomes = Outcomes(self._stored)
        self._seen = ""
        self._run = {"corpus": self._path.name, "threads": workers()}
        self._here = f"Measured on {workers()} threads of {cpu().name}, with {self._path.name}"
        shown_run = self._run
        if self._stored:
            shown_run = self._stored.tables["run"][0]
            self._seen = str(shown_run["observation"])
        threads = f"{shown_run['threads']} CPU threads"
        self._source = f"{caption(self._device, self._stored, threads)}, with {shown_run['corpus']}"
        if self._device.is_gpu:
            self._here = self._source
            trainers = [Shape(self._settings, tuning, tuning.ring).kernel for tuning in ladder.STEPS.values()]
            build_together([*trainers, INITIALIZE, SUBSAMPLE, DRAW, tutorial.GATHER], self._device.architecture)

    def __repr__(self) -> str:
        lines = [f"On {self._device!r}, with {workers()} CPU threads.", f"GPU figures: {self._source}."]
        return "\n".join([*lines, *self._outcomes.notes])

    def prediction(self) -> Table:
        pairs = f"{self._path.name} has {self._examples.pairs_per_word:.1f} pairs for each word before subsampling"
        return Table(examples.rows_moved(self._examples, list(ladder.STEPS), self._settings), pairs)

    def one_window(self) -> tuple[float, float]:
        """A window's loss before and after one update. On a GPU the update is the kernel's, held against NumPy's."""
        before = np.random.default_rng(0).normal(0, 0.3, (2, 10, self._settings.vector_size))
        targets, around = (2, 5, 6, 7, 8, 9), [0, 1, 3, 4]
        run = [reference.Window(word, *((2, 2, targets) if word == 2 else (0, 0, ()))) for word in range(5)]
        given = (before[0], before[1], run, Shape(self._settings, Tuning(), ring=True), (0.025, 0.025))
        after = reference.on_cpu(*given)
        if self._device.is_gpu:
            with waiting_on(self._device):
                expected, after = after, reference.on_gpu(*given)
            np.testing.assert_allclose(after, expected, rtol=0, atol=1e-5, err_msg="The kernel disagrees with NumPy.")
        signs = [1] + [-1] * self._settings.negative
        first, second = (
            -log_expit(each[0][around] @ each[1][list(targets)].T * signs).sum() for each in (before, after)
        )
        return float(first), float(second)

    def run(self) -> "Study":
        """Check and time everything, in place of any earlier run."""
        for earlier in (self._outcomes, self.vectors):
            earlier.clear()
        design = tutorial.Tutorial(self._examples, len(self.corpus.words), self._settings.vector_size, self._device)
        jobs: list[Job] = [(f"batches of {batch}", partial(design.time, batch)) for batch in tutorial.BATCHES]
        if self._device.is_gpu:
            jobs.append(("the diagnosis", partial(self._explain, design)))
            on_gpu = (self.corpus, self._settings, self._device)
            jobs += [(name, partial(ladder.time_step, name, *on_gpu)) for name in ladder.STEPS]
        for case in self._cases():
            if self._device.is_gpu:
                jobs.append((f"{OURS}'s {case.name}", partial(self._benchmark, case, self._device, _SEEDS)))
            if case != TENFOLD:  # Each of gensim's runs takes longer than all of gpulab's together.
                seeds = _SEEDS if self._full else _SEEDS[:1]
                jobs.append((f"{GENSIM}'s {case.name}", partial(self._benchmark, case, cpu(), seeds)))
        if self._full and workers() > 1:
            trial = partial(benchmark.try_fewer_threads, source=self._path)
            jobs += [(f"{GENSIM}'s {case.name} on fewer threads", partial(trial, case)) for case in (SKIP_GRAM, CBOW)]
        with waiting_on(self._device):
            self._outcomes.work_through(jobs, survived=Exception)  # PyCUDA and Numba raise errors of their own.
        return self

    def _cases(self) -> list[Case]:
        if not self._full:
            return [SKIP_GRAM]
        return [SKIP_GRAM, CBOW, WIDE, TENFOLD, *([SHIPPED] if self._path != data_path(_SHIPPED_TEXT) else [])]

    def _explain(self, design: tutorial.Tutorial) -> list[Timing]:
        self._seen = ""
        self._seen = json.dumps(design.explain().observation.to_dict())
        return []

    def _benchmark(self, case: Case, device: Device, seeds: tuple[int, ...]) -> list[Timing]:
        path = data_path(_SHIPPED_TEXT) if case == SHIPPED else self._path
        corpus = self.corpus if path == self._path else read_corpus(path, self._settings.min_count)
        timings, vectors = benchmark.run_case(case, device, seeds, path, corpus)
        if case == SKIP_GRAM:
            self.vectors[timings[0].contender] = vectors
        return timings

    def check(self) -> str:
        """Name each job that failed or was wrong. That is no error here, so the others are recorded."""
        words = f"{len(self.corpus.words):,} words"
        return self._outcomes.failures() or f"Every contender gave finite vectors for the same {words}."

    def batch_figure(self) -> Figure:
        """Always this machine's own runs."""
        return figures.against_batch(self._outcomes.live, self._here)

    def recorded_batch_figure(self) -> Figure | None:
        return figures.against_batch(self._outcomes.shown, self._source) if self._stored else None

    def diagnosis(self) -> Diagnosis | Markdown:
        require_run(bool(self._outcomes.shown))
        if not self._seen:
            return Markdown(_NO_DIAGNOSIS)
        label = {"device": f"{self._stored.machine} (recorded)"} if self._stored else {}
        return Diagnosis(Observation.from_dict(json.loads(self._seen) | label))

    def ladder_figure(self) -> Figure:
        return figures.ladder(self._outcomes.shown, self._source)

    def ladder_table(self) -> Table:
        return Table(tables.ladder(self._outcomes.shown), self._source)

    def benchmark_table(self) -> Table:
        """Always this machine's own runs."""
        return Table(tables.benchmark(self._outcomes.live), self._here)

    def recorded_benchmark_table(self) -> Table | None:
        return Table(tables.benchmark(self._outcomes.shown), self._source) if self._stored else None

    def margin_table(self) -> Table:
        about = f"gpulab's speed over gensim's, and its scores less gensim's. {self._source}"
        return Table(tables.margins(self._outcomes.shown), about)

    def thread_table(self) -> Table | None:
        """gensim on fewer threads, which only a full run tries."""
        rows = tables.threads(self._outcomes.shown)
        return None if rows.empty else Table(rows, f"Short trials of gensim. {self._source}")

    def neighbour_table(self) -> Table | Markdown:
        require_run(bool(self._outcomes.live))
        if not self.vectors:
            return Markdown(_NO_VECTORS)
        return Table(tables.neighbours(self.vectors, self._words), "The nearest words by cosine, in this run's vectors")

    def word_figure(self) -> Figure | Markdown:
        require_run(bool(self._outcomes.live))
        if not self.vectors:
            return Markdown(_NO_VECTORS)
        trainer, vectors = next(iter(self.vectors.items()))
        return figures.word_map(vectors, self._words, trainer)

    def record(self) -> Record:
        """Hand this run's timings, the verdict and the key picture to the report."""
        kept, failed = self._outcomes.tables, [name for name, _ in self._outcomes.failed]
        if self._stored:
            words, picture = verdict.on_cpu(self._outcomes.live, workers(), failed), self.batch_figure()
            words = joint_verdict(words, self._source, self._stored.verdict)
        else:
            kept["run"] = pd.DataFrame([self._run | {"observation": self._seen}])
            words, picture = verdict.on_gpu(self._outcomes.live, failed), self.ladder_figure()
        return record(self._outcomes.live, verdict=words, figure=picture, tables=kept)


def _chosen_words(asked: list[str], known: list[str]) -> list[str]:
    """The words to show neighbours of. Where the corpus lacks the usual ones, some of middling frequency stand in."""
    if missing := [word for word in asked if word not in known]:
        raise InputError(f"{missing[0]!r} occurs under {Settings.min_count} times in the corpus. Choose other words.")
    usual = [word for word in _WORDS if word in known]
    middling = known[len(known) // 100 :: max(len(known) // 100, 1)]
    return list(dict.fromkeys(asked)) or list(dict.fromkeys([*usual, *middling]))[: len(_WORDS)]

"""A corpus that does not fit the GPU."""

import io

import numpy as np
import pytest
from tqdm import tqdm

import gpulab
from gpulab.cuda import context
from gpulab.inputs.corpus import Corpus
from gpulab.kernels.word2vec import feeding, reader, train
from gpulab.kernels.word2vec.feeding import InPieces, Whole, feed
from gpulab.kernels.word2vec.frequencies import Frequencies
from gpulab.kernels.word2vec.layout import partition
from gpulab.kernels.word2vec.sampler import Sampler
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import Shape, Tuning
from gpulab.kernels.word2vec.trainer import Trainer
from tests.inputs.plain_corpus import contents
from tests.kernels.word2vec.test_training import purity, topical

pytestmark = pytest.mark.gpu

SHAPE = Shape(Settings(sample=0.01), Tuning(run_length=333), ring=True)


def saved(folder, lines):
    (folder / "a.txt").write_text("\n".join(map(" ".join, lines)))
    return folder / "a.txt"


def plans(sampler, layout, turn):
    """All that training gets to see of an epoch."""
    random = np.random.default_rng(0)
    for part in range(layout.launches):
        for launch in sampler.launches(part, turn, random):
            launch()
        lengths, spans, targets = (sampler.buffers[name].get() for name in ("lengths", "spans", "targets"))
        yield [(spans[block, :n].tolist(), targets[block, :n].tolist()) for block, n in enumerate(lengths)]


@pytest.mark.parametrize(
    ("size", "cuts", "most"), [(2, 0, 1), (1001, 0, 1), (1001, 900, 3), (7001, 30, 11), (77_101, 9, 300)]
)
def test_pieces_give_the_very_windows_that_the_whole_corpus_gives(gpu, size, cuts, most):
    random = np.random.default_rng(size)
    words = random.integers(21, size=size)
    tokens = (words + 2**31 * (random.random(size) < 0.1)).astype(np.uint32)
    blocks = np.split(tokens, np.sort(random.integers(size, size=cuts)))
    corpus = Corpus(list(map(str, range(20))), 1 + np.bincount(words, minlength=21)[:20], blocks)
    layout, frequencies = partition(size, SHAPE, most), Frequencies(corpus.counts, SHAPE.settings)
    whole, pieces = (Sampler(corpus, frequencies, layout, spare) for spare in (0, gpu.memory))
    assert isinstance(whole.feed, Whole) and isinstance(pieces.feed, InPieces)
    for turn in (0, int(random.integers(size)), size - 1):
        assert list(plans(pieces, layout, turn)) == list(plans(whole, layout, turn))


@pytest.mark.parametrize(
    ("missing", "kind", "on_host"), [((0, 0), Whole, False), ((1, 0), Whole, True), ((1, 1), InPieces, True)]
)
def test_the_readers_blocks_make_room_before_the_corpus_is_cut(gpu, tmp_path, monkeypatch, missing, kind, on_host):
    corpus = reader.read_on_gpu(saved(tmp_path, topical(100, 3, 4)), 1)
    before, needed = contents(corpus), 4 * 1200 + 1000 + feeding.MARGIN
    monkeypatch.setattr(context, "free_memory", lambda: needed - missing[isinstance(corpus.blocks[0], np.ndarray)])
    assert isinstance(feed(corpus, partition(len(corpus), SHAPE, 1), 1000), kind)
    assert isinstance(corpus.blocks[0], np.ndarray) == on_host and contents(corpus) == before


def test_the_model_comes_before_the_tokens(gpu, tmp_path, monkeypatch):
    corpus = reader.read_on_gpu(saved(tmp_path, topical(100, 3, 4)), 1)
    needed = 4 * 1200 + 2 * Trainer(corpus, Settings(), gpu).inputs.nbytes + feeding.MARGIN
    for free, kind in ((needed, Whole), (needed - 1, InPieces)):
        monkeypatch.setattr(context, "free_memory", lambda free=free: free)
        assert isinstance(Trainer(corpus, Settings(), gpu).sampler.feed, kind)


def test_a_file_larger_than_the_free_memory_is_learnt_with_progress_shown(gpu, tmp_path, monkeypatch):
    path, shown = saved(tmp_path, topical(50_000, 50, 20)), io.StringIO()
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**18)
    monkeypatch.setattr(context, "free_memory", lambda: 2**21)
    monkeypatch.setattr(train, "tqdm", lambda **options: tqdm(**options | {"file": shown, "delay": 0}))
    monkeypatch.delattr(feeding, "Whole")
    vectors = gpulab.train_word2vec(path)
    assert "Reading: 600k words" in shown.getvalue() and "Training: 100%" in shown.getvalue()
    assert purity(vectors) > 0.95

"""What the training kernel does to one run, in plain NumPy, and the same run on the GPU."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from gpulab.cuda import arrays
from gpulab.kernels.word2vec.sampler import NO_WORD, READ_ONLY, Plan
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import Shape, TileShape

Rows = NDArray[np.floating]


class Window(NamedTuple):
    """A token, how far its window reaches, and its targets: itself, then the negatives, as plan.cuh marks them."""

    word: int
    left: int
    right: int
    targets: tuple[int, ...]


def random_run(random: np.random.Generator, settings: Settings, words: int, length: int) -> list[Window]:
    """Windows of every shape, with some rows read-only."""

    def marked(word: int) -> int:
        return word | READ_ONLY * (random.random() < 0.2)

    run = []
    for index in range(length):
        word, *drawn = random.integers(words, size=settings.negative + 1).tolist()
        left, right = random.integers(settings.window + 1, size=2).tolist()
        noise = [NO_WORD if each == word else marked(each) for each in drawn]
        run.append(Window(marked(word), min(left, index), min(right, length - 1 - index), (marked(word), *noise)))
    return run


def on_cpu(
    inputs: Rows, outputs: Rows, run: list[Window], shape: Shape | TileShape, alphas: tuple[float, float]
) -> tuple[Rows, Rows]:
    """The two matrices after the run, in float64."""
    inputs, outputs = inputs.astype(float), outputs.astype(float)
    if isinstance(shape, TileShape):
        _train_tiles(_Ring(inputs, [each.word for each in run]), outputs, run, shape, alphas)
        return inputs, outputs
    contexts = (_Ring if shape.ring else _Direct)(inputs, [each.word for each in run])
    widest = shape.settings.window
    for position in range(widest + 1):
        contexts.enter(position)
    for centre, (_, left, right, targets) in enumerate(run):
        contexts.enter(centre + widest + 1)
        alpha = alphas[0] + (alphas[1] - alphas[0]) * centre / len(run)
        if around := [at for at in range(centre - left, centre + right + 1) if at != centre]:
            _train_window(contexts, around, outputs, targets, shape, alpha)
        contexts.leave(centre - widest)
    for position in range(len(run) - widest, len(run)):
        contexts.leave(position)
    return inputs, outputs


def _train_window(
    contexts: "_Direct", around: list[int], outputs: Rows, targets: tuple[int, ...], shape: Shape, alpha: float
) -> None:
    mean, step = np.mean([contexts.read(at) for at in around], axis=0), np.zeros(outputs.shape[1])
    for first in range(0, len(targets), shape.group):
        group = {k: word for k, word in enumerate(targets[first : first + shape.group], first) if word != NO_WORD}
        labels = np.array([k == 0 for k in group], float)
        loaded = outputs[[word % READ_ONLY for word in group.values()]]
        rows = loaded.copy()
        if shape.settings.sg:
            for at in around:
                contexts.add(at, _descend(contexts.read(at), rows, labels, alpha))
        else:
            step += _descend(mean, rows, labels, alpha)
        for word, change in zip(group.values(), rows - loaded, strict=True):
            _write(outputs, word, change)
    if not shape.settings.sg:
        for at in around:
            contexts.add(at, step)  # undivided, as in gensim


def _train_tiles(
    contexts: "_Ring", outputs: Rows, run: list[Window], shape: TileShape, alphas: tuple[float, float]
) -> None:
    """Every step of a batch starts from the same rows, and the next batch has read its own before they are written."""
    behind, ahead = shape.settings.window, 8 * shape.tiles - shape.settings.window
    unwritten: list[tuple[int, Rows]] = []
    for position in range(ahead):
        contexts.enter(position)
    for first in range(0, len(run), 8):
        for position in range(first + ahead, first + ahead + 8):
            contexts.enter(position)
        for column in range(0, shape.columns, 2):
            of_targets, of_contexts = [], []
            for centre, (_, left, right, targets) in enumerate(run[first : first + 8], first):
                alpha = alphas[0] + (alphas[1] - alphas[0]) * centre / len(run)
                around = [at for at in range(centre - left, centre + right + 1) if at != centre]
                for k, word in enumerate(targets[column : column + 2], column):
                    if word == NO_WORD or not around:
                        continue
                    row = outputs[word % READ_ONLY]
                    for places in [[at] for at in around] if shape.settings.sg else [around]:
                        given = np.mean([contexts.read(at) for at in places], axis=0)
                        error = alpha * ((k == 0) - expit(row @ given))
                        of_targets.append((word, error * given))
                        of_contexts += [(at, error * row) for at in places]
            for at, change in of_contexts:
                contexts.add(at, change)
            for word, change in unwritten:
                _write(outputs, word, change)
            unwritten = of_targets
        for position in range(first - behind, min(first + 8 - behind, len(run))):
            contexts.leave(position)
    for position in range(first + 8 - behind, len(run)):
        contexts.leave(position)
    for word, change in unwritten:
        _write(outputs, word, change)


def _descend(given: Rows, rows: Rows, labels: Rows, alpha: float) -> Rows:
    """One step of logistic regression. It moves `rows`, and returns the step for `given`."""
    errors = alpha * (labels - expit(rows @ given))
    step = errors @ rows
    rows += np.outer(errors, given)
    return np.asarray(step)


def _write(matrix: Rows, word: int, change: Rows) -> None:
    if word < READ_ONLY:
        matrix[word] += change


class _Direct:
    """The input rows of a run's tokens, by position."""

    def __init__(self, inputs: Rows, words: list[int]) -> None:
        self._inputs, self._words = inputs, words

    def enter(self, position: int) -> None:
        """Nothing is held."""

    def leave(self, position: int) -> None:
        """Nothing is held."""

    def read(self, position: int) -> Rows:
        return np.array(self._inputs[self._words[position] % READ_ONLY])

    def add(self, position: int, change: Rows) -> None:
        _write(self._inputs, self._words[position], change)


class _Ring(_Direct):
    """Each token has its own copy of its row, and a sum of changes that is written when it leaves."""

    def __init__(self, inputs: Rows, words: list[int]) -> None:
        super().__init__(inputs, words)
        self._held: dict[int, Rows] = {}

    def enter(self, position: int) -> None:
        if position < len(self._words):
            row = super().read(position)
            self._held[position] = np.array([row, np.zeros_like(row)])

    def leave(self, position: int) -> None:
        if position >= 0:
            super().add(position, self._held.pop(position)[1])

    def read(self, position: int) -> Rows:
        return np.asarray(self._held[position].sum(axis=0))

    def add(self, position: int, change: Rows) -> None:
        self._held[position][1] += change


def on_gpu(
    inputs: Rows, outputs: Rows, run: list[Window], shape: Shape | TileShape, alphas: tuple[float, float]
) -> tuple[Rows, Rows]:
    """The same from one block of the kernel, in the current context."""
    size, columns = shape.settings.vector_size, shape.columns
    padding = ((0, 0), (0, shape.stride - size))
    model = [arrays.to_device(np.pad(each, padding).astype(shape.dtype)) for each in (inputs, outputs)]
    lengths, spans, targets = (
        arrays.to_device(np.array(each, np.uint32))
        for each in (
            [len(run)],
            [(each.word, each.left | each.right << 16) for each in run],
            [(*each.targets, *[NO_WORD] * columns)[:columns] for each in run],
        )
    )
    plan = Plan(lengths.ptr, None, None, spans.ptr, targets.ptr, len(run), columns)
    shape.kernel(1, 32 * shape.warps, *model, plan, shape.settings.window, *alphas, shared=shape.shared)
    inputs, outputs = (each.get().astype(float) for each in model)
    assert not inputs[:, size:].any() and not outputs[:, size:].any()
    return inputs[:, :size], outputs[:, :size]

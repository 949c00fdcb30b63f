"""The tutorial's design: the host feeds one small batch at a time, and waits for its loss."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays
from gpulab.cuda.devices import Device
from gpulab.cuda.launch import Kernel
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.explain import explain
from gpulab.kernels.rounding import ceil_div
from gpulab.peers import minibatch
from gpulab.studies.word2vec.examples import Examples
from gpulab.timing.measure import measure
from gpulab.timing.race import race
from gpulab.timing.timing import Label, Timing

GATHER, DIFFERENTIATE, SCATTER = (
    Kernel(Path(__file__).with_suffix(".cu"), name) for name in ("gather", "differentiate", "scatter")
)
ON_CPU, ON_GPU = "tutorial, one CPU thread", "tutorial, GPU"
BATCH = 16
"""The default of TensorFlow's word2vec.py."""
BATCHES = (BATCH, 32, 64, 128, 256, 1024, 4096, 16384)

_PAIRS_PER_CALL = 2048
_STEPS_EXPLAINED = 32
_THREADS = 256

Words = NDArray[np.int32]


class OnCpu:
    """`model` holds the input and the output matrix. The loss is a batch's mean, at a learning rate of 1."""

    def __init__(self, model: NDArray[np.float32], batch: int, targets: int) -> None:
        self.model = list(model.copy())
        self._rows = [np.empty((count, model.shape[2]), np.float32) for count in (batch, batch * targets)]
        self._losses = np.empty(batch, np.float32)

    def step(self, contexts: Words, targets: Words) -> float:
        sides = list(zip(self.model, (contexts, targets), self._rows, strict=True))
        for side in sides:
            minibatch.gather(*side)
        minibatch.differentiate(self._rows[0], self._rows[1], 1 / len(contexts), self._losses)
        for side in sides:
            minibatch.scatter(*side)
        return float(self._losses.mean())


class OnGpu:
    """The same in the current context: two uploads, five launches and a download."""

    def __init__(self, model: NDArray[np.float32], batch: int, targets: int) -> None:
        size, counts = model.shape[2], (batch, batch * targets)
        self.model = [arrays.to_device(matrix) for matrix in model]
        self._words = [arrays.empty(count, np.int32) for count in counts]
        self._rows = [arrays.empty((count, size), np.float32) for count in counts]
        self._losses = arrays.empty(batch, np.float32)
        sides = [
            (ceil_div(count * size, _THREADS), _THREADS, *side, count, size)
            for count, *side in zip(counts, self.model, self._words, self._rows, strict=True)
        ]
        step = (*self._rows, self._losses, batch, targets, size, 1 / batch)
        self._launches = [
            *(GATHER.bind(*side) for side in sides),
            DIFFERENTIATE.bind(ceil_div(batch * 32, _THREADS), _THREADS, *step),
            *(SCATTER.bind(*side) for side in sides),
        ]

    def step(self, contexts: Words, targets: Words) -> float:
        self._words[0].set(contexts)
        self._words[1].set(targets)
        for launch in self._launches:
            launch()
        return float(self._losses.get().mean())


class Tutorial:
    """Both sides start from the same model and get the same batches, which are made before any clock starts."""

    def __init__(self, examples: Examples, words: int, vector_size: int, device: Device) -> None:
        self._examples, self._device = examples, device
        # Not word2vec's tiny starting values: with those, a wrong step would give nearly the right loss.
        self._model = np.random.default_rng(0).random((2, words, vector_size), np.float32) - np.float32(0.5)

    def time(self, batch: int) -> list[Timing]:
        """On a GPU, the race first checks that both sides give the same losses."""
        labels: dict[str, Label] = {"part": "batch", "batch": batch}
        steps = max(_PAIRS_PER_CALL // batch, 2)
        on_cpu, longer = self._work(OnCpu, batch, steps), max(steps * batch / _PAIRS_PER_CALL / 4, 1)
        if self._device.is_gpu:
            both = {ON_CPU: on_cpu, ON_GPU: self._work(OnGpu, batch, steps)}
            timings = race(both, device=self._device, budget=0.3 * longer, workload=labels, tolerance=1e-4).timings
        else:
            timings = {ON_CPU: measure(on_cpu, device="cpu", budget=0.1 * longer, name=ON_CPU, workload=labels)}
        words = steps * batch / self._examples.pairs_per_word
        return [replace(timing, metrics=timing.metrics | {"words": words}) for timing in timings.values()]

    def explain(self) -> Diagnosis:
        on_gpu, on_cpu = (self._work(side, BATCH, _STEPS_EXPLAINED) for side in (OnGpu, OnCpu))
        name = f"tutorial ({_STEPS_EXPLAINED} steps)"
        return explain(on_gpu, cpu=on_cpu, device=self._device, name=name, tolerance=1e-4)

    def _work(self, side: type[OnCpu | OnGpu], batch: int, steps: int) -> Callable[[], NDArray[np.float64]]:
        """Each call trains on the next few batches, and returns their losses."""
        contexts, targets = self._examples.contexts, self._examples.targets
        count, each = max(len(contexts) // batch, 1), targets.shape[1]
        batches = cycle(
            zip(np.resize(contexts, (count, batch)), np.resize(targets, (count, batch * each)), strict=True)
        )
        trainer = side(self._model, batch, each)
        return lambda: np.array([trainer.step(*given) for given in islice(batches, steps)])

"""A model on the GPU, and the launches that train it."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays
from gpulab.cuda.devices import Device
from gpulab.cuda.launch import RawKernel, build_together
from gpulab.cuda.streams import DEFAULT
from gpulab.errors import InputError
from gpulab.inputs.corpus import Corpus
from gpulab.kernels.rounding import ceil_div
from gpulab.kernels.word2vec.download import PACK_ROWS, download
from gpulab.kernels.word2vec.frequencies import Frequencies
from gpulab.kernels.word2vec.layout import lay_out
from gpulab.kernels.word2vec.sampler import Sampler, new_key
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.shapes import Tuning

INITIALIZE = RawKernel(Path(__file__).with_name("sampling.cu"), "initialize")

_THREADS = 256


class Trainer:
    """Lives in the current context. `inputs` are the word vectors, and `outputs` what they are trained against."""

    def __init__(self, corpus: Corpus, settings: Settings, gpu: Device, tuning: Tuning | None = None) -> None:
        frequencies = Frequencies(corpus.counts, settings)
        self._settings, self._tokens = settings, len(corpus)
        self.layout = lay_out(len(corpus), frequencies, settings, tuning or Tuning(), gpu)
        build_together([self.layout.shape.kernel, INITIALIZE, PACK_ROWS], gpu.architecture)
        size, dtype = (len(corpus.words), self.layout.shape.stride), self.layout.shape.dtype
        self.sampler = Sampler(corpus, frequencies, self.layout, spare=2 * dtype.itemsize * size[0] * size[1])
        self.inputs, self.outputs = (arrays.empty(size, dtype) for _ in range(2))
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Go back to an untrained model."""
        self._random = np.random.default_rng(self._settings.seed if seed is None else seed)
        elements, sizes = self.inputs.size, (self._settings.vector_size, self.layout.shape.stride)
        rows = self.inputs.ptr, self.inputs.dtype == np.float16
        INITIALIZE(ceil_div(elements, _THREADS), _THREADS, *rows, elements, *sizes, new_key(self._random))
        arrays.fill_bytes(self.outputs.ptr, self.outputs.nbytes, 0)

    def train(self, report: Callable[[float], None] | None = None) -> None:
        """Run all epochs. `report` hears the share that is done, every few milliseconds."""
        total = self._settings.epochs * self.layout.launches
        for done, launches in enumerate(self.rounds()):
            # The GPU is never more than one round behind, so the progress is true and Ctrl-C takes effect at once.
            DEFAULT.synchronize()
            for launch in launches:
                launch()
            if report:
                report(done / total)
        DEFAULT.synchronize()
        if report:
            report(1)

    def rounds(self) -> Iterator[list[Callable[[], None]]]:
        """For each round, the launches that sample and then train one run in every block. Make them in turn."""
        settings, layout, shape = self._settings, self.layout, self.layout.shape
        kernel, model = shape.kernel, (self.inputs, self.outputs, self.sampler.plan, settings.window)
        for epoch in range(settings.epochs):
            turn = int(self._random.integers(self._tokens))  # so that the runs end elsewhere in each epoch
            for part in range(layout.launches):
                alphas = (
                    settings.alpha_at((epoch + at / layout.launches) / settings.epochs) for at in (part, part + 1)
                )
                training = kernel.bind(layout.blocks, 32 * shape.warps, *model, *alphas, shared=shape.shared)
                yield [*self.sampler.launches(part, turn, self._random), training]

    def vectors(self) -> NDArray[np.float32]:
        return self.fill(np.empty((len(self.inputs), self._settings.vector_size), np.float32))

    def fill(self, found: NDArray[np.float32]) -> NDArray[np.float32]:
        """Write the vectors into a dense matrix of their shape."""
        if not download(self.inputs, found):
            raise InputError(f"Training diverged at alpha={self._settings.alpha}. Use a lower learning rate.")
        return found

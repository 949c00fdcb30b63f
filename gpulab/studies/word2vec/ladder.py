"""The steps from pair-by-pair training on the GPU to the fused kernel."""

from dataclasses import replace
from pathlib import Path

from gpulab.cuda.devices import Device
from gpulab.cuda.launch import Kernel
from gpulab.inputs.corpus import Corpus
from gpulab.kernels.word2vec.layout import Tuning
from gpulab.kernels.word2vec.settings import Settings
from gpulab.kernels.word2vec.train import keyed_vectors
from gpulab.kernels.word2vec.trainer import Trainer
from gpulab.studies.word2vec.quality import scores
from gpulab.timing.measure import measure
from gpulab.timing.timing import Timing

PAIRS = Kernel(Path(__file__).with_name("pairs.cu"), "train_pairs")
PAIR_BY_PAIR, REGISTERS, RING = "gpulab, pair by pair", "gpulab, targets in registers", "gpulab, contexts in a ring too"
STEPS = {PAIR_BY_PAIR: Tuning(kernel=PAIRS, ring=False), REGISTERS: Tuning(ring=False), RING: Tuning()}


def time_step(name: str, corpus: Corpus, settings: Settings, gpu: Device) -> list[Timing]:
    """All epochs from an untrained model, sampling included, with the scores of one run."""
    trainer = Trainer(corpus, settings, gpu, STEPS[name])
    trainer.train()
    found = scores(keyed_vectors(corpus, trainer.vectors()))
    timing = measure(trainer.train, device=gpu, setup=trainer.reset, name=name, workload={"part": "ladder"})
    return [replace(timing, metrics=found | {"words": len(corpus) * settings.epochs, "blocks": trainer.layout.blocks})]

"""The word2vec study: from the tutorial's design to the fused kernel, beside gensim. The notebook imports `Study`."""

from gpulab.studies.word2vec.study import Study

__all__ = ["Study"]

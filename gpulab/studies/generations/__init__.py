"""The generations study: what a card changes, and what its libraries do. The notebook imports `Study`."""

from gpulab.studies.generations.study import Study

__all__ = ["Study"]

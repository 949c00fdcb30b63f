"""The parallelism study: three programs on one CPU thread, on all, and on the GPU. The notebook imports `Study`."""

from gpulab.studies.parallelism.study import Study

__all__ = ["Study"]

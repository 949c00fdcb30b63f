"""The timers study: one known kernel under every timer, and the ceilings. notebooks/timers.ipynb imports `Study`."""

from gpulab.studies.timers.study import Study

__all__ = ["Study"]

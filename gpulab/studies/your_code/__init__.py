"""`gpulab.explain` on the reader's function, or on an example. notebooks/your_code.ipynb imports `Study`."""

from gpulab.studies.your_code.study import Study

__all__ = ["Study"]

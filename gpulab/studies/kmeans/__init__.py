"""The k-means study: where a fit's time goes, and who is fastest and right. The notebook imports `Study`."""

from gpulab.studies.kmeans.study import Study

__all__ = ["Study"]

"""Exact k-means on the GPU. `estimator.KMeans` is the way in."""

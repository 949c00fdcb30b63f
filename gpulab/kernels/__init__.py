"""Kernels, each .cu file beside the Python that launches it."""

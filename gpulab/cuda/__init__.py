"""Devices, contexts, compilation, launches and arrays: the only package that loads PyCUDA or the driver."""

"""Devices, contexts, compilation, launches and arrays: the only importer of PyCUDA and cuda.bindings."""

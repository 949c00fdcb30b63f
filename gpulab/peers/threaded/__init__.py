"""The three parallel programs for the CPU, in Numba. Each runs on one thread, or with `threaded=True` on all."""

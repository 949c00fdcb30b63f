"""Clocks, sampling, statistics, ceilings and phases."""

"""One thin adapter for each rival."""

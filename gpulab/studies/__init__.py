"""One package or module for each notebook: its contenders, sweeps and figures."""

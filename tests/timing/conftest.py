import pytest


class Clock:
    """Simulated time, which passes only when a piece of work says so."""

    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds

    def __next__(self):
        """As an iterator it is expected to advance, so verdicts do not report it as changed."""
        return self.seconds

    def spend(self, seconds):
        self.seconds += seconds
        return seconds

    def work(self, seconds, result=None):
        def simulated():
            self.spend(seconds)
            return result

        return simulated


@pytest.fixture
def clock(monkeypatch):
    """Puts every host timer on a simulated clock."""
    simulated = Clock()
    for module in ("contender", "phases", "sampling", "tune_search"):
        monkeypatch.setattr(f"gpulab.timing.{module}.perf_counter", simulated)
    return simulated

"""Numbers as people read them: three significant digits and a unit."""

import math

from gpulab.timing.statistics import Interval

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_PREFIXES = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))


def format_seconds(seconds: float) -> str:
    """0.00123 gives "1.23 ms"."""
    return _scaled(seconds, _TIME_UNITS) if seconds else "0 s"


def format_rate(per_second: float, unit: str) -> str:
    """(3.16e12, "B") gives "3.16 TB/s"."""
    return f"{_scaled(per_second, _PREFIXES)}{unit}/s"


def format_bytes(count: float) -> str:
    """6.7e7 gives "67.0 MB"."""
    return f"{count:.0f} B" if count < 1000 else f"{_scaled(count, _PREFIXES)}B"


def format_count(count: float, one: str, many: str = "") -> str:
    """(2000, "copy", "copies") gives "2,000 copies"."""
    return f"{count:,.0f} {one if round(count) == 1 else many or one + 's'}"


def format_interval(interval: Interval) -> str:
    low, high = interval
    return f"{format_seconds(low)} to {format_seconds(high)}" if math.isfinite(high) else "unknown"


def format_ratio(ratio: float) -> str:
    """Ratios near 1 get a fourth digit, so that a narrow win does not read as "1.00x"."""
    return f"{ratio:.3f}x" if abs(ratio - 1) < 0.05 else f"{_digits(ratio)}x"


def format_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"


def _scaled(value: float, units: tuple[tuple[float, str], ...]) -> str:
    rounded = float(f"{value:.3g}")  # First, so that 999.7 µs becomes 1.00 ms.
    scale, unit = next((each for each in units if abs(rounded) >= each[0]), units[-1])
    return f"{_digits(rounded / scale)} {unit}"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"

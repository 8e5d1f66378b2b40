"""Numbers formatted for people: percentages, intervals, bytes, FLOPs and times. A GB is 10^9 bytes."""

import math
from dataclasses import dataclass

from silo_core.metrics import Metric

Interval = tuple[float, float]
"""The lower and upper end of a confidence interval."""


@dataclass(frozen=True)
class Units:
    """How the scores of one metric are written. The defaults are for shares, which are written as percentages."""

    factor: int = 100
    decimals: int = 1
    symbol: str = "%"
    """What follows a score."""
    points: str = " points"
    """What follows a difference of scores."""
    lower_is_better: bool = False

    @classmethod
    def of(cls, metric: Metric) -> "Units":
        """Return the units of a metric. One that is no share gets enough decimals to show 1% of its span."""
        if metric.is_share:
            return cls()
        digits = 3 + math.isinf(metric.limits[1])  # the span of numbers is only their middle half
        return cls(1, max(0, digits - math.ceil(math.log10(metric.span))), "", "", metric.sign < 0)

    def number(self, value: float, sign: str = "") -> str:
        """Format a score without its symbol. `sign="+"` marks positive values too."""
        return f"{self.factor * value:{sign}z.{self.decimals}f}"

    def score(self, value: float) -> str:
        """Format a score with its symbol, such as "71.2%"."""
        return self.number(value) + self.symbol

    def with_spread(self, value: float, spread: float | None, sign: str = "") -> str:
        """Format a score as "71.2 ± 0.4", or as "71.2" if it has no standard deviation."""
        return self.number(value, sign) + ("" if spread is None else f" ± {self.number(spread)}")

    def with_interval(self, value: float, ends: Interval | None, sign: str = "", spread: float | None = None) -> str:
        """Format a score and its interval as "71.2 [68.0, 74.1]", or as "71.2" if it has none."""
        interval = f" [{self.number(ends[0], sign)}, {self.number(ends[1], sign)}]" if ends else ""
        return self.with_spread(value, spread, sign) + interval

    def heading(self, name: str, joint: str = " ") -> str:
        """Return the name of a column or an axis of scores, with the symbol after it."""
        return f"{name}{joint}{self.symbol}" if self.symbol else name


PERCENT = Units()
percent, with_interval = PERCENT.number, PERCENT.with_interval


def _prefixed(value: float, unit: str) -> str:
    value = float(f"{value:.3g}")
    power = min(7, int(math.log10(value)) // 3) if value >= 1 else 0
    prefix = ("", "k", "M", "G", "T", "P", "E", "Z")[power]
    return f"{value / 1000**power:.3g} {prefix}{unit}"


def in_bytes(value: float) -> str:
    """Format a number of bytes with three digits, such as "269 MB"."""
    return _prefixed(value, "B")


def in_flops(value: float) -> str:
    """Format a number of floating-point operations with three digits, such as "1.2 GFLOP"."""
    return _prefixed(value, "FLOP")


def in_time(seconds: float) -> str:
    """Format a duration in a unit that suits it, from milliseconds to days."""
    for least, size, unit in [(172_800, 86_400, "days"), (3600, 3600, "h"), (120, 60, "min"), (1, 1, "s")]:
        if seconds >= least:
            return f"{seconds / size:,.0f} {unit}" if seconds >= 100 * size else f"{seconds / size:.3g} {unit}"
    if seconds >= 1e-3:
        return f"{1000 * seconds:.0f} ms"
    return "under 1 ms" if seconds else "0 s"


def in_count(value: float) -> str:
    """Format a number of parameters as model sizes are usually written: 135M, 10B."""
    return _prefixed(value, "").replace(" ", "").replace("G", "B")


def counted(number: int, noun: str) -> str:
    """Return "1 user" or "1,200 users"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"

"""Formats numbers and lists of words in the same way for every table and plot."""

import math
import textwrap
from collections.abc import Iterable

from subduct_spark.model.results import Change, Ratio

ABSENT = "-"
INTERVAL = "95% interval"


def printable(text: str) -> str:
    """Spells out control characters, which could drive a terminal or break an SVG."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: float | None) -> str:
    """Three significant digits, which is all that the histograms hold."""
    if value is None:
        return ABSENT
    if value == 0:
        return "0"
    rounded = f"{value:.2e}"
    return f"{float(rounded):,.{max(0, 2 - int(rounded.partition('e')[2]))}f}"


def scaled(value: float | None) -> str:
    """Like `number`, but in millions from 1.00M."""
    if value is not None and value >= 999_500:
        return f"{number(value / 1e6)}M"
    return number(value)


def count(value: int | None) -> str:
    return ABSENT if value is None else f"{value:,}"


def microseconds(value_ns: float | None) -> str:
    return number(None if value_ns is None else value_ns / 1000)


def milliseconds(value_ns: float | None) -> str:
    return number(None if value_ns is None else value_ns / 1e6)


def megabytes(size_bytes: float | None) -> str:
    return number(None if size_bytes is None else size_bytes / 1e6)


def multiple(ratio: Ratio | None) -> str:
    """As in "1.50x", after a ! if a side was lossy and a ~ if it had too few samples."""
    if ratio is None or ratio.ratio is None:
        return ABSENT
    marks = ("!" if ratio.lossy else "") + ("~" if ratio.few_samples else "")
    return f"{marks}{number(ratio.ratio)}x"


def times(factor: float | None) -> str:
    """As in "1.45x"."""
    return ABSENT if factor is None else f"{scaled(factor)}x"


def gain(factor: float) -> str:
    """As in "2.00x better", or for 0.5 "2.00x worse"."""
    return f"{times(factor)} better" if factor >= 1 else f"{times(1 / factor)} worse"


def ratio_range(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys(times(end(ratios)) for end in (min, max)))


def mark_few_samples(text: str, few_samples: bool | None) -> str:
    return ("~" if few_samples and text != ABSENT else "") + text


def interval(ratio: Ratio | Change | None, unknown: str = ABSENT) -> str:
    if ratio is None or ratio.ratio is None:
        return ABSENT
    if ratio.low is None or ratio.high is None:
        return unknown
    return f"{number(ratio.low)} to {number(ratio.high)}"


def percent(share: float | None) -> str:
    """Says 0% and 100% only when they are exact."""
    if share is None:
        return ABSENT
    if share in (0, 1):
        return f"{share:.0%}"
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}"


def kernel_share(share: float | None) -> str:
    """Rounded down, so that it never claims a threshold such as 99% that was just missed."""
    if share is None or share in (0, 1):
        return percent(share)
    hundredths = min(9999, math.floor(round(share * 10_000, 9)))
    return f"{hundredths / 100:.2f}%" if hundredths else "<0.01%"


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the "CPU" or "TCP" further on alone. "p99" stays."""
    return text if text.startswith("p99") else text[:1].upper() + text[1:]


def wrapped(text: str, width: int = 40) -> str:
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))


def series(words: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def short_series(words: list[str], limit: int = 4) -> str:
    """As in "a, b, c, d and 5 more"."""
    rest = len(words) - limit
    return series(words if rest < 2 else [*words[:limit], f"{rest} more"])


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"

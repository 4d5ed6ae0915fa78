"""Reads amounts as people type them: `20k`, `1 KiB`, `30s`, `0.5%`."""

import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

_AMOUNT = re.compile(r"\s*([1-9]\d{0,2}(?:[,_ ]\d{3})+|\d*\.?\d+(?:e\d{1,2})?)\s*(\S*)\s*")
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_BINARY = {"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}
_SECOND_NS = 10**9


@dataclass(frozen=True)
class Unit:
    noun: str
    factors: Mapping[str, int | Fraction]

    def read(self, value: object) -> Fraction | None:
        """None for anything that is not such an amount."""
        if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
            return None
        text = f"{value:.12f}" if isinstance(value, float) else str(value)
        found = _AMOUNT.fullmatch(" ".join(text.lower().split()))
        if not found or found[2] not in self.factors:
            return None
        return Fraction(re.sub("[,_ ]", "", found[1])) * self.factors[found[2]]


COUNT = Unit("a whole number", _MULTIPLES)
RATE = Unit(
    "a whole number a second",
    {prefix + per: factor for prefix, factor in _MULTIPLES.items() for per in ("", "/s", "hz")},
)
SIZE = Unit(
    "a whole number of bytes",
    {prefix + b: factor for prefix, factor in (_MULTIPLES | _BINARY).items() for b in ("", "b")}
    | {"byte": 1, "bytes": 1},
)
TIME_NS = Unit(
    'a time such as "250ms" or "2s"',
    dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 10**3)
    | {"ms": 10**6, "h": 3600 * _SECOND_NS}
    | dict.fromkeys(("s", "sec", "second", "seconds"), _SECOND_NS)
    | dict.fromkeys(("m", "min", "minute", "minutes"), 60 * _SECOND_NS),
)
SHARE = Unit('a share such as "0.5%" or 0.005', {"": 1, "%": Fraction(1, 100)})
NUMBER = Unit("a number such as 1.2", {"": 1})
FACTOR = Unit('a factor such as 2 or "0.5x"', {"": 1, "x": 1})
PERCENTILE = Unit("a percentile such as 99.9", {"": 1, "%": 1})

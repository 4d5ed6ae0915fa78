"""Typed access to a TOML table. Each error names the key that caused it."""

import difflib
import itertools
import json
import math
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from subduct.errors import SubductError
from subduct_experiments.plan import units

MAX_SWEEP = 10_000
MAX_DURATION_NS = 24 * 3600 * 10**9


class PlanError(SubductError):
    pass


def _suggest(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(known)}"


def _quote(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)


class Table:
    """A getter that has no default raises PlanError if its key is missing."""

    def __init__(self, values: dict[str, Any], path: str = "", folder: Path = Path()) -> None:
        """``path`` starts the names of its keys in errors, and ``folder`` holds the plan's file."""
        self._values, self._path, self._folder = values, path, folder

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def error(self, key: str, problem: str) -> PlanError:
        return PlanError(f"{self._path}{key}: {problem}")

    def allow_only(self, *keys: str) -> None:
        for key in self._values:
            if key not in keys:
                raise self.error(key, f"unknown key; {_suggest(key, keys)}")

    def forbid(self, key: str, reason: str) -> None:
        if key in self:
            raise self.error(key, reason)

    def equals(self, key: str, word: str) -> bool:
        return self._values.get(key) == word

    def sweep(self, keys: Sequence[str]) -> Iterator[tuple[dict[str, object], "Table"]]:
        """Yields each combination of the listed values of these keys, and a table that has it."""
        swept = [key for key in keys if isinstance(self._values.get(key), list)]
        lists = [self._list(key) for key in swept]
        if math.prod(map(len, lists)) > MAX_SWEEP:
            raise self.error(swept[0], f"the lists make over {MAX_SWEEP:,} cases: sweep less")
        for values in itertools.product(*lists):
            chosen = dict(zip(swept, values, strict=True))
            yield chosen, self._child(self._values | chosen, "")

    def text(self, key: str, default: str | None = None) -> str:
        value = self._get(key, default)
        if value == "":
            raise self.error(key, "is empty; put some text between the quotes, or remove the key")
        if not isinstance(value, str):
            raise self.error(key, f"expected text in quotes, not {_quote(value)}")
        return value

    def path(self, key: str) -> Path:
        """Returns an absolute path. A relative one starts at the plan's folder."""
        if "\0" in (text := self.text(key)):
            raise self.error(key, "a path cannot hold a NUL")
        return Path(os.path.abspath(self._folder / os.path.expanduser(text)))  # noqa: PTH100, PTH111

    def flag(self, key: str, *, default: bool = False) -> bool:
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise self.error(key, f"expected true or false, not {_quote(value)}")
        return value

    def choice(self, key: str, known: Collection[str], default: str | None = None) -> str:
        if key not in self and default is None:
            raise self.error(key, f"missing; use one of: {', '.join(known)}")
        return self._choice(key, self._get(key, default), known)

    def choices(self, key: str, known: Collection[str]) -> tuple[str, ...]:
        """Returns all the known values if the key is missing."""
        return tuple(self._choice(key, value, known) for value in self._list(key, list(known)))

    def integer(
        self,
        key: str,
        low: int,
        high: int,
        default: int | None = None,
        unit: units.Unit = units.COUNT,
    ) -> int:
        return self._integer(key, self._get(key, default), low, high, unit)

    def integers(self, key: str, low: int, high: int) -> tuple[int, ...]:
        values = self._list(key)
        numbers = tuple(self._integer(key, value, low, high, units.COUNT) for value in values)
        if len(set(numbers)) < len(numbers):
            raise self.error(key, "an amount is listed twice, in two spellings")
        return numbers

    def number(self, key: str, unit: units.Unit, low: float, high: float) -> float:
        value = self._get(key)
        if (amount := unit.read(value)) is None or not low <= float(amount) <= high:
            raise self.error(
                key, f"expected {unit.noun}, from {low} to {high}, not {_quote(value)}"
            )
        return float(amount)

    def duration_ns(self, key: str, *, low_us: int) -> int:
        value = self._get(key)
        if (duration_ns := units.TIME_NS.read(value)) is None:
            raise self.error(key, f"expected {units.TIME_NS.noun}, not {_quote(value)}")
        if not low_us * 1000 <= duration_ns <= MAX_DURATION_NS:
            raise self.error(key, f"expected {low_us / 1000:g} ms to 24 hours, not {_quote(value)}")
        return int(duration_ns)

    def table(self, key: str) -> "Table":
        value = self._get(key, {})
        if not isinstance(value, dict):
            raise self.error(key, f"expected a [{self._path}{key}] table, not {_quote(value)}")
        return self._child(value, f"{key}.")

    def has_tables(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict | list)

    def tables(self, key: str) -> list["Table"]:
        values = self._values[key] if isinstance(self._values[key], list) else [self._values[key]]
        if not values or not all(isinstance(value, dict) for value in values):
            raise self.error(key, 'expected a list of tables, such as [{ ssh = "root@host" }]')
        return [self._child(value, f"{key}[{at}].") for at, value in enumerate(values)]

    def named_tables(self, key: str) -> dict[str, "Table"]:
        if not self._values.get(key) or not isinstance(self._values[key], dict):
            raise self.error(key, f"expected at least one [{key}.NAME] table")
        parent = self.table(key)
        return {name: parent.table(name) for name in parent}

    def _child(self, values: dict[str, Any], path: str) -> "Table":
        return Table(values, self._path + path, self._folder)

    def _get(self, key: str, default: object = None) -> object:
        value = self._values.get(key, default)
        if value is None:
            raise self.error(key, "missing")
        return value

    def _list(self, key: str, default: object = None) -> list[object]:
        value = self._get(key, default)
        values = value if isinstance(value, list) else [value]
        if not values:
            raise self.error(key, "the list is empty")
        for index, item in enumerate(values):
            if item in values[:index]:
                raise self.error(key, f"{_quote(item)} is listed twice")
        return values

    def _choice(self, key: str, value: object, known: Collection[str]) -> str:
        if not isinstance(value, str) or value not in known:
            raise self.error(key, f"unknown value {_quote(value)}; {_suggest(str(value), known)}")
        return value

    def _integer(self, key: str, value: object, low: int, high: int, unit: units.Unit) -> int:
        amount = unit.read(value)
        if amount is None or amount.denominator != 1 or not low <= amount <= high:
            raise self.error(key, f"expected {unit.noun} from {low} to {high}, not {_quote(value)}")
        return int(amount)

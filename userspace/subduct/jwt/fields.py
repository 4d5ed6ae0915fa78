"""A JSON object in a JWT, read as Go reads it into a struct."""

import re
from typing import Any, TypeVar

from subduct import nkeys

T = TypeVar("T")

MAX_LIMIT = (1 << 31) - 1
NO_LIMIT = -1
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false", list: "a list"}


class JwtError(ValueError):
    """Says in one printable line what is wrong with a token. It never holds a whole token."""


def shown(text: str) -> str:
    """A token's own text, as an error may repeat it."""
    return ascii(text[:80] + "..." * (len(text) > 80))


class Fields:
    """Keys may be in any case. One that is missing or null has its type's zero value."""

    def __init__(self, value: object, name: str) -> None:
        if not isinstance(value, dict):
            raise JwtError(f"{name} is not a JSON object")
        self._name = name
        self.given: dict[str, Any] = {k.lower(): v for k, v in value.items() if v is not None}

    def _checked(self, key: str, value: object, kind: type[T]) -> T:
        if type(value) is not kind or (isinstance(value, int) and value.bit_length() > 63):
            what = _TYPE_NAMES.get(kind, "a JSON object")
            raise JwtError(f"{key} in {self._name} is not {what}")
        if isinstance(value, str) and re.search(r"[\ud800-\udfff]", value):
            raise JwtError(f"{key} in {self._name} is not valid Unicode")
        return value

    def get(self, key: str, kind: type[T]) -> T:
        return self._checked(key, self.given.get(key, kind()), kind)

    def each(self, key: str, kind: type[T]) -> tuple[T, ...]:
        return tuple(self._checked(f"an item of {key}", item, kind) for item in self.get(key, list))

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key, dict), key)

    def children(self, key: str) -> list["Fields"]:
        return [Fields(item, key) for item in self.each(key, dict)]

    def table(self, key: str, kind: type[T]) -> dict[str, T]:
        """An object whose keys are data, and so keep their case."""
        entries = self.get(key, dict).items()
        return {name: self._checked(f"an entry of {key}", value, kind) for name, value in entries}

    def limit(self, key: str, default: int = 0) -> int | None:
        """None for no limit. A limit that is left out is 0, and allows nothing."""
        value = self.get(key, int) if key in self.given else default
        return None if value == NO_LIMIT else min(max(value, 0), MAX_LIMIT)


def public_key(text: str, kind: nkeys.Kind, role: str) -> str:
    try:
        return nkeys.check_public(text, kind)
    except ValueError:
        raise JwtError(f"{role} is not a valid {kind.name.lower()} key") from None

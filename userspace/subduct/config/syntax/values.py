"""Reads a node as the type that its key takes."""

import os
import re
from collections.abc import Callable, Collection
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

from subduct import nkeys
from subduct.config.syntax.node import Node, if_safe, suggestion

T = TypeVar("T")

MAX_INT = (1 << 31) - 1
MAX_PENDING_BYTES = 1 << 40
MIN_DURATION_S = 0.001
MAX_DURATION_S = 100 * 365 * 86400

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,60})?(?:[eE][-+]?[0-9]{1,3})?")
_SIZE = re.compile(r"(-?[0-9]{1,30})(\.[0-9]{1,30})?([kmgtpe])(b|i|ib)?", re.IGNORECASE | re.ASCII)
_UNIT_NS = {"ns": 1, "us": 1e3, "\xb5s": 1e3, "\u03bcs": 1e3, "ms": 1e6}
_UNIT_NS |= {"s": 1e9, "m": 60e9, "h": 3600e9}
_TERM = re.compile(rf"([0-9]{{1,30}}(?:\.[0-9]{{0,30}})?|\.[0-9]{{1,30}})({'|'.join(_UNIT_NS)})")
_DURATION = re.compile(rf"[-+]?(?:{_TERM.pattern}){{1,8}}")


def text(node: Node) -> str:
    if not isinstance(node.value, str):
        raise node.is_not("text: quote a value that starts with a bracket")
    return node.value


def path(node: Node) -> Path | None:
    name = text(node)
    if re.search(r"[\x00-\x1f]", name):
        raise node.error("the path has a control character: single quotes keep a backslash")
    try:
        os.fsencode(name)
    except UnicodeEncodeError:
        raise node.error("the path needs a UTF-8 locale") from None
    return Path(name) if name else None


def public_key(node: Node, kind: nkeys.Kind) -> str:
    try:
        return nkeys.check_public(text(node), kind)
    except ValueError as error:
        raise node.error(str(error)) from None


def items(node: Node) -> list[Node]:
    if not isinstance(node.value, list):
        raise node.error("this takes a list: put it in [ ]")
    return node.value


def entries(node: Node) -> dict[str, Node]:
    """A block whose keys the user chooses."""
    if not isinstance(node.value, dict):
        raise node.error("this takes a block: put its entries in { }")
    return node.value


def one_or_more(node: Node) -> list[Node]:
    return node.value if isinstance(node.value, list) else [node]


def _unquoted(node: Node, expected: str, found: T | None) -> T:
    """``found`` is what the node was read as, or None if it could not be."""
    if found is None:
        raise node.is_not(expected)
    if node.is_quoted:
        raise node.error(f"quoted text is not {expected}: remove the quotes")
    return found


def boolean(node: Node) -> bool:
    found = _BOOLEANS.get(node.value.lower()) if isinstance(node.value, str) else None
    return _unquoted(node, "true or false", found)


def is_false(node: Node) -> bool:
    return isinstance(node.value, str) and _BOOLEANS.get(node.value.lower()) is False


def number(node: Node) -> Decimal | None:
    """None unless the node is a plain number, which JSON may spell as 2.5E+00 or 4222.0."""
    written = node.value
    return Decimal(written) if isinstance(written, str) and _NUMBER.fullmatch(written) else None


def whole_number(node: Node) -> int | None:
    """None unless the node is a whole number, or a size such as 64MB."""
    if isinstance(node.value, str) and (size := _SIZE.fullmatch(node.value)):
        digits, fraction, prefix, binary = size.groups("")
        base, power = 1024 if binary else 1000, "kmgtpe".index(prefix.lower())
        if fraction:
            smaller = f"{'KMGTP'[power - 1]}{binary}" if power else ""
            nearest = round(Decimal(digits + fraction) * base)
            raise node.error(f"a size cannot have a fraction: write {nearest}{smaller}")
        unit: int = base ** (power + 1)
        return int(digits) * unit
    found = number(node)
    return int(found) if found is not None and found == int(found) else None


def whole(low: int, high: int = MAX_INT) -> Callable[[Node], int]:
    def read(node: Node) -> int:
        expected = f"a whole number between {low:,} and {high:,}"
        found = _unquoted(node, expected, whole_number(node))
        if not low <= found <= high:
            raise node.is_not(expected)
        return found

    return read


def limit(high: int = MAX_INT) -> Callable[[Node], int]:
    """Every negative number means no limit, and comes back as -1."""

    def read(node: Node) -> int:
        if (found := number(node)) and found < 0 and found == int(found):
            return -1
        return whole(-1, high)(node)

    return read


def choice(words: Collection[str]) -> Callable[[Node], str]:
    def read(node: Node) -> str:
        for word in words:
            if word.lower() == text(node).lower():
                return word
        cure = suggestion(text(node), words) or f": use {', '.join(words)}"
        raise node.error(f"{if_safe(text(node))} is not known{cure}")

    return read


def signed_seconds(node: Node) -> float:
    """A duration in Go's form, or a number of seconds. It may be zero or negative."""
    expected = 'a number of seconds, or a duration such as "500ms" or "1m30s"'
    written = node.value
    if isinstance(written, str) and _DURATION.fullmatch(written):
        total = sum(float(count) * _UNIT_NS[unit] for count, unit in _TERM.findall(written)) / 1e9
        found = -total if written.startswith("-") else total
    elif written == "0":
        found = 0
    else:
        found = float(_unquoted(node, expected, number(node)))
    if (number(node) or found) > 0 and not MIN_DURATION_S <= found <= MAX_DURATION_S:
        raise node.is_not("a time from a millisecond to 100 years")
    return found


def seconds(node: Node) -> float:
    """A duration that is not negative. Callers take zero to mean the default."""
    if (found := signed_seconds(node)) < 0:
        raise node.is_not("a time from a millisecond to 100 years")
    return found


def with_unit(read: Callable[[Node], float]) -> Callable[[Node], float]:
    def read_with_unit(node: Node) -> float:
        if count := number(node):
            raise node.error(f'a duration needs a unit, as in "{count:f}s"')
        return read(node)

    return read_with_unit

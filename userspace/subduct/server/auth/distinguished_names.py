"""Compares a user's name with a name in a certificate, as nats-server's `verify_and_map` does."""

import collections
import re
from collections.abc import Hashable

# A run of spaces can match in only one way, which keeps the time linear.
_PAIR = re.compile(r" *([\w.-]+) *= *(?! )((?: *(?:[^\\,+ ]|\\.))*) *(,|\+|\Z)", re.DOTALL)
_ESCAPE = re.compile(rb"\\(?:([0-9a-fA-F]{2})|(.))", re.DOTALL)


def match_keys(name: str) -> list[Hashable]:
    """A user matches an identity if they share one of these keys, of which the first is best.

    The keys are the exact text; the distinguished name, whatever its spacing, its escapes and the
    case of its types; and that name with its parts in any order.
    """
    parts = _distinguished_name(name)
    if parts is None:
        return [name]
    return [name, tuple(parts), frozenset(collections.Counter(parts).items())]


def _distinguished_name(text: str) -> list[frozenset[tuple[str, bytes]]] | None:
    parts = []
    part = set()
    at = 0
    while pair := _PAIR.match(text, at):
        key, value, separator = pair.groups()
        part.add((key.upper(), _ESCAPE.sub(_unescape, value.encode(errors="surrogatepass"))))
        at = pair.end()
        if separator != "+":
            parts.append(frozenset(part))
            part.clear()
            if not text[at:].strip(" "):  # nats-server takes a comma at the end.
                return parts
    return None


def _unescape(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else escape[2]

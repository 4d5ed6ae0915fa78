"""Compiles what a session may publish into the entries of a longest-prefix table. No I/O.

The table may say no to more than the rules do, since the core judges all that it passes up.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from subduct_kernel.layout import KEY_BYTES
from subduct_kernel.table.compiler import WILDCARDS, Tokens

ANY_LENGTH = (1 << KEY_BYTES // 2) - 1


class PublishRules(NamedTuple):
    allow: tuple[bytes, ...] | None = None
    """None allows everything."""
    deny: tuple[bytes, ...] = ()


def _by_literal_prefix(patterns: Iterable[bytes]) -> dict[Tokens, list[Tokens]]:
    found = defaultdict[Tokens, list[Tokens]](list)
    for pattern in patterns:
        tokens = tuple(pattern.split(b"."))
        found[tuple(itertools.takewhile(lambda t: t not in WILDCARDS, tokens))].append(tokens)
    return dict(found)


def _lengths(rules: dict[Tokens, list[Tokens]], prefix: Tokens, *, surely: bool) -> int:
    """A bit for each count of tokens at which a rule matches subjects that begin with the prefix:
    all of them, or if not ``surely``, perhaps some. A longer rule has an entry of its own."""
    bits = 0
    for size in range(len(prefix) + 1):
        for rule in rules.get(prefix[:size], ()):
            if any(a not in WILDCARDS and a != b for a, b in zip(rule, prefix, strict=False)):
                continue
            if not surely or all(token in WILDCARDS for token in rule[len(prefix) :]):
                bits |= (ANY_LENGTH if rule[-1] == b">" else 1) << len(rule) - 1
    return bits & ANY_LENGTH


def compile_rights(rules: PublishRules) -> dict[bytes, int]:
    """By key, the counts of tokens with which a subject that finds it may be published to."""
    allow = _by_literal_prefix([b">"] if rules.allow is None else rules.allow)
    deny = _by_literal_prefix(rules.deny)
    entries = {}
    for prefix, patterns in *allow.items(), *deny.items():
        bits = _lengths(allow, prefix, surely=True) & ~_lengths(deny, prefix, surely=False)
        for pattern in patterns:
            key = b".".join(prefix) + (b" " if pattern == prefix else b"." if prefix else b"")
            if len(key) <= KEY_BYTES:
                entries[key] = bits
    return entries

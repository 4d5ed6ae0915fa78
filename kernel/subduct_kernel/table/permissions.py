"""Compiles what a session may publish into the entries of a longest-prefix table.

The table may refuse more than the rules do, since a refused frame is passed up to the core.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from subduct_kernel.layout import KEY_BYTES
from subduct_kernel.table.compiler import WILDCARDS, Tokens

ALL_TOKEN_COUNTS = (1 << KEY_BYTES // 2) - 1


class PublishRules(NamedTuple):
    allow: tuple[bytes, ...] | None = None  # None allows everything.
    deny: tuple[bytes, ...] = ()


def _by_literal_prefix(patterns: Iterable[bytes]) -> dict[Tokens, list[Tokens]]:
    found = defaultdict[Tokens, list[Tokens]](list)
    for pattern in patterns:
        tokens = tuple(pattern.split(b"."))
        found[tuple(itertools.takewhile(lambda t: t not in WILDCARDS, tokens))].append(tokens)
    return dict(found)


def _token_counts(rules: dict[Tokens, list[Tokens]], prefix: Tokens, *, match_all: bool) -> int:
    """Sets bit N if a rule matches subjects of N + 1 tokens under the prefix: all such subjects if
    ``match_all``, or else possibly some. A rule with a longer literal prefix has its own entry."""
    bits = 0
    for size in range(len(prefix) + 1):
        for rule in rules.get(prefix[:size], ()):
            if any(a not in WILDCARDS and a != b for a, b in zip(rule, prefix, strict=False)):
                continue
            if not match_all or all(token in WILDCARDS for token in rule[len(prefix) :]):
                bits |= (ALL_TOKEN_COUNTS if rule[-1] == b">" else 1) << len(rule) - 1
    return bits & ALL_TOKEN_COUNTS


def compile_permissions(rules: PublishRules) -> dict[bytes, int]:
    """For each key, sets bit N if all subjects of N + 1 tokens that find it are allowed."""
    allow = _by_literal_prefix([b">"] if rules.allow is None else rules.allow)
    deny = _by_literal_prefix(rules.deny)
    entries = {}
    for prefix, patterns in *allow.items(), *deny.items():
        allowed = _token_counts(allow, prefix, match_all=True)
        denied = _token_counts(deny, prefix, match_all=False)
        for pattern in patterns:
            key = b".".join(prefix) + (b" " if pattern == prefix else b"." if prefix else b"")
            if len(key) <= KEY_BYTES:
                entries[key] = allowed & ~denied
    return entries

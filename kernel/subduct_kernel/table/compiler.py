"""Compiles subscriptions into the entries of a longest-prefix table, a change at a time.

A key is a literal subject and a space, or a prefix that ends with its dot. The kernel finds only
the longest key, so each entry includes the receivers of all shorter prefixes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from subduct_kernel.layout import KEY_BYTES, Fallback
from subduct_kernel.table.receivers import ReceiverSet, SubscriptionSet, Target, combine

WILDCARDS = b"*", b">"
NO_RECEIVERS = ReceiverSet()
BATCH_SIZE = 64
"""A change that affects more subjects and prefixes than this is wide, and is written in batches."""

Tokens = tuple[bytes, ...]


class Entry(NamedTuple):
    tokens: int
    exact: ReceiverSet  # for a subject of just that many tokens
    deeper: ReceiverSet  # for a longer subject


Change = tuple[bytes, Entry | None]


class Batch(NamedTuple):
    changes: list[Change]  # An entry of None deletes the key.
    is_complete: bool  # If not, some of what changed since the last batch comes in later ones.


@dataclass(eq=False, slots=True)
class _Node:
    """A pattern in the trie. A literal one can have two entries: as a subject and as a prefix."""

    parent: "_Node | None" = None
    tokens: Tokens = ()
    children: dict[bytes, "_Node"] = field(default_factory=dict)
    subscriptions: SubscriptionSet | None = None
    inner_wildcards: SubscriptionSet | None = None
    """The subscriptions whose literal prefix ends here, and which have a `*` in their middle."""
    hot: bool = False

    def ending_in(self, wildcard: bytes) -> list[SubscriptionSet]:
        child = self.children.get(wildcard)
        return [child.subscriptions] if child and child.subscriptions else []

    def find_literals(self, pattern: Sequence[bytes]) -> Iterator["_Node"]:
        """The literal nodes below this one that the pattern matches."""
        if not pattern:
            yield self
        elif pattern[0] in WILDCARDS:
            for child in (each for token, each in self.children.items() if token not in WILDCARDS):
                if pattern[0] == b">":
                    yield child
                yield from child.find_literals(pattern if pattern[0] == b">" else pattern[1:])
        elif pattern[0] in self.children:
            yield from self.children[pattern[0]].find_literals(pattern[1:])

    def match(self, subject: Sequence[bytes]) -> list[SubscriptionSet]:
        """The subscriptions below this node that a literal subject matches."""
        if not subject:
            return [self.subscriptions] if self.subscriptions else []
        matches = self.ending_in(b">")
        for token in b"*", subject[0]:
            if child := self.children.get(token):
                matches += child.match(subject[1:])
        return matches


class Compiler:
    def __init__(self, max_fanout: int) -> None:
        self._max_fanout = max_fanout
        self._root = _Node()
        self._subscriptions: dict[int, tuple[_Node, Target]] = {}
        self._written: dict[bytes, Entry] = {}
        self._to_prune: set[_Node] = set()
        self._changed_patterns: set[Tokens] = set()
        self._backlog: set[Tokens] = set()  # What wide changes have left to recompile.

    def insert(self, serial: int, subject: bytes, target: Target) -> None:
        """Adds a subscription, or gives one a new target. The subject must be valid."""
        self.remove(serial)
        if len(subject) < KEY_BYTES:  # The programs pass longer subjects up before any lookup.
            self._subscriptions[serial] = self._node(subject.split(b".")), target
            self._edit(serial, *self._subscriptions[serial], adding=True)

    def remove(self, serial: int) -> None:
        if serial in self._subscriptions:
            self._edit(serial, *self._subscriptions.pop(serial), adding=False)

    def set_hot(self, subject: bytes, hot: bool) -> None:
        """Gives a subject with no wildcard an entry of its own, or takes that away."""
        node = self._node(subject.split(b"."))
        node.hot = hot
        self._changed_patterns.add(node.tokens)
        self._to_prune.add(node)

    def _node(self, tokens: Sequence[bytes]) -> _Node:
        """Finds a pattern's node, and creates it if need be."""
        node = self._root
        for token in tokens:
            if token not in node.children:
                node.children[token] = _Node(node, (*node.tokens, token))
            node = node.children[token]
        return node

    def _edit(self, serial: int, node: _Node, target: Target, *, adding: bool) -> None:
        edit = SubscriptionSet.add if adding else SubscriptionSet.remove
        self._to_prune.add(node)
        node.subscriptions = node.subscriptions or SubscriptionSet()
        if edit(node.subscriptions, serial, target):
            self._changed_patterns.add(node.tokens)
        if b"*" in node.tokens[:-1]:
            # A prefix entry cannot tell which of its subjects match. Passing a frame up in vain for
            # a stream receiver is harmless. For any other receiver, the whole prefix falls back.
            prefix = self._node(node.tokens[: node.tokens.index(b"*")])
            prefix.inner_wildcards = prefix.inner_wildcards or SubscriptionSet()
            target = target if target is Fallback.STREAM_RECEIVER else Fallback.INNER_WILDCARD
            if edit(prefix.inner_wildcards, serial, target):
                self._changed_patterns.add((*prefix.tokens, b">"))

    def _prefix_entry(self, node: _Node) -> Entry | None:
        star = node.ending_in(b"*")
        if not (star or node.inner_wildcards or node.ending_in(b">")):
            return None
        full_wildcards: list[SubscriptionSet] = []
        inner: list[SubscriptionSet] = []
        ancestor: _Node | None = node
        while ancestor:
            full_wildcards[:0] = ancestor.ending_in(b">")
            inner += [ancestor.inner_wildcards] if ancestor.inner_wildcards else []
            ancestor = ancestor.parent
        matches, approximate = full_wildcards + inner, bool(inner)
        exact = combine(matches + star, self._max_fanout, approximate=approximate, hot=False)
        deeper = combine(matches, self._max_fanout, approximate=approximate, hot=False)
        return Entry(len(node.tokens) + 1, exact, deeper)

    def _subject_entry(self, node: _Node) -> Entry | None:
        if not (node.subscriptions or node.hot):
            return None
        matches = self._root.match(node.tokens)
        exact = combine(matches, self._max_fanout, approximate=False, hot=node.hot)
        return Entry(len(node.tokens), exact, NO_RECEIVERS)

    def _affected_by(self, pattern: Tokens) -> list[Tokens]:
        """The subjects and prefixes whose entries depend on the pattern's subscriptions."""
        found = [node.tokens for node in self._root.find_literals(pattern)]
        if pattern[-1] in WILDCARDS and b"*" not in pattern[:-1]:
            found.append(pattern[:-1])
        return found

    def _recompile(self, tokens: Tokens) -> Iterator[Change]:
        node, text = next(self._root.find_literals(tokens), None), b".".join(tokens)
        for key, entry in (
            (text + b"." if text else b"", self._prefix_entry(node) if node else None),
            (text + b" ", self._subject_entry(node) if node else None),
        ):
            if entry != self._written.get(key):
                if entry is None:
                    del self._written[key]
                else:
                    self._written[key] = entry
                yield key, entry

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def take_changes(self) -> Batch:
        """Returns all narrow changes, and one batch of the wide ones, which must not delay them.

        Writes come first, from the longest key down, and then deletions, from the shortest up. In
        that order, every subject finds its old answer or its new one at every step.
        """
        due, is_complete = set[Tokens](), True
        for affected in map(self._affected_by, self._changed_patterns):
            is_complete &= len(affected) <= BATCH_SIZE
            (due if len(affected) <= BATCH_SIZE else self._backlog).update(affected)
        due.update(self._backlog.pop() for _ in range(min(BATCH_SIZE, len(self._backlog))))
        changes = [change for tokens in due for change in self._recompile(tokens)]
        changes.sort(key=lambda c: (1, len(c[0])) if c[1] is None else (0, -len(c[0])))
        for node in self._to_prune:
            _prune(node)
        self._to_prune, self._changed_patterns = set(), set()
        return Batch(changes, is_complete)

    def find(self, subject: bytes) -> tuple[bytes | None, ReceiverSet]:
        """The key and the receiver set that the kernel finds, as of the last ``take_changes``."""
        text = subject + b" "
        for key in (text[:size] for size in range(len(text), -1, -1)):
            if entry := self._written.get(key):
                return key, entry.exact if text.count(b".") + 1 == entry.tokens else entry.deeper
        return None, NO_RECEIVERS


def _prune(node: _Node) -> None:
    while node.parent and not (node.children or node.subscriptions or node.hot):
        node.parent.children.pop(node.tokens[-1], None)
        node = node.parent

"""Compiles subscriptions into a longest-prefix table's entries, a change at a time. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from subduct_kernel.layout import KEY_BYTES, Fallback
from subduct_kernel.table.receivers import Audience, Bag, Target, gather

WILDCARDS = b"*", b">"
NOBODY = Audience()
SLICE = 64
"""Subjects or prefixes. A change that bears on more is wide."""

Tokens = tuple[bytes, ...]


class Entry(NamedTuple):
    tokens: int
    exact: Audience
    """For a subject of just that many tokens."""
    deeper: Audience


Change = tuple[bytes, Entry | None]


class Batch(NamedTuple):
    changes: list[Change]
    """Writes, and deletions (None)."""
    is_whole: bool
    """If not, part of what changed since the last batch comes in later ones."""


@dataclass(eq=False, slots=True)
class _Node:
    """A pattern. Only those with no wildcard have entries: one as a subject, one as a prefix."""

    parent: "_Node | None" = None
    tokens: Tokens = ()
    children: dict[bytes, "_Node"] = field(default_factory=dict)
    bag: Bag | None = None
    rough: Bag | None = None
    """Stands for the patterns that go on from here with a `*` in their middle."""
    hot: bool = False

    def bag_of(self, wildcard: bytes) -> list[Bag]:
        child = self.children.get(wildcard)
        return [child.bag] if child and child.bag else []

    def literal_children(self) -> Iterator["_Node"]:
        return (child for token, child in self.children.items() if token not in WILDCARDS)

    def reach(self, pattern: Sequence[bytes]) -> Iterator["_Node"]:
        """The literal nodes below this one that the pattern matches."""
        if not pattern:
            yield self
        elif pattern[0] in WILDCARDS:
            for child in self.literal_children():
                if pattern[0] == b">":
                    yield child
                yield from child.reach(pattern if pattern[0] == b">" else pattern[1:])
        elif pattern[0] in self.children:
            yield from self.children[pattern[0]].reach(pattern[1:])

    def match(self, subject: Sequence[bytes]) -> list[Bag]:
        """The subscriptions below this node that a literal subject matches, as in the trie."""
        if not subject:
            return [self.bag] if self.bag else []
        bags = self.bag_of(b">")
        for token in b"*", subject[0]:
            if child := self.children.get(token):
                bags += child.match(subject[1:])
        return bags


class Compiler:
    def __init__(self, max_fanout: int) -> None:
        self._max_fanout = max_fanout
        self._root = _Node()
        self._placed: dict[int, tuple[_Node, Target]] = {}
        self._written: dict[bytes, Entry] = {}
        self._touched: set[_Node] = set()
        self._stale_patterns: set[Tokens] = set()
        self._backlog: set[Tokens] = set()

    def put(self, serial: int, subject: bytes, target: Target) -> None:
        """Adds a subscription, or gives one a new target. The subject must be valid."""
        self.remove(serial)
        if len(subject) < KEY_BYTES:  # If not, it matches only subjects that never reach the table.
            self._placed[serial] = self._node(subject), target
            self._edit(serial, *self._placed[serial], adding=True)

    def remove(self, serial: int) -> None:
        if serial in self._placed:
            self._edit(serial, *self._placed.pop(serial), adding=False)

    def set_hot(self, subject: bytes, hot: bool) -> None:
        """Gives a subject with no wildcard an entry of its own, or takes that away."""
        node = self._node(subject)
        node.hot = hot
        self._stale_patterns.add(node.tokens)
        self._touched.add(node)

    def _node(self, subject: bytes) -> _Node:
        node = self._root
        for token in subject.split(b"."):
            if token not in node.children:
                node.children[token] = _Node(node, (*node.tokens, token))
            node = node.children[token]
        return node

    def _edit(self, serial: int, node: _Node, target: Target, *, adding: bool) -> None:
        edit = Bag.add if adding else Bag.remove
        self._touched.add(node)
        node.bag = node.bag or Bag()
        if edit(node.bag, serial, target):
            self._stale_patterns.add(node.tokens)
        if b"*" in node.tokens[:-1]:
            # A prefix cannot say who matches. Waking userspace for a stream receiver in vain is
            # harmless; for any other, all under the prefix must go up.
            prefix = _literal_prefix(node)
            prefix.rough = prefix.rough or Bag()
            is_stream = target is Fallback.STREAM_RECEIVER
            if edit(prefix.rough, serial, target if is_stream else Fallback.INNER_WILDCARD):
                self._stale_patterns.add((*prefix.tokens, b">"))

    def _prefix_entry(self, node: _Node) -> Entry | None:
        star = node.bag_of(b"*")
        if not (star or node.rough or node.bag_of(b">")):
            return None
        tails: list[Bag] = []
        roughs: list[Bag] = []
        above: _Node | None = node
        while above:
            tails[:0] = above.bag_of(b">")
            roughs += [above.rough] if above.rough else []
            above = above.parent
        exact, deeper = (
            gather(tails + roughs + more, self._max_fanout, warming=bool(roughs), hot=False)
            for more in (star, [])
        )
        return Entry(len(node.tokens) + 1, exact, deeper)

    def _subject_entry(self, node: _Node) -> Entry | None:
        if not (node.bag or node.hot):
            return None
        exact = gather(self._root.match(node.tokens), self._max_fanout, warming=False, hot=node.hot)
        return Entry(len(node.tokens), exact, NOBODY)

    def _reach(self, pattern: Tokens) -> list[Tokens]:
        """Those whose entries a change to the pattern's subscriptions bears on."""
        found = [node.tokens for node in self._root.reach(pattern)]
        if pattern[-1] in WILDCARDS and b"*" not in pattern[:-1]:
            found.append(pattern[:-1])
        return found

    def _recompile(self, tokens: Tokens) -> Iterator[Change]:
        node, text = next(self._root.reach(tokens), None), b".".join(tokens)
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
    def is_behind(self) -> bool:
        return bool(self._backlog)

    def take_changes(self) -> Batch:
        """All that narrow changes need, and a slice of the wide ones, which would hold them up.

        In this order, every subject finds its old answer or its new one at every step: writes from
        the longest key down, then deletions from the shortest up.
        """
        due, is_whole = set[Tokens](), True
        for reached in map(self._reach, self._stale_patterns):
            is_whole &= len(reached) <= SLICE
            (due if len(reached) <= SLICE else self._backlog).update(reached)
        due.update(self._backlog.pop() for _ in range(min(SLICE, len(self._backlog))))
        changes = [change for tokens in due for change in self._recompile(tokens)]
        changes.sort(key=lambda c: (1, len(c[0])) if c[1] is None else (0, -len(c[0])))
        for node in self._touched:
            _prune(node)
        self._touched, self._stale_patterns = set(), set()
        return Batch(changes, is_whole)

    def find(self, subject: bytes) -> tuple[bytes | None, Audience]:
        """The key and the audience that the kernel finds, as of the last ``take_changes``."""
        text = subject + b" "
        for key in (text[:size] for size in range(len(text), -1, -1)):
            if entry := self._written.get(key):
                return key, entry.exact if text.count(b".") + 1 == entry.tokens else entry.deeper
        return None, NOBODY


def _literal_prefix(node: _Node) -> _Node:
    while node.parent and b"*" in node.tokens:
        node = node.parent
    return node


def _prune(node: _Node) -> None:
    while node.parent and not (node.children or node.bag or node.hot):
        node.parent.children.pop(node.tokens[-1], None)
        node = node.parent

"""One ``{ }`` block of the file, with the flags that override its keys laid over it."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from subduct.config.syntax import values
from subduct.config.syntax.node import Node, if_safe, suggestion
from subduct.errors import SubductError

T = TypeVar("T")
D = TypeVar("D")


class ConfigWarning(NamedTuple):
    """Says that the file works, but perhaps not as it was meant to."""

    text: str
    fails_check: bool = False
    """Whether nats-server gives this warning too, and so fails the file under -t."""


class KeyTable(dict[str, str]):
    """Maps each spelling to its key's main name."""

    newer: frozenset[str] = frozenset()
    """The spellings that nats-server 2.9 lacks. A variable of such a name does not set the key,
    as another does, since its file may be older than the key."""


def key_table(*entries: str, newer: str = "") -> KeyTable:
    """An entry is a main name, then its aliases."""
    table = KeyTable({alias: entry.split()[0] for entry in entries for alias in entry.split()})
    table.newer = frozenset(newer.split())
    return table


class Block:
    def __init__(
        self,
        node: Node,
        known: KeyTable,
        warnings: list[ConfigWarning],
        flags: Mapping[str, Node] | None = None,
    ) -> None:
        """Flags are given by the dotted main names of the keys that they set."""
        if not isinstance(node.value, dict):
            raise node.error("this takes a block: put its settings in { }")
        self.node, self.warnings, self._flags = node, warnings, flags or {}
        self._entries: list[tuple[str, Node]] = []
        for key, entry in node.value.items():
            if entry.is_variable and key.lower() in known.newer:
                continue
            if name := known.get(key.lower()):
                self._entries.append((name, entry))
            elif not entry.is_variable:
                raise _unknown(key, entry, node, known)
        self._entries += [(name, flag) for name, flag in self._flags.items() if "." not in name]

    def __bool__(self) -> bool:
        return bool(self._entries)

    def drop_variables(self, *names: str) -> None:
        """Ignores the entries of these names that the file uses as variables."""
        self._entries = [
            (name, node) for name, node in self._entries if not (name in names and node.is_variable)
        ]

    def entries(self, *names: str) -> Iterator[tuple[str, Node]]:
        """The entries with any of these names, in order. Each overrides those before it."""
        return (entry for entry in self._entries if entry[0] in names)

    def find(self, *names: str) -> Node | None:
        """The last entry with any of these names, which is the one in force."""
        found = [node for _, node in self.entries(*names)]
        return found[-1] if found else None

    def locate(self, *names: str) -> Node:
        """The node at which to report a fault of these keys: the entry, or else the block."""
        return self.find(*names) or self.node

    def get(self, name: str, read: Callable[[Node], T], default: D) -> T | D:
        """Reads the overridden entries too, so that a flag hides no fault of the file."""
        found = [read(node) for _, node in self.entries(name)]
        return found[-1] if found else default

    def text(self, name: str) -> str:
        node = self.locate(name)
        if node.value == "null" and not node.is_quoted and not node.is_flag:
            self.warn(node, 'this is the text "null": to set nothing, remove the key')
        return self.get(name, values.text, "")

    def is_on(self, name: str) -> bool:
        return self.get(name, values.boolean, False)

    def duration(self, name: str) -> float:
        """Seconds, or 0 if it is not set. nats-server wants a unit here, and warns without one."""
        found = self.get(name, values.seconds, 0)
        node = self.locate(name)
        if (count := values.number(node)) is not None and not node.is_flag and not node.is_quoted:
            self.warn(node, f'this is read as seconds: write "{count:f}s"', fails_check=True)
        return found

    def child(self, name: str, known: KeyTable) -> "Block":
        """A nested block, which is empty if neither the file nor a flag sets anything in it."""
        flags = {
            path.removeprefix(f"{name}."): flag
            for path, flag in self._flags.items()
            if path.startswith(f"{name}.")
        }
        where = next(iter(flags.values()), self.node).where
        return Block(self.find(name) or Node({}, where), known, self.warnings, flags)

    def warn(self, node: Node, text: str, *, fails_check: bool = False) -> None:
        self.warnings.append(ConfigWarning(node.describe(text), fails_check))


def _unknown(key: str, entry: Node, block: Node, known: Mapping[str, str]) -> SubductError:
    name = if_safe(entry.key, "")
    cause = "unknown key" + (f' "{name}"' if name else "")
    if inside := if_safe(block.key, ""):
        cause += f" in {inside}"
    cure = suggestion(key, known)
    if not cure and not name:
        cure = ": quote a password that has punctuation in it"
    elif not cure and name.isupper():
        cure = ": a variable must be used, or removed"
    return SubductError(f"{entry.where}: {cause}{cure}")

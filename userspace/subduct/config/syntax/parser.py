"""Turns a configuration file into a tree of nodes, with its includes and variables resolved."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from subduct.config.syntax.node import Node
from subduct.config.syntax.scanner import Scanner
from subduct.errors import SubductError, cause_of
from subduct.trusted_paths import trusted

MAX_NESTING = 32
_NODE_BYTES = 16
_BCRYPT = re.compile(r"\$2[abxy]\$")
_SECRET_KEY = re.compile("pass|pw|token|secret|auth|key|seed|route|url", re.IGNORECASE)
_STRUCTURED = re.compile(r"""[\[{"']|\$(?!2[abxy]\$)""")

MAX_BYTES = 8 << 20
MAX_FILES = 1000
MAX_CHAINED = 16
MAX_EXPANDED_BYTES = 32 << 20


def parse(path: Path, environment: Mapping[str, str]) -> Node:
    sources = _Sources(environment)
    with sources.file(path) as scanner:
        return Node(_Parser(scanner, sources, path, 0).file(), scanner.where)


class _Sources:
    """Opens the files and environment variables of one configuration, and bounds their size."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self._bytes_left, self._expansion_left = MAX_BYTES, MAX_EXPANDED_BYTES
        self._files_left = MAX_FILES
        self._open: dict[object, str] = {}

    @contextlib.contextmanager
    def file(self, path: Path, included_at: str = "") -> Iterator[Scanner]:
        name = str(path) if str(path).isprintable() else ascii(str(path))
        failure = f"{included_at}: cannot include {name}" if included_at else f"cannot read {name}"
        self._files_left -= 1
        if self._files_left < 0:
            raise SubductError(f"{failure}: a configuration may read {MAX_FILES:,} files")
        try:
            if included_at and path.exists() and not path.is_file():
                raise SubductError(f"{failure}: it is not a regular file")  # A pipe would block.
            with trusted(path).open("rb") as file:
                status = os.fstat(file.fileno())
                data = file.read(self._bytes_left + 1)
        except OSError as error:
            raise SubductError(f"{failure}: {cause_of(error)}") from None
        except UnicodeEncodeError:
            raise SubductError(f"{failure}: the name needs a UTF-8 locale") from None
        with self._within((status.st_dev, status.st_ino), name, included_at):
            self._bytes_left -= len(data)
            if self._bytes_left < 0:
                raise SubductError(f"{failure}: the files may hold {MAX_BYTES >> 20} MiB in all")
            # Other encodings do no harm in comments, so the scanner judges word by word.
            yield Scanner(data.decode("utf-8-sig", "surrogateescape"), name)

    @contextlib.contextmanager
    def variable(self, name: str, used_at: str) -> Iterator[Scanner]:
        text = self.environment[name]
        self.count_expansion(len(text) + 64, used_at)
        with self._within(name, f"${name}", used_at):
            yield Scanner(text.strip(), f"{used_at}: in ${name}", has_lines=False)

    def count_expansion(self, size: int, where: str) -> None:
        self._expansion_left -= size
        if self._expansion_left < 0:
            raise SubductError(f"{where}: variables expand to over {MAX_EXPANDED_BYTES >> 20} MiB")

    @contextlib.contextmanager
    def _within(self, identity: object, name: str, where: str) -> Iterator[None]:
        if identity in self._open:
            cycle = list(self._open.values())[list(self._open).index(identity) :]
            raise SubductError(f"{where}: this makes a cycle: {' -> '.join([*cycle, name])}")
        if len(self._open) > MAX_CHAINED:
            raise SubductError(
                f"{where}: includes and environment variables may be {MAX_CHAINED} deep"
            )
        self._open[identity] = name
        try:
            yield
        finally:
            del self._open[identity]


class _Parser:
    """Reads one file, or one environment variable. Neither sees the variables of another."""

    def __init__(self, scanner: Scanner, sources: _Sources, path: Path, depth: int) -> None:
        self._scanner, self._sources, self._path, self._depth = scanner, sources, path, depth
        self._scopes: list[dict[str, Node]] = []
        self._secret_end = -1

    def file(self) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        self._scopes.append(entries)
        self._scanner.skip_blank()
        while self._scanner.peek():
            if self._scanner.take("{"):  # As in JSON, the whole file may be in braces.
                self._fill(entries)
            else:
                self._entry(entries, in_braces=False)
            self._end_entry()
        return entries

    def _fill(self, entries: dict[str, Node]) -> None:
        scanner, opened_at = self._scanner, self._scanner.where
        scanner.skip_blank()
        while not scanner.take("}"):
            if not scanner.peek():
                raise SubductError(f"{opened_at}: this {{ is never closed")
            self._entry(entries, in_braces=True)
            self._end_entry()

    def _end_entry(self) -> None:
        scanner = self._scanner
        if not scanner.skip_separator(",", ";") and scanner.peek() not in ("", "}", "]"):
            raise scanner.error(
                "more follows a value: quote a value with spaces or punctuation in it, "
                "write a size as in 4MB, and put a comma or a new line between two settings"
            )

    def _entry(self, entries: dict[str, Node], *, in_braces: bool) -> None:
        scanner, where = self._scanner, self._scanner.where
        # In `password: ab,cd ef`, the key cd is part of what was meant as the password.
        follows_secret = scanner.position == self._secret_end
        is_quoted = scanner.is_at_quote()
        key = scanner.key()
        scanner.skip_space()
        on_next_line = scanner.take(":", "=") and scanner.skip_space()
        if scanner.peek() in ("", ",", ";", "}", "]") or (
            on_next_line and not in_braces and scanner.peek() not in ("{", "[")
        ):
            raise SubductError(f"{where}: a key has no value")
        if key.lower() == "include" and not is_quoted:
            found = self._include(where)
        else:
            found = {key: self._value("" if follows_secret else key, where, key)}
        for name, node in found.items():
            entries.pop(name, None)  # The order decides between a key and its alias.
            entries[name] = node

    def _include(self, where: str) -> dict[str, Node]:
        scanner = self._scanner
        name = scanner.quoted() if scanner.is_at_quote() else scanner.bare()
        path = included_path(self._path, name)
        with self._sources.file(path, where) as included:
            return _Parser(included, self._sources, path, self._depth).file()

    def _value(self, label: str, where: str, key: str) -> Node:
        scanner = self._scanner
        if scanner.peek() in ("{", "["):
            return self._container(label, where, key)
        if scanner.is_at_quote():
            return _text(scanner.quoted(), label, where, is_quoted=True)
        is_secret = _SECRET_KEY.search(key[:80]) is not None
        text = scanner.bare()
        if not text.startswith("$") or _BCRYPT.match(text):
            if is_secret and scanner.peek() in (",", ";"):
                self._secret_end = scanner.position + 1
            return _text(scanner.unescaped(text), label, where)
        found = self._variable(text[1:], where, is_secret)
        self._sources.count_expansion(found.size, where)
        return Node(found.value, where, label, found.is_quoted, size=found.size)

    def _container(self, label: str, where: str, key: str) -> Node:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._scanner.error(f"blocks and lists may be {MAX_NESTING} deep")
        value: list[Node] | dict[str, Node]
        if self._scanner.take("{"):
            value = {}
            self._scopes.append(value)
            self._fill(value)
            self._scopes.pop()
            size = sum(len(name) + node.size for name, node in value.items())
        else:
            value = self._items(label, key)
            size = sum(node.size for node in value)
        self._depth -= 1
        return Node(value, where, label, size=_NODE_BYTES + size)

    def _items(self, label: str, key: str) -> list[Node]:
        scanner, opened_at = self._scanner, self._scanner.where
        items: list[Node] = []
        scanner.take("[")
        scanner.skip_blank()
        is_separated = True
        while not scanner.take("]"):
            if scanner.peek() in ("", "}"):
                raise SubductError(f"{opened_at}: this [ is never closed")
            if scanner.peek() in (",", ";") or not is_separated:
                raise scanner.error(
                    "put one comma or a new line between the items of a list, "
                    "and quote an item with spaces or punctuation in it"
                )
            items.append(self._value(label, scanner.where, key))
            is_separated = scanner.skip_separator(",")
        return items

    def _variable(self, name: str, where: str, is_secret: bool) -> Node:
        for scope in reversed(self._scopes):
            if name in scope:
                scope[name].is_variable = True
                return scope[name]
        if name in self._sources.environment:
            with self._sources.variable(name, where) as scanner:
                parser = _Parser(scanner, self._sources, self._path, self._depth)
                return parser._whole_value(self._sources.environment[name].strip())
        # Where a password is due, only a name in capitals is surely not the password itself.
        is_name = re.fullmatch(r"[A-Z][A-Z0-9_]{0,79}" if is_secret else r"[\w.*>-]{1,80}", name)
        raise SubductError(
            f"{where}: the variable {f'${name} ' if is_name else ''}is not set above in this file, "
            "nor in the environment: if it is text that starts with $, quote it"
        )

    def _whole_value(self, text: str) -> Node:
        scanner, where = self._scanner, self._scanner.where
        if _STRUCTURED.match(text):
            node = self._value("", where, "secret")
            scanner.skip_blank()
            if scanner.peek():
                raise scanner.error("more follows the value: put it all in single quotes")
            return node
        # Generated passwords hold commas and brackets, and must not be cut short at them.
        text = scanner.decoded(text)
        with contextlib.suppress(SubductError):
            text = scanner.unescaped(text)
        return _text(text, "", where)


def _text(text: str, label: str, where: str, *, is_quoted: bool = False) -> Node:
    return Node(text, where, label, is_quoted, size=_NODE_BYTES + len(text))


def included_path(including: Path, name: str) -> Path:
    # nats-server looks for an absolute path, too, under the including file's folder.
    beside = Path(os.path.normpath(f"{including.parent}/{name}"))
    return Path(name) if name.startswith("/") and not os.path.lexists(beside) else beside

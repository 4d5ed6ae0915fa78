"""The options of a page, read as nats-server reads them."""

import re
from collections.abc import Mapping

from subduct.errors import SubductError
from subduct.server.base.logs import quoted

PAGE_SIZE = 1024
TRUE, FALSE = {"1", "t", "T", "true", "True", "TRUE"}, {"0", "f", "F", "false", "False", "FALSE"}


class BadQuery(SubductError):
    def __init__(self, name: str, value: str, wanted: str) -> None:
        super().__init__(f"invalid {name} {quoted(value)}: give {wanted}")


class Query:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = options

    def text(self, name: str) -> str:
        return self._options.get(name, "")

    def flag(self, name: str) -> bool:
        if (value := self.text(name)) and value not in TRUE | FALSE:
            raise BadQuery(name, value, "1, true, 0 or false")
        return value in TRUE

    def number(self, name: str, *, signed: bool = True) -> int:
        value = self.text(name) or "0"
        shape, bound = (r"[+-]?[0-9]{1,20}", 1 << 63) if signed else (r"[0-9]{1,20}", 1 << 64)
        if not re.fullmatch(shape, value) or not -bound <= int(value) < bound:
            raise BadQuery(name, value, "a whole number" + ("" if signed else " with no sign"))
        return int(value)

    def subject(self, name: str, *, wildcards: bool) -> list[bytes]:
        """The subject's tokens, or none if the option is not given."""
        if not (value := self.text(name)):
            return []
        tokens = value.encode(errors="replace").split(b".")
        is_wild = b"*" in tokens or b">" in tokens
        if b"" in tokens or b">" in tokens[:-1] or re.search(r"[ \t\r\n\f]", value):
            raise BadQuery(name, value, "a valid subject")
        if is_wild and not wildcards:
            raise BadQuery(name, value, "a subject that is published to, with no wildcard")
        return tokens

    def window(self) -> tuple[int, int]:
        """The offset and the limit."""
        offset, limit = self.number("offset"), self.number("limit")
        return max(offset, 0), limit if limit > 0 else PAGE_SIZE

"""An input that is too large for one message travels in numbered pieces (docs/guides/client.md)."""

import re
import secrets
from collections.abc import AsyncIterator, Mapping

from subduct.client import Message
from subduct.client.headers import encode_headers
from subduct.errors import SubductError

HEADER = "Subduct-Piece"

_PIECE = re.compile(r"(\S+) ([0-9]{1,19}) (more|last)")


async def cut(
    chunks: AsyncIterator[bytes], headers: Mapping[str, str], max_payload: int
) -> AsyncIterator[tuple[bytes, Mapping[str, str]]]:
    """Yields payloads and their headers. An input that fits is one ordinary message."""
    name, number, held = secrets.token_hex(6), 0, bytearray()

    def mark(number: int, end: str) -> dict[str, str]:
        return {**headers, HEADER: f"{name} {number} {end}"}

    whole = max_payload - (len(encode_headers(headers)) if headers else 0)
    # If the headers leave no room, publishing the first piece says so.
    size = max(1, max_payload - len(encode_headers(mark(1 << 63, "more"))))
    async for chunk in chunks:
        held += chunk
        while len(held) > (size if number else max(whole, 0)):
            number += 1
            yield bytes(held[:size]), mark(number, "more")
            del held[:size]
    yield bytes(held), mark(number + 1, "last") if number else headers


class Joiner:
    """Makes sure that what is written is whole inputs, each in order."""

    def __init__(self) -> None:
        self._name: str | None = None
        self._number = 0

    @property
    def unfinished(self) -> bool:
        return self._name is not None

    def completes(self, message: Message) -> bool:
        """Whether the message ends an input. Raises if it would corrupt one."""
        found = _PIECE.fullmatch(message.headers.get(HEADER, ""))
        name, number, end = (found[1], int(found[2]), found[3]) if found else (None, 1, "last")
        if self._name not in (None, name):
            raise SubductError(
                f"another message came after piece {self._number} of an unfinished input; "
                "give each transfer its own subject"
            )
        if number != self._number + 1:
            raise SubductError(
                f"piece {self._number + 1} of the input is missing; "
                "subscribe first, outside a queue group, and send it again"
            )
        self._name, self._number = (name, number) if end == "more" else (None, 0)
        return end == "last"

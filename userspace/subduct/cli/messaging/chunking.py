"""Sends an input that is too large for one message in numbered chunks (docs/guides/client.md)."""

import re
import secrets
from collections.abc import AsyncIterator, Mapping

from subduct.client import Message
from subduct.client.protocol.headers import encode_headers
from subduct.errors import SubductError

HEADER_NAME = "Subduct-Piece"

_HEADER_VALUE = re.compile(r"(\S+) ([0-9]{1,19}) (more|last)")


async def split(
    blocks: AsyncIterator[bytes], headers: Mapping[str, str], max_payload: int
) -> AsyncIterator[tuple[bytes, Mapping[str, str]]]:
    """Yields payloads and their headers. An input that fits is one ordinary message."""
    name, number, buffer = secrets.token_hex(6), 0, bytearray()

    def chunk_headers(number: int, end: str) -> dict[str, str]:
        return {**headers, HEADER_NAME: f"{name} {number} {end}"}

    whole = max_payload - (len(encode_headers(headers)) if headers else 0)
    # If the headers leave no room, publishing the first chunk says so.
    size = max(1, max_payload - len(encode_headers(chunk_headers(1 << 63, "more"))))
    async for block in blocks:
        buffer += block
        while len(buffer) > (size if number else max(whole, 0)):
            number += 1
            yield bytes(buffer[:size]), chunk_headers(number, "more")
            del buffer[:size]
    yield bytes(buffer), chunk_headers(number + 1, "last") if number else headers


class ChunkTracker:
    """Checks that the chunks of each input arrive complete, in order and not interleaved."""

    def __init__(self) -> None:
        self._name: str | None = None
        self._number = 0

    @property
    def unfinished(self) -> bool:
        return self._name is not None

    def completes(self, message: Message) -> bool:
        """Whether the message ends an input. Raises if it would corrupt one."""
        found = _HEADER_VALUE.fullmatch(message.headers.get(HEADER_NAME, ""))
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

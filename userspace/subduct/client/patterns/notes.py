"""The header that every message of a tunnel carries, with no I/O (docs/guides/patterns.md)."""

import re
from typing import NamedTuple

from subduct.client import Message

HEADER = "Subduct-Tunnel"
# How far a sender may run ahead of its peer's reading.
WINDOW = 1 << 20
# What a message costs beyond its payload, so that the window bounds small ones too.
OVERHEAD = 256

_NOTE = re.compile(r"([a-z]+) ([0-9]{1,19}) ([0-9]{1,19}) ([0-9]{1,19})")


class Note(NamedTuple):
    kind: str
    sent: int = 0
    """The cost of all the sender's data so far, with this message's."""
    received: int = 0
    """The cost of all the data that has reached the sender."""
    limit: int = WINDOW
    """The receiver may send while its ``sent`` is below this."""

    @classmethod
    def of(cls, message: Message, kind: str | None = None) -> "Note | None":
        """None if the message has no note or, given ``kind``, one of another kind."""
        found = _NOTE.fullmatch(message.headers.get(HEADER, ""))
        if not found or kind not in (None, found[1]):
            return None
        return cls(found[1], int(found[2]), int(found[3]), int(found[4]))

    @property
    def headers(self) -> dict[str, str]:
        return {HEADER: " ".join(map(str, self))}


def cost(payload: bytes) -> int:
    return len(payload) + OVERHEAD

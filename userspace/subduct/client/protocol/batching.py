"""Decides which messages are held back, so that they can share a frame or a write."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from subduct import frame

# A longer pause ends a burst: the publisher has other work, and may block after this message too.
BURST_GAP_S = 0.0002
# A burst that fills its frame slowly sends what it has when the oldest message is this old.
MAX_HOLD_S = 0.001


class Envelope(NamedTuple):
    """A message without its payload. Only messages with equal envelopes share a frame."""

    subject: bytes
    reply: bytes = b""
    header_block: bytes = b""
    is_response: bool = False
    """Whether the subject is another message's reply subject, and so most likely used once."""


class Batch:
    """The messages that ``publish`` has accepted and not yet sent: at most a frame's worth."""

    def __init__(self) -> None:
        self.envelope = Envelope(b"")
        self.payloads: list[bytes] = []
        self._bytes = 0
        self._opened_at = 0.0

    def has_room_for(self, envelope: Envelope, payloads: Sequence[bytes], room: int) -> bool:
        return not self.payloads or (
            envelope == self.envelope
            and len(self.payloads) + len(payloads) <= frame.MAX_PAYLOADS
            and self._bytes + framed_bytes(payloads) <= room
        )

    def add(self, envelope: Envelope, payloads: Sequence[bytes], now: float) -> None:
        if not self.payloads:
            self.envelope, self._bytes, self._opened_at = envelope, 0, now
        # Copies mutable buffers, which the application may reuse before the batch is sent.
        self.payloads += map(bytes, payloads)
        self._bytes += framed_bytes(payloads)

    def is_due(self, room: int, now: float) -> bool:
        return (
            self._bytes >= room
            or len(self.payloads) == frame.MAX_PAYLOADS
            or now - self._opened_at >= MAX_HOLD_S
        )


def framed_bytes(payloads: Sequence[bytes]) -> int:
    return sum(map(len, payloads)) + frame.LENGTH_BYTES * len(payloads)


def batches(payloads: Iterable[bytes], room: int) -> Iterator[list[bytes]]:
    """Splits payloads, in order, into batches that fit ``room``. An oversized one comes alone."""
    batch: list[bytes] = []
    left = room
    for payload in payloads:
        needed = frame.LENGTH_BYTES + len(payload)
        if batch and (needed > left or len(batch) == frame.MAX_PAYLOADS):
            yield batch
            batch, left = [], room
        batch.append(payload)
        left -= needed
    if batch:
        yield batch

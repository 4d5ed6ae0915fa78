"""The datagram frame, for Python (docs/reference/frame.md). Tests hold it to ``bpf/frame.h``."""

import enum
import secrets
import struct
from collections.abc import Sequence
from typing import NamedTuple

MAGIC = b"SD"
VERSION = 1
HEADER = struct.Struct("<2sBBBBBBQI12s")
LENGTH = struct.Struct("<H")
HEADER_BYTES = HEADER.size
LENGTH_BYTES = LENGTH.size
MAX_BYTES = 8192
MAX_PAYLOADS = 255
MAX_SUBJECT = 255
SECRET_BYTES = 12


def new_secret() -> bytes:
    """80 random bits, and a word that makes the checksum of the whole come to zero.

    The kernel replaces the secret with a ballast of the same checksum. This way the ballast tells
    a receiver nothing about it, and any secret can take another's place in a packet.
    """
    random = secrets.token_bytes(SECRET_BYTES - 2)
    return random + (-int.from_bytes(random, "little") % 0xFFFF).to_bytes(2, "little")


class Kind(enum.IntEnum):
    PUB = 1
    MSG = 2
    HELLO = 3
    CHALLENGE = 4
    PROOF = 5
    READY = 6
    PING = 7
    PONG = 8


class Frame(NamedTuple):
    kind: Kind
    sequence: int = 0
    publisher: int = 0
    key: bytes = bytes(SECRET_BYTES)
    """The session's secret on the way to the broker; ballast, share and sid on the way back."""
    subject: bytes = b""
    reply: bytes = b""
    payloads: Sequence[bytes] = ()

    @property
    def sid(self) -> int:
        return int.from_bytes(self.key[4:], "little")

    @property
    def share(self) -> Sequence[bytes]:
        """The payloads of a MSG frame that are this receiver's."""
        step, start = self.key[2:4]
        return self.payloads[start::step] if step else self.payloads

    def encode(self) -> bytes:
        sizes = len(self.payloads), len(self.subject), len(self.reply)
        header = HEADER.pack(
            MAGIC, VERSION, self.kind, *sizes, 0, self.sequence, self.publisher, self.key
        )
        body = [LENGTH.pack(len(payload)) + payload for payload in self.payloads]
        return b"".join([header, self.subject, self.reply, *body])

    @classmethod
    def decode(cls, data: bytes) -> "Frame":
        """Raises ValueError unless ``data`` is exactly one frame of this version."""
        if len(data) < HEADER.size:
            raise ValueError(f"{len(data)} bytes are too few for a frame")
        magic, version, kind, count, subject_len, reply_len, flags, sequence, publisher, key = (
            HEADER.unpack_from(data)
        )
        if (magic, version, flags) != (MAGIC, VERSION, 0):
            raise ValueError(f"not a frame of version {VERSION}")
        reply_at = HEADER.size + subject_len
        at = reply_at + reply_len
        subject, reply = data[HEADER.size : reply_at], data[reply_at:at]
        payloads = []
        for _ in range(count):
            start = at + LENGTH.size
            at = start + int.from_bytes(data[at:start], "little")
            payloads.append(data[start:at])
        if at != len(data):
            raise ValueError(f"the frame's lengths add up to {at} bytes, not {len(data)}")
        return cls(Kind(kind), sequence, publisher, key, subject, reply, payloads)

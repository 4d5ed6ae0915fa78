"""The datagram frame (docs/reference/frame.md) as a Python value. The codec is the core's."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from subduct.core.protocol import frame as codec

VERSION = codec.VERSION
HEADER_BYTES = codec.HEADER_BYTES
LENGTH_BYTES = codec.LENGTH_BYTES
SECRET_BYTES = codec.SECRET_BYTES
MAX_BYTES = codec.MAX_BYTES
MAX_PAYLOADS = codec.MAX_PAYLOADS
MAX_SUBJECT = codec.MAX_SUBJECT
TRAILER_BYTES = codec.TRAILER_BYTES
FEATURES = codec.FEATURES
"""What a session can announce, with the flag of each."""
new_secret = codec.new_secret
key_for_sid = codec.key_for_sid


class Kind(enum.IntEnum):
    PUB = codec.PUB
    MSG = codec.MSG
    HELLO = codec.HELLO
    CHALLENGE = codec.CHALLENGE
    PROOF = codec.PROOF
    READY = codec.READY
    PING = codec.PING
    PONG = codec.PONG
    ACK = codec.ACK
    ACKED = codec.ACKED
    LAST_REPAIR = codec.LAST_REPAIR
    RECEIPT = codec.RECEIPT


class Frame(NamedTuple):
    kind: Kind
    sequence: int = 0
    publisher: int = 0
    key: bytes = bytes(SECRET_BYTES)
    """The session's secret on the way to the broker. On the way back it holds the sid."""
    subject: bytes = b""
    reply: bytes = b""
    payloads: Sequence[bytes] = ()
    flags: int = 0
    trailer: bytes = b""

    @property
    def sid(self) -> int:
        return codec.read_key(self.key)[0]

    @property
    def share(self) -> Sequence[bytes]:
        """The payloads of a MSG frame that are this receiver's."""
        _, start, step, _ = codec.read_key(self.key)
        return self.payloads[start::step] if step else self.payloads

    @property
    def checksum_adjustment(self) -> int:
        """Only the kernel sets it."""
        return codec.read_key(self.key)[3]

    def encode(self) -> bytes:
        return codec.encode(*self)

    @classmethod
    def decode(cls, data: bytes) -> "Frame":
        """Raises ValueError unless ``data`` is exactly one frame of this version."""
        fields = codec.decode(data)
        return cls(Kind(fields[0]), *fields[1:])

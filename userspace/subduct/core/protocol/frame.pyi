from collections.abc import Sequence

VERSION: int
HEADER_BYTES: int
LENGTH_BYTES: int
SECRET_BYTES: int
MAX_BYTES: int
MAX_PAYLOADS: int
MAX_SUBJECT: int
PUB: int
MSG: int
HELLO: int
CHALLENGE: int
PROOF: int
READY: int
PING: int
PONG: int
ACK: int
ACKED: int
LAST_REPAIR: int
RECEIPT: int
TRAILER_BYTES: int
FEATURES: dict[str, int]

def new_secret() -> bytes:
    """80 random bits, and a word that makes the checksum of the whole come to zero.

    The kernel overwrites a secret with an adjustment that keeps the packet's checksum right. As all
    secrets have the same checksum, the adjustment tells a receiver nothing about the secret.
    """

def read_key(key: bytes) -> tuple[int, int, int, int]:
    """A MSG frame's sid, the start and step of its share, and its checksum adjustment."""

def key_for_sid(sid: int) -> bytes:
    """The key of a MSG frame as userspace sends it."""

def encode(
    kind: int,
    sequence: int,
    publisher: int,
    key: bytes,
    subject: bytes,
    reply: bytes,
    payloads: Sequence[bytes],
    flags: int,
    trailer: bytes,
) -> bytes: ...
def decode(data: bytes) -> tuple[int, int, int, bytes, bytes, bytes, list[bytes], int, bytes]: ...

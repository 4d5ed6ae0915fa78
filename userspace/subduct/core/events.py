"""What the core tells the control plane. The events keep their order."""

import enum
from typing import NamedTuple


class Reason(enum.IntEnum):
    """Why a connection ended."""

    CLIENT_CLOSED = 0
    PROTOCOL_VIOLATION = 1
    LINE_TOO_LONG = 2
    PAYLOAD_TOO_LARGE = 3
    SLOW_CONSUMER = 4
    PEER_ERROR = 5
    CONTROL_PLANE = 6
    WRITE_DEADLINE = 7
    NOT_LOGGED_IN = 8
    STALE = 9
    TOTAL_PENDING = 10
    BAD_RECORD = 11


class ConnectOrInfo(NamedTuple):
    """A client's CONNECT, or a route's INFO. The core reads no more until it is told to."""

    client: int
    json: bytes


class PeerError(NamedTuple):
    """The other end sent -ERR, which closes the connection."""

    client: int
    text: bytes


class Violation(NamedTuple):
    """An operation was refused with this -ERR, and the connection goes on."""

    client: int
    text: bytes


class Traced(NamedTuple):
    client: int
    inbound: bool
    operation: bytes


class Snapshot(NamedTuple):
    serial: int
    stats: bytes
    """For ``snapshot.read_connections``."""
    parts: int
    """A client with many subscriptions has them listed in so many snapshots, each asked for."""


class ConnectionStats(NamedTuple):
    """What the kernel forwarded is included. The bytes are those of payloads and headers."""

    client: int
    subscriptions: int
    messages_in: int
    bytes_in: int
    messages_out: int
    bytes_out: int
    pending_bytes: int
    active_at: float
    """When userspace last had a message or a subscription for it, by ``time.monotonic``."""
    listing: bytes
    """For ``snapshot.read_subscriptions``."""


class SubscriptionStats(NamedTuple):
    subject: bytes
    queue: bytes
    sid: bytes
    delivered: int
    limit: int


class Pong(NamedTuple):
    client: int


class Closed(NamedTuple):
    client: int
    reason: Reason
    lingering: bool
    """Output is still being sent. The socket stays open until that ends or is aborted."""
    stats: bytes
    """For ``snapshot.read_connections``. They list only its busiest subscriptions."""


class Handshake(NamedTuple):
    """A HELLO or PROOF frame that bore the session's secret."""

    client: int
    kind: int
    cookie: int
    source: bytes
    """A ``struct sockaddr``."""
    counter_slot: int


class FenceRaised(NamedTuple):
    """The sessions' fence is up in this zone until the events before this one have been applied."""

    zone: int
    changed: int


ConnectionEvent = ConnectOrInfo | PeerError | Violation | Traced | Pong | Closed | Handshake
ClientEvent = ConnectionEvent | Snapshot | FenceRaised

import enum
from collections.abc import Callable, Mapping

from subduct.client.connection.sockets import StreamSocket, UdpSocket
from subduct.client.connection.waiting import Poller
from subduct.client.protocol.dispatch import DispatchTable

BURST_GAP_S: float
MAX_HOLD_S: float
MAX_TURN_S: float

class Status(enum.IntFlag):
    """The first two say that a message was taken. The rest say what it has to wait for."""

    SENT = 0
    TURN_IS_OVER = 1
    CLOSED = 2
    STREAM_FULL = 4
    WINDOW_FULL = 8
    INTEREST_UNCONFIRMED = 16
    STREAM_UNCONFIRMED = 32
    FRAMES_UNCONFIRMED = 64

class Outbox:
    leg: UdpSocket | None
    is_open: bool
    interest_ping: int
    """Its PONG will confirm the latest SUB or UNSUB."""
    accepted: int
    """The index that the last ``publish_many`` reached."""

    def __init__(
        self,
        stream: StreamSocket,
        leg: UdpSocket | None,
        table: DispatchTable,
        poller: Poller,
        on_send_error: Callable[[], None],
    ) -> None: ...
    def update_limits(self) -> None: ...
    def publish(
        self,
        subject: str,
        payload: bytes,
        reply: str | None,
        headers: Mapping[str, str] | None,
        is_response: bool = False,
        waived: int = 0,
    ) -> int:
        """Returns a ``Status``. ``waived`` has those for which this caller has waited already."""

    def publish_many(self, subject: str, payloads: list[bytes], start: int, waived: int = 0) -> int:
        """Leaves the last frame open, until a ``flush``."""

    def flush(self) -> None: ...

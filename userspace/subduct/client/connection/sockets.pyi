from collections.abc import Callable
from socket import socket as Socket

from subduct.client.connection.waiting import Poller
from subduct.client.datagram.endpoint import Endpoint
from subduct.client.datagram.session import Session
from subduct.client.protocol.dispatch import DispatchTable
from subduct.client.protocol.parser import Parser

BEHIND_BYTES: int

class UdpSocket(Endpoint):
    """A subclass also gives ``check_for_overflow()``."""

    max_frame: int
    send_error: str
    frames_sent: int
    pings: int
    echoed: int
    confirming_ping: int
    """The PING whose echo will show that the broker has read all the frames so far."""
    cleared_ping: int
    """Messages on the stream no longer wait for the echoes up to this one."""

    def __init__(
        self,
        session: Session,
        table: DispatchTable,
        ping: Callable[[], int],
        socket: Socket,
        max_frame: int,
        poller: Poller,
    ) -> None: ...
    def send_bytes(self, datagram: bytes) -> bool:
        """Returns False if this host refuses to, and ``send_error`` then says why."""

    def receive(self) -> None:
        """Handles the frames that are waiting in the socket."""

    def close_socket(self) -> None: ...

class StreamSocket:
    """A subclass gives ``on_operation``, ``on_room``, ``on_pause``, ``on_protocol_error`` and
    ``on_lost``."""

    socket: Socket
    parser: Parser
    leg: UdpSocket | None
    divert: Callable[[bytes], None] | None
    """Takes the input in the parser's place."""
    is_closing: bool
    """True from a failed write until the loss is reported."""
    activity: int
    """Grows whenever the server sends anything, or takes data that had to wait for it."""
    pings: int
    pongs: int
    confirming_ping: int
    cleared_ping: int
    """Frames no longer wait for the PONGs up to this one."""
    catching_up_ping: int

    def __init__(self, poller: Poller) -> None: ...
    @property
    def full(self) -> bool: ...
    @property
    def unsent_bytes(self) -> int: ...
    def attach(self, socket: Socket) -> None:
        """Starts to read, with a new parser: plaintext must not seem to have come by TLS."""

    def detach(self) -> None: ...
    def send(self, data: bytes) -> None: ...
    def receive(self) -> bool | None: ...
    def waits_for_reader(self) -> bool:
        """Whether a subscription is nearly full, and is read fast enough to be waited for."""

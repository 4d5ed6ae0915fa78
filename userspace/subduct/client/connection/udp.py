"""The datagram leg: the UDP socket, with its handshake and its PINGs (docs/reference/frame.md)."""

import socket
import time
from collections.abc import Callable
from typing import Any

from subduct.client.connection.sockets import UdpSocket
from subduct.client.connection.stream import Stream
from subduct.client.connection.waiting import Condition, Poller, try_for
from subduct.client.datagram.session import Session
from subduct.client.errors import DatagramError
from subduct.client.protocol.dispatch import DispatchTable
from subduct.errors import SubductError
from subduct.frame import Frame, Kind
from subduct.udp import dropped_datagrams

RECEIVE_BUFFER_BYTES = 16 << 20
# A socket charges up to twice a datagram's length, and this much more.
DATAGRAM_OVERHEAD_BYTES = 1280
MIN_FRAME_BYTES = 128
MIN_RETRY_S = 0.05
MAX_RETRY_S = 0.5
# Publishers leave out a receiver that lags for up to 16 s, and only then repair what it dropped.
MAX_REPAIR_DELAY_S = 20.0

# Linux's numbers, which the socket module lacks.
_SO_RCVBUFFORCE = 33
_IP_MTU = 14
_IPV6_MTU = 24


class DatagramLeg(UdpSocket):
    def __init__(
        self, session: Session, stream: Stream, table: DispatchTable, poller: Poller
    ) -> None:
        """Raises OSError if the socket cannot be made."""
        self._socket = sock = _open_socket(stream.socket, session.port)
        self.session = session
        self.on_overflow: Callable[[], None] | None = None
        self._condition = Condition()
        self._cookie: int | None = None
        self._ready = False
        self._drops, self._repaired_at_s = 0, 0.0
        max_frame = max(MIN_FRAME_BYTES, min(session.max_frame, _path_limit(sock)))
        try:
            super().__init__(session, table, stream.ping, sock, max_frame, poller)
        except OSError:
            sock.close()
            raise
        # Linux still charges for a quarter of the buffer after it is read, and repairs need room.
        usable_bytes = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2
        frame_bytes = 2 * session.max_frame + DATAGRAM_OVERHEAD_BYTES
        self.reassembler.capacity_frames = usable_bytes // frame_bytes

    async def prove_address(self) -> None:
        """Runs the handshake, retrying until cancelled. A later call resumes it."""
        await self._send_until(Kind.HELLO, lambda: 0, lambda: self._cookie is not None)
        # A repeated HELLO may get a new cookie, so each PROOF takes the latest.
        await self._send_until(Kind.PROOF, lambda: self._cookie or 0, lambda: self._ready)

    @property
    def confirmed(self) -> bool:
        """Whether all that was published is known to have arrived: at the broker or, if the
        session is reliable, at each receiver who keeps up."""
        if self.is_reliable:
            return not self.history.in_flight
        return self.echoed >= self.confirming_ping

    async def confirm(self) -> None:
        """Waits for the echo of a new PING, which arrives after all earlier frames to us."""
        end = self.history.next_number
        await self.echo(self.new_ping())
        await self.wait_for_acks(end)

    async def wait_for_acks(self, end: int) -> None:
        if not self.history.has_passed(end):
            self.history.request_acks(time.monotonic_ns())
            await self._condition.wait_for(lambda: self.history.has_passed(end))

    async def wait_for_room(self) -> None:
        await self._condition.wait_for(lambda: self.has_room)

    async def hand_over(self) -> None:
        """Leaves with the broker what is kept for the receivers who lag."""
        while len(self.history):
            self.history.hand_over(time.monotonic_ns())
            await self.wait_for_acks(self.history.next_number)

    def new_ping(self) -> int:
        self.pings += 1
        return self.pings

    async def echo(self, ping: int) -> None:
        await self._send_until(Kind.PING, lambda: ping, lambda: self.echoed >= ping)

    def close(self, error: SubductError) -> None:
        if self._condition.failure:
            return
        self._condition.fail(error)
        self.receive()
        self.reassembler.release_all(time.monotonic_ns())
        self.reassembler.send_acks()
        self.close_socket()

    @property
    def refusal(self) -> str:
        return f"cannot send a datagram: {self.send_error}; check this host's routes and firewall"

    async def _send_until(
        self, kind: Kind, sequence: Callable[[], int], answered: Callable[[], bool]
    ) -> None:
        timeout_s, session = MIN_RETRY_S, self.session
        while not answered():
            self._condition.check()
            request = Frame(kind, sequence(), session.publisher, session.secret)
            if not self.send_bytes(request.encode()):
                raise DatagramError(self.refusal)
            async with try_for(timeout_s):
                await self._condition.wait_for(answered)
            timeout_s = min(2 * timeout_s, MAX_RETRY_S)

    def check_for_overflow(self) -> None:
        """Asks the kernel: sequence numbers miss the end of a burst, and queue members' losses."""
        earlier, self._drops = self._drops, dropped_datagrams(self._socket)
        if self._drops == earlier:
            return
        if self.repairs_all:
            self._repaired_at_s = time.monotonic() + MAX_REPAIR_DELAY_S
        elif self.on_overflow:
            self.on_overflow()

    @property
    def behind(self) -> bool:
        """Whether the socket has dropped frames whose repairs may be yet to come."""
        return time.monotonic() < self._repaired_at_s

    def on_progress(self) -> None:
        self._condition.notify()

    def on_control_frame(self, kind: int, sequence: int) -> None:
        if kind == Kind.CHALLENGE:
            self._cookie = sequence
        elif kind == Kind.READY:
            self._ready = True
        elif kind == Kind.PONG and self.echoed < sequence <= self.pings:
            self.echoed = sequence
        self._condition.notify()


def _open_socket(stream: socket.socket, port: int) -> socket.socket:
    sock = socket.socket(stream.family, socket.SOCK_DGRAM)
    try:
        sock.setblocking(False)
        try:
            sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, RECEIVE_BUFFER_BYTES)
        except PermissionError:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        # The broker accepts frames only from the stream's source address. A connected socket
        # receives from nobody but the broker.
        sock.bind(_with_port(stream.getsockname(), 0))
        sock.connect(_with_port(stream.getpeername(), port))
    except OSError:
        sock.close()
        raise
    return sock


def _with_port(address: tuple[Any, ...], port: int) -> tuple[Any, ...]:
    return address[0], port, *address[2:]


def _path_limit(sock: socket.socket) -> int:
    """The longest datagram that this host would not fragment."""
    if sock.family == socket.AF_INET6:
        return sock.getsockopt(socket.IPPROTO_IPV6, _IPV6_MTU) - 40 - 8
    return sock.getsockopt(socket.IPPROTO_IP, _IP_MTU) - 20 - 8

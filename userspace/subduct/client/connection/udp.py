"""The datagram leg: the UDP socket, with its handshake and its PINGs (docs/reference/frame.md)."""

import asyncio
import errno
import socket
from collections.abc import Callable, Sequence
from typing import Any

from subduct import frame
from subduct.client.connection.waiting import Condition, try_for
from subduct.client.datagram import framing
from subduct.client.datagram.framing import Framer, Session
from subduct.client.errors import DatagramError
from subduct.client.protocol.operations import Delivery
from subduct.errors import SubductError
from subduct.frame import Frame, Kind
from subduct.udp import dropped_datagrams

RECEIVE_BUFFER_BYTES = 16 << 20
FRAMES_PER_WAKE_UP = 512
# More than the receive buffer can hold, but still a limit, so that a flood cannot block the loop.
FRAMES_PER_DRAIN = 65_536
# A full buffer of Linux's default size holds over 20 frames, so a shorter read means no overflow.
FRAMES_BEFORE_OVERFLOW = 8
MIN_RETRY_S = 0.05
MAX_RETRY_S = 0.5

# Linux's numbers, which the socket module lacks.
_SO_RCVBUFFORCE = 33
_IP_MTU = 14
_IPV6_MTU = 24


class DatagramLeg:
    def __init__(self, session: Session, stream: asyncio.BaseTransport) -> None:
        """Raises OSError if the socket cannot be made."""
        self._socket = _open_socket(stream, session.port)
        self.framer = Framer(session, _path_limit(self._socket))
        self.can_offload = session.can_offload
        self.frames_received = self.frames_sent = self._drops = 0
        self.on_delivery: Callable[[Delivery], None] | None = None
        self.on_overflow: Callable[[], None] | None = None
        self._condition = Condition()
        self._cookie: int | None = None
        self._ready = self._blocked = False
        self._pings = self._echoed = self._confirming_ping = 0
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self.receive, FRAMES_PER_WAKE_UP)

    async def prove_address(self) -> None:
        """Runs the handshake, retrying until cancelled. A later call resumes it."""
        await self._send_until(
            lambda: self.framer.encode_control(Kind.HELLO), lambda: self._cookie is not None
        )
        # A repeated HELLO may get a new cookie, so each PROOF takes the latest.
        await self._send_until(
            lambda: self.framer.encode_control(Kind.PROOF, self._cookie or 0), lambda: self._ready
        )

    async def publish(
        self, subject: bytes, reply: bytes, payloads: Sequence[bytes], is_response: bool
    ) -> None:
        datagram = self.framer.encode_pub(subject, reply, payloads, is_response)
        try:
            await self._send(datagram)
        except asyncio.CancelledError:
            self.framer.rewind_sequence(subject, len(payloads))
            raise
        self.frames_sent += 1
        self._confirming_ping = self._pings + 1

    @property
    def confirmed(self) -> bool:
        """Whether an echo has followed the last frame that was published."""
        return self._echoed >= self._confirming_ping

    async def confirm(self) -> None:
        """Waits for the echo of a new PING, which arrives after all earlier frames to us."""
        await self.echo(self.new_ping())

    def new_ping(self) -> int:
        self._pings += 1
        return self._pings

    async def echo(self, ping: int) -> None:
        await self._send_until(
            lambda: self.framer.encode_control(Kind.PING, ping), lambda: self._echoed >= ping
        )

    def close(self, error: SubductError) -> None:
        if self._condition.failure:
            return
        self.receive()
        self._condition.fail(error)
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()

    async def _send_until(self, encode: Callable[[], bytes], answered: Callable[[], bool]) -> None:
        timeout_s = MIN_RETRY_S
        while not answered():
            await self._send(encode())
            async with try_for(timeout_s):
                await self._condition.wait_for(answered)
            timeout_s = min(2 * timeout_s, MAX_RETRY_S)

    async def _send(self, datagram: bytes) -> None:
        retried = False
        while True:
            self._condition.check()
            try:
                self._socket.send(datagram)
                return
            except BlockingIOError:
                self._blocked = True
                self._loop.add_writer(self._socket, self._unblock)
                await self._condition.wait_for(lambda: not self._blocked)
            except OSError as error:
                # The first failure may be an ICMP report about an earlier datagram.
                if retried and error.errno in (errno.ECONNREFUSED, errno.ENOBUFS):
                    return  # Lost on the way, as any datagram may be.
                if retried:
                    raise DatagramError(
                        f"cannot send a datagram: {error.strerror}; "
                        "check this host's routes and firewall"
                    ) from None
                retried = True

    def _unblock(self) -> None:
        self._loop.remove_writer(self._socket)
        self._blocked = False
        self._condition.notify()

    def receive(self, limit: int = FRAMES_PER_DRAIN) -> None:
        """Handles the frames that are waiting in the socket."""
        count = 0
        for count in range(0 if self._condition.failure else limit):  # noqa: B007
            try:
                # The extra byte reveals an oversized datagram, which recv would silently truncate.
                datagram = self._socket.recv(frame.MAX_BYTES + 1)
            except BlockingIOError:
                break
            except OSError:
                continue  # An ICMP report. Only the stream can tell that the broker is gone.
            parsed = framing.parse(datagram) if len(datagram) <= frame.MAX_BYTES else None
            if isinstance(parsed, Frame):
                self._on_control_frame(parsed)
            elif parsed and self.on_delivery:
                self.frames_received += 1
                self.on_delivery(parsed)
        if count >= FRAMES_BEFORE_OVERFLOW and not self._condition.failure:
            self._check_for_overflow()

    def _check_for_overflow(self) -> None:
        """Asks the kernel: sequence numbers miss the end of a burst, and queue members' losses."""
        earlier, self._drops = self._drops, dropped_datagrams(self._socket)
        if self._drops != earlier and self.on_overflow:
            self.on_overflow()

    def _on_control_frame(self, control: Frame) -> None:
        if control.kind == Kind.CHALLENGE:
            self._cookie = control.sequence
        elif control.kind == Kind.READY:
            self._ready = True
        elif control.kind == Kind.PONG and self._echoed < control.sequence <= self._pings:
            self._echoed = control.sequence
        self._condition.notify()


def _open_socket(stream: asyncio.BaseTransport, port: int) -> socket.socket:
    sock = socket.socket(stream.get_extra_info("socket").family, socket.SOCK_DGRAM)
    try:
        sock.setblocking(False)
        try:
            sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, RECEIVE_BUFFER_BYTES)
        except PermissionError:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        # The broker accepts frames only from the stream's source address. A connected socket
        # receives from nobody but the broker.
        sock.bind(_with_port(stream.get_extra_info("sockname"), 0))
        sock.connect(_with_port(stream.get_extra_info("peername"), port))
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

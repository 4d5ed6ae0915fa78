"""The UDP socket of the datagram leg (docs/reference/frame.md)."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Callable, Sequence
from typing import Any

from subduct import frame
from subduct.client import framing
from subduct.client.errors import DatagramError
from subduct.client.framing import Framer, Session
from subduct.client.protocol import Delivery
from subduct.client.waiting import Watch
from subduct.errors import SubductError
from subduct.frame import Frame, Kind
from subduct.udp import dropped_datagrams

RECEIVE_BUFFER_BYTES = 16 << 20
FRAMES_PER_WAKE_UP = 512
# More than the receive buffer can hold, yet an end to reading during a flood.
FRAMES_PER_DRAIN = 65_536
# A full buffer of Linux's default size holds over 20 frames, so short reads need not ask for drops.
FRAMES_BEFORE_OVERFLOW = 8
FIRST_RETRY_S = 0.05
LAST_RETRY_S = 0.5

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
        self._watch = Watch()
        self._cookie: int | None = None
        self._ready = self._blocked = False
        self._pings = self._echoed = self._confirming_ping = 0
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self.receive, FRAMES_PER_WAKE_UP)

    async def prove_address(self) -> None:
        """Tries until it is cancelled. Another call goes on from there."""
        await self._ask(lambda: self.framer.control(Kind.HELLO), lambda: self._cookie is not None)
        # A repeated HELLO may draw a new cookie, so each PROOF takes the latest.
        await self._ask(
            lambda: self.framer.control(Kind.PROOF, self._cookie or 0), lambda: self._ready
        )

    async def publish(
        self, subject: bytes, reply: bytes, payloads: Sequence[bytes], is_answer: bool
    ) -> None:
        datagram = self.framer.publication(subject, reply, payloads, is_answer)
        try:
            await self._send(datagram)
        except asyncio.CancelledError:
            self.framer.retract(subject, len(payloads))
            raise
        self.frames_sent += 1
        self._confirming_ping = self._pings + 1

    @property
    def confirmed(self) -> bool:
        """Whether an echo has followed the last frame that was published."""
        return self._echoed >= self._confirming_ping

    async def confirm(self) -> None:
        """Tries until it is cancelled. The echo queues behind the frames sent to us before it."""
        await self.echo(self.new_ping())

    def new_ping(self) -> int:
        self._pings += 1
        return self._pings

    async def echo(self, ping: int) -> None:
        await self._ask(lambda: self.framer.control(Kind.PING, ping), lambda: self._echoed >= ping)

    def close(self, error: SubductError) -> None:
        if self._watch.failure:
            return
        self.receive()
        self._watch.fail(error)
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()

    async def _ask(self, question: Callable[[], bytes], answered: Callable[[], bool]) -> None:
        patience_s = FIRST_RETRY_S
        while not answered():
            await self._send(question())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience_s):
                    await self._watch.until(answered)
            patience_s = min(2 * patience_s, LAST_RETRY_S)

    async def _send(self, datagram: bytes) -> None:
        retried = False
        while True:
            self._watch.check()
            try:
                self._socket.send(datagram)
                return
            except BlockingIOError:
                self._blocked = True
                self._loop.add_writer(self._socket, self._unblock)
                await self._watch.until(lambda: not self._blocked)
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
        self._watch.notify()

    def receive(self, limit: int = FRAMES_PER_DRAIN) -> None:
        """Handles the frames that are waiting in the socket."""
        count = 0
        for count in range(0 if self._watch.failure else limit):  # noqa: B007
            try:
                # One byte more shows a datagram that is too long, which would else be cut to fit.
                datagram = self._socket.recv(frame.MAX_BYTES + 1)
            except BlockingIOError:
                break
            except OSError:
                continue  # An ICMP report. Only the stream can tell that the broker is gone.
            parsed = framing.parse(datagram) if len(datagram) <= frame.MAX_BYTES else None
            if isinstance(parsed, Frame):
                self._note_answer(parsed)
            elif parsed and self.on_delivery:
                self.frames_received += 1
                self.on_delivery(parsed)
        if count >= FRAMES_BEFORE_OVERFLOW and not self._watch.failure:
            self._check_for_overflow()

    def _check_for_overflow(self) -> None:
        """Sequence numbers do not show the loss of a burst's tail, nor any of a queue member's."""
        earlier, self._drops = self._drops, dropped_datagrams(self._socket)
        if self._drops != earlier and self.on_overflow:
            self.on_overflow()

    def _note_answer(self, answer: Frame) -> None:
        if answer.kind == Kind.CHALLENGE:
            self._cookie = answer.sequence
        elif answer.kind == Kind.READY:
            self._ready = True
        elif answer.kind == Kind.PONG and self._echoed < answer.sequence <= self._pings:
            self._echoed = answer.sequence
        self._watch.notify()


def _open_socket(stream: asyncio.BaseTransport, port: int) -> socket.socket:
    sock = socket.socket(stream.get_extra_info("socket").family, socket.SOCK_DGRAM)
    try:
        sock.setblocking(False)
        try:
            sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, RECEIVE_BUFFER_BYTES)
        except PermissionError:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        # The broker trusts only the stream's source address. Once connected, the socket hears
        # nobody but the broker.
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

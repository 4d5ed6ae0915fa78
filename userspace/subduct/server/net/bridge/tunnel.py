"""Carries one connection between its peer and the core, from the handshake to the last byte."""

import contextlib
import fcntl
import socket
import sys
import termios
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from select import EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP

from subduct.server.base.logs import log
from subduct.server.net.bridge.layer import CHUNK_BYTES, Bytes, HandshakeError, Layer
from subduct.server.net.certificates import TlsState

LINGER_S = 10.0
"""How long a peer may read nothing after the core has closed."""
REFUSAL_LINGER_S = 1.0
PIECE_BYTES = 128 << 10
"""How much of the core's output is wrapped at once, so that its copies stay in the CPU's cache."""
MAX_BACKLOG_BYTES = 2 * PIECE_BYTES
"""The core's output never fills this. A peer that sends pings and reads no pongs does."""

_BROKEN = EPOLLERR | EPOLLHUP

OnHandshake = Callable[[TlsState | HandshakeError | None], None]


@dataclass(slots=True, eq=False)
class BufferedSocket:
    """One of a tunnel's two sockets, with the bytes that wait to be sent on it."""

    socket: socket.socket
    backlog: bytearray = field(default_factory=bytearray)
    sent: int = 0
    is_read_closed: bool = False
    is_write_closed: bool = False
    watched: int = 0
    """The epoll events for which the socket is registered."""

    def receive(self, buffer: memoryview) -> memoryview:
        try:
            size = self.socket.recv_into(buffer)
        except BlockingIOError:
            return buffer[:0]
        except OSError:
            size = 0
        self.is_read_closed = not size
        return buffer[:size]

    def send(self, data: Bytes) -> None:
        if not data or self.is_write_closed:
            return
        taken = 0 if self.backlog else self._try_send(data)
        if taken < len(data) and not self.is_write_closed:
            self.backlog += memoryview(data)[taken:]

    def flush(self) -> None:
        if self.backlog:
            taken = self._try_send(self.backlog)
            del self.backlog[:taken]

    def _try_send(self, data: Bytes) -> int:
        try:
            taken = self.socket.send(data, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return 0
        except OSError:
            self.abandon_output()
            return 0
        self.sent += taken
        return taken

    def abandon_output(self) -> None:
        self.is_write_closed = True
        self.backlog = bytearray()

    def shutdown_output(self) -> None:
        """Ends the outgoing stream, if all of it has gone."""
        if not (self.backlog or self.is_write_closed):
            self.is_write_closed = True
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)

    def unacknowledged(self) -> int:
        answer = fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4))
        return int.from_bytes(answer, sys.byteorder)


class Tunnel:
    """A side is read only while nothing waits for the other, so each direction holds one chunk."""

    def __init__(
        self,
        peer: socket.socket,
        core: socket.socket,
        layer: Layer,
        timeout_s: float,
        on_handshake: OnHandshake,
    ) -> None:
        self.peer = BufferedSocket(peer)
        self.core = BufferedSocket(core)
        self.is_done = False
        self.timer_at: float | None = time.monotonic() + timeout_s
        self._layer = layer
        self._on_handshake: OnHandshake | None = on_handshake
        self._core_closed = False
        self._sent_close = False
        self._linger_s = LINGER_S
        self._progress = (0, 0.0)
        """How much the peer had taken since the core closed, and when that last grew."""

    def begin(self) -> None:
        # A TLS client speaks first.
        self._unwrap(b"")
        self._propagate_close()

    def peer_poll_events(self) -> int:
        peer = self.peer
        wanted = EPOLLOUT if peer.backlog else 0
        if peer.is_read_closed:
            return wanted
        # Input that nobody wants is still read: closing on it would reset the connection, and
        # that loses what we have yet to send.
        if self.core.is_write_closed:
            return wanted | EPOLLIN
        is_held = self.core.backlog or self._layer.has_more
        return wanted if is_held or len(peer.backlog) > MAX_BACKLOG_BYTES else wanted | EPOLLIN

    def core_poll_events(self) -> int:
        core = self.core
        wanted = 0 if self._core_closed else EPOLLRDHUP
        if self._on_handshake is None and not (core.is_read_closed or self.peer.backlog):
            wanted |= EPOLLIN
        if core.backlog or (self._layer.has_more and not core.is_write_closed):
            wanted |= EPOLLOUT
        return wanted

    def on_peer(self, events: int, buffer: memoryview) -> None:
        peer = self.peer
        if events & (EPOLLOUT | _BROKEN):
            peer.flush()
        if events & (EPOLLIN | _BROKEN) and peer.watched & EPOLLIN:
            data = peer.receive(buffer)
            if data and not self.core.is_write_closed and not self._layer.ended:
                self._unwrap(data)
        self._propagate_close()

    def on_core(self, events: int, buffer: memoryview) -> None:
        core = self.core
        if events & (EPOLLRDHUP | _BROKEN) and not self._core_closed:
            self._on_core_closed()
        if events & EPOLLOUT:
            core.flush()
            if self._layer.has_more and not (core.backlog or core.is_write_closed):
                self._unwrap(b"")
        if events & (EPOLLIN | _BROKEN) and core.watched & EPOLLIN:
            self._forward_to_peer(buffer[:PIECE_BYTES])
        self._propagate_close()

    def on_timer(self, now: float) -> None:
        if self._on_handshake is not None:
            self.abort("timed out")
            return
        taken = self.peer.sent - self.peer.unacknowledged()
        if taken > self._progress[0]:
            self._progress = taken, now
        self.is_done = now - self._progress[1] >= self._linger_s
        self.timer_at = now + self._linger_s / 10

    def begin_shutdown(self) -> None:
        """Delivers what the core has written so far, and takes no more from it."""
        if self._on_handshake is not None:
            self.abort("the server is shutting down")
        else:
            self.core.socket.shutdown(socket.SHUT_RD)

    def is_delivered(self) -> bool:
        return self._sent_close and not (self.peer.backlog or self.peer.unacknowledged())

    def abort(self, reason: str) -> None:
        self._report(HandshakeError(reason))
        self.is_done = True

    def _forward_to_peer(self, buffer: memoryview) -> None:
        for _ in range(CHUNK_BYTES // PIECE_BYTES):
            data = self.core.receive(buffer)
            if data and not self.peer.is_write_closed:
                self.peer.send(self._layer.wrap(data))
            if len(data) < PIECE_BYTES or self.peer.backlog:
                return

    def _unwrap(self, data: Bytes) -> None:
        layer = self._layer
        self.core.send(layer.unwrap(data))
        self.peer.send(layer.replies())
        if self._on_handshake is not None and layer.established:
            self.timer_at = None
            self._report(layer.tls_state)
        if layer.fault and self._on_handshake is None:
            log.debug("A wrapped connection broke its protocol: %s", layer.fault)

    def _report(self, outcome: TlsState | HandshakeError | None) -> None:
        on_handshake, self._on_handshake = self._on_handshake, None
        if on_handshake is not None:
            on_handshake(outcome)

    def _on_core_closed(self) -> None:
        if self._on_handshake is not None:
            self.abort("abandoned")
        self._core_closed = True
        self.core.abandon_output()
        now = time.monotonic()
        self._progress = self.peer.sent - self.peer.unacknowledged(), now
        self.timer_at = now + self._linger_s / 10

    def _propagate_close(self) -> None:
        """Passes on the end of either stream, once all that came before it has gone."""
        peer, core, layer = self.peer, self.core, self._layer
        if layer.ended or peer.is_read_closed:
            if self._on_handshake is not None:
                self._report(HandshakeError(layer.fault or "the peer closed the connection"))
                self._linger_s = REFUSAL_LINGER_S
                core.is_read_closed = True
            core.shutdown_output()
        if core.is_read_closed:
            if not self._core_closed:
                self._on_core_closed()
            if not self._sent_close:
                self._sent_close = True
                peer.send(layer.close_bytes())
            peer.shutdown_output()
            self.is_done |= peer.is_write_closed and peer.is_read_closed

"""Carries one connection between its peer and the core, from the handshake to the last byte."""

import socket
import time
from collections.abc import Callable
from select import EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP

from subduct.server.bridge.end import End
from subduct.server.bridge.layer import CHUNK_BYTES, Bytes, HandshakeError, Layer
from subduct.server.identities import Security
from subduct.server.logs import log

PATIENCE_S = 10.0
"""For a peer that reads nothing after the core has closed."""
REFUSAL_PATIENCE_S = 1.0
PIECE_BYTES = 128 << 10
"""Of the core's output, wrapped and sent at once, so that its copies stay in the CPU's cache."""
MAX_BACKLOG_BYTES = 2 * PIECE_BYTES
"""The core's output never fills this. A peer that sends pings and reads no pongs does."""

_BROKEN = EPOLLERR | EPOLLHUP

Verdict = Callable[[Security | HandshakeError | None], None]


class Tunnel:
    """A side is read only while nothing waits for the other, so each direction holds one chunk."""

    def __init__(
        self,
        peer: socket.socket,
        core: socket.socket,
        layer: Layer,
        timeout_s: float,
        verdict: Verdict,
    ) -> None:
        self.peer = End(peer)
        self.core = End(core)
        self.is_over = False
        self.alarm: float | None = time.monotonic() + timeout_s
        self._layer = layer
        self._verdict: Verdict | None = verdict
        self._core_left = False
        self._said_farewell = False
        self._patience_s = PATIENCE_S
        self._progress = (0, 0.0)
        """How much the peer had taken once the core had left, and since when."""

    def begin(self) -> None:
        # A TLS client speaks first.
        self._unwrap(b"")
        self._settle()

    def wanted_of_peer(self) -> int:
        peer = self.peer
        wanted = EPOLLOUT if peer.backlog else 0
        if peer.is_spent:
            return wanted
        # Input that nobody wants is still read: closing on it would reset the connection, and
        # that loses what we have yet to send.
        if self.core.is_deaf:
            return wanted | EPOLLIN
        is_held = self.core.backlog or self._layer.has_more
        return wanted if is_held or len(peer.backlog) > MAX_BACKLOG_BYTES else wanted | EPOLLIN

    def wanted_of_core(self) -> int:
        core = self.core
        wanted = 0 if self._core_left else EPOLLRDHUP
        if self._verdict is None and not (core.is_spent or self.peer.backlog):
            wanted |= EPOLLIN
        if core.backlog or (self._layer.has_more and not core.is_deaf):
            wanted |= EPOLLOUT
        return wanted

    def on_peer(self, events: int, buffer: memoryview) -> None:
        peer = self.peer
        if events & (EPOLLOUT | _BROKEN):
            peer.flush()
        if events & (EPOLLIN | _BROKEN) and peer.watched & EPOLLIN:
            data = peer.receive(buffer)
            if data and not self.core.is_deaf and not self._layer.ended:
                self._unwrap(data)
        self._settle()

    def on_core(self, events: int, buffer: memoryview) -> None:
        core = self.core
        if events & (EPOLLRDHUP | _BROKEN) and not self._core_left:
            self._see_core_leave()
        if events & EPOLLOUT:
            core.flush()
            if self._layer.has_more and not (core.backlog or core.is_deaf):
                self._unwrap(b"")
        if events & (EPOLLIN | _BROKEN) and core.watched & EPOLLIN:
            self._carry_out(buffer[:PIECE_BYTES])
        self._settle()

    def on_alarm(self, now: float) -> None:
        if self._verdict is not None:
            self.abort("timed out")
            return
        taken = self.peer.sent - self.peer.unacknowledged()
        if taken > self._progress[0]:
            self._progress = taken, now
        self.is_over = now - self._progress[1] >= self._patience_s
        self.alarm = now + self._patience_s / 10

    def wind_up(self) -> None:
        """Takes what the core has written so far for all that it will."""
        if self._verdict is not None:
            self.abort("the server is shutting down")
        else:
            self.core.socket.shutdown(socket.SHUT_RD)

    def is_delivered(self) -> bool:
        return self._said_farewell and not (self.peer.backlog or self.peer.unacknowledged())

    def abort(self, reason: str) -> None:
        self._report(HandshakeError(reason))
        self.is_over = True

    def _carry_out(self, buffer: memoryview) -> None:
        for _ in range(CHUNK_BYTES // PIECE_BYTES):
            data = self.core.receive(buffer)
            if data and not self.peer.is_deaf:
                self.peer.send(self._layer.wrap(data))
            if len(data) < PIECE_BYTES or self.peer.backlog:
                return

    def _unwrap(self, data: Bytes) -> None:
        layer = self._layer
        self.core.send(layer.unwrap(data))
        self.peer.send(layer.replies())
        if self._verdict is not None and layer.established:
            self.alarm = None
            self._report(layer.security)
        if layer.fault and self._verdict is None:
            log.debug("A wrapped connection broke its protocol: %s", layer.fault)

    def _report(self, outcome: Security | HandshakeError | None) -> None:
        verdict, self._verdict = self._verdict, None
        if verdict is not None:
            verdict(outcome)

    def _see_core_leave(self) -> None:
        if self._verdict is not None:
            self.abort("abandoned")
        self._core_left = True
        self.core.give_up()
        now = time.monotonic()
        self._progress = self.peer.sent - self.peer.unacknowledged(), now
        self.alarm = now + self._patience_s / 10

    def _settle(self) -> None:
        """Passes on the end of either stream, once all that came before it has gone."""
        peer, core, layer = self.peer, self.core, self._layer
        if layer.ended or peer.is_spent:
            if self._verdict is not None:
                self._report(HandshakeError(layer.fault or "the peer closed the connection"))
                self._patience_s = REFUSAL_PATIENCE_S
                core.is_spent = True
            core.finish()
        if core.is_spent:
            if not self._core_left:
                self._see_core_leave()
            if not self._said_farewell:
                self._said_farewell = True
                peer.send(layer.farewell())
            peer.finish()
            self.is_over |= peer.is_deaf and peer.is_spent

"""A connection during its handshakes, which the event loop reads and writes.

Established traffic never passes through Python, so no number of handshakes holds it up.
"""

import asyncio
import contextlib
import socket

from subduct.config.settings import Tls
from subduct.core.policy import Handover
from subduct.core.tls.context import TlsContext
from subduct.core.tls.session import TlsSession
from subduct.server.net.certificates import TlsState, key_digest, tls_state_of

READ_BYTES = 32 << 10
REFUSAL_LINGER_S = 1.0


class HandshakeError(OSError):
    """Why a connection was not let in, fit for a log line."""


class Channel:
    """Owns its socket until ``hand_over``. The caller sets the timeouts."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._loop = connection, asyncio.get_running_loop()
        self._tls: TlsSession | None = None
        self.unread = b""
        """Input that has come, with any TLS taken off. The caller removes what it uses."""
        self.is_websocket = self.may_deflate = False
        self._arrival: asyncio.Future[bool] | None = None
        self._is_watched = False

    @classmethod
    def of(cls, fd: int) -> "Channel":
        connection = socket.socket(fileno=fd)
        connection.setblocking(False)
        return cls(connection)

    async def read_more(self) -> bool:
        """Returns False at the end of the input."""
        if self._tls and self._tls.has_ended:
            return False
        if not self._is_watched:  # It stays so from read to read, which saves system calls.
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
            self._is_watched = True
        self._arrival = self._loop.create_future()
        try:
            return await self._arrival
        finally:
            self._arrival = None

    def _on_readable(self) -> None:
        if not self._arrival or self._arrival.done():
            self._stop_watching()
            return
        try:
            data = self._socket.recv(READ_BYTES)
            self.unread += self._tls.receive(data) if self._tls else data
            self._arrival.set_result(bool(data))
        except BlockingIOError:
            pass
        except OSError as error:  # Its traceback would lead through the loop back to the future.
            self._arrival.set_exception(error.with_traceback(None))

    def _stop_watching(self) -> None:
        if self._is_watched:
            self._loop.remove_reader(self._socket.fileno())
            self._is_watched = False

    async def send(self, data: bytes) -> None:
        if wire := self._wrap(data):
            await self._loop.sock_sendall(self._socket, wire)

    def _wrap(self, data: bytes) -> bytes:
        if not self._tls:
            return data
        self._tls.send(data)
        return self._tls.take_output()

    async def start_tls(
        self, context: TlsContext, settings: Tls | None, server_name: str | None = None
    ) -> TlsState:
        """We are the TLS client if ``server_name`` is given. Raises OSError."""
        tls = self._tls = TlsSession(context, server_name)
        if self.unread or server_name:
            self.unread = tls.receive(self.unread)
        while not tls.is_established:
            await self.send(b"")
            if not await self.read_more():
                raise HandshakeError("the peer closed the connection")
        await self.send(b"")
        if settings and settings.pinned_certs and key_digest(tls) not in settings.pinned_certs:
            raise HandshakeError(f"certificate not pinned: {key_digest(tls) or 'none was shown'}")
        return tls_state_of(tls)

    def hand_over(self) -> tuple[int, Handover]:
        handover = Handover(self._tls, self.is_websocket, self.may_deflate, self.unread)
        self._tls = None
        self._stop_watching()
        return self._socket.detach(), handover

    def send_last(self, data: bytes) -> None:
        """Sends what fits, with any TLS alert that is due, and ends the output."""
        wire = self._wrap(data)
        if self._tls:
            self._tls.close()
        with contextlib.suppress(OSError):
            self._socket.send(wire + self._wrap(b""))
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.recv(1 << 16)  # Input that is left unread would reset the connection.

    async def wait_for_end(self) -> None:
        """Gives a peer that is still sending a moment to read why it was refused."""
        self._tls = None
        with contextlib.suppress(OSError):
            async with asyncio.timeout(REFUSAL_LINGER_S):
                while await self.read_more():
                    self.unread = b""

    def close(self) -> None:
        self._stop_watching()
        self._socket.close()
        self._tls = None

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

    @classmethod
    def of(cls, fd: int) -> "Channel":
        connection = socket.socket(fileno=fd)
        connection.setblocking(False)
        return cls(connection)

    async def read_more(self) -> bool:
        """Returns False at the end of the input."""
        if self._tls and self._tls.has_ended:
            return False
        data = await self._loop.sock_recv(self._socket, READ_BYTES)
        self.unread += self._tls.receive(data) if self._tls else data
        return bool(data)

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
        with contextlib.suppress(OSError):
            async with asyncio.timeout(REFUSAL_LINGER_S):
                while await self._loop.sock_recv(self._socket, READ_BYTES):
                    await asyncio.sleep(0)

    def close(self) -> None:
        self._socket.close()
        self._tls = None

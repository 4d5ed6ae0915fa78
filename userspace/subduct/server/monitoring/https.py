"""TLS under the monitoring port's HTTP server.

Python's own ``ssl`` cannot keep to a list of curves, so this uses the sessions that clients have.
"""

import asyncio
from typing import Any

from subduct.core.policy import Handover


class TlsTransport(asyncio.Protocol, asyncio.Transport):
    """The protocol of a socket whose handshake is done, and the transport of ``inner``."""

    _outer: asyncio.Transport

    def __init__(self, inner: asyncio.Protocol, handover: Handover) -> None:
        asyncio.Transport.__init__(self)
        self._inner, self._tls, self._unread = inner, handover.tls, handover.unread

    # What the socket's transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._outer = transport
        self._inner.connection_made(self)
        self._pass_on(self._unread)

    def data_received(self, data: bytes) -> None:
        self._pass_on(self._tls.receive(data))

    def _pass_on(self, plain: bytes) -> None:
        self._outer.write(self._tls.take_output())
        if plain:
            self._inner.data_received(plain)
        if self._tls.has_ended:
            self.close()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)

    # What the HTTP server calls.

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._tls.send(bytes(data))
        self._outer.write(self._tls.take_output())

    def close(self) -> None:
        if not self._outer.is_closing():
            self._tls.close()
            self._outer.write(self._tls.take_output())
            self._outer.close()

    def is_closing(self) -> bool:
        return self._outer.is_closing()

    def pause_reading(self) -> None:
        self._outer.pause_reading()

    def resume_reading(self) -> None:
        self._outer.resume_reading()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        """A request counts as secure if its transport has an "sslcontext"."""
        return self._tls if name == "sslcontext" else self._outer.get_extra_info(name, default)

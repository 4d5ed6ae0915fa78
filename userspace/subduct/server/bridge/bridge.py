"""The control plane's side of the bridge."""

import asyncio
import contextlib
import socket
import ssl
import threading
from collections.abc import Callable
from typing import NamedTuple

from subduct.config.settings import Tls, WebSocket
from subduct.server.bridge.layer import HandshakeError, Layer, Stack
from subduct.server.bridge.pump import Pump
from subduct.server.bridge.records import Records, Workbench
from subduct.server.bridge.tunnel import Tunnel
from subduct.server.identities import Security
from subduct.server.threads import OnFailure, start_thread

PAIR_BUFFER_BYTES = 512 << 10
"""Asked for each direction. The kernel doubles it, within net.core.wmem_max."""


class Unwrapped(NamedTuple):
    plain: socket.socket
    security: Security | None


class Bridge:
    """Its coroutines own `connection` from the call on, and raise HandshakeError."""

    def __init__(self) -> None:
        self._bench = Workbench()
        self._pump: Pump | None = None
        self._thread: threading.Thread | None = None

    def start(self, on_failure: OnFailure) -> None:
        self._pump = Pump()
        self._thread = start_thread("bridge", self._pump.run, on_failure)

    def stop(self) -> None:
        """Lets what the core has already written drain, for a second at most."""
        if self._pump is not None and self._thread is not None:
            self._pump.stop()
            self._thread.join()

    async def tls(
        self,
        connection: socket.socket,
        context: ssl.SSLContext,
        tls: Tls,
        *,
        server_hostname: str | None = None,
    ) -> Unwrapped:
        """We are the TLS client if `server_hostname` is given."""
        return await self._open(
            connection,
            lambda: Records(self._bench, context, tls.pinned_certs, server_hostname),
            tls.timeout_s,
        )

    async def websocket(
        self, connection: socket.socket, settings: WebSocket, context: ssl.SSLContext | None
    ) -> Unwrapped:
        def layers() -> Layer:
            from subduct.server.bridge.frames import Frames

            frames = Frames(settings, secure=context is not None)
            if context is None:
                return frames
            pinned = settings.tls.pinned_certs if settings.tls else frozenset()
            return Stack(Records(self._bench, context, pinned, None), frames)

        return await self._open(connection, layers, settings.handshake_timeout_s)

    async def _open(
        self, connection: socket.socket, layers: Callable[[], Layer], timeout_s: float
    ) -> Unwrapped:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Security | HandshakeError | None] = loop.create_future()

        def settle(result: Security | HandshakeError | None) -> None:
            if not outcome.done():
                outcome.set_result(result)

        def verdict(result: Security | HandshakeError | None) -> None:
            # The loop may have closed, and then nobody is waiting.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(settle, result)

        with contextlib.ExitStack() as undo:
            undo.enter_context(connection)
            try:
                layer = layers()
                plain, ours = map(undo.enter_context, socket.socketpair())
                _tune(connection, plain, ours)
            except (OSError, ValueError) as error:
                raise HandshakeError(str(error)) from None
            tunnel = Tunnel(connection, ours, layer, timeout_s, verdict)
            if self._pump is None or not self._pump.add(tunnel):
                raise HandshakeError("the server is shutting down")
            undo.pop_all()
        try:
            result = await outcome
            if isinstance(result, HandshakeError):
                # A copy: through its traceback, the one in this frame would form a cycle, and keep
                # the TLS session's buffers until a full collection.
                raise HandshakeError(*result.args)
        except BaseException:
            # This is also how the thread learns of a cancellation.
            plain.close()
            raise
        return Unwrapped(plain, result)


def _tune(connection: socket.socket, *pair: socket.socket) -> None:
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    for end in pair:
        end.setblocking(False)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PAIR_BUFFER_BYTES)

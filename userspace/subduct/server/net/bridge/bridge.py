"""Starts the bridge's thread, and hands it connections from the event loop."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable
from concurrent.futures import Future

from subduct.config.settings import Tls, WebSocket
from subduct.server.base.threads import OnFailure, start_thread
from subduct.server.net.bridge.layer import HandshakeError, Layer, LayerStack
from subduct.server.net.bridge.loop import BridgeLoop
from subduct.server.net.bridge.tls import SharedBuffers, TlsLayer
from subduct.server.net.bridge.tunnel import Tunnel
from subduct.server.net.certificates import TlsState

PAIR_BUFFER_BYTES = 512 << 10
"""The send buffer of each end of a pair. The kernel doubles it, within net.core.wmem_max."""

Unwrapped = tuple[socket.socket, TlsState | None]
"""The socket for the core, and what the TLS handshake proved, if there was one."""


class Bridge:
    """`tls` and `websocket` take ownership of the connection, and raise HandshakeError."""

    def __init__(self, on_failure: OnFailure) -> None:
        self._buffers = SharedBuffers()
        self._loop = BridgeLoop()
        self._thread = start_thread("bridge", self._loop.run, on_failure)

    def stop(self) -> None:
        """Lets what the core has already written drain, for a second at most."""
        self._loop.stop()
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
            lambda: TlsLayer(self._buffers, context, tls.pinned_certs, server_hostname),
            tls.timeout_s,
        )

    async def websocket(
        self, connection: socket.socket, settings: WebSocket, context: ssl.SSLContext | None
    ) -> Unwrapped:
        def layers() -> Layer:
            from subduct.server.net.bridge.websocket import WebSocketLayer

            frames = WebSocketLayer(settings, secure=context is not None)
            if context is None:
                return frames
            pinned = settings.tls.pinned_certs if settings.tls else frozenset()
            return LayerStack(TlsLayer(self._buffers, context, pinned, None), frames)

        return await self._open(connection, layers, settings.handshake_timeout_s)

    async def _open(
        self, connection: socket.socket, layers: Callable[[], Layer], timeout_s: float
    ) -> Unwrapped:
        outcome = Future[TlsState | HandshakeError | None]()
        outcome.set_running_or_notify_cancel()  # The thread may set it even after a cancellation.
        with contextlib.ExitStack() as undo:
            undo.enter_context(connection)
            try:
                layer = layers()
                plain, ours = map(undo.enter_context, socket.socketpair())
                _tune(connection, plain, ours)
            except (OSError, ValueError) as error:
                raise HandshakeError(str(error)) from None
            tunnel = Tunnel(connection, ours, layer, timeout_s, outcome.set_result)
            if not self._loop.add(tunnel):
                raise HandshakeError("the server is shutting down")
            undo.pop_all()
        try:
            result = await asyncio.wrap_future(outcome)
            if isinstance(result, HandshakeError):
                # Raise a copy. The original would form a cycle with this frame, through its
                # traceback, and keep the TLS session's buffers until a full collection.
                raise HandshakeError(*result.args)
        except BaseException:
            # This is also how the thread learns of a cancellation.
            plain.close()
            raise
        return plain, result


def _tune(connection: socket.socket, *pair: socket.socket) -> None:
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    for side in pair:
        side.setblocking(False)
        side.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PAIR_BUFFER_BYTES)

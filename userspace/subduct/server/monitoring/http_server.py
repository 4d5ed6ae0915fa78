"""Accepts and serves the connections of the monitoring port.

They have a thread and a loop of their own. So TLS handshakes and long answers do not hold up
logins, and what the HTTP parser raises does not reach the broker's loop, where it would be fatal.
"""

import asyncio
import concurrent.futures
import contextlib
import logging
import socket
import time
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from subduct.server.base.logs import log
from subduct.server.base.threads import OnFailure, start_thread
from subduct.server.broker import Broker
from subduct.server.monitoring.http_handler import METHODS, HttpHandler, cross_origin_headers
from subduct.server.monitoring.https import TlsTransport
from subduct.server.net.channel import Channel
from subduct.server.net.sockets import ACCEPT_PAUSE_S

MAX_CONNECTIONS = 32
IDLE_TIMEOUT_S = 30
IDLE_TIMEOUT_WHEN_FULL_S = 1
HEADERS = {"X-Content-Type-Options": "nosniff", "Allow": ", ".join(METHODS)}

# aiohttp logs a traceback for each malformed request, and the request may hold a secret.
_silent_log = logging.Logger("subduct.monitoring", logging.CRITICAL + 1)


class _HttpConnection(web.RequestHandler):
    def __init__(self, server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            logger=_silent_log,
            access_log=_silent_log,
            lingering_time=0,
            auto_decompress=False,
        )
        self.ended = asyncio.Event()
        self.progress_at: float | None = time.monotonic()
        """When the client last made progress, or None while it waits for its page."""

    async def start(self) -> None:
        try:
            await super().start()
        except ValueError:  # A URL that the parser lets through and no request can hold.
            self.force_close()

    def connection_lost(self, error: BaseException | None) -> None:
        self.ended.set()
        super().connection_lost(error)

    @property
    def idle_s(self) -> float:
        return 0 if self.progress_at is None else time.monotonic() - self.progress_at


class _HttpServer:
    def __init__(self, listener: socket.socket, broker: Broker, handler: HttpHandler) -> None:
        self._listener, self._broker, self._handler = listener, broker, handler
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(self._respond, handler_cancellation=True)
        self._connections: dict[asyncio.Task[None], _HttpConnection] = {}

    async def accept_forever(self) -> None:
        while True:
            try:
                connection, _ = await self._loop.sock_accept(self._listener)
            except OSError as error:
                log.error("Cannot accept a monitoring connection: %s", error.strerror)
                await asyncio.sleep(ACCEPT_PAUSE_S)
                continue
            http = _HttpConnection(self._server)
            task = asyncio.create_task(self._serve_connection(connection, http))
            self._connections[task] = http
            task.add_done_callback(self._connections.pop)
            await self._make_room()

    async def _make_room(self) -> None:
        """At the limit, new connections wait in the backlog. Idle ones are closed for them."""
        while len(self._connections) >= MAX_CONNECTIONS:
            task, longest_idle = max(self._connections.items(), key=lambda each: each[1].idle_s)
            if (wait_s := IDLE_TIMEOUT_WHEN_FULL_S - longest_idle.idle_s) <= 0:
                task.cancel()
            await asyncio.wait(
                self._connections,
                timeout=wait_s if wait_s > 0 else None,
                return_when=asyncio.FIRST_COMPLETED,
            )

    async def _serve_connection(self, connection: socket.socket, http: _HttpConnection) -> None:
        try:
            transport = await self._connect(connection, http)
        except OSError as error:
            log.debug("Monitoring TLS handshake error: %s", error)
            return
        try:
            while not http.ended.is_set() and http.idle_s < IDLE_TIMEOUT_S:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(IDLE_TIMEOUT_S - http.idle_s):
                        await http.ended.wait()
        finally:
            if not http.ended.is_set():
                transport.abort()

    async def _connect(self, connection: socket.socket, http: _HttpConnection) -> asyncio.Transport:
        protocol: asyncio.Protocol = http
        if context := self._broker.tls.contexts.monitoring:  # A reload replaces the context.
            with contextlib.closing(Channel(connection)) as channel:
                try:
                    async with asyncio.timeout(IDLE_TIMEOUT_S):
                        await channel.start_tls(context, None)
                except OSError:
                    channel.send_last(b"")
                    raise
                fd, handover = channel.hand_over()
            connection, protocol = socket.socket(fileno=fd), TlsTransport(http, handover)
        transport, _ = await self._loop.connect_accepted_socket(lambda: protocol, connection)
        return transport

    async def _respond(self, request: web.BaseRequest) -> web.StreamResponse:
        http = request.protocol
        assert isinstance(http, _HttpConnection)
        http.progress_at = None
        try:
            answer = await self._handler.answer(request)
        finally:
            http.progress_at = time.monotonic()
        headers = HEADERS | {"Content-Type": answer.content_type}
        headers |= cross_origin_headers(request, self._broker.server.settings.monitor_access)
        response = web.StreamResponse(status=answer.status, headers=headers)
        response.content_length = sum(map(len, answer.parts))
        await response.prepare(request)
        for part in answer.parts if request.method != "HEAD" else ():
            await response.write(part)
            http.progress_at = time.monotonic()
        return response


def _log_exception(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    log.debug("Monitoring connection error: %s", type(context.get("exception")).__name__)


@contextlib.asynccontextmanager
async def serve_monitoring(
    listener: socket.socket, broker: Broker, on_failure: OnFailure
) -> AsyncIterator[None]:
    broker_loop = asyncio.get_running_loop()
    stop = concurrent.futures.Future[None]()

    async def serve() -> None:
        asyncio.get_running_loop().set_exception_handler(_log_exception)
        server = _HttpServer(listener, broker, HttpHandler(broker, broker_loop))
        async with asyncio.TaskGroup() as group:
            accepting = group.create_task(server.accept_forever())
            await asyncio.wrap_future(stop)
            accepting.cancel()

    thread = start_thread("monitoring", lambda: asyncio.run(serve()), on_failure)
    try:
        yield
    finally:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # The thread has failed.
            stop.set_result(None)
        await asyncio.to_thread(thread.join)

"""Accepts clients, within the limits, and takes them through TLS and WebSocket handshakes."""

import asyncio
import contextlib
import functools
import math
import resource
import socket
import time

from subduct.config.settings import Settings, Tls
from subduct.core.policy import Handover
from subduct.server.base.protocol import Refusal, Transport, omitempty
from subduct.server.base.server_info import ServerInfo, tls_of
from subduct.server.clients.client import Client
from subduct.server.clients.lifecycle import TOO_MANY, Clients
from subduct.server.net.channel import Channel
from subduct.server.net.sockets import Accepted, Acceptor
from subduct.server.net.tls_contexts import CurrentTls
from subduct.server.workers.dispatcher import EventDispatcher

TLS_HANDSHAKE = b"\x16"
PLAIN = Handover()
THROTTLED = "Connection throttling is active. Please try again later."

# These descriptors are kept from clients, so that control and offload work on a full broker.
OWN_FILES, FILES_PER_WORKER = 64, 3
FILES_PER_SERVICE = 256  # For the routes, and again for the monitoring port.
SPARE_FILES = 16


class ClientAcceptor:
    def __init__(
        self, server: ServerInfo, clients: Clients, tls: CurrentTls, dispatcher: EventDispatcher
    ) -> None:
        self._server, self._clients, self._tls, self._dispatcher = server, clients, tls, dispatcher
        self._max_clients = _max_client_files(server.settings)
        self._acceptors: list[Acceptor] = []
        self._second_ends, self._handshakes = 0.0, 0  # For connection_rate_limit.

    def open(self, listeners: dict[Transport, socket.socket]) -> None:
        for transport, listener in listeners.items():
            on_accept = functools.partial(self._on_accept, transport)
            self._acceptors.append(Acceptor(listener, on_accept))

    def close(self) -> None:
        for acceptor in self._acceptors:
            acceptor.close()

    def _on_accept(self, transport: Transport, accepted: Accepted) -> None:
        limit = min(self._server.settings.max_connections, self._max_clients)
        if len(self._clients) + len(accepted) > limit:
            self._dispatcher.dispatch()  # The workers are in no hurry to say who has left.
        with self._dispatcher.pool.corked:
            for fd, ip, port in accepted:
                self._take(transport, fd, ip, port)

    def _take(self, transport: Transport, fd: int, ip: str, port: int) -> None:
        settings, clients = self._server.settings, self._clients
        client = clients.register(transport, ip, port, fd)
        count, is_websocket = len(clients.by_id), transport is Transport.WEBSOCKET
        is_over_limit = count > settings.max_connections
        tls = tls_of(settings, transport)
        # Such a client understands no refusal until its handshake is over.
        speaks_first = is_websocket or bool(tls and tls.info_delay_s)
        if count > self._max_clients or _is_reserved(fd) or (is_over_limit and not speaks_first):
            self._refuse(client, Channel.of(fd))
        elif is_websocket or tls:
            channel = Channel.of(fd)
            client.task = asyncio.create_task(self._handshake(client, channel, is_over_limit))
            client.task.add_done_callback(functools.partial(self._after_handshake, client, channel))
        else:
            clients.hand_to_core(client, fd, PLAIN, clients.info_for(client))

    def _refuse(self, client: Client, channel: Channel) -> None:
        """The core never gets the socket, so nothing that the client has sent is carried out."""
        self._clients.close(client, TOO_MANY)
        tls = tls_of(self._server.settings, client.transport)
        info = b"" if tls and tls.info_delay_s == math.inf else self._clients.info_for(client)
        with contextlib.closing(channel):
            channel.send_last(info + TOO_MANY.error_line)
        self._clients.discard(client)

    def _after_handshake(self, client: Client, channel: Channel, task: asyncio.Task[None]) -> None:
        """Runs when the handshake's task ends, even if that was cancelled before it began."""
        if not client.is_adopted:
            channel.close()
            self._clients.discard(client)
        if not task.cancelled():
            task.result()  # A fault of our own ends the daemon.

    async def _handshake(self, client: Client, channel: Channel, is_over_limit: bool) -> None:
        is_websocket = client.transport is Transport.WEBSOCKET
        start = self._start_websocket if is_websocket else self._start_tls
        try:
            info = await start(client, channel)
        except Refusal as refusal:
            await self._turn_away(client, channel, refusal, refusal.error_line)
            return
        except (OSError, ImportError) as error:  # With no descriptor, a module cannot load.
            what, cause = "WebSocket" if is_websocket else "TLS", str(error) or "timed out"
            failure = Refusal(f"{what} handshake error: {cause}", f"{what} Handshake Failure")
            await self._turn_away(client, channel, failure, getattr(error, "response", b""))
            return
        if is_over_limit:
            last = info + TOO_MANY.error_line
            if is_websocket:
                from subduct.server.net.websocket_upgrade import last_frames

                last = last_frames(last)
            await self._turn_away(client, channel, TOO_MANY, last)
        else:
            client.task = None
            self._clients.hand_to_core(client, *channel.hand_over(), info)

    async def _turn_away(self, client: Client, channel: Channel, why: Refusal, last: bytes) -> None:
        self._clients.close(client, why)
        channel.send_last(last)
        await channel.wait_for_end()

    async def _start_websocket(self, client: Client, channel: Channel) -> bytes:
        """Returns the INFO to send."""
        from subduct.server.net.websocket_upgrade import upgrade  # Its library is slow to import.

        settings, context = self._server.settings.websocket, self._tls.contexts.websocket
        assert settings, "no reload takes a listener away"
        async with asyncio.timeout(settings.handshake_timeout_s):
            if context:
                client.tls = await channel.start_tls(context, settings.tls)
            client.cookies = await upgrade(channel, settings, secure=context is not None) or None
        return self._clients.info_for(client)

    async def _start_tls(self, client: Client, channel: Channel) -> bytes:
        """Usually INFO is sent in the clear, and tells the client to begin the TLS handshake.

        Returns the INFO that is still to be sent, if the handshake came first.
        """
        settings, context = self._server.settings, self._tls.contexts.clients
        if not ((tls := settings.tls) and context):  # A reload has just turned TLS off.
            return self._clients.info_for(client)
        is_first = tls.info_delay_s == math.inf or await _speaks_within(channel, tls.info_delay_s)
        if not is_first:
            info = self._clients.info_for(client)
            client.sent_bytes = len(info)
            await channel.send(info)
            if settings.allow_non_tls:
                await _speaks_within(channel, tls.timeout_s)
        may_be_plain = settings.allow_non_tls and tls.info_delay_s != math.inf
        if may_be_plain and not channel.unread.startswith(TLS_HANDSHAKE):
            return self._clients.info_for(client) if is_first else b""
        self._count_handshake(tls)
        async with asyncio.timeout(tls.timeout_s):
            client.tls = (await channel.start_tls(context, tls))._replace(came_first=is_first)
        if not is_first:
            return b""
        # Some clients check that a server which is spoken to in TLS says that it requires it.
        return self._clients.info_for(client, **omitempty(tls_required=settings.allow_non_tls))

    def _count_handshake(self, tls: Tls) -> None:
        """Raises Refusal if this second has had its share."""
        if (now := time.monotonic()) >= self._second_ends:
            self._second_ends, self._handshakes = now + 1, 0
        self._handshakes += 1
        if 0 < tls.max_handshake_rate < self._handshakes:
            raise Refusal("connection_rate_limit exceeded", TOO_MANY.reason, error=THROTTLED)


async def _speaks_within(channel: Channel, seconds: float) -> bool:
    if seconds:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await channel.read_more()
    return bool(channel.unread)


def _max_client_files(settings: Settings) -> int:
    """Raises the limit on descriptors. Returns how many the daemon can leave to the clients."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    services = bool(settings.cluster) + bool(settings.monitoring)
    kept = OWN_FILES + FILES_PER_WORKER * settings.workers
    return max(1, limit - kept - services * min(FILES_PER_SERVICE, limit // 16))


def _is_reserved(fd: int) -> bool:
    """Whether this is one of the last descriptors. The kernel gives the lowest first.

    Counting clients is not enough: one that has gone keeps its socket while its output lingers.
    """
    return fd >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_FILES

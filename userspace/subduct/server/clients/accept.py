"""Accepts clients, within the limits, and takes them through TLS and WebSocket handshakes."""

import asyncio
import contextlib
import functools
import resource
import socket
from typing import Any

from subduct.config.settings import Settings
from subduct.server.base.protocol import Refusal, Transport
from subduct.server.base.server_info import ServerInfo, tls_of
from subduct.server.clients.client import TOO_MANY, Client, Clients
from subduct.server.net.sockets import Acceptor, Endpoints, move_socket, peek
from subduct.server.net.tls_termination import TlsTermination

TLS_HANDSHAKE = b"\x16"

# These descriptors are kept from clients, so that control and offload work on a full broker.
OWN_FILES, FILES_PER_WORKER = 64, 3
FILES_PER_SERVICE = 256  # For the routes, and again for the monitoring port.
BRIDGED_FILES = 3  # The connection, and the pair between the bridge and the core.
SPARE_FILES = 16


async def _begins_tls(connection: socket.socket, timeout_s: float) -> bool:
    try:
        async with asyncio.timeout(timeout_s):
            return await peek(connection, 1) == TLS_HANDSHAKE
    except TimeoutError:
        return False


class ClientAcceptor:
    def __init__(self, server: ServerInfo, clients: Clients, termination: TlsTermination) -> None:
        self._server, self._clients, self._termination = server, clients, termination
        self._max_files = _max_client_files(server.settings)
        self._acceptors: list[Acceptor] = []

    def open(self, listeners: dict[Transport, socket.socket]) -> None:
        for transport, listener in listeners.items():
            on_accept = functools.partial(self._on_accept, transport)
            self._acceptors.append(Acceptor(listener, on_accept))

    def close(self) -> None:
        for acceptor in self._acceptors:
            acceptor.close()

    def _on_accept(self, transport: Transport, connection: socket.socket, address: Any) -> None:
        try:
            endpoints = None if transport is Transport.UNIX else Endpoints.of(connection)
        except OSError:  # It was reset while it waited to be accepted.
            connection.close()
            return
        settings, clients = self._server.settings, self._clients
        is_bridged = transport is Transport.WEBSOCKET or tls_of(settings, transport)
        files = BRIDGED_FILES if is_bridged else 1
        port = address[1] if endpoints else 0
        client = clients.register(transport, endpoints, port, connection.fileno(), files)
        is_over_limit = len(clients) > settings.max_connections
        is_out_of_files = clients.files > self._max_files or _uses_reserved_fd(connection)
        if is_out_of_files or (is_over_limit and transport is not Transport.WEBSOCKET):
            self._refuse(client, connection)
        elif is_bridged:
            client.task = asyncio.create_task(self._handshake(client, connection, is_over_limit))
            client.task.add_done_callback(lambda _: self._after_handshake(client, connection))
        else:
            clients.hand_to_core(client, connection, clients.info_for(client))

    def _refuse(self, client: Client, plain: socket.socket) -> None:
        """The core never gets the socket, so nothing that the client has sent is carried out."""
        with plain:
            self._clients.close(client, TOO_MANY)
            with contextlib.suppress(OSError):
                plain.send(self._clients.info_for(client) + TOO_MANY.error_line)
                plain.shutdown(socket.SHUT_WR)
                plain.recv(1 << 16)  # Input that is left unread would reset the connection.
        self._clients.discard(client)

    def _after_handshake(self, client: Client, connection: socket.socket) -> None:
        """Runs when the handshake's task ends, even if that was cancelled before it began."""
        if not client.is_adopted and self._clients.by_id.get(client.id) is client:
            connection.close()
            self._clients.discard(client)

    async def _handshake(
        self, client: Client, connection: socket.socket, is_over_limit: bool
    ) -> None:
        is_websocket = client.transport is Transport.WEBSOCKET
        handshake = self._start_websocket if is_websocket else self._start_tls
        try:
            plain = await handshake(client, connection)
        except (OSError, ImportError) as error:  # With no descriptor, a module cannot load.
            what, cause = "WebSocket" if is_websocket else "TLS", str(error) or "timeout"
            refusal = Refusal(f"{what} handshake error: {cause}", f"{what} Handshake Failure")
            self._clients.close(client, refusal)
            return
        client.task = None
        if is_over_limit or _uses_reserved_fd(plain):
            self._refuse(client, plain)
        else:
            info = self._clients.info_for(client) if is_websocket else b""
            self._clients.hand_to_core(client, plain, info)

    async def _start_websocket(self, client: Client, connection: socket.socket) -> socket.socket:
        settings, context = self._server.settings.websocket, self._termination.contexts.websocket
        assert settings, "no reload takes a listener away"
        bridge = self._termination.bridge
        plain, client.tls = await bridge.websocket(move_socket(connection), settings, context)
        return plain

    async def _start_tls(self, client: Client, connection: socket.socket) -> socket.socket:
        """INFO is sent in the clear, and tells the client to begin the TLS handshake."""
        settings, context = self._server.settings, self._termination.contexts.clients
        await asyncio.get_running_loop().sock_sendall(connection, self._clients.info_for(client))
        if not (settings.tls and context):
            return connection
        if settings.allow_non_tls and not await _begins_tls(connection, settings.tls.timeout_s):
            return connection
        bridge = self._termination.bridge
        plain, client.tls = await bridge.tls(move_socket(connection), context, settings.tls)
        return plain


def _max_client_files(settings: Settings) -> int:
    """Raises the limit on descriptors. Returns how many the daemon can leave to the clients."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    services = bool(settings.cluster) + bool(settings.monitoring)
    kept = OWN_FILES + FILES_PER_WORKER * settings.workers
    return max(1, limit - kept - services * min(FILES_PER_SERVICE, limit // 16))


def _uses_reserved_fd(connection: socket.socket) -> bool:
    """Whether the socket has one of the last descriptors. The kernel gives the lowest first.

    Counting clients is not enough: one that has gone keeps its socket while its output lingers.
    """
    return connection.fileno() >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_FILES

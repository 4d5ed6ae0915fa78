"""Makes a route of a connection, whether another node dialled it or this one did."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator
from typing import Any, Protocol

from subduct.config.settings import Cluster
from subduct.hosts import is_ip
from subduct.server.bridge import HandshakeError
from subduct.server.cluster.dialling import Stranger, Target, connect, describe
from subduct.server.cluster.handshake import Handshake, Silence
from subduct.server.cluster.node import Address, Login, Node, Route, read_url
from subduct.server.gate import violation
from subduct.server.greeting import Refusal
from subduct.server.listeners import move
from subduct.server.logs import log
from subduct.server.profile import Profile
from subduct.server.session import unmapped
from subduct.server.wrapping import Wrapping

MOST_HANDSHAKES = 32


class WrongName(Refusal):
    """The node's certificate is sound, but is not for the name that was asked for."""


class Membership(Protocol):
    @property
    def settings(self) -> Cluster: ...
    def info(self) -> bytes: ...
    def agree(self, node: Node) -> None: ...
    def route_to(self, node: str) -> Route | None: ...
    async def may_join(self, login: Login) -> bool: ...
    def add(
        self, plain: socket.socket, node: Node, peer: Address, login: Login | None
    ) -> Route: ...


class Joining:
    def __init__(self, mesh: Membership, profile: Profile, wrapping: Wrapping) -> None:
        self._mesh, self._profile, self._wrapping = mesh, profile, wrapping
        self._arrivals: dict[asyncio.Task[None], None] = {}  # The oldest comes first.
        self._own: set[Address] = set()
        self._verifies_addresses = False
        """Whether the last node that was dialled at an IP address had a certificate for that."""

    def close(self) -> None:
        for task in self._arrivals:
            task.cancel()

    def take(self, connection: socket.socket, address: Any) -> None:
        """Connections that say nothing cannot keep a node out: the oldest makes room."""

        def clear_up(task: asyncio.Task[None]) -> None:
            connection.close()
            self._arrivals.pop(task, None)

        if len(self._arrivals) >= MOST_HANDSHAKES:
            oldest = next(iter(self._arrivals))
            del self._arrivals[oldest]
            oldest.cancel()
        peer = Address(str(unmapped(ipaddress.ip_address(address[0]))), address[1])
        task = asyncio.create_task(self._receive(connection, peer))
        task.add_done_callback(clear_up)
        self._arrivals[task] = None

    @contextlib.asynccontextmanager
    async def _shaking_hands(
        self, connection: socket.socket, dialled: str | None
    ) -> AsyncIterator[tuple[socket.socket, Handshake]]:
        settings, contexts = self._mesh.settings, self._wrapping.contexts
        context = contexts.routes_out if dialled else contexts.routes_in
        if settings.tls and context:
            try:
                connection, _ = await self._wrapping.bridge.tls(
                    move(connection), context, settings.tls, server_hostname=dialled
                )
            except HandshakeError as error:
                # OpenSSL says "Hostname mismatch" or "IP address mismatch", and then these words.
                kind = WrongName if "certificate is not valid for" in str(error) else Refusal
                raise kind(f"TLS route handshake error: {error}", "TLS Failure") from None
        with connection:
            handshake = Handshake(connection, self._profile)
            try:
                async with asyncio.timeout(settings.auth_timeout_s):
                    yield connection, handshake
            except Refusal as refusal:
                handshake.say_farewell(refusal)
                raise
            except TimeoutError:
                if dialled and not settings.tls:
                    why = "it sent no INFO in time: it may want TLS, and the cluster block has none"
                    raise Refusal(why, "Read Error") from None
                raise

    async def _receive(self, connection: socket.socket, peer: Address) -> None:
        try:
            async with self._shaking_hands(connection, None) as (plain, handshake):
                await handshake.send(self._mesh.info())
                login = await handshake.read_login()
                node = await handshake.read_node()
                if not await self._mesh.may_join(login):
                    raise violation("wrong user or password")
                self._mesh.agree(node)
                self._mesh.add(plain, node, peer, login)
        except Silence:  # A health check, or a node that saw from INFO that it has this route.
            log.debug("%s - Route connection closed before it began", peer)
        except (OSError, Refusal) as error:
            log.error("%s - Route refused: %s", peer, describe(error))

    async def dial(self, target: Target) -> Route:
        """Nodes hear of each other as IP addresses, which many certificates do not hold. So, as in
        nats-server, a node at an address may show one for the host name of a configured route."""
        host = target.address.host
        if not is_ip(host):
            return await self._dial_as(target, host)
        configured = (read_url(url)[0].host for url in self._mesh.settings.routes)
        names = list(dict.fromkeys(each for each in configured if not is_ip(each)))
        # Each wrong try is an error in the other node's log, so the likelier kind goes first.
        is_address_first = self._verifies_addresses or not target.node
        names.insert(0 if is_address_first else len(names), host)
        for name in names:
            try:
                route = await self._dial_as(target, name)
            except WrongName:
                continue
            self._verifies_addresses = name == host
            return route
        why = f"TLS route handshake error: the certificate is not valid for {' or '.join(names)}"
        raise Refusal(why, "TLS Failure")

    async def _dial_as(self, target: Target, name: str) -> Route:
        """With TLS, the node's certificate must be for this name.

        INFO is read first, so that no login goes to a stranger, and few routes are doubled.
        """
        mesh = self._mesh
        if route := mesh.route_to(target.node):
            return route
        login = target.login or Login(mesh.settings.user, mesh.settings.password)
        prefers_ipv6 = ":" in mesh.settings.host
        with await connect(target.address, self._own, prefers_ipv6=prefers_ipv6) as connection:
            peer = Address(*connection.getpeername()[:2])
            async with self._shaking_hands(connection, name) as (plain, handshake):
                node = await handshake.read_node()
                if node.id == self._profile.id:
                    self._own.add(peer)
                    raise Stranger("it is this node")
                if target.node and node.id != target.node:
                    raise Stranger("another node has that address now")
                if not (route := mesh.route_to(node.id)):
                    try:
                        mesh.agree(node)
                    finally:  # Even if the names differ, so that its log says so too.
                        await handshake.send_connect(login, has_tls=bool(mesh.settings.tls))
                        await handshake.send(mesh.info())
                    route = mesh.add(plain, node, peer, None)
        route.is_configured |= not target.node
        return route

"""Turns a connection into a route, whether this node accepted it or solicited it.

The first INFO and CONNECT are read here, a line at a time. The core reads all that follows.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Protocol

from subduct.config.settings import Cluster
from subduct.core.tls.session import NameMismatchError
from subduct.hosts import is_ip
from subduct.server.base.logs import log, quoted
from subduct.server.base.protocol import Refusal, json_line, protocol_error, read_fields, violation
from subduct.server.base.server_info import ServerInfo
from subduct.server.cluster.node import Address, Login, Node, parse_route_url
from subduct.server.cluster.routes import Route, Routes
from subduct.server.cluster.solicit import Target, WrongNode, connect, describe_error
from subduct.server.net.certificates import TlsState
from subduct.server.net.channel import Channel
from subduct.server.net.sockets import Accepted
from subduct.server.net.tls_contexts import CurrentTls

MAX_LINE_BYTES = 64 << 10
CONNECT_TYPES = {
    **dict.fromkeys(["user", "pass", "lang", "cluster", "gateway"], str),
    "cluster_dynamic": bool,
}
TLS_RECORDS = b"\x15", b"\x16"
MAX_HANDSHAKES = 32


class SilentClose(Refusal):
    """The other end closed the connection without having sent anything."""


class DedicatedRoute(Refusal):
    """From 2.10, nats-server dials a second route for its system account. It gives that up on
    seeing that this node has no route pools, and the first route carries that account too."""

    def __init__(self) -> None:
        super().__init__("it is for one account alone", "Duplicate Route")


class _RouteLines:
    """Sends and reads the first lines. Raises Refusal and OSError. The caller sets the timeout."""

    def __init__(self, channel: Channel, server: ServerInfo, tls: TlsState | None) -> None:
        self._channel, self._server, self._tls = channel, server, tls

    async def send(self, line: bytes) -> None:
        await self._channel.send(line)

    async def send_connect(self, login: Login, *, has_tls: bool) -> None:
        fields: dict[str, Any] = {
            "echo": True,
            "verbose": False,
            "pedantic": False,
            "tls_required": has_tls,
            "headers": True,
            "name": self._server.id,
            "cluster": self._server.cluster,
            "cluster_dynamic": self._server.cluster_is_dynamic,
        }
        if login.user:
            fields |= {"user": login.user, "pass": login.password}
        await self.send(json_line("CONNECT", fields))

    async def read_login(self) -> Login:
        fields = read_fields("CONNECT", await self._read(b"CONNECT"), CONNECT_TYPES)
        if fields.get("lang"):
            why = "attempted to connect to route port"
            raise Refusal(f"a client {why}", "Incorrect Port", error=why)
        if fields.get("gateway"):
            raise Refusal("a gateway dialled the route port", "Incorrect Port", error="No Gateways")
        return Login(fields.get("user", ""), fields.get("pass", ""), self._tls)

    async def read_node(self) -> Node:
        node = Node.read(await self._read(b"INFO"))
        if node.info.get("route_account"):
            raise DedicatedRoute
        return node

    async def _read(self, verb: bytes) -> bytes:
        """The JSON of the next line. Garbage is refused without a wait for its end."""
        channel, line = self._channel, bytearray()
        while not line.endswith(b"\n"):
            while not channel.unread:
                if not await channel.read_more():
                    kind = Refusal if line else SilentClose
                    raise kind(f"it closed the connection before its {verb.decode()}", "Read Error")
            part, newline, channel.unread = channel.unread.partition(b"\n")
            line += part + newline
            start = bytes(line[: len(verb)]).upper()
            if start.startswith(b"-ERR"):
                if b"dedicated route for account" in line:
                    raise DedicatedRoute
                raise Refusal(f"it answered {quoted(bytes(line[:200]).strip())}", "Parse Error")
            if start.startswith(TLS_RECORDS):
                raise Refusal("it speaks TLS, and the cluster block has none", "Protocol Violation")
            if not (verb.startswith(start) or b"-ERR".startswith(start)):
                why = f"it sent something other than a route's {verb.decode()}"
                raise Refusal(why, "Protocol Violation", error="Unknown Protocol Operation")
            if len(line) > MAX_LINE_BYTES:
                why = "maximum control line exceeded"
                raise protocol_error(why, "Maximum Control Line Exceeded")
        return bytes(line[len(verb) :])


class NameMismatch(Refusal):
    """The node's certificate is valid, but is not for the name that was asked for."""


class LocalNode(Protocol):
    """What a handshake needs of ``Membership``."""

    routes: Routes

    @property
    def settings(self) -> Cluster: ...
    def info(self) -> bytes: ...
    def agree_on_name(self, node: Node) -> None: ...
    async def is_login_valid(self, login: Login) -> bool: ...
    def add(self, channel: Channel, node: Node, peer: Address, login: Login | None) -> Route: ...


class Handshakes:
    def __init__(self, local: LocalNode, server: ServerInfo, tls: CurrentTls) -> None:
        self._local, self._server, self._tls = local, server, tls
        self._accepted: dict[asyncio.Task[None], None] = {}  # The oldest comes first.
        self._own: set[Address] = set()  # Addresses that have turned out to be this node's.
        self._verifies_addresses = False
        """Whether the last node solicited at an IP address had a certificate for that address."""

    def close(self) -> None:
        for task in self._accepted:
            task.cancel()

    def on_accept(self, accepted: Accepted) -> None:
        for each in accepted:
            self._begin(*each)

    def _begin(self, fd: int, ip: str, port: int) -> None:
        """Drops the oldest handshake if need be, so that idle connections keep no node out."""

        def on_done(task: asyncio.Task[None]) -> None:
            channel.close()
            self._accepted.pop(task, None)

        if len(self._accepted) >= MAX_HANDSHAKES:
            oldest = next(iter(self._accepted))
            del self._accepted[oldest]
            oldest.cancel()
        channel = Channel.of(fd)
        task = asyncio.create_task(self._run_accepted(channel, Address(ip, port)))
        task.add_done_callback(on_done)
        self._accepted[task] = None

    @contextlib.asynccontextmanager
    async def _handshake(
        self, channel: Channel, solicited_name: str | None
    ) -> AsyncIterator[_RouteLines]:
        settings, contexts = self._local.settings, self._tls.contexts
        context = contexts.routes_out if solicited_name else contexts.routes_in
        tls = None
        if settings.tls and context:
            try:
                async with asyncio.timeout(settings.tls.timeout_s):
                    tls = await channel.start_tls(context, settings.tls, solicited_name)
            except OSError as error:
                channel.send_last(b"")
                kind = NameMismatch if isinstance(error, NameMismatchError) else Refusal
                why = f"TLS route handshake error: {str(error) or 'timed out'}"
                raise kind(why, "TLS Failure") from None
        try:
            async with asyncio.timeout(settings.auth_timeout_s):
                yield _RouteLines(channel, self._server, tls)
        except Refusal as refusal:
            channel.send_last(refusal.error_line)
            raise
        except TimeoutError:
            if solicited_name and not settings.tls:
                why = "it sent no INFO in time: it may want TLS, and the cluster block has none"
                raise Refusal(why, "Read Error") from None
            raise

    async def _run_accepted(self, channel: Channel, peer: Address) -> None:
        try:
            async with self._handshake(channel, None) as lines:
                await lines.send(self._local.info())
                login = await lines.read_login()
                node = await lines.read_node()
                if not await self._local.is_login_valid(login):
                    raise violation(
                        "its certificate is for neither the cluster's user nor a known host"
                        if self._local.settings.logs_in_by_certificate
                        else "wrong user or password"
                    )
                self._local.agree_on_name(node)
                self._local.add(channel, node, peer, login)
        except SilentClose:  # A health check, or a node that saw from INFO that it has this route.
            log.debug("%s - Route connection closed before it began", peer)
        except DedicatedRoute as error:
            log.debug("%s - Route not needed: %s", peer, error)
        except (OSError, Refusal) as error:
            log.error("%s - Route refused: %s", peer, describe_error(error))

    async def solicit(self, target: Target) -> Route:
        """Gossip names nodes by IP addresses, which many certificates do not hold. So, as in
        nats-server, a node at an address may show one for the host name of a configured route."""
        host = target.address.host
        if not is_ip(host):
            return await self._solicit_as(target, host)
        configured = (parse_route_url(url)[0].host for url in self._local.settings.routes)
        names = list(dict.fromkeys(each for each in configured if not is_ip(each)))
        # Each wrong try is an error in the other node's log, so the likelier kind goes first.
        is_address_first = self._verifies_addresses or not target.node
        names.insert(0 if is_address_first else len(names), host)
        for name in names:
            try:
                route = await self._solicit_as(target, name)
            except NameMismatch:
                continue
            self._verifies_addresses = name == host
            return route
        why = f"TLS route handshake error: the certificate is not valid for {' or '.join(names)}"
        raise Refusal(why, "TLS Failure")

    async def _solicit_as(self, target: Target, name: str) -> Route:
        """With TLS, the node's certificate must be for this name.

        INFO is read first, so that no login goes to the wrong node, and duplicate routes are rare.
        """
        local = self._local
        if route := local.routes.by_node.get(target.node):
            return route
        login = target.login or Login(local.settings.user, local.settings.password)
        prefers_ipv6 = ":" in local.settings.host
        connection = await connect(target.address, self._own, prefers_ipv6=prefers_ipv6)
        with contextlib.closing(Channel(connection)) as channel:
            peer = Address(*connection.getpeername()[:2])
            async with self._handshake(channel, name) as lines:
                node = await lines.read_node()
                if node.id == self._server.id:
                    self._own.add(peer)
                    raise WrongNode("it is this node")
                if target.node and node.id != target.node:
                    raise WrongNode("another node has that address now")
                if not (route := local.routes.by_node.get(node.id)):
                    try:
                        local.agree_on_name(node)
                    finally:  # Send even if the names differ, so that the other node logs it too.
                        await lines.send_connect(login, has_tls=bool(local.settings.tls))
                        await lines.send(local.info())
                    route = local.add(channel, node, peer, None)
        route.is_configured |= not target.node
        return route

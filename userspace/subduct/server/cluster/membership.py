"""Decides which routes this node has: it accepts and solicits them, and gossips new nodes."""

import asyncio
import contextlib
import ipaddress
import secrets
import socket
from collections.abc import Callable
from typing import Any

from subduct.config.settings import Cluster
from subduct.hosts import host_and_port, is_wildcard
from subduct.server.auth.authenticator import PasswordChecker
from subduct.server.base.logs import log, quoted
from subduct.server.base.protocol import Transport, json_line, protocol_error, violation
from subduct.server.base.server_info import ServerInfo, advertised
from subduct.server.cluster.handshake import Handshakes
from subduct.server.cluster.node import URL_KEYS, Address, Login, Node, parse_route_url
from subduct.server.cluster.routes import Route, Routes
from subduct.server.cluster.solicit import Target, keep_soliciting
from subduct.server.net.certificates import TlsState
from subduct.server.net.channel import Channel
from subduct.server.net.sockets import Acceptor
from subduct.server.net.tls_contexts import CurrentTls
from subduct.server.workers.dispatcher import EventDispatcher

MAX_NODES = 128
ROUTE_PROTOCOL = 2


class Membership:
    def __init__(
        self,
        server: ServerInfo,
        port: int,
        dispatcher: EventDispatcher,
        tls: CurrentTls,
        passwords: PasswordChecker,
        send_client_info: Callable[[], None],
    ) -> None:
        self._server, self.port = server, port
        self._passwords, self._send_client_info = passwords, send_client_info
        self.routes = Routes(server, dispatcher, self._on_info, self._update_urls)
        self._host_addresses: list[str] = []
        self._handshakes = Handshakes(self, server, tls)
        self._soliciting: dict[Target, asyncio.Task[None]] = {}
        server.cluster = self.settings.name or secrets.token_hex(11)
        server.cluster_is_dynamic = not self.settings.name

    @property
    def settings(self) -> Cluster:
        assert self._server.settings.cluster, "no reload ends cluster mode"
        return self._server.settings.cluster

    async def open(self, listener: socket.socket) -> None:
        await self.reload()  # It finds the addresses that the first INFO must have.
        self._acceptor = Acceptor(listener, self._handshakes.on_accept)

    def close(self) -> None:
        self._acceptor.close()
        self._handshakes.close()
        for task in self._soliciting.values():
            task.cancel()

    async def reload(self) -> None:
        """Solicits the configured routes and rechecks logins, at the start and after a reload."""
        if any(is_wildcard(host) for host, _ in self._client_addresses().values()):
            self._host_addresses = await asyncio.to_thread(_find_host_addresses)
        configured = [Target(*parse_route_url(url)) for url in self.settings.routes]
        for target in list(self._soliciting):
            if not target.node and target not in configured:
                self._soliciting.pop(target).cancel()
        for target in configured:
            self._start_soliciting(target)
        for route in list(self.routes.by_id.values()):
            if route.login and not await self.is_login_valid(route.login, is_recheck=True):
                self.routes.close(route, violation("its login has been revoked"))
        self._update_urls()

    def send_info(self) -> None:
        """Tells the other nodes that this one has changed."""
        for route in self.routes.by_id.values():
            self.routes.send(route, self.info())
        self._update_urls()

    def info(self) -> bytes:
        settings = self.settings
        host, port = advertised(settings.advertise, settings.host, self.port)
        fields: dict[str, Any] = {"proto": ROUTE_PROTOCOL, "host": host, "port": port}
        fields |= {"auth_required": bool(settings.user), "tls_required": bool(settings.tls)}
        if settings.advertise:
            fields["ip"] = f"nats-route://{Address(host, port)}/"
        if not settings.no_advertise:
            urls = self._own_urls()
            fields |= {URL_KEYS[transport]: listed for transport, listed in urls.items()}
        return json_line("INFO", self._server.common_fields() | fields)

    def _client_addresses(self) -> dict[Transport, tuple[str, int]]:
        transports = URL_KEYS if self._server.settings.websocket else [Transport.TCP]
        return {each: self._server.advertised_address(each) for each in transports}

    def _own_urls(self) -> dict[Transport, list[str]]:
        """Where the cluster's clients can reach this node. A wildcard stands for each address."""
        urls = {}
        for transport, (host, port) in self._client_addresses().items():
            hosts = self._host_addresses if is_wildcard(host) else [host]
            urls[transport] = [host_and_port(each, port) for each in hosts]
        return urls

    def _update_urls(self) -> None:
        server, urls = self._server, {}
        if not self.settings.no_advertise:
            nodes = [each.node for each in self.routes.by_id.values() if not each.node.is_lame_duck]
            for transport, own in self._own_urls().items():
                theirs = [url for node in nodes for url in node.connect_urls(transport)]
                # As in nats-server, a node lists itself only once it has had another to list.
                if theirs or transport in server.connect_urls:
                    urls[transport] = list(dict.fromkeys(own * (not server.is_lame_duck) + theirs))
        if urls != server.connect_urls:
            server.connect_urls = urls
            if not server.is_lame_duck:
                self._send_client_info()

    def _on_info(self, route: Route, node: Node) -> None:
        """An INFO on an open route describes its own node, or is gossip about a new node."""
        if node.id == route.node.id:
            route.node = node
            self.agree_on_name(node)
            self._update_urls()
        elif node.id != self._server.id and node.id not in self.routes.by_node and node.address:
            self._start_soliciting(Target(node.address, None, node.id))

    def agree_on_name(self, node: Node) -> None:
        """Nodes that were given no cluster name take a given one, or the greatest random one.

        Raises Refusal if both nodes were given names, and these differ.
        """
        server = self._server
        ours, theirs = server.cluster, node.cluster
        if not theirs or theirs == ours:
            return
        if server.cluster_is_dynamic and (not node.cluster_is_dynamic or ours < theirs):
            server.cluster, server.cluster_is_dynamic = theirs, node.cluster_is_dynamic
            log.info("Cluster name updated to %s", theirs)
            self.send_info()
        elif not node.cluster_is_dynamic:
            names = f"{quoted(theirs)} does not match {quoted(ours)}"
            why = f"Rejecting connection, cluster name {names}"
            raise protocol_error(why, "Cluster Name Conflict")

    async def is_login_valid(self, login: Login, *, is_recheck: bool = False) -> bool:
        if self.settings.logs_in_by_certificate:
            return login.tls is not None and self._is_certificate_known(login.tls)
        user, password = self.settings.user, self.settings.password
        return not user or (
            login.user == user
            and await self._passwords.match(password, login.password, is_recheck=is_recheck)
        )

    def _is_certificate_known(self, shown: TlsState) -> bool:
        settings, tls = self.settings, self.settings.tls
        assert tls
        hosts = (parse_route_url(url)[0].host for url in settings.routes)
        return (tls.map_users and settings.user in shown.identities) or (
            tls.known_hosts_only and any(map(shown.is_for_host, hosts))
        )

    def add(self, channel: Channel, node: Node, peer: Address, login: Login | None) -> Route:
        """As in nats-server, the first route to a node stays. Returns that one."""
        if route := self.routes.by_node.get(node.id):
            log.debug("%s - Duplicate Route to %s", peer, quoted(node.name))
            self.routes.send(route, b"PING\r\n")  # This shows whether the old route is dead.
            return route
        if node.id == self._server.id or node.name == self._server.name:
            why = f"Remote server has a duplicate name: {quoted(node.name)}"
            raise protocol_error(why, "Duplicate Server Name")
        if len(self.routes) >= MAX_NODES - 1:
            why = f"a cluster has at most {MAX_NODES} nodes"
            raise protocol_error(why, "Maximum Connections Exceeded")
        self._gossip(node, peer)
        route = self.routes.add(channel, node, peer, login)
        self._update_urls()
        return route

    def _gossip(self, node: Node, peer: Address) -> None:
        """Tells the other nodes of a new one. Each then solicits a route to it."""
        address = node.address or Address(peer.host, node.info.get("port", 0))
        fields = node.gossip_fields | {
            "ip": f"nats-route://{address}/",
            "cluster": self._server.cluster,
        }
        for route in self.routes.by_id.values():
            self.routes.send(route, json_line("INFO", fields))

    def _start_soliciting(self, target: Target) -> None:
        self._soliciting = {key: task for key, task in self._soliciting.items() if not task.done()}
        if target in self._soliciting:
            return
        discovered = [each for each in self._soliciting if each.node]
        if len(discovered) >= 2 * MAX_NODES:  # At least half of those nodes have left.
            oldest = min(discovered, key=lambda each: each.node in self.routes.by_node)
            log.warning("Giving up the route to %s", oldest.address)
            self._soliciting.pop(oldest).cancel()
        work = keep_soliciting(target, self._handshakes.solicit, lambda: self.settings)
        self._soliciting[target] = asyncio.create_task(work)


def _find_host_addresses() -> list[str]:
    """The addresses that another host could reach. pyroute2 cannot run on the loop's thread."""
    from pyroute2 import IPRoute

    with contextlib.closing(IPRoute()) as netlink:
        found = [each.get("local") or each.get("address") for each in netlink.addr("dump")]
    versions = (4, 6) if socket.has_dualstack_ipv6() else (4,)
    return [
        str(each)
        for each in map(ipaddress.ip_address, filter(None, found))
        if each.version in versions and not (each.is_loopback or each.is_link_local)
    ]

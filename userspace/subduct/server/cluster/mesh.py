"""Joins this node to every other: it takes and makes routes, and passes on who has joined."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from subduct.config.settings import Cluster
from subduct.hosts import is_wildcard
from subduct.server.cluster.addresses import host_addresses, listeners, own_urls
from subduct.server.cluster.dialling import Target, keep_dialling
from subduct.server.cluster.joining import Joining
from subduct.server.cluster.naming import agree_on_name, choose_name
from subduct.server.cluster.node import URL_KEYS, Address, Login, Node, Route, read_url
from subduct.server.cluster.routes import Routes
from subduct.server.gate import violation
from subduct.server.greeting import Refusal, json_line
from subduct.server.listeners import Acceptor
from subduct.server.logs import log, quoted
from subduct.server.passwords import Passwords
from subduct.server.profile import Profile, advertised
from subduct.server.switchboard import Switchboard
from subduct.server.team import Team
from subduct.server.wrapping import Wrapping

MOST_NODES = 128
ROUTE_PROTOCOL = 2


class Mesh:
    def __init__(
        self,
        profile: Profile,
        port: int,
        team: Team,
        switchboard: Switchboard,
        wrapping: Wrapping,
        passwords: Passwords,
        inform_clients: Callable[[], None],
    ) -> None:
        self._profile, self.port = profile, port
        self._passwords, self._inform_clients = passwords, inform_clients
        self.routes = Routes(profile, team, switchboard, self._hear, self._update_urls)
        self._addresses: list[str] = []
        self._joining = Joining(self, profile, wrapping)
        self._diallers: dict[Target, asyncio.Task[None]] = {}
        choose_name(profile, self.settings.name)

    @property
    def settings(self) -> Cluster:
        assert self._profile.settings.cluster, "no reload ends cluster mode"
        return self._profile.settings.cluster

    async def open(self, listener: socket.socket) -> None:
        self._acceptor = Acceptor(listener, self._joining.take)
        await self.reconsider()

    def close(self) -> None:
        self._acceptor.close()
        self._joining.close()
        for task in self._diallers.values():
            task.cancel()

    async def reconsider(self) -> None:
        """At the start, and after a reload."""
        if any(is_wildcard(host) for host, _ in listeners(self._profile).values()):
            self._addresses = await asyncio.to_thread(host_addresses)
        configured = [Target(*read_url(url)) for url in self.settings.routes]
        for target in list(self._diallers):
            if not target.node and target not in configured:
                self._diallers.pop(target).cancel()
        for target in configured:
            self._start_dialling(target)
        for route in list(self.routes.by_id.values()):
            if route.login and not await self.may_join(route.login, is_review=True):
                self.routes.dismiss(route, violation("its login has been revoked"))
        self._update_urls()

    def publicise(self) -> None:
        """Tells the other nodes of a change to this one."""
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
            urls = own_urls(self._profile, self._addresses)
            fields |= {URL_KEYS[door]: listed for door, listed in urls.items()}
        return json_line("INFO", self._profile.about() | fields)

    def _update_urls(self) -> None:
        profile, urls = self._profile, {}
        if not self.settings.no_advertise:
            nodes = [each.node for each in self.routes.by_id.values() if not each.node.is_lame_duck]
            for door, own in own_urls(profile, self._addresses).items():
                theirs = [url for node in nodes for url in node.urls(door)]
                # As in nats-server, a node lists itself only once it has had another to list.
                if theirs or door in profile.urls:
                    urls[door] = list(dict.fromkeys(own * (not profile.is_lame_duck) + theirs))
        if urls != profile.urls:
            profile.urls = urls
            if not profile.is_lame_duck:
                self._inform_clients()

    def _hear(self, route: Route, node: Node) -> None:
        """A later INFO is of the node itself, or of one that has joined it."""
        if node.id == route.node.id:
            route.node = node
            self.agree(node)
            self._update_urls()
        elif node.id != self._profile.id and node.id not in self.routes.by_node and node.address:
            self._start_dialling(Target(node.address, None, node.id))

    def agree(self, node: Node) -> None:
        if agree_on_name(self._profile, node):
            self.publicise()

    async def may_join(self, login: Login, *, is_review: bool = False) -> bool:
        user, password = self.settings.user, self.settings.password
        return not user or (
            login.user == user
            and await self._passwords.match(password, login.password, is_review=is_review)
        )

    def route_to(self, node: str) -> Route | None:
        return self.routes.by_node.get(node)

    def add(self, plain: socket.socket, node: Node, peer: Address, login: Login | None) -> Route:
        """As in nats-server, the first route to a node stays. Returns that one."""
        if route := self.route_to(node.id):
            log.debug("%s - Duplicate Route to %s", peer, quoted(node.name))
            self.routes.send(route, b"PING\r\n")  # If the node has dropped it, this finds that out.
            return route
        if node.id == self._profile.id or node.name == self._profile.name:
            why = f"Remote server has a duplicate name: {quoted(node.name)}"
            raise Refusal(why, "Duplicate Server Name", told=why)
        if len(self.routes.by_id) >= MOST_NODES - 1:
            why = f"a cluster has at most {MOST_NODES} nodes"
            raise Refusal(why, "Maximum Connections Exceeded", told=why)
        self._spread_word_of(node, peer)
        route = self.routes.add(plain, node, peer, login)
        self._update_urls()
        return route

    def _spread_word_of(self, node: Node, peer: Address) -> None:
        """Each node that hears it dials the new one."""
        address = node.address or Address(peer.host, node.info.get("port", 0))
        news = node.particulars | {
            "ip": f"nats-route://{address}/",
            "cluster": self._profile.cluster,
        }
        for route in self.routes.by_id.values():
            self.routes.send(route, json_line("INFO", news))

    def _start_dialling(self, target: Target) -> None:
        self._diallers = {key: task for key, task in self._diallers.items() if not task.done()}
        if target in self._diallers:
            return
        discovered = [each for each in self._diallers if each.node]
        if len(discovered) >= 2 * MOST_NODES:  # Then half of them, or more, have gone.
            oldest = min(discovered, key=lambda each: each.node in self.routes.by_node)
            log.warning("Giving up the route to %s", oldest.address)
            self._diallers.pop(oldest).cancel()
        dialler = keep_dialling(target, self._joining.dial, self.settings.connect_retries)
        self._diallers[target] = asyncio.create_task(dialler)

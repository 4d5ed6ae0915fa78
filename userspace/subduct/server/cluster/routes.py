"""The routes that the core carries: one to each other node."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from subduct.config.keys.cluster import MAX_PING_INTERVAL_S
from subduct.core import events
from subduct.core.events import ConnectionStats, Reason
from subduct.server.base.logs import log, quoted
from subduct.server.base.protocol import Refusal
from subduct.server.base.server_info import ServerInfo
from subduct.server.cluster.node import Address, Login, Node
from subduct.server.net.channel import Channel
from subduct.server.workers.connection import CLOSE_REASONS, Connection, Connections
from subduct.server.workers.dispatcher import EventDispatcher


@dataclass(slots=True, eq=False)
class Route(Connection):
    node: Node
    peer: Address
    """The far end of the connection."""
    login: Login | None
    """The login that the other node gave, or None if this node solicited the route."""
    is_configured: bool = False
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    def __str__(self) -> str:
        return f"{self.peer} - rid:{self.id}"


class Routes(Connections[Route]):
    def __init__(
        self,
        server: ServerInfo,
        dispatcher: EventDispatcher,
        on_info: Callable[[Route, Node], None],
        on_removed: Callable[[], None],
    ) -> None:
        super().__init__(server, dispatcher)
        self._on_info, self._on_removed = on_info, on_removed
        self.by_node: dict[str, Route] = {}

    def add(self, channel: Channel, node: Node, peer: Address, login: Login | None) -> Route:
        route = Route(self._new_id(), node, peer, login)
        self.by_id[route.id] = self.by_node[node.id] = route
        has_headers = bool(node.info.get("headers"))
        fd, handover = channel.hand_over()
        self._pool.worker_of(route.id).adopt_route(route.id, fd, has_headers, handover)
        route.is_adopted = True
        log.info("%s - Route connection created, to %s", route, quoted(node.name))
        self._ping(route)
        return route

    def send(self, route: Route, line: bytes) -> None:
        self._pool.worker_of(route.id).send(route.id, line)

    def _ping_interval_s(self, _route: Route) -> float:
        settings = self._server.settings
        own = settings.cluster and settings.cluster.ping_interval_s
        return min(own or settings.ping_interval_s, MAX_PING_INTERVAL_S)

    def _max_pings_out(self) -> int:
        cluster = self._server.settings.cluster
        return (cluster and cluster.max_pings_out) or super()._max_pings_out()

    def _write_deadline_s(self) -> float:
        return self._server.settings.limits.route_write_deadline_s or super()._write_deadline_s()

    def _on_event(self, route: Route, event: events.ConnectionEvent) -> None:
        match event:
            case events.ConnectOrInfo(_, text):
                try:
                    self._on_info(route, Node.read(text))
                except Refusal as refusal:
                    self.close(route, refusal)
                self._pool.worker_of(route.id).resume(route.id)
            case events.PeerError(_, text):
                log.error("%s - Route Error %s", route, text.decode(errors="replace"))
                route.close_reason = route.close_reason or "Route Error"

    def _on_closed(self, route: Route, reason: Reason, stats: ConnectionStats) -> None:
        route.close_reason = route.close_reason or CLOSE_REASONS[reason]
        log.info("%s - Router connection closed: %s", route, route.close_reason)
        del self.by_id[route.id], self.by_node[route.node.id]
        route.closed.set()
        self._on_removed()

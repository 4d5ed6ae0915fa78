"""/routez: the routes to the cluster's other nodes."""

from subduct.server.broker import Broker
from subduct.server.monitoring.connz import Clock, connection_fields
from subduct.server.monitoring.formats import Page, page_header
from subduct.server.monitoring.query import Query
from subduct.server.monitoring.subscriptions import ListMode, list_field


async def routez(broker: Broker, query: Query) -> Page:
    list_mode, routes = ListMode.asked_by(query), []
    with_lists = list_mode is not ListMode.NONE
    for route in list(broker.cluster.routes.by_id.values()) if broker.cluster else []:
        for stats in await broker.dispatcher.snapshot(route.id, subscriptions=with_lists):
            clock = Clock()
            fields = {
                "rid": route.id,
                "remote_id": route.node.id,
                "remote_name": route.node.name,
                "did_solicit": route.login is None,
                "is_configured": route.is_configured,
                "ip": route.peer.host,
                "port": route.peer.port,
                **connection_fields(route, stats, clock.now, clock),
                "pending_size": stats.pending_bytes,
            }
            routes.append(fields | await list_field(stats, list_mode))
    return page_header(broker.server) | {"num_routes": len(routes), "routes": routes}

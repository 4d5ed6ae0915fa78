"""Builds the answer to a request, from the monitoring pages."""

import itertools
import math
import os
import time
from http import HTTPStatus

from subduct import NATS_VERSION
from subduct.core.policy import Permissions, Rules
from subduct.errors import SubductError
from subduct.server.base.protocol import Transport, omitempty
from subduct.server.broker import Broker
from subduct.server.monitoring import accountz
from subduct.server.monitoring.formats import Page, nanoseconds, page_header, rfc3339
from subduct.server.monitoring.pages import PAGES
from subduct.server.monitoring.varz import Totals, count_routes, cpu_percent, resident_bytes
from subduct.server.system.requests import Request

_sequence = itertools.count(1)


def identity(broker: Broker) -> Page:
    server = broker.server
    host, _ = server.advertised_address(Transport.TCP)
    return {"name": server.name, "host": host, "id": server.id}


def server_field(broker: Broker) -> Page:
    """Make it just before sending: nats-server logs an error if `seq` does not rise."""
    server = broker.server
    return identity(broker) | {
        **omitempty(cluster=server.cluster, tags=list(server.settings.tags)),
        **omitempty(metadata=dict(server.settings.metadata)),
        "ver": NATS_VERSION,
        "seq": next(_sequence),
        "jetstream": False,
        "time": rfc3339(time.time()),
    }


def error(status: HTTPStatus, description: object) -> Page:
    return {"error": {"code": status.value, "description": str(description)}}


async def _route_stats(broker: Broker) -> list[Page]:
    return [
        {
            "rid": route.id,
            "name": route.node.name,
            "sent": {"msgs": stats.messages_out, "bytes": stats.bytes_out},
            "received": {"msgs": stats.messages_in, "bytes": stats.bytes_in},
            "pending": stats.pending_bytes,
        }
        for route in (list(broker.cluster.routes.by_id.values()) if broker.cluster else [])
        for stats in await broker.dispatcher.snapshot(route.id)
    ]


async def statsz(broker: Broker) -> Page:
    status = await broker.status()
    totals, usage = Totals.of(status), broker.clients.usage.by_account
    return {
        "statsz": {
            "start": rfc3339(broker.server.started),
            "mem": resident_bytes(),
            "cores": len(os.sched_getaffinity(0)),
            "cpu": cpu_percent(),
            "connections": status["connections"],
            "total_connections": broker.clients.total,
            "active_accounts": sum(bool(u.connections) for u in usage.values()),
            "subscriptions": status["subscriptions"],
            "sent": {"msgs": totals.out_msgs, "bytes": totals.out_bytes},
            "received": {"msgs": totals.in_msgs, "bytes": totals.in_bytes},
            "slow_consumers": status["userspace"]["slow_consumers"],
            **omitempty(routes=await _route_stats(broker)),
            "active_servers": 1 + count_routes(broker),
        }
    }


def _rules(rules: Rules) -> Page | None:
    return None if rules == Rules() else omitempty(allow=rules.allow, deny=rules.deny)


def _user_info(broker: Broker, request: Request) -> Page:
    client = broker.clients.by_id.get(request.options.get("id", 0))
    if not (client and (user := client.user) and user.account == request.options.get("acc")):
        raise SubductError("the client that asks is not connected to this node")
    info: Page = {"user": user.nkey or user.name, "account": user.account}
    if user.jwt:
        left_s = user.jwt.ends_at - time.time()
        info |= omitempty(
            user_name=user.jwt.token.name, expires=left_s < math.inf and nanoseconds(left_s)
        )
    if (own := user.permissions) != Permissions():
        info["permissions"] = {"publish": _rules(own.publish), "subscribe": _rules(own.subscribe)}
        if responses := own.responses:
            limits = {"max": responses.max_responses or -1, "ttl": nanoseconds(responses.expiry_s)}
            info["permissions"]["responses"] = limits | {"ttl": limits["ttl"] or -1}
    return info


async def _account_statz(broker: Broker, request: Request) -> Page | None:
    names = [request.account] if request.account else request.options.get("accounts")
    wants_unused = request.options.get("include_unused", False)
    found = await accountz.account_stats(broker, names or broker.accounts.by_name)
    listed = [each for each in found if each["conns"] or wants_unused]
    return (
        page_header(broker.server) | {"account_statz": listed} if listed or wants_unused else None
    )


async def _data(broker: Broker, request: Request) -> Page | None:
    match request.page:
        case "USER":
            return _user_info(broker, request)
        case "STATZ":
            return await _account_statz(broker, request)
        case "INFO":
            return await accountz.account_detail(broker, request.account or "")
    return await PAGES[request.page.lower()].build(broker, request.query)


async def answer(broker: Broker, request: Request) -> Page | None:
    """All but the field `server`. None if this node has nothing to say."""
    server, own = broker.server, identity(broker)
    if not request.selects(server.name, server.cluster, own["host"], server.settings.tags):
        return None
    if request.page == "IDZ":
        return own
    if request.page == "STATSZ":
        return await statsz(broker)
    try:
        data = await _data(broker, request)
    except SubductError as cause:
        return error(HTTPStatus.INTERNAL_SERVER_ERROR, cause)
    return data and {"data": data}

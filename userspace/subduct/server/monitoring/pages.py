"""The table of JSON pages, and the smallest of them. All are built on the broker's loop."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from subduct.errors import SubductError
from subduct.server.broker import Broker
from subduct.server.monitoring.connz import connz
from subduct.server.monitoring.formats import Page, page_header
from subduct.server.monitoring.query import ACCOUNT, BadQuery, Query
from subduct.server.monitoring.routez import routez
from subduct.server.monitoring.subsz import subsz
from subduct.server.monitoring.varz import Totals, varz


class PageSpec(NamedTuple):
    build: Callable[[Broker, Query], Coroutine[None, None, Page]]
    title: str = ""
    """The text of its link in the index, which leaves out a page that has no title."""
    can_be_long: bool = False


async def _healthz(broker: Broker, _query: Query) -> Page:
    if broker.server.is_lame_duck:
        return {"status": "error", "error": "in lame duck mode: new clients are refused"}
    return {"status": "ok"}


async def _offloadz(broker: Broker, _query: Query) -> Page:
    status = await broker.status()
    return page_header(broker.server) | status


# The next pages are of features that Subduct lacks. They are as in a nats-server that uses none.


async def _gatewayz(broker: Broker, _query: Query) -> Page:
    return page_header(broker.server) | {"outbound_gateways": {}, "inbound_gateways": {}}


async def _leafz(broker: Broker, _query: Query) -> Page:
    return page_header(broker.server) | {"leafnodes": 0, "leafs": None}


async def _jsz(broker: Broker, _query: Query) -> Page:
    return page_header(broker.server) | {
        "disabled": True,
        "config": {"max_memory": 0, "max_storage": 0},
        **dict.fromkeys(["memory", "storage", "reserved_memory", "reserved_storage"], 0),
        "api": {"total": 0, "errors": 0},
        **dict.fromkeys(["accounts", "ha_assets", "streams", "consumers", "messages", "bytes"], 0),
    }


async def _accountz(broker: Broker, query: Query) -> Page:
    if not query.is_for_our_account:
        raise BadQuery("acc", query.text("acc"), f"{ACCOUNT}, the only account")
    if not query.text("acc"):
        return page_header(broker.server) | {"accounts": [ACCOUNT]}
    detail = {
        "account_name": ACCOUNT,
        "expired": False,
        "complete": True,
        "jetstream_enabled": False,
        "leafnode_connections": 0,
        "client_connections": len(broker.clients),
        "subscriptions": broker.router.subscriptions,
    }
    return page_header(broker.server) | {"account_detail": detail}


async def _accstatz(broker: Broker, query: Query) -> Page:
    wants_unused, status = query.flag("unused"), await broker.status()
    totals, connections = Totals.of(status), status["connections"]
    account = {
        "acc": ACCOUNT,
        "conns": connections,
        "leafnodes": 0,
        "total_conns": connections,
        "sent": {"msgs": totals.out_msgs, "bytes": totals.out_bytes},
        "received": {"msgs": totals.in_msgs, "bytes": totals.in_bytes},
        "slow_consumers": status["userspace"]["slow_consumers"],
    }
    accounts = [account] if connections or wants_unused else []
    return page_header(broker.server) | {"account_statz": accounts}


PAGES = {
    "varz": PageSpec(varz, "Settings and totals"),
    "connz": PageSpec(connz, "Connections", can_be_long=True),
    "subsz": PageSpec(subsz, "Subscriptions", can_be_long=True),
    "subscriptionsz": PageSpec(subsz, can_be_long=True),
    "routez": PageSpec(routez, "Routes", can_be_long=True),
    "offloadz": PageSpec(_offloadz, "Kernel offload and workers"),
    "healthz": PageSpec(_healthz, "Health probe"),
    "gatewayz": PageSpec(_gatewayz),
    "leafz": PageSpec(_leafz),
    "jsz": PageSpec(_jsz),
    "accountz": PageSpec(_accountz),
    "accstatz": PageSpec(_accstatz),
}


async def answer_page(broker: Broker, request: dict[str, Any]) -> Page:
    """Answers the control socket's ``page`` command."""
    name, options = request.get("page"), request.get("options", {})
    if not isinstance(name, str) or name not in PAGES:
        raise SubductError(f"the page must be one of {', '.join(PAGES)}")
    if not isinstance(options, dict) or not all(isinstance(one, str) for one in options.values()):
        raise SubductError("a page's options are an object whose values are text")
    return {"page": await PAGES[name].build(broker, Query(options))}

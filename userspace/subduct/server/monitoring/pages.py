"""The table of JSON pages, and the smallest of them. All are built on the broker's loop."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any, NamedTuple

from subduct.errors import SubductError
from subduct.server.broker import Broker
from subduct.server.monitoring.accountz import accountz, accstatz
from subduct.server.monitoring.connz import connz
from subduct.server.monitoring.formats import Page, page_header
from subduct.server.monitoring.query import Query
from subduct.server.monitoring.routez import routez
from subduct.server.monitoring.subsz import subsz
from subduct.server.monitoring.varz import varz


class PageSpec(NamedTuple):
    build: Callable[[Broker, Query], Coroutine[None, None, Page]]
    title: str = ""
    """The text of its link in the index, which leaves out a page that has no title."""
    can_be_long: bool = False


async def _healthz(broker: Broker, _query: Query) -> Page:
    if broker.server.is_lame_duck:
        why = "in lame duck mode: new clients are refused"
        return {"status": "error", "status_code": HTTPStatus.SERVICE_UNAVAILABLE, "error": why}
    return {"status": "ok", "status_code": HTTPStatus.OK}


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


PAGES = {
    "varz": PageSpec(varz, "Settings and totals"),
    "connz": PageSpec(connz, "Connections", can_be_long=True),
    "subsz": PageSpec(subsz, "Subscriptions", can_be_long=True),
    "subscriptionsz": PageSpec(subsz, can_be_long=True),
    "routez": PageSpec(routez, "Routes", can_be_long=True),
    "accountz": PageSpec(accountz, "Accounts", can_be_long=True),
    "accstatz": PageSpec(accstatz, "Each account's traffic", can_be_long=True),
    "offloadz": PageSpec(_offloadz, "Kernel offload and workers"),
    "healthz": PageSpec(_healthz, "Health probe"),
    "gatewayz": PageSpec(_gatewayz),
    "leafz": PageSpec(_leafz),
    "jsz": PageSpec(_jsz),
}


async def answer_page(broker: Broker, request: dict[str, Any]) -> Page:
    """Answers the control socket's ``page`` command."""
    name, options = request.get("page"), request.get("options", {})
    if not isinstance(name, str) or name not in PAGES:
        raise SubductError(f"the page must be one of {', '.join(PAGES)}")
    if not isinstance(options, dict) or not all(isinstance(one, str) for one in options.values()):
        raise SubductError("a page's options are an object whose values are text")
    return {"page": await PAGES[name].build(broker, Query(options))}

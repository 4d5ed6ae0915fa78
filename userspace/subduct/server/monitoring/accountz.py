"""/accountz and /accstatz: the accounts, with their exports, imports and traffic."""

import dataclasses
from collections.abc import Iterable

from subduct.config.settings import Export
from subduct.core.events import ConnectionStats
from subduct.core.policy import Routing
from subduct.core.transforms import invert
from subduct.server.base.protocol import omitempty
from subduct.server.broker import Broker
from subduct.server.clients.usage import AccountUsage
from subduct.server.monitoring.formats import Page, page_header, rfc3339, slices
from subduct.server.monitoring.jwts import account_jwt_fields
from subduct.server.monitoring.query import BadQuery, Query


async def open_connections(
    broker: Broker, names: Iterable[str]
) -> dict[str, list[ConnectionStats]]:
    """Of each of these accounts that exists."""
    snapshot = await broker.dispatcher.snapshot()
    found: dict[str, list[ConnectionStats]] = {
        name: [] for name in names if name in broker.accounts.by_name
    }
    for stats in snapshot:
        if (client := broker.clients.by_id.get(stats.client)) and client.account_name in found:
            found[client.account_name].append(stats)
    return found


async def account_stats(broker: Broker, names: Iterable[str]) -> list[Page]:
    """The traffic is that of this node's clients, open and closed."""
    pages = []
    by_account = await open_connections(broker, names)
    usage = broker.clients.usage.by_account
    totals = {name: dataclasses.replace(usage[name]) for name in by_account}
    for name, total in totals.items():
        async for some in slices(by_account[name]):
            for stats in some:
                total.add_traffic(stats)
        pages.append(_stats(name, by_account[name], total))
    return pages


def _stats(name: str, connections: list[ConnectionStats], total: AccountUsage) -> Page:
    return {
        "acc": name,
        "conns": len(connections),
        "leafnodes": 0,
        "total_conns": len(connections),
        "num_subscriptions": sum(each.subscriptions for each in connections),
        "sent": {"msgs": total.messages_out, "bytes": total.bytes_out},
        "received": {"msgs": total.messages_in, "bytes": total.bytes_in},
        "slow_consumers": total.slow_consumers,
    }


def _export(export: Export) -> Page:
    return {
        "subject": export.subject,
        "type": "service" if export.is_service else "stream",
        **omitempty(
            response_type=export.is_service and export.response.capitalize(),
            approved_accounts=sorted(export.accounts or ()),
        ),
    }


def _imports(routing: Routing) -> list[Page]:
    streams = [
        {"subject": each.subject, "account": each.account, "type": "stream"}
        | {"local_subject": invert(each.subject, each.destination)[0]}
        for each in routing.streams
    ]
    services = [
        {"subject": each.subject, "account": each.account, "type": "service"}
        | {"to": each.destination}
        for each in routing.services
    ]
    flags = dict.fromkeys(["invalid", "share", "tracking"], False)
    return [{**each, **flags} for each in streams + services]


async def account_detail(broker: Broker, name: str) -> Page:
    connections = (await open_connections(broker, [name])).get(name, [])
    if not (account := broker.accounts.by_name.get(name)):
        raise BadQuery("acc", name, "one of the accounts that /accountz lists")
    mappings = {
        each.subject: [{"subject": to, "weight": weight} for to, weight in each.destinations]
        for each in account.routing.mappings
    }
    return {
        "account_name": name,
        "update_time": rfc3339(broker.server.config_loaded),
        "expired": False,
        "complete": True,
        "jetstream_enabled": False,
        "leafnode_connections": 0,
        "client_connections": len(connections),
        "subscriptions": sum(each.subscriptions for each in connections),
        **omitempty(
            is_system=name == broker.server.settings.system_account,
            mappings=mappings,
            exports=[_export(each) for each in account.exports],
            imports=_imports(account.routing),
        ),
    } | account_jwt_fields(broker.server.settings, name)


async def accountz(broker: Broker, query: Query) -> Page:
    page = page_header(broker.server) | omitempty(
        system_account=broker.server.settings.system_account
    )
    if name := query.text("acc"):
        return page | {"account_detail": await account_detail(broker, name)}
    return page | {"accounts": list(broker.accounts.by_name)}


async def accstatz(broker: Broker, query: Query) -> Page:
    wants_unused = query.flag("unused")
    found = await account_stats(broker, broker.accounts.by_name)
    listed = [each for each in found if each["conns"] or wants_unused]
    return page_header(broker.server) | {"account_statz": listed}

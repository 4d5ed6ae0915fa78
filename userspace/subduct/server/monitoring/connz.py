"""/connz: the clients, open and closed."""

import itertools
import time
from collections.abc import Callable
from typing import Any

from subduct.core.events import ConnectionStats
from subduct.core.policy import GLOBAL_ACCOUNT
from subduct.server.base.protocol import Transport, omitempty
from subduct.server.broker import Broker
from subduct.server.clients.client import NO_STATS, Client, ClientStats
from subduct.server.monitoring import subscriptions
from subduct.server.monitoring.formats import Page, page_header, rfc3339, rtt_text, slices, uptime
from subduct.server.monitoring.jwts import user_jwt_fields
from subduct.server.monitoring.query import BadQuery, Query
from subduct.server.monitoring.subscriptions import ListMode, fetch_lists, list_field
from subduct.server.workers.connection import Connection


class Clock:
    """One reading of the clock for a whole page, so that its times agree."""

    def __init__(self) -> None:
        self.now = time.time()
        self._boot = self.now - time.monotonic()

    def last_activity(self, started: float, stats: ConnectionStats) -> float:
        return max(started, self._boot + stats.active_at)


def connection_fields(of: Connection, stats: ConnectionStats, until: float, clock: Clock) -> Page:
    """The fields that a client in /connz and a route in /routez have in common."""
    active = clock.last_activity(of.started, stats)
    return {
        "start": rfc3339(of.started),
        "last_activity": rfc3339(active),
        **omitempty(rtt=rtt_text(of.rtt_s)),
        "uptime": uptime(until - of.started),
        "idle": uptime(until - active),
        "in_msgs": stats.messages_in,
        "out_msgs": stats.messages_out,
        "in_bytes": stats.bytes_in,
        "out_bytes": stats.bytes_out,
        "subscriptions": stats.subscriptions,
    }


def _last(row: ClientStats, clock: Clock) -> float:
    return clock.last_activity(row.client.started, row.stats)


SORTS: dict[str, Callable[[ClientStats, Clock], Any]] = {
    "cid": lambda row, _: row.client.id,
    "start": lambda row, _: row.client.started,
    "subs": lambda row, _: -row.stats.subscriptions,
    "pending": lambda row, _: -row.stats.pending_bytes,
    "msgs_to": lambda row, _: -row.stats.messages_out,
    "msgs_from": lambda row, _: -row.stats.messages_in,
    "bytes_to": lambda row, _: -row.stats.bytes_out,
    "bytes_from": lambda row, _: -row.stats.bytes_in,
    "last": lambda row, clock: -_last(row, clock),
    "idle": lambda row, clock: _last(row, clock) - (row.stopped or clock.now),
    "uptime": lambda row, clock: (row.stopped or clock.now) - row.client.started,
    "rtt": lambda row, _: -row.client.rtt_s,
    "stop": lambda row, _: -row.stopped,
    "reason": lambda row, _: row.client.close_reason,
}
STATES = {"open": (True, False), "closed": (False, True), "any": (True, True), "all": (True, True)}


class ConnzOptions:
    def __init__(self, query: Query) -> None:
        self.sort, state = query.text("sort") or "cid", query.text("state") or "open"
        if self.sort not in SORTS:
            raise BadQuery("sort", self.sort, f"one of {', '.join(SORTS)}")
        if state.lower() not in STATES:
            raise BadQuery("state", state, "open, closed or any")
        self.open, self.closed = STATES[state.lower()]
        if self.sort in ("stop", "reason") and self.open:
            raise BadQuery("sort", self.sort, "state=closed with it")
        self.auth, self.list_mode = query.flag("auth"), ListMode.asked_by(query)
        self.cid, self.user = query.number("cid", signed=False), query.text("user")
        self.offset, self.limit = query.window()
        if self.cid:
            self.limit = 1
        self.subject = query.subject("filter_subject", wildcards=True)
        self.mqtt = query.text("mqtt_client")
        self.account = query.text("acc")

    def selects(self, client: Client) -> bool:
        if self.cid:
            return client.id == self.cid
        return not self.mqtt and self.user in ("", _user(client))


def _user(client: Client) -> str:
    """Shows only a user who has logged in: a name that was refused may be a misplaced password."""
    return (client.user.nkey or client.user.name) if client.user else ""


async def _rows(broker: Broker, options: ConnzOptions) -> tuple[list[ClientStats], int]:
    """Also returns the total, which as in nats-server counts the clients before other filters."""
    clients = broker.clients
    stats = {}
    if options.open and (not options.cid or options.cid in clients.by_id):
        stats = {each.client: each for each in await broker.dispatcher.snapshot(options.cid)}
    broker.dispatcher.dispatch()  # Some may have left since.
    present = list(clients.by_id.values()) if options.open else []
    closed = list(clients.closed) if options.closed else []
    if account := options.account:  # Before all else, since one account may ask about itself.
        present = [each for each in present if each.account_name == account]
        closed = [each for each in closed if each.client.account_name == account]
    rows = (ClientStats(each, stats.get(each.id, NO_STATS)) for each in present)
    selected = []
    async for some in slices(itertools.chain(rows, closed)):
        selected += [row for row in some if options.selects(row.client)]
    return selected, len(present) + len(closed)


def _ids_with_subscriptions(rows: list[ClientStats]) -> list[int]:
    return [row.client.id for row in rows if row.stats.subscriptions and not row.stopped]


async def _subscribed_rows(
    broker: Broker, rows: list[ClientStats], subject: list[bytes]
) -> list[ClientStats]:
    snapshots = fetch_lists(broker, _ids_with_subscriptions(rows))
    ids = {each.client async for each in snapshots if await subscriptions.match(subject, each)}
    return [
        row
        for row in rows
        if (await subscriptions.match(subject, row.stats) if row.stopped else row.client.id in ids)
    ]


def _describe(row: ClientStats, clock: Clock, *, auth: bool) -> Page:
    client, connect, tls = row.client, row.client.connect, row.client.tls
    return {
        "cid": client.id,
        "kind": "Client",
        "type": "websocket" if client.transport is Transport.WEBSOCKET else "nats",
        "ip": client.ip,
        "port": client.port,
        **connection_fields(client, row.stats, row.stopped or clock.now, clock),
        "pending_bytes": row.stats.pending_bytes,
        **omitempty(
            stop=row.stopped and rfc3339(row.stopped),
            reason=row.stopped and client.close_reason,
            name=connect.name,
            lang=connect.lang,
            version=connect.version,
            tls_version=tls and tls.version,
            tls_cipher_suite=tls and tls.cipher,
            tls_first=tls and tls.came_first,
            authorized_user=auth and _user(client),
            account=auth and client.account_name != GLOBAL_ACCOUNT and client.account_name,
            subduct_datagram=client.session and bool(client.session.port),
        ),
        **user_jwt_fields(client.user if auth else None),
    }


async def connz(broker: Broker, query: Query) -> Page:
    options = ConnzOptions(query)
    rows, total = await _rows(broker, options)
    if options.subject:
        rows = await _subscribed_rows(broker, rows, options.subject)
    clock, key = Clock(), SORTS[options.sort]
    keys = [key(row, clock) async for some in slices(rows) for row in some]
    order = sorted(range(len(rows)), key=keys.__getitem__)
    rows = [rows[index] for index in order[options.offset : options.offset + options.limit]]
    with_lists = {}
    if options.list_mode is not ListMode.NONE:
        snapshots = fetch_lists(broker, _ids_with_subscriptions(rows))
        with_lists = {each.client: each async for each in snapshots}
    connections = []
    async for some in slices(rows):
        for row in some:
            stats = row.stats if row.stopped else with_lists.get(row.client.id, row.stats)
            described = _describe(row, clock, auth=options.auth)
            described["subscriptions"] = stats.subscriptions  # To agree with the list.
            connections.append(described | await list_field(stats, options.list_mode))
    return page_header(broker.server) | {
        "num_connections": len(connections),
        "total": total,
        "offset": options.offset,
        "limit": options.limit,
        "connections": connections,
    }

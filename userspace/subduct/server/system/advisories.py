"""The events that a node publishes: of its clients, of its accounts' connections, and of itself."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable

from subduct.core.events import ConnectionStats
from subduct.core.policy import GLOBAL_ACCOUNT
from subduct.server.base.protocol import Refusal, Transport, omitempty, read_fields
from subduct.server.broker import Broker
from subduct.server.clients.client import Client
from subduct.server.monitoring.accountz import account_stats
from subduct.server.monitoring.formats import Page, nanoseconds, rfc3339
from subduct.server.monitoring.jwts import user_jwt_fields
from subduct.server.system.answers import statsz
from subduct.server.system.connection import Message

FIRST_HEARTBEAT_S, HEARTBEAT_S = 0.25, 30
MIN_COUNT_PAUSE_S = 0.01
PAUSE_PER_COUNT = 10
"""Counting lists every connection, so a storm of them gets a pause this many times as long."""
NODE_SUBJECTS = "$SYS.SERVER.*.STATSZ", "$SYS.SERVER.ACCOUNT.*.CONNS"


def typed(kind: str) -> Page:
    return {
        "type": f"io.nats.server.advisory.v1.{kind}",
        "id": secrets.token_hex(11),
        "timestamp": rfc3339(time.time()),
    }


def _client_fields(client: Client, account: str) -> Page:
    connect, user = client.connect, client.user
    return {
        "start": rfc3339(client.started),
        "id": client.id,
        "acc": account,
        **omitempty(
            host=client.ip,
            user=user and (user.nkey or user.name),
            name=connect.name,
            lang=connect.lang,
            ver=connect.version,
        ),
        **user_jwt_fields(user),
        "kind": "Client",
        "client_type": "websocket" if client.transport is Transport.WEBSOCKET else "nats",
    }


def _disconnect(client: Client, account: str, stats: ConnectionStats, reason: str) -> Page:
    end = {"stop": rfc3339(time.time()), **omitempty(rtt=nanoseconds(client.rtt_s))}
    return typed("client_disconnect") | {
        "client": _client_fields(client, account) | end,
        "sent": {"msgs": stats.messages_in, "bytes": stats.bytes_in},
        "received": {"msgs": stats.messages_out, "bytes": stats.bytes_out},
        "reason": reason,
    }


class Advisories:
    """It is the ``ClientObserver``."""

    def __init__(self, broker: Broker, publish: Callable[[str, Page], None]) -> None:
        self._broker, self._publish = broker, publish
        self._changed: set[str] = set()
        self._is_due, self._has_changed = asyncio.Event(), asyncio.Event()
        self._remote: dict[int, dict[str, int]] = {}
        """For each route whose node has been heard from, its accounts' connections."""
        self.has_subscribers = False
        """Whether the system account can have any but the nodes themselves."""

    @property
    def _has_audience(self) -> bool:
        return self.has_subscribers or bool(self._broker.cluster)

    def on_login(self, client: Client) -> None:
        if (account := client.account) != GLOBAL_ACCOUNT:
            self._count_again([account])
            if self.has_subscribers:
                event = typed("client_connect") | {"client": _client_fields(client, account)}
                self._publish(f"$SYS.ACCOUNT.{account}.CONNECT", event)

    def on_logout(self, client: Client, stats: ConnectionStats, reason: str) -> None:
        if (account := client.account) != GLOBAL_ACCOUNT:
            self._count_again([account])
            if self.has_subscribers:
                event = _disconnect(client, account, stats, reason)
                self._publish(f"$SYS.ACCOUNT.{account}.DISCONNECT", event)

    def on_failed_login(self, client: Client, stats: ConnectionStats) -> None:
        if self.has_subscribers:
            event = _disconnect(client, client.account_name, stats, client.close_reason)
            self._publish(f"$SYS.SERVER.{self._broker.server.id}.CLIENT.AUTH.ERR", event)

    def connections_elsewhere(self, account: str) -> int:
        routes = self._broker.cluster.routes.by_id if self._broker.cluster else {}
        return sum(self._remote.get(route, {}).get(account, 0) for route in routes)

    def on_node_event(self, message: Message) -> None:
        """Takes a message on one of NODE_SUBJECTS."""
        try:
            types = {"server": dict, "acc": str, "conns": int}
            fields = read_fields("the event", message.payload, types)
        except Refusal:
            return
        node, cluster = fields.get("server", {}).get("id"), self._broker.cluster
        if not (cluster and isinstance(node, str) and (route := cluster.routes.by_node.get(node))):
            return
        if route.id not in self._remote:  # That node is new, and knows nothing of this one.
            routes = cluster.routes.by_id
            self._remote = {key: each for key, each in self._remote.items() if key in routes}
            self._remote[route.id] = {}
            self._is_due.set()
        if fields.get("acc") in self._broker.accounts.by_name:
            self._remote[route.id][fields["acc"]] = max(fields.get("conns", 0), 0)

    def review(self) -> None:
        """For the start, and after each reload."""
        settings = self._broker.server.settings
        self.has_subscribers = any(
            each.name == settings.system_account for each in settings.accounts
        )
        self._is_due.set()

    async def send_heartbeats(self) -> None:
        interval_s = FIRST_HEARTBEAT_S
        while True:
            self._is_due.clear()
            if self._has_audience:
                subject = f"$SYS.SERVER.{self._broker.server.id}.STATSZ"
                self._publish(subject, await statsz(self._broker))
                usage = self._broker.clients.usage.by_account
                self._count_again(name for name, each in usage.items() if each.connections)
            try:
                async with asyncio.timeout(interval_s if self._has_audience else None):
                    await self._is_due.wait()
            except TimeoutError:
                interval_s = min(2 * interval_s, HEARTBEAT_S)

    def _count_again(self, accounts: Iterable[str]) -> None:
        if self._has_audience:
            self._changed.update(accounts)
            self._has_changed.set()

    async def send_counts(self) -> None:
        while await self._has_changed.wait():
            self._has_changed.clear()
            names, self._changed = self._changed - {GLOBAL_ACCOUNT}, set()
            began = time.thread_time()
            for stats in await account_stats(self._broker, names) if names else ():
                event, name = typed("account_connections") | stats, stats["acc"]
                self._publish(f"$SYS.SERVER.ACCOUNT.{name}.CONNS", event)  # For the nodes.
                self._publish(f"$SYS.ACCOUNT.{name}.SERVER.CONNS", event)
            await asyncio.sleep(MIN_COUNT_PAUSE_S + PAUSE_PER_COUNT * (time.thread_time() - began))

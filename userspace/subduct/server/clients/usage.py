"""What each account's clients take of this node, and the limit on their number."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from subduct.core.events import ConnectionStats
from subduct.server.auth.accounts import Accounts
from subduct.server.base.protocol import Refusal, protocol_error
from subduct.server.clients.client import Client


def account_full() -> Refusal:
    why = "maximum account active connections exceeded"
    return protocol_error(why, "Maximum Account Connections Exceeded")


class ClientObserver(Protocol):
    """The system account, while it is served."""

    def on_login(self, client: Client) -> None: ...
    def on_logout(self, client: Client, stats: ConnectionStats, reason: str) -> None: ...
    def on_failed_login(self, client: Client, stats: ConnectionStats) -> None: ...
    def connections_elsewhere(self, account: str) -> int: ...


@dataclass(slots=True)
class AccountUsage:
    connections: int = 0
    """That have logged in, and are open. The rest is of those that have closed."""
    messages_in: int = 0
    bytes_in: int = 0
    messages_out: int = 0
    bytes_out: int = 0
    slow_consumers: int = 0

    def add_traffic(self, stats: ConnectionStats) -> None:
        self.messages_in += stats.messages_in
        self.bytes_in += stats.bytes_in
        self.messages_out += stats.messages_out
        self.bytes_out += stats.bytes_out


class Usage:
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self.by_account = collections.defaultdict[str, AccountUsage](AccountUsage)
        self.observer: ClientObserver | None = None

    def check_room(self, account: str) -> None:
        """Raises Refusal if the account has all the connections that it may, in the cluster."""
        if (limit := self._accounts.max_connections(account)) is not None:
            elsewhere = self.observer.connections_elsewhere(account) if self.observer else 0
            if self.by_account[account].connections + elsewhere >= limit:
                raise account_full()

    def on_login(self, client: Client) -> None:
        self.by_account[client.account].connections += 1
        if self.observer:
            self.observer.on_login(client)

    def on_logout(self, client: Client, stats: ConnectionStats, reason: str) -> None:
        if client.account:
            self.by_account[client.account].connections -= 1
            if self.observer:
                self.observer.on_logout(client, stats, reason)

    def on_closed(self, client: Client, stats: ConnectionStats, *, was_slow: bool) -> None:
        usage = self.by_account[client.account_name]
        usage.add_traffic(stats)
        usage.slow_consumers += was_slow
        self.on_logout(client, stats, client.close_reason)
        if self.observer and client.close_reason == "Authentication Failure":
            self.observer.on_failed_login(client, stats)

    def beyond_limits(self, oldest_first: Iterable[Client]) -> Iterator[Client]:
        """The clients for which their accounts have no room on this node."""
        counts = collections.Counter[str]()
        for client in oldest_first:
            if client.account and not client.close_reason:
                counts[client.account] += 1
                limit = self._accounts.max_connections(client.account)
                if limit is not None and counts[client.account] > limit:
                    yield client

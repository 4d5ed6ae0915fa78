"""What clients and routes have in common once the core has them: pings, tracing and closing."""

import asyncio
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from subduct.core import events
from subduct.core.events import ConnectionStats, Reason
from subduct.core.policy import Limits
from subduct.core.shard.snapshot import read_connections, read_subscriptions
from subduct.server.base.deadlines import Deadlines
from subduct.server.base.logs import log, quoted
from subduct.server.base.protocol import Refusal
from subduct.server.base.server_info import ServerInfo
from subduct.server.workers.dispatcher import EventDispatcher
from subduct.server.workers.tracing import log_trace

CLOSE_REASONS = {
    Reason.CLIENT_CLOSED: "Client Closed",
    Reason.PROTOCOL_VIOLATION: "Protocol Violation",
    Reason.LINE_TOO_LONG: "Maximum Control Line Exceeded",
    Reason.PAYLOAD_TOO_LARGE: "Maximum Message Payload Exceeded",
    Reason.SLOW_CONSUMER: "Slow Consumer (Pending Bytes)",
    Reason.TOTAL_PENDING: "Slow Consumer (Pending Bytes)",
    Reason.WRITE_DEADLINE: "Slow Consumer (Write Deadline)",
    Reason.PEER_ERROR: "Parse Error",
    Reason.CONTROL_PLANE: "Server Shutdown",
    Reason.NOT_LOGGED_IN: "Authentication Failure",
    Reason.STALE: "Stale Connection",
    Reason.BAD_RECORD: "Read Error",
}
CLOSE_WARNINGS = {
    Reason.PROTOCOL_VIOLATION: "Protocol violation",
    Reason.LINE_TOO_LONG: "Maximum control line exceeded",
    Reason.PAYLOAD_TOO_LARGE: "Maximum payload exceeded",
    Reason.NOT_LOGGED_IN: "authentication error - it did not begin with CONNECT",
    Reason.STALE: "Stale Connection",
    Reason.BAD_RECORD: "TLS error - a bad record, or a fatal alert",
}
MAX_SUBJECTS_LOGGED = 5


@dataclass(slots=True, eq=False)
class Connection:
    id: int
    started: float = field(init=False, default_factory=time.time)
    is_adopted: bool = field(init=False, default=False)
    """Whether a worker has the socket, which it gets after any TLS or WebSocket handshake."""
    rtt_s: float = field(init=False, default=0)
    pinged_at: float = field(init=False, default=0)
    close_reason: str = field(init=False, default="")
    """Empty until the connection is being closed. Then it has the words of /connz."""

    @property
    def full_name(self) -> str:
        """How the log names the connection when the core has closed it."""
        return str(self)


C = TypeVar("C", bound=Connection)


class Connections(ABC, Generic[C]):
    """The open connections of one kind. ``Clients`` and ``Routes`` are the two kinds."""

    def __init__(self, server: ServerInfo, dispatcher: EventDispatcher) -> None:
        self._server, self._pool, self._dispatcher = server, dispatcher.pool, dispatcher
        self._loop = asyncio.get_running_loop()
        self._handler = self._handle  # One bound method serves every connection.
        self._pings = Deadlines[C](self._ping)
        self.by_id: dict[int, C] = {}

    def __len__(self) -> int:
        return len(self.by_id)

    def close(self, connection: C, refusal: Refusal) -> None:
        """Asks the worker to send the -ERR and close. ``_on_closed`` follows once it has."""
        if connection.close_reason:
            return
        connection.close_reason = refusal.reason
        if str(refusal):
            log.warning("%s - %s", connection, refusal)
        if connection.is_adopted:
            self._pool.worker_of(connection.id).close(connection.id, refusal.error_line)

    def _new_id(self) -> int:
        return self._dispatcher.register(self._handler)

    def _schedule_ping(self, connection: C) -> None:
        self._pings.start(connection, self._ping_interval_s(connection))

    @abstractmethod
    def _ping_interval_s(self, connection: C) -> float: ...

    def _max_pings_out(self) -> int:
        return self._server.settings.max_pings_out

    def _write_deadline_s(self) -> float:
        return self._server.settings.limits.write_deadline_s

    def _ping(self, connection: C) -> None:
        """The worker counts the unanswered pings, and closes a stale connection itself."""
        connection.pinged_at = time.monotonic()
        self._pool.worker_of(connection.id).ping(connection.id, self._max_pings_out())
        self._schedule_ping(connection)

    def _handle(self, event: events.ConnectionEvent) -> None:
        connection, settings = self.by_id[event.client], self._server.settings
        if isinstance(event, events.Closed):
            (stats,) = read_connections(event.stats)
            if event.reason is not Reason.CLIENT_CLOSED:
                who, deadline_s = connection.full_name, self._write_deadline_s()
                _log_close(who, event.reason, stats, settings.limits, deadline_s)
            self._pings.cancel(connection)
            if event.lingering:
                worker = self._pool.worker_of(connection.id)
                self._loop.call_later(settings.linger_s, worker.abort, connection.id)
            self._on_closed(connection, event.reason, stats)
        elif isinstance(event, events.Pong):
            connection.rtt_s = time.monotonic() - connection.pinged_at
        elif isinstance(event, events.Traced):
            log_trace(connection, event, settings.logging)
        else:
            self._on_event(connection, event)

    @abstractmethod
    def _on_event(self, connection: C, event: events.ConnectionEvent) -> None:
        """Handles an event whose meaning depends on the kind of connection."""

    @abstractmethod
    def _on_closed(self, connection: C, reason: Reason, stats: ConnectionStats) -> None:
        """Forgets a connection that the core has closed."""


def _log_close(
    who: str, reason: Reason, stats: ConnectionStats, limits: Limits, deadline_s: float
) -> None:
    bound = {
        Reason.SLOW_CONSUMER: f"MaxPending of {limits.max_pending}",
        Reason.TOTAL_PENDING: f"MaxPendingTotal of {limits.pending_budget}",
        Reason.WRITE_DEADLINE: f"WriteDeadline of {deadline_s:g}s",
    }.get(reason)
    if bound:
        log.warning("%s - Slow Consumer Detected: %s Exceeded: %s", who, bound, _backlog(stats))
    elif reason in CLOSE_WARNINGS:
        log.warning("%s - %s", who, CLOSE_WARNINGS[reason])


def _backlog(stats: ConnectionStats) -> str:
    busy = [each for each in read_subscriptions(stats.listing) if each.delivered]
    busy.sort(key=lambda each: -each.delivered)
    named = [
        f"{quoted(each.subject)} ({each.delivered:,} messages)"
        for each in busy[:MAX_SUBJECTS_LOGGED]
    ]
    others = stats.subscriptions - len(named)
    subjects = ", ".join(named + [f"{others:,} more"] * (others > 0))
    return f"{stats.pending_bytes:,} bytes behind, subscribed to {subjects or 'nothing'}"

"""Keeps the subscriptions, and restores them on each new connection."""

import asyncio
import copy
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass

from subduct.client.connection.connection import Connection
from subduct.client.datagram.counts import LossCounter
from subduct.client.errors import ClosedError, RefusedError, UnconfirmedError
from subduct.client.logs import RateLimitedWarning, log
from subduct.client.protocol import operations, subjects
from subduct.client.protocol.dispatch import DispatchTable
from subduct.client.protocol.inbox import Inbox
from subduct.client.protocol.operations import PermissionViolation
from subduct.client.protocol.pending import PendingQueue
from subduct.client.sender import Sender
from subduct.errors import SubductError


class DeferredErrors:
    """Errors that no call was waiting for. The next ``flush`` raises the first of them."""

    def __init__(self) -> None:
        self.reported = self._count = 0
        self._first: SubductError | None = None

    def add(self, error: SubductError) -> None:
        if self._count == self.reported:
            self._first = error
        self._count += 1

    def clear(self) -> None:
        self._first, self.reported = None, self._count

    def raise_since(self, reported: int) -> None:
        """Raises if errors were added beyond an earlier value of ``reported``."""
        if self._first and self._count > reported:
            self.reported = self._count
            raise copy.copy(self._first)


@dataclass(slots=True)
class _Entry:
    receiver: PendingQueue | Inbox
    queue: str | None
    names: bytes
    counts_alone: bool = False
    """Whether the server has no count for it, or one that may be behind ours."""
    draining: bool = False
    """Whether UNSUB was sent for a drain, so that a new connection must not restore it."""


class Dispatcher:
    """The table of subscriptions. Its ``on_`` methods are the connection's callbacks."""

    _connection: Connection

    def __init__(self, sender: Sender, new_inbox: Callable[[], str]) -> None:
        self.closing = False
        """Set by the application's ``close``, after which an end is no failure."""
        self.total = LossCounter()
        self.unconfirmed, self.refused = DeferredErrors(), DeferredErrors()
        self.max_subscriptions_error: RefusedError | None = None
        """The latest refusal for too many subscriptions. The server does not say of which."""
        self._last_warning = ""
        self._loss_warning = RateLimitedWarning("Incoming messages may be lost: %s")
        self._sender = sender
        self._new_inbox = new_inbox
        self._sids = itertools.count(1)
        self._entries: dict[int, _Entry] = {}
        self._loop = asyncio.get_running_loop()
        self.table = DispatchTable(sender.respond, self._on_exhausted)
        self._inbox: Inbox | None = None

    def add(
        self,
        receiver: PendingQueue | Inbox,
        queue: str | None = None,
        max_messages: int | None = None,
        counter: LossCounter | None = None,
    ) -> int:
        """Subscribes, now or on the next connection, and returns the sid."""
        pattern = subjects.encode_pattern(receiver.subject)
        group = b"" if queue is None else subjects.encode_queue(queue)
        names = operations.join_names(pattern, group)
        sid = next(self._sids)
        receiver.remaining, receiver.counter = max_messages or -1, counter
        receiver.is_member = queue is not None
        self._entries[sid] = _Entry(receiver, queue, names)
        self.table.add(sid, receiver)
        self._connection.change_interest(self._encode_sub(sid))
        return sid

    def cancel(self, sid: int) -> None:
        if sid in self._entries:
            self._remove(sid, None)
            self._connection.change_interest(self._encode_unsub(sid))

    def start_drain(self, sid: int) -> bool:
        """Tells the server to stop, and returns whether messages may still be on their way."""
        if sid not in self._entries or self._connection.failure:
            return False
        self._entries[sid].draining = True
        self._connection.change_interest(self._encode_unsub(sid))
        return True

    def finish_drain(self, sid: int) -> None:
        if leg := self._connection.datagram:
            leg.reassembler.release_all(time.monotonic_ns(), sid)

    def inbox(self) -> Inbox:
        """Returns the inbox, and subscribes to it on first use."""
        if self._inbox is None or self._inbox.ended:
            inbox = Inbox(self._new_inbox(), self._loop.call_later)
            self.add(inbox)
            self._inbox = inbox
        return self._inbox

    def on_connect(self, connection: Connection) -> None:
        self._connection, self._sender.outbox = connection, connection.outbox
        # Errors from the previous connection do not apply to this one.
        self.refused.clear()
        self.max_subscriptions_error, self._last_warning = None, ""
        connection.change_interest(b"".join(map(self._encode_sub, self._entries)))

    def on_leave(self) -> None:
        """Leaves the queue groups before a switch, so that their other members get the work."""
        members = [sid for sid, entry in self._entries.items() if entry.queue is not None]
        self._connection.change_interest(b"".join(map(self._encode_unsub, members)))

    def on_fallback(self) -> None:
        commands = []
        for sid, entry in self._entries.items():
            entry.counts_alone = True
            # UNSUB goes first: a message between the two may then be lost, but not duplicated.
            commands += [operations.encode_unsub(b"%d" % sid), self._encode_sub(sid)]
        self._connection.change_interest(b"".join(commands))

    def on_server_error(self, reason: str) -> None:
        text = f"the server refused an operation: {reason!r}; check its permissions and limits"
        error = RefusedError(text)
        self.refused.add(error)
        if "maximum subscriptions" in reason.lower():
            self.max_subscriptions_error = error
            self._warn("Not subscribed: %s", error)
        # Only a permissions violation names the subject, and so the call that must fail.
        if not (violation := PermissionViolation.parse(reason)):
            return
        if not violation.is_publish:
            for sid, entry in list(self._entries.items()):
                if violation.matches(sid, entry.receiver.subject, entry.queue):
                    self._remove(sid, error)
        elif not (self._inbox and self._inbox.fail(error, violation.subject)):
            self._warn("Not published: %s", error)

    def _warn(self, line: str, error: RefusedError) -> None:
        """Logs a refusal, since an application may never flush. Repeats are left out."""
        if str(error) != self._last_warning:
            log.warning(line, error)
        self._last_warning = str(error)

    def on_unconfirmed(self, leg_name: str) -> None:
        cause = f"{leg_name} ended before {self._connection.server.address} confirmed them"
        log.warning("The latest messages may be lost: %s", cause)
        self.unconfirmed.add(UnconfirmedError(f"some messages may be lost: {cause}"))

    def on_loss(self, cause: str) -> None:
        """Tells every subscription of a loss, since nothing shows whose messages they were."""
        if self._entries and not self.closing:
            for entry in self._entries.values():
                entry.receiver.note_loss(cause)
            self._loss_warning.log(cause)

    def on_close(self, error: ClosedError) -> None:
        for sid in list(self._entries):
            self._remove(sid, None if self.closing else error)

    def _wire_sid(self, sid: int) -> bytes:
        # A leading zero keeps a subscription on the stream (docs/reference/frame.md). The broker
        # may think that the UDP handshake succeeded, since it cannot know that its READY was lost.
        return (b"%d" if self._connection.datagram else b"0%d") % sid

    def _encode_sub(self, sid: int) -> bytes:
        entry = self._entries[sid]
        if entry.draining:
            return b""
        remaining, leg = entry.receiver.remaining, self._connection.datagram
        if leg and leg.is_reliable and entry.queue is None:
            # The broker would end the subscription before its last frames could be repaired.
            entry.counts_alone, remaining = True, -1
        limit = remaining if remaining > 0 else None
        return operations.encode_sub(entry.names, self._wire_sid(sid), limit)

    def _encode_unsub(self, sid: int) -> bytes:
        return operations.encode_unsub(self._wire_sid(sid))

    def _remove(self, sid: int, error: ClosedError | RefusedError | None) -> None:
        self.table.remove(sid)
        self._entries.pop(sid).receiver.end(error)

    def _on_exhausted(self, sid: int) -> None:
        if self._entries[sid].counts_alone:
            self.cancel(sid)
        else:
            self._remove(sid, None)

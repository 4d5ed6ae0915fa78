"""The table of subscriptions, which outlives connections, and the way of messages to them."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from subduct.client import protocol, subjects
from subduct.client.denials import Denial
from subduct.client.errors import ClosedError, RefusedError, UnconfirmedError
from subduct.client.failures import Failures
from subduct.client.headers import decode_headers
from subduct.client.inbox import Inbox
from subduct.client.link import Link
from subduct.client.logs import RepeatedWarning, log
from subduct.client.message import Message
from subduct.client.protocol import Delivery
from subduct.client.sender import Sender
from subduct.client.sequences import Sequences, Tally
from subduct.client.subscription import Backlog

_NO_HEADERS: Mapping[str, str] = MappingProxyType({})


@dataclass(slots=True)
class _Entry:
    receiver: Backlog | Inbox
    queue: str | None
    names: bytes
    remaining: int | None
    tally: Tally | None
    """None if sequence numbers tell this receiver nothing."""
    moved: bool = False
    """Whether it changed legs, so that the server's count may be behind ``remaining``."""
    withdrawn: bool = False
    """Whether it only waits for messages that are on their way, and must not be restored."""


class Dispatcher:
    _link: Link

    def __init__(self, sender: Sender, new_inbox: Callable[[], str]) -> None:
        self.closing = False
        """Set by the application's ``close``, after which an end is no failure."""
        self.total = Tally()
        self.unconfirmed, self.refusals = Failures(), Failures()
        self.surplus: RefusedError | None = None
        """The latest refusal of a subscription over the server's limit. It does not say which."""
        self._warned_of = ""
        self._loss_warning = RepeatedWarning("Incoming messages may be lost: %s")
        self._sender = sender
        self._new_inbox = new_inbox
        self._sids = itertools.count(1)
        self._entries: dict[int, _Entry] = {}
        self._sequences = Sequences()
        self._inbox: Inbox | None = None

    def add(
        self,
        receiver: Backlog | Inbox,
        queue: str | None = None,
        max_messages: int | None = None,
        tally: Tally | None = None,
    ) -> int:
        """Subscribes, now or on the next connection, and returns the sid."""
        pattern = subjects.encode_pattern(receiver.subject)
        names = protocol.join_names(pattern, b"" if queue is None else subjects.encode_queue(queue))
        sid = next(self._sids)
        self._entries[sid] = _Entry(receiver, queue, names, max_messages, tally)
        self._link.change_interest(self._encode_sub(sid))
        return sid

    def cancel(self, sid: int) -> None:
        if sid in self._entries:
            self._remove(sid, None)
            self._link.change_interest(protocol.encode_unsub(self._spell(sid)))

    def withdraw(self, sid: int) -> bool:
        """Tells the server to stop, and returns whether messages may still be on their way."""
        if sid not in self._entries or self._link.failure:
            return False
        self._entries[sid].withdrawn = True
        self._link.change_interest(protocol.encode_unsub(self._spell(sid)))
        return True

    def inbox(self) -> Inbox:
        """Subscribes on first use."""
        if self._inbox is None or self._inbox.ended:
            inbox = Inbox(self._new_inbox())
            self.add(inbox)
            self._inbox = inbox
        return self._inbox

    def connected(self, link: Link) -> None:
        self._link, self._sequences = link, Sequences()
        # What the last server refused, or said as it hung up, is no answer of this one's.
        self.refusals.forget()
        self.surplus, self._warned_of = None, ""
        link.change_interest(b"".join(map(self._encode_sub, self._entries)))

    def leaving(self) -> None:
        """Lets the other members of each queue group take what would be lost in a move."""
        members = [sid for sid, entry in self._entries.items() if entry.queue is not None]
        self._link.change_interest(b"".join(map(protocol.encode_unsub, map(self._spell, members))))

    def fell_back(self) -> None:
        operations = []
        for sid, entry in self._entries.items():
            entry.moved = True
            # In this order, because a message between the two may be lost but not doubled.
            operations += [protocol.encode_unsub(b"%d" % sid), self._encode_sub(sid)]
        self._link.change_interest(b"".join(operations))

    def framed(self, delivery: Delivery) -> None:
        if entry := self._entries.get(delivery.sid):
            payloads = delivery.payloads
            if entry.tally and delivery.sequence:
                payloads = self._sequences.admit(delivery, entry.tally, time.monotonic())
            self._dispatch(entry, delivery, payloads)

    def streamed(self, delivery: Delivery) -> None:
        if entry := self._entries.get(delivery.sid):
            leg = self._link.datagram
            if entry.tally and leg and leg.framer.is_detour(delivery):
                self._sequences.note_detour(delivery, entry.tally, time.monotonic())
            self._dispatch(entry, delivery, delivery.payloads)

    def refused(self, reason: str) -> None:
        text = f"the server refused an operation: {reason!r}; check its permissions and limits"
        error = RefusedError(text)
        self.refusals.note(error)
        if "maximum subscriptions" in reason.lower():
            self.surplus = error
            self._warn("Not subscribed: %s", error)
        # Only a denial says enough to find who waits in vain.
        if not (denial := Denial.parse(reason)):
            return
        if not denial.of_publish:
            for sid, entry in list(self._entries.items()):
                if denial.concerns(sid, entry.receiver.subject, entry.queue):
                    self._remove(sid, error)
        elif not (self._inbox and self._inbox.fail(error, denial.subject)):
            self._warn("Not published: %s", error)

    def _warn(self, line: str, error: RefusedError) -> None:
        """An application need never flush. One that repeats itself must not fill the log."""
        if str(error) != self._warned_of:
            log.warning(line, error)
        self._warned_of = str(error)

    def left_unconfirmed(self, leg_name: str) -> None:
        cause = f"{leg_name} ended before {self._link.stream.address} confirmed them"
        log.warning("The latest messages may be lost: %s", cause)
        self.unconfirmed.note(UnconfirmedError(f"some messages may be lost: {cause}"))

    def missed(self, cause: str) -> None:
        """Messages on their way here are gone, and nothing says whose they were."""
        if self._entries and not self.closing:
            for entry in self._entries.values():
                entry.receiver.note_loss(cause)
            self._loss_warning.log(cause)

    def ended(self, error: ClosedError) -> None:
        for sid in list(self._entries):
            self._remove(sid, None if self.closing else error)

    def _spell(self, sid: int) -> bytes:
        # A leading zero keeps a subscription on the stream (docs/reference/frame.md), even if the
        # broker takes our UDP address for proven: it cannot know that its READY was lost.
        return (b"%d" if self._link.datagram else b"0%d") % sid

    def _encode_sub(self, sid: int) -> bytes:
        entry = self._entries[sid]
        if entry.withdrawn:
            return b""
        return protocol.encode_sub(entry.names, self._spell(sid), entry.remaining)

    def _remove(self, sid: int, error: ClosedError | RefusedError | None) -> None:
        self._entries.pop(sid).receiver.end(error)

    def _dispatch(self, entry: _Entry, delivery: Delivery, payloads: Sequence[bytes]) -> None:
        sid, raw_subject, raw_reply, _, header_block, _, _ = delivery
        subject, reply = subjects.decode(raw_subject), subjects.decode(raw_reply) or None
        status, headers = decode_headers(header_block) if header_block else (None, _NO_HEADERS)
        overhead = len(raw_subject) + len(raw_reply) + len(header_block)
        if entry.remaining is not None:
            payloads = payloads[: entry.remaining]
            entry.remaining -= len(payloads)
        for payload in payloads:
            message = Message(subject, payload, reply, headers, status, self._sender)
            entry.receiver.put(message, overhead + len(payload))
        if entry.remaining == 0:
            if entry.moved:
                self.cancel(sid)
            else:
                self._remove(sid, None)

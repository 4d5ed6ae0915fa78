"""The base class of a transport, which connects all the publishers and subscribers of a run."""

import abc
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from subduct_experiments.generator.recording.deliveries import MessageCounter, Schedule
from subduct_experiments.generator.transports.endpoint import (
    Receiver,
    RequestCounter,
    Responder,
    RoundRobinSender,
    Sender,
    read_buffer,
)
from subduct_experiments.generator.transports.stream import PubTemplate
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.workload import UNLIMITED, Workload

WINDOW_BYTES = 2 << 20
WRITE_BYTES = 256 << 10
MIN_TIMESTAMPS = 1 << 16


def timestamps_for(workload: Workload, window: int) -> int:
    """Returns how many sending times to keep, or 0 if no message is timed from when it left."""
    if workload.timed:
        return max(MIN_TIMESTAMPS, 4 * (workload.messages or 0 if window == UNLIMITED else window))
    return MIN_TIMESTAMPS if workload.kind == "closed_loop" else 0


@dataclass
class Clients:
    """A run's connected clients."""

    schedule: Schedule
    sender: Sender
    window: int
    """The most messages in flight when running flat out."""
    pause_messages: int = 0
    """While the window is full, reads are this many messages' time apart. That lets frames be read
    in batches. A stream needs no pause, since the broker coalesces it.
    """
    refills_window: bool = False
    """Whether each delivery is followed at once by a new message, and not a whole write."""
    may_overtake: bool = False
    """Whether a delivery says nothing of the earlier messages, which then stay in the window."""
    awaited: list[Receiver] = field(default_factory=list)
    """The receivers that are read until they have seen every message."""
    others: list[Receiver] = field(default_factory=list)
    """Connections that carry no deliveries, but whose PINGs need an answer."""
    deliveries: list[MessageCounter] = field(default_factory=list)
    """One for each subscriber or queue group."""
    requests: MessageCounter | None = None
    """The responder's counter, in a round trip."""
    confirmations: MessageCounter | None = None
    """With no subscriber, this counts the messages that the broker has confirmed by a PONG."""
    templates: list[PubTemplate] = field(default_factory=list)
    has_threads: bool = False
    """Whether the generator must leave some of its CPU to a library."""
    details: dict[str, str] = field(default_factory=dict)

    @property
    def window_text(self) -> str:
        size = "none" if self.window == UNLIMITED else f"{self.window} messages"
        return f"{size}, {self.sender.capacity} a write"


class Transport(abc.ABC):
    """A subclass makes single receivers and senders. A subject's receivers are made first."""

    max_per_write = WRITE_BYTES

    def __init__(self, address: Address, run: Run) -> None:
        self.address, self.run, self.workload = address, run, run.workload
        self.stack, self.buffer = contextlib.ExitStack(), read_buffer()
        self.window = self.workload.window or self.default_window()
        self.capacity = self.write_capacity()
        self.clients = Clients(self._schedule(), Sender(), self.window)
        self.clients.may_overtake = bool(run.workload.fallback_share or run.workload.queue_members)
        self.set_up()

    def set_up(self) -> None:  # noqa: B027
        """Makes a subclass's own state, before the first connection."""

    def default_window(self) -> int:
        return max(4 * self.workload.publishers, WINDOW_BYTES // self.workload.message_bytes)

    def write_capacity(self) -> int:
        share = self.window // (4 * self.workload.publishers)
        return max(1, min(WRITE_BYTES // self.workload.message_bytes, self.max_per_write, share))

    @abc.abstractmethod
    def receiver(self, subject: bytes, counter: MessageCounter, sid: int, queue: bytes) -> Receiver:
        """Subscribes on a new connection. ``queue`` is empty outside a queue group."""

    @abc.abstractmethod
    def sender(self, subject: bytes) -> Sender:
        """Returns a publisher on a new connection."""

    def wait_until_joined(self) -> None:  # noqa: B027
        """Waits for the subscriptions, where the transport does not confirm them itself."""

    @contextlib.contextmanager
    def connected(self) -> Iterator[Clients]:
        with self.stack:
            subject, clients, schedule = self.workload.subject, self.clients, self.clients.schedule
            if not self.run.fanout:
                clients.confirmations = MessageCounter(schedule)
            if self.workload.kind == "round_trip":
                self._add_round_trip(subject, self.workload.reply_subject)
            else:
                self._add_subscribers(subject)
            senders = [self.sender(subject) for _ in range(self.workload.publishers)]
            clients.sender = RoundRobinSender(senders, schedule) if senders[1:] else senders[0]
            self.wait_until_joined()
            yield clients

    def _schedule(self) -> Schedule:
        workload = self.workload
        turn = self.run.batch if workload.rate else self.capacity
        return Schedule(workload.publishers, turn, timestamps_for(workload, self.window))

    def _add_subscribers(self, subject: bytes) -> None:
        clients, members = self.clients, self.workload.queue_members
        sids = iter(range(1, self.run.fanout * max(1, members) + 1))
        for number in range(self.run.fanout):
            counter = MessageCounter(clients.schedule, number)
            queue = b"group%d" % number if members else b""
            clients.deliveries.append(counter)
            for _ in range(max(1, members)):
                clients.awaited.append(self.receiver(subject, counter, next(sids), queue))

    def _add_round_trip(self, request_subject: bytes, reply_subject: bytes) -> None:
        clients = self.clients
        self._add_subscribers(reply_subject)
        clients.requests = RequestCounter(clients.schedule)
        listener = self.receiver(request_subject, clients.requests, 1, b"")
        clients.awaited.insert(0, Responder(listener, self.sender(reply_subject)))

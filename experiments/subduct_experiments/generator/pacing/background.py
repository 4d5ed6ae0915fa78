"""What goes on beside the load: subscriptions that no message matches, idle ones and ones that come
and go, and the flows that are measured apart.
"""

import contextlib
import dataclasses
import random
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field

from subduct.frame import MAX_BYTES, Frame
from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.storm import Storm
from subduct_experiments.generator.transports.connection import (
    Connection,
    client_options,
    login,
    open_session,
)
from subduct_experiments.generator.transports.endpoint import Receiver, read_buffer
from subduct_experiments.generator.transports.nats import TcpTransport, subscriber_node
from subduct_experiments.generator.transports.transport import Clients
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.workload import SUBJECT, Workload

IDLE_SUBJECTS = (SUBJECT + b".idle%d", b"idle.%d.state")
CHANGING_SUBJECTS = (SUBJECT + b".churn%d", b"churn.%d.state", b"_INBOX.churn%d.*")
# Each UNSUB ends the oldest of this many, so a broker cannot cancel it against the SUB before it.
CHANGING_SUBSCRIPTIONS = 1000
MAX_CHANGES_PER_WRITE = 1000
READ_EVERY_NS = 100_000_000
BYSTANDER_BYTES = 256


def _subscription(subjects: tuple[bytes, ...], sid: int) -> bytes:
    return b"SUB %b %d\r\n" % (subjects[sid % len(subjects)] % sid, sid)


def subscribe_many(connection: Connection, subjects: tuple[bytes, ...], count: int) -> None:
    connection.confirm_many(_subscription(subjects, sid) for sid in range(1, count + 1))


class Churn:
    """Sends SUB and UNSUB by turns. The generator calls it when it has time to spare."""

    def __init__(self, connection: Connection, rate: int) -> None:
        subscribe_many(connection, CHANGING_SUBJECTS, CHANGING_SUBSCRIPTIONS)
        connection.socket.setblocking(False)
        self._connection, self._rate = connection, rate
        self._random = random.Random(0)
        self._made = self._made_before = self._start_ns = self._read_ns = self._due_ns = 0

    @property
    def changes(self) -> int:
        """The number of changes in the latest phase."""
        return self._made - self._made_before

    def begin(self, start_ns: int) -> int:
        """Starts a phase. Returns when the first change is due."""
        self._start_ns, self._made_before = start_ns, self._made
        self._schedule()
        return self._due_ns

    def send_due(self, now_ns: int) -> int:
        """Sends the changes that are due, unless the socket is full. Returns the next due time."""
        lines: list[bytes] = []
        if self._connection.post(b""):
            while self._due_ns <= now_ns and len(lines) < MAX_CHANGES_PER_WRITE:
                lines.append(self._next_change())
                self._schedule()
            self._connection.post(b"".join(lines))
        if now_ns - self._read_ns > READ_EVERY_NS:
            self._read_ns = now_ns
            self._connection.answer_pings()
        return self._due_ns

    def confirm(self) -> None:
        """Returns once the broker has read every change."""
        self._connection.confirm(b"")

    def _next_change(self) -> bytes:
        pairs, ends_one = divmod(self._made, 2)
        self._made += 1
        if ends_one:
            return b"UNSUB %d\r\n" % (pairs + 1)
        return _subscription(CHANGING_SUBJECTS, CHANGING_SUBSCRIPTIONS + pairs + 1)

    def _schedule(self) -> None:
        # A change falls at a random point in its interval, or it would keep step with the load.
        intervals = self.changes + self._random.random()
        self._due_ns = self._start_ns + int(intervals * 1e9 / self._rate)


@dataclass
class Background:
    subscriptions: int = 0
    """How many are in place before the run, each on a subject of its own."""
    churn: Churn | None = None
    storm: Storm | None = None
    bystander: tuple[Clients, Run] | None = None
    others: list[Receiver] = field(default_factory=list)
    """Connections whose PINGs the generator must answer."""


def _connect(stack: contextlib.ExitStack, address: Address, run: Run) -> Connection:
    if run.variant.transport == "tcp":
        node = subscriber_node(address, run.variant)
        return Connection(stack, node, **client_options(run.variant))
    connection, session = open_session(stack, address, **login(run.variant.url))
    stack.enter_context(_expecting_nothing(session.socket))
    return connection


@contextlib.contextmanager
def _expecting_nothing(udp: socket.socket) -> Iterator[None]:
    """Raises RunError at the end of the block if a message was delivered to the socket."""
    yield
    udp.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        # A late answer to the handshake has no payload.
        while not (stray := Frame.decode(udp.recv(MAX_BYTES))).payloads:
            pass
        raise RunError(f"the broker delivered {stray.subject!r} to a background subscription")


def _bystander(run: Run) -> Run:
    """Its messages come at random, or they would keep step with those of the load."""
    workload = Workload(
        "bystander",
        "fixed_rate",
        BYSTANDER_BYTES,
        rate=run.workload.bystander_rate,
        arrivals="poisson",
        prefix=b"bystander." + run.workload.prefix,
    )
    return Run(workload, dataclasses.replace(run.variant, transport="tcp"), 1, run.repeat)


@contextlib.contextmanager
def background_interest(address: Address, run: Run) -> Iterator[Background]:
    """The subscriptions use the run's transport, and end with the block."""
    workload, background = run.workload, Background()
    with contextlib.ExitStack() as stack:
        if workload.idle_subscriptions:
            connection = _connect(stack, address, run)
            subscribe_many(connection, IDLE_SUBJECTS, workload.idle_subscriptions)
            background.subscriptions += workload.idle_subscriptions
            background.others.append(connection.receiver(read_buffer()))
        if workload.change_rate:
            background.churn = Churn(_connect(stack, address, run), workload.change_rate)
            background.subscriptions += CHANGING_SUBSCRIPTIONS
        if workload.connect_rate:
            background.storm = Storm(stack, subscriber_node(address, run.variant), run)
        if workload.bystander_rate:
            aside = _bystander(run)
            clients = stack.enter_context(TcpTransport(address, aside).connected())
            background.bystander = clients, aside
        yield background

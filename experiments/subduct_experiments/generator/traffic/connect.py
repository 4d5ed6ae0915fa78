"""Connects the clients of mixed traffic that belong on this host, and subscribes them."""

import collections
import contextlib
import select
from collections.abc import Iterator, Mapping
from typing import Any

from subduct_experiments.generator.recording.deliveries import Schedule
from subduct_experiments.generator.traffic.clients import Client, PoolReceiver, PoolSender
from subduct_experiments.generator.traffic.layout import Layout
from subduct_experiments.generator.traffic.ledger import INBOX_SID, Ledger
from subduct_experiments.generator.traffic.library import LibraryReceiver, LibrarySender
from subduct_experiments.generator.traffic.messages import DrawnMessages, TracedMessages
from subduct_experiments.generator.transports.connection import (
    Connection,
    client_options,
    open_session,
)
from subduct_experiments.generator.transports.endpoint import Sender
from subduct_experiments.generator.transports.nats import (
    PAUSES_PER_WINDOW,
    WINDOW_FRAMES,
    WRITE_FRAMES,
    connection_details,
    subscriber_node,
    wait_for_interest,
)
from subduct_experiments.generator.transports.transport import (
    WINDOW_BYTES,
    WRITE_BYTES,
    Clients,
    timestamps_for,
)
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.replay import recording_of
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.workload import UNLIMITED

WRITES_PER_WINDOW = 4
MIN_WINDOW = 16

Publication = tuple[Any, str, bytes, str | None, Mapping[str, str] | None]
"""A library's client, and the arguments of its ``publish``."""


def _messages(run: Run) -> DrawnMessages | TracedMessages:
    workload = run.workload
    layout = Layout(
        workload.publishers,
        workload.prefix_count,
        run.fanout,
        max(1, workload.queue_members),
        bool(workload.mesh),
        workload.host,
        workload.hosts,
    )
    if workload.trace:
        return TracedMessages(layout, workload, recording_of(workload))
    return DrawnMessages(layout, run)


def _subscriptions(
    messages: DrawnMessages | TracedMessages, run: Run
) -> dict[int, list[tuple[bytes, bytes, int]]]:
    """Returns the subject, queue and sid of each subscription on this host, by its client."""
    layout, workload = messages.layout, run.workload
    wanted = collections.defaultdict[int, list[tuple[bytes, bytes, int]]](list)
    for number in range(0 if layout.host else layout.publishers):
        inbox = messages.inbox_of(number), b"", INBOX_SID
        wanted[number] = [inbox] if workload.replies == "answered" else []
    for number, interest in enumerate(messages.interests()):
        for client, group, sid in layout.subscribers(number):
            wanted[client].append(
                (interest, b"group%d" % group * bool(workload.queue_members), sid)
            )
    return wanted


def _refills_window(run: Run) -> bool:
    """A mesh's clients answer what they read, as services do. Frames need a bound on a pass."""
    workload = run.workload
    is_plain = run.variant.transport == "tcp" and workload.window != UNLIMITED
    return is_plain and bool(workload.mesh) and workload.kind == "flat_out"


def _window_and_capacity(run: Run) -> tuple[int, int]:
    """The window is shared by all the publishers, and so is what one pass writes.

    By default, the answers to a whole window of requests must fit one client's socket.
    """
    workload = run.workload
    batches = max(MIN_WINDOW, WINDOW_BYTES // workload.message_bytes)
    per_pass = WRITE_BYTES // workload.message_bytes
    if run.variant.transport == "datagram":  # The bytes still count, for what fits no frame.
        batches, per_pass = min(batches, WINDOW_FRAMES), min(per_pass, WRITE_FRAMES)
    window = workload.window or max(1, batches // run.answers) * run.batch
    if _refills_window(run):
        return window, window
    return window, max(1, min(per_pass, window // run.batch // WRITES_PER_WINDOW)) * run.batch


def _unconnected(messages: DrawnMessages | TracedMessages, run: Run) -> tuple[Clients, Ledger, int]:
    """Returns clients with no sender and no receiver yet, their ledger, and a pass's capacity."""
    workload, is_datagram = run.workload, run.variant.transport == "datagram"
    window, capacity = _window_and_capacity(run)
    schedule = Schedule(timestamps=timestamps_for(workload, window))
    ledger = Ledger(schedule, messages=messages, is_answered=workload.replies == "answered")
    details = {"subject": messages.interests()[0].decode(errors="backslashreplace")}
    if workload.trace and (flaws := recording_of(workload).flaws):
        details["trace_flaws"] = flaws
    clients = Clients(
        schedule,
        Sender(),
        window,
        pause_messages=window // PAUSES_PER_WINDOW if is_datagram else 0,
        # Waiting for each lost frame would shut the window, so the newest delivery opens it.
        may_overtake=not (workload.loss and is_datagram),
        refills_window=_refills_window(run),
        deliveries=[ledger],
        details=details,
    )
    return clients, ledger, capacity


@contextlib.contextmanager
def mixed_clients(address: Address, run: Run) -> Iterator[Clients]:
    workload, variant, messages = run.workload, run.variant, _messages(run)
    layout, (clients, ledger, capacity) = messages.layout, _unconnected(messages, run)
    nodes, options = (address, subscriber_node(address, variant)), client_options(variant)
    members: list[Client | None] = [None] * layout.clients
    with contextlib.ExitStack() as stack:
        for number, wanted in _subscriptions(messages, run).items():
            node = nodes[number % 2 if workload.mesh else number >= layout.publishers]
            if variant.transport == "datagram":
                connection, session = open_session(stack, node, headers=True, **options)
            else:
                connection, session = Connection(stack, node, headers=True, **options), None
            connection.confirm_many(b"SUB %b %b %d\r\n" % each for each in wanted)
            members[number] = Client(number, connection.stream(), ledger, session)
            clients.details |= connection_details(connection, run)
        if variant.nodes > 1:
            wait_for_interest(*nodes, variant)
            wait_for_interest(*nodes[::-1], variant)
        clients.sender = sender = PoolSender(members, ledger, run.batch, capacity)
        clients.awaited = [PoolReceiver(sender, stack.enter_context(select.epoll()))]
        yield clients


def library_clients(library: Any, run: Run) -> Clients:
    """The same traffic through a ``Library`` of ``drivers.public_clients``."""
    messages = _messages(run)
    clients, ledger, capacity = _unconnected(messages, run)
    members: list[Any] = [None] * messages.layout.clients
    for number, wanted in _subscriptions(messages, run).items():
        client = members[number] = library.connect()
        for subject, queue, sid in wanted:
            names = subject.decode(errors="surrogateescape"), queue.decode() or None
            library.subscribe(client, *names, (number, sid))
        library.flush(client)
    clients.sender = sender = LibrarySender(library, members, ledger, run.batch, capacity)
    clients.awaited, clients.pause_messages = [LibraryReceiver(sender)], 0
    return clients

"""The transports of the compiled clients: NATS over TCP, and frames to Subduct or the relay."""

import contextlib
import secrets
import time

from subduct.frame import Frame, Kind, key_for_sid
from subduct_experiments.errors import RunError
from subduct_experiments.generator.recording.deliveries import MessageCounter
from subduct_experiments.generator.transports.connection import (
    Connection,
    Session,
    client_options,
    login,
    open_session,
    udp_socket,
)
from subduct_experiments.generator.transports.datagram import FrameReceiver, FrameSender
from subduct_experiments.generator.transports.endpoint import Receiver, Sender
from subduct_experiments.generator.transports.stream import PubTemplate, StreamSender
from subduct_experiments.generator.transports.transport import Transport
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.plan.workload import FALLBACK_REPLY

WINDOW_FRAMES = 256  # About 600 KB as the kernel charges them: well within the sockets' buffers.
WRITE_FRAMES = 16
PAUSES_PER_WINDOW = 16
INTEREST_TIMEOUT_S = 60.0
PROBE_EVERY_S = 0.005
PROBE_PREFIX = b"_INBOX.crossing."


def subscriber_node(address: Address, variant: Variant) -> Address:
    """Returns the address of the subscribers' node. The publishers' node is at ``address``."""
    host, port = address
    return host, port + variant.nodes - 1


def wait_for_interest(publishers: Address, subscribers: Address, variant: Variant) -> None:
    """Returns once the publishers' node knows of every subscription that the other confirmed.

    A route keeps subscriptions in order. So it is enough to make one more, and to publish to that
    one until a message arrives.
    """
    subject, options = PROBE_PREFIX + secrets.token_hex(8).encode(), client_options(variant)
    deadline = time.monotonic() + INTEREST_TIMEOUT_S
    with contextlib.ExitStack() as stack:
        publisher = Connection(stack, publishers, **options)
        subscriber = Connection(stack, subscribers, **options)
        subscriber.subscribe(subject, 1)
        while not subscriber.has_message():
            if time.monotonic() > deadline:
                raise RunError(f"no message crossed between the nodes in {INTEREST_TIMEOUT_S:g} s")
            publisher.confirm(b"PUB %b 0\r\n\r\n" % subject)
            time.sleep(PROBE_EVERY_S)


def connection_details(connection: Connection, run: Run) -> dict[str, str]:
    """Names the cipher, and the version of a server that is given by URL."""
    version = connection.info.get("subduct_version") or connection.info.get("version")
    details = {"broker_version": str(version)} if run.variant.url else {}
    return details | {"tls": connection.tls.description} if connection.tls else details


class TcpTransport(Transport):
    """With two nodes, each message crosses the route between them, and so does each reply."""

    _shared: StreamSender | None = None

    def set_up(self) -> None:
        self._subscriber_node = subscriber_node(self.address, self.run.variant)

    def receiver(self, subject: bytes, counter: MessageCounter, sid: int, queue: bytes) -> Receiver:
        workload, connection = self.workload, self._connect(self._nodes_of(subject)[1])
        interest = workload.subscribed if subject == workload.subject else subject
        connection.subscribe(interest, sid, queue)
        if workload.same_connection and not self._shared:
            self._shared = self._sender_on(connection, subject)
            receiver = connection.receiver(self.buffer, self._shared)
        else:
            receiver = connection.receiver(self.buffer)
        receiver.expect(counter, subject, sid, workload.payload_bytes, workload.subjects)
        return receiver

    def sender(self, subject: bytes) -> Sender:
        if self._shared:
            return self._shared
        connection, clients = self._connect(self._nodes_of(subject)[0]), self.clients
        sender = self._sender_on(connection, subject)
        answers = connection.receiver(self.buffer, sender)
        if clients.confirmations:
            answers.expect_pongs(clients.confirmations)
        (clients.awaited if clients.confirmations else clients.others).append(answers)
        return sender

    def wait_until_joined(self) -> None:
        if self._subscriber_node != self.address:
            wait_for_interest(self.address, self._subscriber_node, self.run.variant)
            if self.workload.kind == "round_trip":
                wait_for_interest(self._subscriber_node, self.address, self.run.variant)

    def _nodes_of(self, subject: bytes) -> tuple[Address, Address]:
        """Returns the nodes of the subject's publishers and of its subscribers."""
        nodes = self.address, self._subscriber_node
        return nodes if subject == self.workload.subject else nodes[::-1]

    def _connect(self, address: Address) -> Connection:
        connection = Connection(self.stack, address, **client_options(self.run.variant))
        self.clients.details |= connection_details(connection, self.run)
        return connection

    def _sender_on(self, connection: Connection, subject: bytes) -> StreamSender:
        workload = self.workload
        template = PubTemplate(
            subject,
            workload.payload_bytes,
            self.capacity,
            workload.subjects,
            workload.change_every,
            confirmed=not self.run.fanout,
        )
        self.clients.templates.append(template)
        return connection.sender(template)


class DatagramTransport(Transport):
    def set_up(self) -> None:
        frames = min(self.window // self.run.batch, 1 << 20)
        self.clients.pause_messages = frames // PAUSES_PER_WINDOW * self.run.batch

    def default_window(self) -> int:
        return max(WINDOW_FRAMES, 4 * self.workload.publishers) * self.run.batch

    def write_capacity(self) -> int:
        share = self.window // (4 * self.workload.publishers * self.run.batch)
        return max(1, min(WRITE_FRAMES, share)) * self.run.batch

    def receiver(self, subject: bytes, counter: MessageCounter, sid: int, queue: bytes) -> Receiver:
        connection, session = self._open()
        connection.subscribe(subject, sid, queue)
        return self._receiver_on(session, subject, counter, sid)

    def sender(self, subject: bytes) -> Sender:
        sender = self._sender_on(self._open()[1], subject)
        if self.workload.fallback_share:
            sender.set_fallback(FALLBACK_REPLY, self.workload.fallback_share)
        return sender

    def _open(self) -> tuple[Connection, Session]:
        connection, session = open_session(self.stack, self.address, **login(self.run.variant.url))
        self.clients.details |= connection_details(connection, self.run)
        self.clients.others.append(connection.receiver(self.buffer))
        return connection, session

    def _receiver_on(
        self, session: Session, subject: bytes, counter: MessageCounter, sid: int
    ) -> FrameReceiver:
        template = self._frame(Kind.MSG, 0, key_for_sid(sid), subject)
        is_member = self.workload.queue_members > 0
        return FrameReceiver(session.socket.fileno(), self.buffer, counter, template, is_member)

    def _sender_on(self, session: Session, subject: bytes) -> FrameSender:
        template = self._frame(Kind.PUB, session.publisher, session.secret, subject)
        return FrameSender(session.socket.fileno(), template, self.capacity // self.run.batch)

    def _frame(self, kind: Kind, publisher: int, key: bytes, subject: bytes) -> bytes:
        payloads = [bytes(self.workload.payload_bytes)] * self.run.batch
        return Frame(kind, 0, publisher, key, subject, self.workload.frame_reply, payloads).encode()


class RelayTransport(DatagramTransport):
    def receiver(self, subject: bytes, counter: MessageCounter, sid: int, queue: bytes) -> Receiver:
        session = Session(udp_socket(self.stack, self.address))
        session.exchange(Kind.HELLO, sid, Kind.READY)
        return self._receiver_on(session, subject, counter, sid)

    def sender(self, subject: bytes) -> Sender:
        return self._sender_on(Session(udp_socket(self.stack, self.address)), subject)

"""The baselines: the relays, which do no routing, and ``broker = "none"``.

With no broker the publishers write straight to the subscribers, so only the generator is timed.
"""

import collections
import contextlib
import json
import socket
from collections.abc import Sequence

from subduct import __version__
from subduct_experiments.drivers.driver import Driver
from subduct_experiments.drivers.library import LibraryTransport, Receive, Send
from subduct_experiments.errors import RunError
from subduct_experiments.generator.recording.deliveries import MessageCounter
from subduct_experiments.generator.transports.endpoint import Receiver, Sender, TeeSender
from subduct_experiments.generator.transports.nats import RelayTransport, TcpTransport
from subduct_experiments.generator.transports.stream import (
    MemoryReceiver,
    MemorySender,
    NullSink,
    PubTemplate,
    StreamReceiver,
    StreamSender,
)
from subduct_experiments.generator.transports.transport import Transport
from subduct_experiments.meters.costs import BrokerState
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.system.process import module_command

READ_BYTES = 256 << 10


def _loopback_pair(stack: contextlib.ExitStack) -> tuple[socket.socket, socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = stack.enter_context(socket.create_connection(listener.getsockname()))
        far = stack.enter_context(listener.accept()[0])
    near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for end in near, far:
        end.setblocking(False)
    return near, far


class DirectTransport(Transport):
    def set_up(self) -> None:
        self._senders: dict[bytes, list[Sender]] = collections.defaultdict(list)

    def receiver(self, subject: bytes, counter: MessageCounter, sid: int, queue: bytes) -> Receiver:
        sender: StreamSender
        if self.run.variant.transport == "memory":
            sender = MemorySender(self._template(subject))
            receiver: StreamReceiver = MemoryReceiver(sender, self.buffer)
        else:
            near, far = _loopback_pair(self.stack)
            sender = StreamSender(near.fileno(), self._template(subject))
            receiver = StreamReceiver(StreamSender(far.fileno()), self.buffer)
        receiver.expect(counter, subject, 1, self.workload.payload_bytes, self.workload.subjects)
        self._senders[subject].append(sender)
        return receiver

    def sender(self, subject: bytes) -> Sender:
        if self.clients.confirmations:
            template, (near, far) = self._template(subject), _loopback_pair(self.stack)
            sink = NullSink(far.fileno(), self.clients.confirmations, template.message_bytes)
            self.clients.awaited.append(sink)
            return StreamSender(near.fileno(), template)
        senders = self._senders[subject]
        return TeeSender(senders) if senders[1:] else senders[0]

    def _template(self, subject: bytes) -> PubTemplate:
        size, subjects = self.workload.payload_bytes, self.workload.subjects
        return PubTemplate(subject, size, self.capacity, subjects, as_delivered=self.run.fanout > 0)


class Pipe:
    """Carries payloads of one size over loopback. One thread works both ends, so neither blocks."""

    def __init__(self, stack: contextlib.ExitStack, size: int) -> None:
        self._near, self._far = _loopback_pair(stack)
        self._size, self._unsent, self._unread = size, bytearray(), bytearray()

    def send(self, data: bytes) -> None:
        self._unsent += data
        with contextlib.suppress(BlockingIOError):
            del self._unsent[: self._near.send(self._unsent)]

    def receive(self) -> list[bytes]:
        if self._unsent:
            self.send(b"")
        try:
            self._unread += self._far.recv(READ_BYTES)
        except BlockingIOError:
            return []
        whole = bytes(self._unread[: len(self._unread) // self._size * self._size])
        del self._unread[: len(whole)]
        return [whole[at : at + self._size] for at in range(0, len(whole), self._size)]


class PipeTransport(LibraryTransport):
    library = "Python's sockets"

    def set_up(self) -> None:
        super().set_up()
        self._pipes: dict[str, list[Pipe]] = collections.defaultdict(list)

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        self._pipes[subject].append(Pipe(self.stack, self.workload.payload_bytes))
        return self._pipes[subject][-1].receive

    def publish(self, subject: str) -> Send:
        def send(payloads: Sequence[bytes]) -> None:
            data = b"".join(payloads)
            for pipe in self._pipes[subject]:
                pipe.send(data)

        return send


class BaselineDriver(Driver):
    @classmethod
    def version(cls) -> str:
        return __version__


class NoBrokerDriver(BaselineDriver):
    @classmethod
    def transport(cls, address: Address, run: Run) -> Transport:
        return (PipeTransport if run.variant.client == "python" else DirectTransport)(address, run)


class RelayDriver(BaselineDriver):
    @classmethod
    def transport(cls, address: Address, run: Run) -> Transport:
        return (TcpTransport if run.variant.transport == "tcp" else RelayTransport)(address, run)

    def command(self) -> list[str]:
        address = self.location.host, str(self.location.port)
        return [*module_command("subduct_experiments.relay"), *address, self.variant.transport]


class AfXdpRelayDriver(BaselineDriver):
    transport_class = RelayTransport

    def command(self) -> list[str]:
        location = self.location
        if not location.interface:
            raise RunError("the AF_XDP relay needs an interface: set hosts.broker.interface")
        return [
            *module_command("subduct_experiments.relay.af_xdp"),
            *(location.host, str(location.port), location.interface, "--xdp", location.xdp),
            *("--details", str(location.folder / "details.json")),
            *(["--busy-poll"] if self.variant.busy_poll else []),
        ]

    def state(self) -> BrokerState:
        return BrokerState(details=json.loads((self.location.folder / "details.json").read_text()))

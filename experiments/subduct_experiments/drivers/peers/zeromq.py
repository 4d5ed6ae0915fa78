"""ZeroMQ's PUB and SUB over loopback TCP, with no broker. Each subject has its own sockets."""

import collections
import functools
import time
from collections.abc import Sequence

import zmq

from subduct_experiments.drivers.driver import Driver
from subduct_experiments.drivers.library import (
    TIMEOUT_S,
    LibraryTransport,
    Receive,
    Send,
    receive_all,
)


def _join(publisher: zmq.Socket[bytes], subscriber: zmq.Socket[bytes]) -> None:
    publisher.connect(subscriber.getsockopt_string(zmq.LAST_ENDPOINT))
    deadline = time.monotonic() + TIMEOUT_S
    while not publisher.poll(1):
        subscriber.poll(0)  # A bound SUB sends its subscription only when it is called.
        if time.monotonic() > deadline:
            raise TimeoutError("a subscriber did not join")
    publisher.recv()


class PyZmq(LibraryTransport):
    library = f"pyzmq {zmq.__version__}"
    settings = "XPUB/SUB over loopback, no high-water mark, TCP_NODELAY"
    has_threads = True

    def set_up(self) -> None:
        super().set_up()
        self._context = self.stack.enter_context(zmq.Context())
        self._subscribers: dict[str, list[zmq.Socket[bytes]]] = collections.defaultdict(list)

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        subscriber = self._open(zmq.SUB)
        subscriber.subscribe(b"")
        subscriber.bind("tcp://127.0.0.1:0")
        self._subscribers[subject].append(subscriber)
        return receive_all(functools.partial(subscriber.recv, zmq.DONTWAIT), zmq.Again)

    def publish(self, subject: str) -> Send:
        # An XPUB is a PUB that shows its subscriptions. Until one is in force, it drops messages.
        publisher = self._open(zmq.XPUB)
        publisher.setsockopt(zmq.XPUB_VERBOSE, 1)
        for subscriber in self._subscribers[subject]:
            _join(publisher, subscriber)

        def send(payloads: Sequence[bytes]) -> None:
            for payload in payloads:
                publisher.send(payload)

        return send

    def _open(self, kind: int) -> zmq.Socket[bytes]:
        socket = self.stack.enter_context(self._context.socket(kind))
        # At a high-water mark it would drop in silence. The run's window bounds the backlog.
        for option in zmq.SNDHWM, zmq.RCVHWM, zmq.LINGER:
            socket.setsockopt(option, 0)
        return socket


class ZeroMqDriver(Driver):
    transport_class = PyZmq

    @classmethod
    def version(cls) -> str:
        return zmq.zmq_version()

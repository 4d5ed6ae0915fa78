"""Connections that each log in, subscribe, and leave once that is confirmed."""

import collections
import contextlib
import json
import select
import socket
import ssl
import struct
import time
from collections.abc import Generator
from typing import Any

from subduct import frame
from subduct.frame import Frame, Kind
from subduct_experiments.errors import RunError
from subduct_experiments.generator.recording.latency import Histogram
from subduct_experiments.generator.transports.connection import (
    RESEND_AFTER_S,
    client_options,
    connect_line,
    session_offer,
    unexpected_line,
)
from subduct_experiments.generator.transports.tls import client_context
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run

READ_BYTES = 1 << 16
# A reset leaves no socket in TIME_WAIT, where a storm would use up the host's ports.
RESET_ON_CLOSE = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)

Handshake = Generator[int, None, None]
"""Yields each descriptor that must become readable before it can go on."""


class Requests:
    """The frames of the sessions' handshakes. Each is sent again until it has its answer."""

    def __init__(self) -> None:
        self._unanswered = collections.OrderedDict[socket.socket, tuple[float, bytes]]()

    def exchange(
        self, udp: socket.socket, request: Frame, answer: Kind
    ) -> Generator[int, None, Frame]:
        try:
            self._send(udp, request.encode())
            while True:
                yield udp.fileno()
                if (reply := Frame.decode(udp.recv(frame.MAX_BYTES))).kind == answer:
                    return reply
        finally:
            del self._unanswered[udp]

    def resend_oldest(self) -> None:
        for udp, (sent_at, request) in self._unanswered.items():
            if time.monotonic() - sent_at > RESEND_AFTER_S:
                self._send(udp, request)
            return

    def _send(self, udp: socket.socket, request: bytes) -> None:
        self._unanswered[udp] = time.monotonic(), request
        self._unanswered.move_to_end(udp)
        udp.send(request)


def _read_until(stream: socket.socket, word: bytes) -> Generator[int, None, dict[str, Any]]:
    """Returns the fields of any INFO that came on the way."""
    unread, info = b"", dict[str, Any]()
    while True:
        yield stream.fileno()
        with contextlib.suppress(ssl.SSLWantReadError):
            if not (data := stream.recv(READ_BYTES)):
                raise ConnectionResetError
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                if line.startswith(b"INFO"):
                    info |= json.loads(line[4:])
                elif line.startswith(b"PING"):
                    stream.send(b"PONG\r\n")
                elif b"maximum connections" in line.lower():
                    raise ConnectionRefusedError
                elif not line.startswith(word):
                    raise unexpected_line(line)
            if any(line.startswith(word) for line in lines):
                return info


def _handshake(address: Address, run: Run, subject: bytes, requests: Requests) -> Handshake:
    options, is_datagram = client_options(run.variant), run.variant.transport == "datagram"
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.setsockopt(*RESET_ON_CLOSE)
        with contextlib.suppress(BlockingIOError):
            stream.connect(address)
        info = yield from _read_until(stream, b"INFO")
        if run.variant.tls:
            tls = client_context().wrap_socket(stream, do_handshake_on_connect=False)
            stream = stack.enter_context(tls)
            while not tls.version():
                try:
                    tls.do_handshake()
                except ssl.SSLWantReadError:
                    yield tls.fileno()
        if is_datagram:
            options["subduct_datagram"] = frame.VERSION
        stream.send(connect_line(options, info) + b"PING\r\n")
        info |= yield from _read_until(stream, b"PONG")
        if is_datagram:
            udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            port, publisher, secret = session_offer(info)
            udp.connect((address[0], port))
            hello = Frame(Kind.HELLO, 0, publisher, secret)
            challenge = yield from requests.exchange(udp, hello, Kind.CHALLENGE)
            proof = Frame(Kind.PROOF, challenge.sequence, publisher, secret)
            yield from requests.exchange(udp, proof, Kind.READY)
        stream.send(b"SUB %b 1\r\nPING\r\n" % subject)
        yield from _read_until(stream, b"PONG")


class ShortConnections:
    """Takes many connections through their steps, and times each from when it was due."""

    def __init__(self, stack: contextlib.ExitStack, address: Address, run: Run) -> None:
        self._address, self._run = (socket.gethostbyname(address[0]), address[1]), run
        self._poller = stack.enter_context(select.epoll())
        self._waiting: dict[int, tuple[Handshake, int]] = {}  # By descriptor, with the due time.
        self._requests, self._subjects = Requests(), 0
        self.latency = Histogram()
        self.opened = self.done = self.advanced_ns = 0
        stack.callback(self.abandon)

    def __len__(self) -> int:
        """Counts those that are under way."""
        return len(self._waiting)

    def reset(self) -> None:
        self.latency.clear()
        self.opened = self.done = 0

    def open(self, due_ns: int) -> None:
        self.opened, self._subjects = self.opened + 1, self._subjects + 1
        subject = b"_INBOX.storm%b%d.*" % (self._run.workload.prefix, self._subjects)
        self._advance(_handshake(self._address, self._run, subject, self._requests), due_ns)

    def advance(self, limit: int) -> bool:
        """Takes up to so many connections a step further. Returns whether any could go on."""
        ready = self._poller.poll(0, limit)
        for fd, _ in ready:
            self._poller.unregister(fd)
            self._advance(*self._waiting.pop(fd))
        if not ready:
            self._requests.resend_oldest()
        return bool(ready)

    def abandon(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1][0].close()

    def _advance(self, handshake: Handshake, due_ns: int) -> None:
        self.advanced_ns = time.monotonic_ns()
        try:
            fd = next(handshake)
        except StopIteration:
            self.done += 1
            self.latency.record(time.monotonic_ns() - due_ns)
        except (ConnectionError, TimeoutError, ssl.SSLEOFError):
            pass  # The broker turned this one away, so it counts as lost.
        except (OSError, ValueError) as error:
            raise RunError(f"a new connection failed: {error}") from None
        else:
            self._waiting[fd] = handshake, due_ns
            self._poller.register(fd, select.EPOLLIN)

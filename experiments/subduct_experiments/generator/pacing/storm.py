"""New connections beside the load. Each logs in, subscribes, and leaves once that is confirmed."""

import collections
import contextlib
import json
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable, Generator
from typing import Any

from subduct import frame
from subduct.frame import Frame, Kind
from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.arrivals import MAX_UNEVEN_LAG_NS
from subduct_experiments.generator.recording.latency import Histogram
from subduct_experiments.generator.recording.outcome import MAX_LATE_SHARE, Flow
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
from subduct_experiments.plan.workload import MAX_CONNECT_BURST

NEVER = 2**62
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
        stream.send(connect_line(options) + b"PING\r\n")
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


class Storm:
    """Times each connection from when it was due. The pacer calls ``step`` between messages."""

    def __init__(self, stack: contextlib.ExitStack, address: Address, run: Run) -> None:
        self._address = socket.gethostbyname(address[0]), address[1]
        self._run, self._rate = run, run.workload.connect_rate or 1
        self._burst = run.workload.connect_burst or 1
        self._poller = stack.enter_context(select.epoll())
        self._waiting: dict[int, tuple[Handshake, int]] = {}  # By descriptor, with the due time.
        self._latency, self._lag = Histogram(), Histogram()
        self._start_ns = self._total = self._opened = self._done = self._late = self._subjects = 0
        self._polled_ns = self._advanced_ns = 0
        self._requests = Requests()
        stack.callback(self._abandon)

    def begin(self, start_ns: int, duration_ns: int) -> int:
        """Starts a phase. Returns when ``step`` is due."""
        self._latency.clear()
        self._lag.clear()
        self._start_ns = self._polled_ns = start_ns
        self._opened = self._done = self._late = 0
        self._total = max(1, round(self._rate * duration_ns / 10**9 / self._burst)) * self._burst
        return self._next_due_ns

    def step(self, now_ns: int) -> int:
        """Opens one connection, or takes one a step further. Returns since when more is due."""
        if self._next_due_ns <= now_ns and len(self._waiting) < MAX_CONNECT_BURST:
            self._open(now_ns)
        elif ready := self._poller.poll(0, 1):
            self._poller.unregister(ready[0][0])
            self._advance(*self._waiting.pop(ready[0][0]))
        else:
            self._polled_ns = now_ns
            self._requests.resend_oldest()
        return min(self._next_due_ns, self._polled_ns if self._waiting else NEVER)

    def finish(self, stop_ns: int, timeout_ns: int, between: Callable[[], object]) -> None:
        """Completes the connections that were due by ``stop_ns``. Any that stalls is lost.

        No burst begins over ``timeout_ns`` after that, and what was never opened was not sent.
        """
        bursts = round((stop_ns - self._start_ns) * self._rate / 10**9 / self._burst)
        self._total = max(self._opened, min(self._total, bursts * self._burst))
        while self.step(now_ns := time.monotonic_ns()) < NEVER:
            between()
            if now_ns > stop_ns + timeout_ns and not self._opened % self._burst:
                self._total = self._opened
            if now_ns > max(stop_ns, self._advanced_ns) + timeout_ns:
                break
        self._total = self._opened
        self._abandon()

    def flow(self) -> Flow:
        return Flow(
            "connect",
            self._total,
            self._done,
            self._total - self._done,
            self._late > MAX_LATE_SHARE * self._total,
            self._latency.buckets(),
            self._lag.buckets(),
        )

    @property
    def _next_due_ns(self) -> int:
        """A burst is due in the middle of its interval, so the load is seen before and after."""
        if self._opened == self._total:
            return NEVER
        halves = 2 * (self._opened // self._burst) + 1
        return self._start_ns + halves * self._burst * 10**9 // (2 * self._rate)

    def _open(self, now_ns: int) -> None:
        due_ns = self._next_due_ns
        self._lag.record(now_ns - due_ns)
        self._late += now_ns - due_ns > 2 * MAX_UNEVEN_LAG_NS
        self._opened, self._subjects = self._opened + 1, self._subjects + 1
        if not self._waiting:
            self._polled_ns = now_ns
        subject = b"_INBOX.storm%b%d.*" % (self._run.workload.prefix, self._subjects)
        self._advance(_handshake(self._address, self._run, subject, self._requests), due_ns)

    def _advance(self, handshake: Handshake, due_ns: int) -> None:
        self._advanced_ns = time.monotonic_ns()
        try:
            fd = next(handshake)
        except StopIteration:
            self._done += 1
            self._latency.record(time.monotonic_ns() - due_ns)
        except (ConnectionError, TimeoutError, ssl.SSLEOFError):
            pass  # The broker turned this one away, so it counts as lost.
        except (OSError, ValueError) as error:
            raise RunError(f"a new connection failed: {error}") from None
        else:
            self._waiting[fd] = handshake, due_ns
            self._poller.register(fd, select.EPOLLIN)

    def _abandon(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1][0].close()

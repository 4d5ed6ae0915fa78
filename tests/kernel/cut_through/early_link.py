"""A link whose broker cuts through, and ways to see what became of each segment."""

import contextlib
import socket
import struct
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.configured import reload, write_config
from harness.devices import needs_tcx
from harness.link import Link
from harness.waiting import eventually
from harness.wire import Wire, pub

MARKS = [pytest.mark.kernel, needs_tcx]
SERVED = "served"
# Any segment can meet these, if it comes while a worker is busy with one of its clients.
BY_CHANCE = {"out_of_turn", "backlog", "pending_change", "burst", "overload"}
NO_BURST_S = 0.0001  # A shorter gap between two PUBs could make the second fall back.
TCP_INFO = struct.Struct("=24xI200xII")


class TcpInfo(NamedTuple):
    unacked: int
    peer_window: int
    window: int


def tcp_info(sock):
    info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size)
    return TcpInfo(*TCP_INFO.unpack(info))


def msg(subject, payload, sid=b"1"):
    return b"MSG %b %b %d\r\n%b\r\n" % (subject, sid, len(payload), payload)


def pass_on(publisher, subscriber, payload, subject=b"a"):
    """Asks nothing of the broker, which may be frozen."""
    time.sleep(NO_BURST_S)
    publisher.send(pub(subject, payload))
    assert subscriber.reader.read(len(msg(subject, payload))) == msg(subject, payload)
    subscriber.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)


class EarlyLink(Link):
    def __enter__(self):
        super().__enter__()
        self._clients = self.enter_context(contextlib.ExitStack())
        return self

    def start(self, *more, flags=("--offload", "tc", "--cut-through"), config=None):
        self.file = Path(self.enter_context(tempfile.TemporaryDirectory()), "broker.conf")
        write_config(self.file, config or {})
        self.serve("-c", str(self.file), *flags, *more)
        return self

    def reload(self, config):
        assert reload(self.daemon, self.file, config) is None
        self.settle()

    def connect(self, kind=Wire, **options):
        return self._clients.enter_context(contextlib.closing(self.dial(kind, **options)))

    def join(self, commands=b"", kind=Wire, **options):
        """A client that the kernel knows, and whose gates are open."""
        client = self.connect(kind, **options)
        self.settle()
        client.ask(commands)
        self.settle()
        return client

    def pair(self, **options):
        """A publisher, and a subscriber to `a`."""
        return self.join(**options), self.join(b"SUB a 1\r\n", **options)

    def hang_up(self):
        self._clients.close()
        eventually(lambda: self.control.status()["connections"] == 0, 10)

    @contextlib.contextmanager
    def sysctl(self, host, name, value):
        path = Path("/proc/sys/net/ipv4", name)
        with host.entered():
            before = path.read_text()
            path.write_text(value)
        try:
            yield
        finally:
            with host.entered():
                path.write_text(before)

    def counts(self):
        early = self.control.status()["kernel"]["cut_through"]
        return early["fallbacks"] | {SERVED: early["messages_in"]}

    def since(self, before):
        return {name: more for name, now in self.counts().items() if (more := now - before[name])}

    def outcome(self, send, *arguments):
        """What the programs make of the one segment that this sends."""
        before = self.counts()
        send(*arguments)
        counted = eventually(lambda: self.since(before))
        return SERVED if SERVED in counted else min(counted, key=BY_CHANCE.__contains__)

    def check(self, publisher, data, heard, outcome=SERVED):
        """Sends `data` until it has this outcome. Each time, each client must hear just so much."""

        def attempt():
            found = self.outcome(publisher.send, data)
            for client, expected in ({publisher: b""} | heard).items():
                assert client.ask() == expected
            assert found == outcome or found != SERVED
            return found == outcome

        eventually(attempt)

    def check_pair(self, publisher, subscriber, outcome=SERVED):
        self.check(publisher, pub(b"a", b"x"), {subscriber: msg(b"a", b"x")}, outcome)

    def ahead_with_a_shut_window(self):
        """A pair, and the bytes that the subscriber has had early, which its socket cannot send."""
        publisher = self.join()
        with (
            self.sysctl(self.far, "tcp_rmem", "4096 8192 8192"),
            self.sysctl(self.far, "tcp_window_scaling", "0"),
        ):
            subscriber = self.join(b"SUB a 1\r\n")
        sock, unread = subscriber.sock, b""

        def window():
            subscriber.send(b"PONG\r\n")  # It means nothing, but announces the window.
            return tcp_info(sock).window

        with self.frozen():
            while room := window():
                payload = bytes((room if room < 600 else 400) - len(msg(b"a", bytes(100))) + 100)
                time.sleep(NO_BURST_S)
                publisher.send(pub(b"a", payload))
                unread += msg(b"a", payload)
                eventually(lambda: sock.recv(1 << 16, socket.MSG_PEEK) == unread)  # noqa: B023
        return publisher, subscriber, unread

"""Bytes, back-pressure and ends, which are the same whatever wraps a client's operations."""

import asyncio
import contextlib
import json
import os
import random
import select
import socket
import ssl
import struct
import time
import zlib
from pathlib import Path

import pytest
from websockets.asyncio.client import connect

from harness import raw_websocket as ws
from harness.daemon import Daemon
from harness.waiting import eventually
from harness.wire import TIMEOUT_S, Wire, pub
from subduct.control import Control

LOG_IN = b'CONNECT {"verbose":false}\r\n'
BLOCK = random.Random(0).randbytes(1 << 16)
MAX_BUFFERED = 64 << 20
RESET_ON_CLOSE = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
KINDS = ["tls", "ws", "wss", "ws-deflate", "wss-deflate"]
only_frames = pytest.mark.parametrize("kind", ["ws", "wss"])


def msg(subject, payload):
    return b"MSG %b 1 %d\r\n%b\r\n" % (subject, len(payload), payload)


def configure(folder, tls, *, secure, timeout=TIMEOUT_S, **more):
    files = {"cert_file": str(tls.cert_file), "key_file": str(tls.key_file), "timeout": timeout}
    websocket = {"listen": "127.0.0.1:-1", "compression": True, "handshake_timeout": timeout}
    websocket |= {"tls": files} if secure else {"no_tls": True}
    values = {"tls": files, "allow_non_tls": True, "websocket": websocket} | more
    (folder / "conf").write_text(json.dumps(values, indent=1))
    return "-c", str(folder / "conf")


@pytest.fixture(scope="module", params=["--io uring --workers 2", "--io epoll"])
def daemons(request, tmp_path_factory, tls):
    """By whether their WebSocket has TLS."""
    with contextlib.ExitStack() as stack:
        flags = (configure(tmp_path_factory.mktemp("c"), tls, secure=each) for each in (0, 1))
        yield [stack.enter_context(Daemon.subduct(*request.param.split(), *each)) for each in flags]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def daemon(daemons, kind):
    chosen = daemons[kind.startswith("wss")]
    eventually(lambda: status(chosen)["connections"] == 0)
    return chosen


def status(daemon):
    return Control(daemon.control).status()


def websocket_address(daemon):
    return daemon.host, int(daemon.wait_for_log(r"websocket clients on \S+:(\d+)")[1])


class Peer:
    def __init__(self, rig, daemon, kind):
        self.is_framed, self.deflates = kind != "tls", kind.endswith("deflate")
        address = websocket_address(daemon) if self.is_framed else (daemon.host, daemon.port)
        self.sock, self._unread = rig.keep(socket.create_connection(address, TIMEOUT_S)), b""
        if not self.is_framed:
            self.sock.recv(4096)
        if kind.startswith(("tls", "wss")):
            self.sock = rig.secure(self.sock)
        if self.is_framed:
            self.sock.sendall(ws.request(ws.OFFER if self.deflates else None))
            assert ws.read_response(self.sock)[0] == 101
            assert self.receive().startswith(b"INFO ")
        self.sync(LOG_IN)

    def wrapped(self, data):
        if self.deflates:
            return ws.frame(ws.deflated(data), ws.FINAL | ws.BINARY | ws.DEFLATED)
        return ws.frame(data) if self.is_framed else data

    def send(self, data):
        self.sock.sendall(self.wrapped(data))

    def sync(self, data=b""):
        self.send(data + b"PING\r\n")
        assert self.exactly(6) == b"PONG\r\n"

    def receive(self):
        """Empty only at a clean end: a close frame, close_notify, or both."""
        if not self.is_framed:
            return self.sock.recv(1 << 20)
        flags, payload = ws.read_frame(self.sock)
        if flags == ws.FINAL | ws.CLOSE:
            assert self.sock.recv(1) == b""
            self.close_code = int.from_bytes(payload[:2])
            return b""
        if flags & ws.DEFLATED:
            assert self.deflates
            payload = zlib.decompressobj(-15).decompress(payload + b"\0\0\xff\xff")
        assert flags & ~ws.DEFLATED == ws.FINAL | ws.BINARY and payload
        return payload

    def exactly(self, size):
        data = bytearray(self._unread)
        while len(data) < size:
            more = self.receive()
            assert more, f"closed after {len(data)}"
            data += more
        self._unread = bytes(data[size:])
        return bytes(data[:size])

    def rest(self):
        return self._unread + b"".join(iter(self.receive, b""))


@pytest.fixture
def dial(rig, daemon, kind):
    return lambda: Peer(rig, daemon, kind)


@pytest.fixture
def plain(daemon):
    with contextlib.closing(Wire(daemon)) as made:
        yield made


def fill(sock, block):
    """Writes the block over and over, until the socket stays full. Returns the bytes taken."""
    sock.setblocking(False)
    sent = 0
    while select.select([], [sock], [], 0.3)[1]:
        with contextlib.suppress(BlockingIOError, ssl.SSLWantWriteError):
            sent += sock.send(block[sent % len(block) :])
        assert sent < MAX_BUFFERED
    sock.settimeout(TIMEOUT_S)
    return sent


def descriptors(daemon):
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))


def test_messages_of_every_size_come_back_whole(dial):
    peer, chance = dial(), random.Random(1)
    peer.sync(b"SUB a 1\r\n")
    for _ in range(15):
        sizes = chance.choices([0, 1, 109, 110, 5000, 16_360, 70_000, 1 << 20], k=3)
        payloads = [chance.randbytes(size) for size in sizes]
        peer.sock.sendall(b"".join(peer.wrapped(pub(b"a", each)) for each in payloads))
        expected = b"".join(msg(b"a", each) for each in payloads)
        assert peer.exactly(len(expected)) == expected


def test_a_backlog_holds_up_nobody_else_and_arrives_whole_before_a_clean_end(dial, plain):
    stuck, other = dial(), dial()
    stuck.sync(b"SUB a 1\r\n")
    plain.ask(pub(b"a", BLOCK) * 150)
    other.sync()
    stuck.send(b"NONSENSE\r\n")
    assert stuck.rest() == msg(b"a", BLOCK) * 150 + b"-ERR 'Unknown Protocol Operation'\r\n"


def test_a_slow_consumer_is_told_so_behind_a_whole_message(dial, daemon, plain):
    stuck, before = dial(), status(daemon)["userspace"]["slow_consumers"]
    stuck.sync(b"SUB a 1\r\n")
    while status(daemon)["userspace"]["slow_consumers"] == before:
        plain.ask(pub(b"a", BLOCK) * 200)
    messages, _, error = stuck.rest().rpartition(b"-ERR ")
    assert error == b"'Slow Consumer'\r\n"
    assert messages == msg(b"a", BLOCK) * (len(messages) // len(msg(b"a", BLOCK)))


@pytest.mark.parametrize("ending", ["close", "reset", "half"])
def test_what_a_peer_sent_before_it_left_is_carried_out(dial, plain, ending):
    peer = dial()
    plain.ask(b"SUB a 1\r\n")
    peer.send(pub(b"a", b"last words") + b"PING\r\n" * (ending == "half"))
    if ending == "half":
        socket.socket.shutdown(peer.sock, socket.SHUT_WR)
        assert peer.rest() == b"PONG\r\n"
    elif ending == "reset":
        peer.sock.setsockopt(*RESET_ON_CLOSE)
    peer.sock.close()
    assert plain.reader.read(len(msg(b"a", b"last words"))) == msg(b"a", b"last words")


def test_a_client_takes_one_descriptor_and_leaves_none(dial, daemon):
    dial().sock.close()
    eventually(lambda: status(daemon)["connections"] == 0)
    before, peers = descriptors(daemon), [dial() for _ in range(20)]
    assert descriptors(daemon) <= before + 20
    for peer in peers:
        peer.send(b"SUB a 1\r\n" + pub(b"a", BLOCK))
        peer.sock.close()
    assert eventually(lambda: descriptors(daemon) <= before)


def test_the_broker_sleeps_while_connections_are_idle_or_cut_short(dial, daemon):
    _, halfway = dial(), dial()
    socket.socket.sendall(halfway.sock, b"\x17\x03" if hasattr(halfway.sock, "cipher") else b"\x82")
    clock = ~daemon.process.pid << 3 | 2

    def is_asleep():
        before = time.clock_gettime_ns(clock)
        time.sleep(0.1)
        return time.clock_gettime_ns(clock) == before

    assert eventually(is_asleep)


@pytest.mark.parametrize("kind", ["tls"])
def test_sessions_do_not_mix_when_their_records_come_cut_and_interleaved(rig, daemon, plain):
    ends = []
    for number in range(3):
        peer = rig.keep(socket.create_connection((daemon.host, daemon.port), TIMEOUT_S))
        peer.recv(4096)
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        context = ssl.create_default_context(cafile=rig.authority.ca_file)
        session = context.wrap_bio(incoming, outgoing, server_hostname="localhost")
        while not session.version():
            with contextlib.suppress(ssl.SSLWantReadError):
                session.do_handshake()
            if not session.version():
                peer.sendall(outgoing.read())
                incoming.write(peer.recv(1 << 16))
        # Behind the handshake, in the same write.
        session.write(LOG_IN + pub(b"a", text := b"%d" % number + os.urandom(40_000)))
        ends.append((peer, outgoing, text))
    plain.ask(b"SUB a 1\r\n")
    # The last breaks off with rubbish behind it, which must not be taken for the others'.
    ends[-1][0].sendall(ends[-1][1].read(20_000) + bytes(50_000))
    while ends[0][1].pending:
        for peer, outgoing, _ in ends[:-1]:
            peer.sendall(outgoing.read(997))
    expected = [msg(b"a", text) for *_, text in ends[:-1]]
    assert sorted(plain.reader.read(len(each)) for each in expected) == expected
    assert eventually(lambda: status(daemon)["connections"] == 3)


@only_frames
@pytest.mark.parametrize("compression", [None, "deflate"])
async def test_a_stock_client_talks_and_closes_cleanly(rig, daemon, kind, compression):
    """The library's blocking client uses one TLS session from two threads, and at times hangs."""
    context = ssl.create_default_context(cafile=rig.authority.ca_file) if kind == "wss" else None
    sock = socket.create_connection(websocket_address(daemon))
    opening = connect(f"{kind}://localhost/", sock=sock, ssl=context, compression=compression)
    async with asyncio.timeout(TIMEOUT_S), opening as client:
        assert bool(client.protocol.extensions) == bool(compression)
        assert (await client.recv()).startswith(b"INFO ")
        await client.send([LOG_IN.decode(), "SUB a", " 1\r\n"])
        for text in b"short", b"long " * 500:
            await client.send(pub(b"a", text))
            assert await client.recv() == msg(b"a", text)
        await (await client.ping())
        await client.close(4000, "done")
        assert (client.close_code, client.close_reason) == (4000, "done")


@pytest.mark.parametrize("kind", ["ws-deflate", "wss-deflate"])
def test_input_that_takes_many_turns_all_arrives_before_the_end(dial, daemon):
    peer, before = dial(), status(daemon)["userspace"]["messages_in"]
    large, small = (peer.wrapped(pub(b"a", bytes(size))) for size in (1 << 20, 1))
    peer.sock.sendall(peer.wrapped(LOG_IN) + large * 50 + small * 10_000)
    peer.send(b"PING\r\n")
    socket.socket.shutdown(peer.sock, socket.SHUT_WR)
    assert peer.rest() == b"PONG\r\n"
    assert status(daemon)["userspace"]["messages_in"] == before + 10_050


@pytest.mark.parametrize("kind", ["ws-deflate", "wss-deflate"])
def test_a_turn_inflates_little_however_many_reads_it_has(dial, daemon):
    """The answers of one turn come in one message, and every other client waits as long."""
    peer, part = dial(), pub(b"a", BLOCK[:300] + bytes(16_000)) + b"PING\r\n"
    with daemon.frozen():
        peer.sock.sendall(peer.wrapped(part) * 300)
    answered = 0
    while answered < 300:
        pongs = peer.receive().count(b"PONG")
        assert 0 < pongs * len(part) < 1 << 20
        answered += pongs


@pytest.mark.parametrize("kind", ["ws-deflate"])
def test_a_compressed_message_cannot_inflate_past_the_largest_operation(dial):
    peer = dial()
    peer.send(pub(b"a", bytes(1 << 19)) * 3)
    assert (peer.rest(), peer.close_code) == (b"-ERR 'Maximum Payload Violation'\r\n", 1009)


@only_frames
def test_a_bad_frame_ends_the_connection_after_what_came_before(dial):
    peer = dial()
    peer.sock.sendall(ws.frame(b"PING\r\n") + b"\x82\x01x" + ws.frame(b"PING\r\n"))
    assert (peer.rest(), peer.close_code) == (b"PONG\r\n", 1002)


@only_frames
def test_a_peer_that_reads_no_pongs_is_held_back_until_it_does(dial):
    peer, ping = dial(), ws.frame(bytes(125), ws.FINAL | ws.PING)
    count = fill(peer.sock, ping * 1000) // len(ping)
    assert ws.exactly(peer.sock, 127 * count) == (b"\x8a\x7d" + bytes(125)) * count


def test_a_silent_peer_is_timed_out(serve, tmp_path, tls):
    daemon = serve(*configure(tmp_path, tls, secure=True, timeout=0.05, allow_non_tls=False))
    for address, what in ((daemon.host, daemon.port), "TLS"), (websocket_address(daemon), "Web"):
        with socket.create_connection(address, TIMEOUT_S) as peer:
            assert b"".join(iter(lambda: peer.recv(4096), b"")).count(b"\n") == (what == "TLS")
        daemon.wait_for_log(what + r"\w* handshake error: timed out")


def test_a_shutdown_sends_what_is_pending_and_ends_cleanly(rig, serve, tmp_path, tls, kind):
    daemon = serve(*configure(tmp_path, tls, secure=kind.startswith("wss")))
    peer = Peer(rig, daemon, kind)
    peer.sync(b"SUB a 1\r\n")
    with contextlib.closing(Wire(daemon)) as publisher:
        publisher.ask(pub(b"a", BLOCK) * 100)
    daemon.process.terminate()
    assert peer.rest() == msg(b"a", BLOCK) * 100


@pytest.mark.parametrize("kind", ["tls", "wss"])
def test_a_bad_record_is_logged_as_that_and_not_as_a_client_that_left(dial, daemon):
    peer, since = dial(), len(daemon.log)
    os.write(peer.sock.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
    daemon.wait_for_log("TLS error - a bad record", TIMEOUT_S, since)

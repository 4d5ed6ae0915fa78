"""Bytes, back-pressure and ends, which are the same whatever wraps them."""

import asyncio
import contextlib
import os
import random
import select
import socket
import ssl
import struct
import threading
import time
import tracemalloc
from pathlib import Path

import pytest

from harness import raw_websocket as ws
from harness.raw_websocket import exactly
from harness.waiting import eventually
from subduct.config.tls_context import server_context
from subduct.server.net.bridge import HandshakeError, tunnel

BLOCK = random.Random(0).randbytes(1 << 16)
MAX_BUFFERED = 64 << 20


class Peer:
    def __init__(self, rig, kind):
        self.is_framed = kind != "tls"
        if not self.is_framed:
            self.sock, self.core = rig.tls()
            return
        self.sock, outcome = rig.accept_websocket(secure=kind == "wss")
        if kind == "wss":
            self.sock = rig.secure(self.sock)
        self.sock.sendall(ws.request())
        assert ws.read_response(self.sock)[0] == 101
        self.core = outcome.result()[0]

    def wrapped(self, data):
        return ws.frame(data) if self.is_framed else data

    def send(self, data):
        self.sock.sendall(self.wrapped(data))

    def receive(self):
        """Empty only at a clean end: a close frame, close_notify, or both."""
        if not self.is_framed:
            return self.sock.recv(1 << 20)
        flags, payload = ws.read_frame(self.sock)
        if flags == ws.FINAL | ws.CLOSE:
            assert self.sock.recv(1) == b""
            return b""
        assert flags == ws.FINAL | ws.BINARY
        return payload

    def rest(self):
        return b"".join(iter(self.receive, b""))


@pytest.fixture(params=["tls", "ws", "wss"])
def connect(rig, request):
    return lambda: Peer(rig, request.param)


def fill(sock, block=BLOCK):
    """Writes the block over and over, until the socket stays full. Returns the bytes taken."""
    timeout, sent = sock.gettimeout(), 0
    sock.setblocking(False)
    while select.select([], [sock], [], 0.1)[1]:
        with contextlib.suppress(BlockingIOError, ssl.SSLWantWriteError):
            sent += sock.send(block[sent % len(block) :])
        assert sent < MAX_BUFFERED
    sock.settimeout(timeout)
    return sent


def blocks(size):
    return (BLOCK * (size // len(BLOCK) + 1))[:size]


def rest_of(sock):
    return b"".join(iter(lambda: sock.recv(1 << 20), b""))


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def test_bytes_arrive_whole_while_both_sides_talk(rig, connect):
    peer, chance = connect(), random.Random(1)
    pieces = [chance.randbytes(chance.choice([1, 125, 126, 5000, 700_000])) for _ in range(40)]

    def echo():
        with peer.core:
            for piece in pieces:
                peer.core.sendall(exactly(peer.core, len(piece)))

    echoing = rig.background(echo)
    heard = bytearray()
    for count, piece in enumerate(pieces):
        peer.send(piece)
        while len(heard) < sum(map(len, pieces[:count])):
            heard += peer.receive()
    assert heard + peer.rest() == b"".join(pieces)
    echoing.result()


def test_a_peer_that_does_not_read_holds_up_only_its_own_output(connect):
    stuck, other = connect(), connect()
    sent = fill(stuck.core)
    stuck.send(b"in")
    assert stuck.core.recv(9) == b"in"
    other.core.sendall(b"out")
    assert other.receive() == b"out"
    stuck.core.close()
    assert stuck.rest() == blocks(sent)


def test_a_core_that_does_not_read_holds_its_peer_back(connect):
    peer = connect()
    block = peer.wrapped(BLOCK)
    size = fill(peer.sock, block) // len(block) * len(BLOCK)
    peer.core.sendall(b"out")
    assert peer.receive() == b"out"
    assert exactly(peer.core, size) == blocks(size)


def test_the_last_output_reaches_a_peer_that_is_still_sending(connect):
    peer = connect()
    fill(peer.sock, peer.wrapped(BLOCK))
    size = fill(peer.core)
    peer.core.close()
    assert peer.rest() == blocks(size)


@pytest.mark.parametrize("resets", [False, True])
def test_what_a_peer_sent_before_it_left_reaches_the_core(connect, resets):
    peer = connect()
    peer.send(b"last words")
    peer.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    peer.sock.close()
    assert rest_of(peer.core) == b"last words"


def test_a_failed_write_does_not_lose_what_the_peer_had_sent(connect):
    peer = connect()
    block = peer.wrapped(BLOCK)
    fill(peer.sock, block)
    # All that the peer's kernel has had acknowledged is ours to deliver.
    ((sent,),) = struct.iter_unpack(
        "120xQ", peer.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 128)
    )
    peer.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.sock.close()
    peer.core.sendall(BLOCK * 64)
    heard = rest_of(peer.core)
    assert heard == blocks(len(heard))
    assert len(heard) > sent * 0.995 - (17 << 10)


def test_a_connection_that_was_reset_before_its_handshake_is_refused(rig):
    before = descriptors()
    peer, accepted = rig.pair()
    peer.sendall(b"PUB a 0\r\n\r\n")
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()
    outcome = rig.run(rig.bridge.tls(accepted, server_context(rig.settings), rig.settings))
    assert isinstance(outcome.exception(), HandshakeError)
    assert eventually(lambda: descriptors() == before)


def test_a_peer_that_has_only_stopped_sending_gets_its_answer(connect):
    peer = connect()
    peer.send(b"PING")
    socket.socket.shutdown(peer.sock, socket.SHUT_WR)
    assert rest_of(peer.core) == b"PING"
    peer.core.sendall(b"PONG")
    peer.core.close()
    assert peer.rest() == b"PONG"


def test_a_peer_that_never_reads_is_given_up_after_the_core_has_closed(connect, monkeypatch):
    monkeypatch.setattr(tunnel, "LINGER_S", 0.05)
    before, peer = descriptors(), connect()
    fill(peer.core)
    peer.core.close()
    assert eventually(lambda: descriptors() == before + 1)


def test_no_descriptor_outlives_its_connection(connect):
    before = descriptors()
    for order in 1, -1:
        peer = connect()
        peer.core.sendall(BLOCK)
        for end in (peer.sock, peer.core)[::order]:
            end.close()
    assert eventually(lambda: descriptors() == before)


def test_stopping_delivers_what_the_core_wrote_and_does_not_wait_for_ever(rig, connect):
    reader, stuck = connect(), connect()
    reader.core.sendall(BLOCK)
    fill(stuck.core)
    stopping = rig.background(rig.bridge.stop)
    assert reader.rest() == BLOCK
    stopping.result(timeout=8)
    with pytest.raises(HandshakeError, match="shutting down"):
        rig.accept_tls()[1].result()


def test_the_thread_sleeps_while_connections_are_idle_stuck_or_half_closed(connect):
    _, stuck, gone = connect(), connect(), connect()
    fill(stuck.core)
    fill(gone.sock, gone.wrapped(BLOCK))
    gone.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    gone.sock.close()
    (thread,) = (each for each in threading.enumerate() if each.name == "bridge")
    clock = time.pthread_getcpuclockid(thread.ident)

    def is_asleep():
        before = time.clock_gettime_ns(clock)
        time.sleep(0.1)
        return time.clock_gettime_ns(clock) == before

    assert eventually(is_asleep)


def test_a_connection_keeps_no_memory_from_a_burst(connect):
    peer = connect()
    tracemalloc.start()
    try:
        size = fill(peer.core)
        while size:
            size -= len(peer.receive())
        assert eventually(lambda: tracemalloc.get_traced_memory()[0] < 16 << 10)
    finally:
        tracemalloc.stop()


def test_sessions_do_not_mix_when_their_records_come_cut_and_interleaved(rig):
    ends = []
    for _ in range(3):
        peer, outcome = rig.accept_tls()
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        context = ssl.create_default_context(cafile=rig.authority.ca_file)
        session = context.wrap_bio(incoming, outgoing, server_hostname="localhost")
        while not session.version():
            with contextlib.suppress(ssl.SSLWantReadError):
                session.do_handshake()
            if not session.version():
                peer.sendall(outgoing.read())
                incoming.write(peer.recv(1 << 16))
        session.write(text := os.urandom(40_000))  # Behind the handshake, in the same write.
        ends.append((peer, outcome, outgoing, text))
    # The last breaks off with rubbish behind it, which must not be taken for the others'.
    ends[-1][0].sendall(ends[-1][2].read(20_000) + bytes(50_000))
    while ends[0][2].pending:
        for peer, _, outgoing, _ in ends[:-1]:
            peer.sendall(outgoing.read(997))
    for _, outcome, _, text in ends[:-1]:
        assert exactly(outcome.result()[0], len(text)) == text
    assert rest_of(ends[-1][1].result()[0]) == ends[-1][3][: 16 << 10]


@pytest.mark.parametrize(
    ("said", "fault"),
    [(b"CONNECT {}\r\n", "does not look like a TLS handshake"), (b"\x16\x03", "closed")],
)
def test_a_failed_handshake_names_its_cause_and_closes(rig, said, fault):
    before = descriptors()
    peer, outcome = rig.accept_tls()
    peer.sendall(said)
    peer.shutdown(socket.SHUT_WR)
    with pytest.raises(HandshakeError, match=fault):
        outcome.result()
    assert eventually(lambda: descriptors() == before + 1)


def test_a_silent_peer_is_timed_out(rig):
    for peer, outcome in (
        rig.accept_tls(timeout_s=0.02),
        rig.accept_websocket(handshake_timeout_s=0.02),
    ):
        with pytest.raises(HandshakeError, match="timed out"):
            outcome.result()
        assert peer.recv(1) == b""


async def test_a_cancelled_handshake_closes_its_connection(rig):
    before = descriptors()
    peer, accepted = rig.pair()
    task = asyncio.create_task(rig.bridge.tls(accepted, server_context(rig.settings), rig.settings))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert peer.recv(1) == b""
    assert eventually(lambda: descriptors() == before + 1)

"""The HTTP upgrade and the frames."""

import json
import random
import socket
import ssl
import subprocess
import sys
import zlib

import pytest
from websockets.sync.client import connect

from harness.daemon import Daemon
from harness.raw_websocket import (
    BINARY,
    CLOSE,
    CONTINUATION,
    DEFLATED,
    FINAL,
    PING,
    PONG,
    TEXT,
    exactly,
    frame,
    read_frame,
    read_response,
    request,
)
from harness.wire import TIMEOUT_S
from subduct.config.settings import WebSocket
from subduct.server.net.bridge import HandshakeError
from subduct.server.net.bridge.layer import CHUNK_BYTES
from subduct.server.net.bridge.websocket import WebSocketLayer

OFFER = {"Sec-WebSocket-Extensions": "permessage-deflate; client_max_window_bits"}
ORIGINS = [
    *(None, "null", "http://localhost:8080", "https://LOCALHOST:8080", "http://localhost"),
    *("https://app.test", "https://app.test:443/x", "http://app.test", "https://app.test:8443"),
    *("https://app.test.evil.test", "https://app.test@evil.test", "http://[::1", "http://a:b"),
]
REQUESTS = [
    *(request({"Origin": origin}) for origin in ORIGINS),
    request({"Sec-WebSocket-Origin": "http://evil.test"}),
    *(request({name: None}) for name in ("Host", "Upgrade", "Connection", "Sec-WebSocket-Key")),
    request({"Sec-WebSocket-Version": "12"}),
    request({"Upgrade": "WebSocket", "Cookie": "a" * 20_000}),
    request(line="POST / HTTP/1.1"),
    request(line="GET /any/path?a=b HTTP/1.1"),
    request().replace(b"\r\n", b"\n"),
    request(OFFER),
    b"CONNECT {}\r\n\r\n",
]


def deflated(data):
    deflater = zlib.compressobj(wbits=-15)
    return (deflater.compress(data) + deflater.flush(zlib.Z_SYNC_FLUSH))[:-4]


def opened(rig, **settings):
    peer, outcome = rig.accept_websocket(**settings)
    peer.sendall(request(OFFER))
    assert read_response(peer)[0] == 101
    return peer, outcome.result()[0]


def response_to(sock, text):
    with sock:
        sock.sendall(text)
        status, head = read_response(sock)
    return status, sorted(head.split(b"\r\n")) if status == 101 else None


@pytest.mark.nats_server
@pytest.mark.parametrize(
    "settings",
    [
        {"compression": True},
        {"same_origin": True},
        {"allowed_origins": ("https://app.test", "http://localhost")},
        {"same_origin": True, "allowed_origins": ("https://localhost:8080", "https://app.test")},
    ],
    ids="+".join,
)
def test_upgrade_requests_get_nats_servers_answers(rig, tmp_path, settings):
    block = {"listen": "127.0.0.1:-1", "no_tls": True} | settings
    (tmp_path / "conf").write_text(json.dumps({"websocket": block}, indent=1))
    with Daemon.nats_server("-c", str(tmp_path / "conf")) as daemon:
        address = "127.0.0.1", int(daemon.wait_for_log(r"websocket clients on \S+:(\d+)")[1])
        for text in REQUESTS:
            peer, outcome = rig.accept_websocket(**settings)
            ours = response_to(peer, text)
            assert ours == response_to(socket.create_connection(address, TIMEOUT_S), text), text
            assert isinstance(outcome.exception(), HandshakeError) == (ours[0] != 101)


@pytest.mark.parametrize(
    ("text", "status", "fault"),
    [
        (request(line="GET /leafnode HTTP/1.1"), 404, "leaf nodes are not supported"),
        (request(line="GET /mqtt HTTP/1.1"), 404, "MQTT is not supported"),
        (request({"Cookie": "a" * 100_000}), 431, "too large"),
        (request({"Origin": "http://evil.test"}), 403, "not same origin"),
        (b"\x16\x03\x01", 400, "not an HTTP request"),
    ],
    ids=["leafnode", "mqtt", "large", "origin", "tls"],
)
def test_a_refusal_is_told_to_the_client_and_to_the_log(rig, text, status, fault):
    peer, outcome = rig.accept_websocket(same_origin=True)
    assert response_to(peer, text)[0] == status
    with pytest.raises(HandshakeError, match=fault):
        outcome.result()


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("compression", [False, True])
def test_a_stock_client_talks_and_closes_cleanly(rig, secure, compression):
    peer, outcome = rig.accept_websocket(secure=secure, compression=compression)
    context = ssl.create_default_context(cafile=rig.authority.ca_file) if secure else None
    with connect(f"ws{'s' * secure}://localhost/", sock=peer, ssl=context) as client:
        core, security = outcome.result()
        assert bool(security) == secure
        assert bool(client.protocol.extensions) == compression
        client.send(["PUB ", "a 0\r\n" * 50])
        assert exactly(core, 254) == b"PUB " + b"a 0\r\n" * 50
        for text in b"short", b"long " * 500:
            core.sendall(text)
            assert client.recv(TIMEOUT_S) == text
        assert client.ping().wait(TIMEOUT_S)
        rig.background(lambda: core.recv(1) or core.close())
        client.close(4000, "done")
        assert (client.close_code, client.close_reason) == (4000, "done")


def test_output_is_deflated_only_if_that_was_agreed(rig):
    for compression in True, False:
        peer, core = opened(rig, compression=compression)
        core.sendall(bytes(1000))
        flags, payload = read_frame(peer)
        assert bool(flags & DEFLATED) == (len(payload) < 100) == compression


@pytest.mark.parametrize("seed", range(20))
def test_frames_cut_at_any_byte_give_the_same_stream(seed):
    chance, wire, text, pongs = random.Random(seed), request(OFFER), b"", b""
    for _ in range(30):
        size = chance.choice([0, 1, 3, 125, 126, 300, 65_536, 600_000])
        message = (chance.randbytes(50) * (size // 50 + 1))[:size]
        flags = chance.choice([TEXT, BINARY, BINARY | DEFLATED])
        text, payload = text + message, deflated(message) if flags & DEFLATED else message
        while chance.random() < 0.5:
            cut = chance.randint(0, len(payload))
            wire += frame(payload[:cut], flags) + frame(b"hi", FINAL | PING) + frame(b"", 0x8A)
            flags, payload, pongs = CONTINUATION, payload[cut:], pongs + b"\x8a\x02hi"
        wire += frame(payload, flags | FINAL)
    layer, heard, at = WebSocketLayer(WebSocket(0, compression=True), secure=False), bytearray(), 0
    while at < len(wire) or layer.has_more:
        size = 0 if layer.has_more else chance.choice([1, 1, 2, 5, 13, 200, 20_000])
        heard += layer.unwrap(memoryview(wire)[at : at + size])
        at += size
    assert (heard == text, layer.ended) == (True, False)
    assert layer.replies().partition(b"\r\n\r\n")[2] == pongs


def test_a_turn_inflates_no_more_than_a_chunk():
    layer = WebSocketLayer(WebSocket(0, compression=True), secure=False)
    small = frame(deflated(bytes(100_000)), FINAL | BINARY | DEFLATED)
    large = frame(deflated(bytes(20_000_000)), FINAL | BINARY | DEFLATED)
    sizes = [len(layer.unwrap(request(OFFER) + large + small * 100))]
    while layer.has_more:
        sizes.append(len(layer.unwrap(b"")))
    assert sum(sizes) == 30_000_000
    assert max(sizes) < CHUNK_BYTES + 1000


@pytest.mark.parametrize("secure", [False, True])
def test_input_that_takes_many_turns_all_arrives_before_the_end(rig, secure):
    peer, outcome = rig.accept_websocket(secure=secure, compression=True)
    peer = rig.secure(peer) if secure else peer
    peer.sendall(request(OFFER))
    read_response(peer)
    large = frame(deflated(bytes(5_000_000)), FINAL | BINARY | DEFLATED)
    peer.sendall(large + frame(b"x") * 10_000)
    socket.socket.shutdown(peer, socket.SHUT_WR)
    core = outcome.result()[0]
    assert exactly(core, 5_010_000) == bytes(5_000_000) + b"x" * 10_000
    assert core.recv(1) == b""


@pytest.mark.parametrize(
    ("wire", "code"),
    [
        (b"\x82\x01x", 1002),
        (frame(b"x", FINAL | 3), 1002),
        (frame(b"x", FINAL | BINARY | 0x20), 1002),
        (frame(b"x", FINAL | CONTINUATION), 1002),
        (frame(b"", BINARY) + frame(b"x"), 1002),
        (frame(b"x", PING), 1002),
        (frame(bytes(126), FINAL | PING), 1002),
        (frame(b"\xff\xff\xff", FINAL | BINARY | DEFLATED), 1002),
        (frame(b"x", FINAL | CLOSE), 1002),
        (frame(b"\x03\xe8\xff", FINAL | CLOSE), 1007),
        (frame(b"x", size=1 << 62), 1009),
    ],
)
def test_a_bad_frame_ends_the_connection_with_its_code(rig, wire, code):
    peer, core = opened(rig, compression=True)
    peer.sendall(frame(b"before") + wire + frame(b"after"))
    assert exactly(core, 6) + core.recv(9) == b"before"
    core.close()
    flags, payload = read_frame(peer)
    assert (flags, int.from_bytes(payload[:2])) == (FINAL | CLOSE, code)


def test_a_peer_that_reads_no_pongs_is_held_back(rig):
    peer, _ = opened(rig)
    pings = frame(bytes(125), FINAL | PING) * 1000
    peer.settimeout(0.2)
    with pytest.raises(TimeoutError):
        for _ in range(1000):
            peer.sendall(pings)
    peer.settimeout(TIMEOUT_S)
    assert read_frame(peer) == (FINAL | PONG, bytes(125))


def test_no_bytes_make_the_layer_raise():
    chance, faults = random.Random(0), set()
    good = request(OFFER | {"Origin": "http://localhost:8080"}) + b"".join(
        [
            frame(deflated(b"abc" * 99), FINAL | BINARY | DEFLATED),
            frame(b"a", TEXT) + frame(b"p", FINAL | PING) + frame(bytes(130), FINAL),
            frame(b"\x03\xe8bye", FINAL | CLOSE),
        ]
    )
    for _ in range(3000):
        wire = bytearray(good)
        for _ in range(3):
            wire[chance.randrange(len(wire))] = chance.randrange(256)
        layer = WebSocketLayer(WebSocket(0, compression=True, same_origin=True), secure=False)
        layer.unwrap(wire)
        layer.close_bytes()
        assert layer.fault.isprintable()
        faults.add(layer.fault)
    assert len(faults) > 12


def test_the_library_is_not_imported_until_a_client_needs_it():
    code = "import sys, subduct.server.net.bridge; print({'websockets'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"

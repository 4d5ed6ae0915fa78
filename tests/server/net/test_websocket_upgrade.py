"""The HTTP request that opens a WebSocket."""

import json
import random
import socket
import subprocess
import sys

import pytest

from harness.daemon import Daemon
from harness.raw_websocket import OFFER, read_response, request
from harness.wire import TIMEOUT_S
from subduct.config.settings import WebSocket
from subduct.server.net.channel import HandshakeError
from subduct.server.net.websocket_upgrade import UpgradeError, answer_upgrade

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


def test_no_bytes_make_the_answer_raise_anything_else():
    chance, faults = random.Random(0), set()
    good = request(OFFER | {"Origin": "http://localhost:8080"}).removesuffix(b"\r\n\r\n")
    for _ in range(3000):
        text = bytearray(good)
        for _ in range(3):
            text[chance.randrange(len(text))] = chance.randrange(256)
        try:
            answer_upgrade(bytes(text), WebSocket(0, same_origin=True), secure=False)
        except UpgradeError as error:
            faults.add(str(error))
    assert len(faults) > 8 and all(map(str.isprintable, faults))


def test_the_library_is_not_imported_until_a_client_needs_it():
    code = "import sys, subduct.server.daemon; print({'websockets'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"

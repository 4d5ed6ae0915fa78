"""TLS on the client port, and WebSocket beside it."""

import contextlib
import ssl

import pytest
from websockets.sync.client import connect

from harness.certificates import Authority
from harness.configured import users
from harness.waiting import eventually
from harness.wire import DatagramWire
from subduct.control import Control

REFUSED = b"-ERR 'Authorization Violation'\r\n"
ECHO = b"SUB a 1\r\nPUB a 2\r\nhi\r\n", b"MSG a 1 2\r\nhi\r\n"


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def block(authority, **more):
    cert, key = authority.issue("broker", ips=["127.0.0.1"])
    return {"cert_file": cert, "key_file": key, "ca_file": authority.ca_file, "timeout": 20} | more


def context(authority, *own):
    made = ssl.create_default_context(cafile=authority.ca_file)
    if own:
        made.load_cert_chain(*own)
    return made


def test_a_tls_listener_takes_only_tls_and_offers_no_datagrams(start, authority):
    broker = start({"tls": block(authority)})
    client = broker.dial(tls=context(authority))
    assert client.info["tls_required"] and "subduct_datagram" not in client.info
    assert client.ask(ECHO[0]) == ECHO[1]
    plain = broker.dial(greet=False)
    plain.send(b"CONNECT {}\r\nPUB a 0\r\n\r\n")
    assert b"+OK" not in plain.rest()
    broker.daemon.wait_for_log("cid:2 - TLS handshake error")
    assert client.ask() == b""
    answer = broker.answer_to(tls=context(authority), subduct_datagram=1)
    assert answer == b"-ERR 'this listener offers no datagrams'\r\n"


def test_datagrams_go_beside_tls_if_the_config_says_so(start, authority):
    broker = start({"tls": block(authority), "subduct": {"datagrams": True}})
    client = broker.dial(DatagramWire, tls=context(authority))
    client.ask(b"SUB a 1\r\n")
    client.publish(b"a", b"x")
    assert client.messages() == [(1, b"a", b"x")]


def test_allow_non_tls_takes_both(start, authority):
    broker = start({"tls": block(authority), "allow_non_tls": True})
    secure, plain = broker.dial(tls=context(authority)), broker.dial()
    assert plain.info["tls_available"] and "tls_required" not in plain.info
    secure.ask(b"SUB a 1\r\n")
    plain.ask(b"PUB a 2\r\nhi\r\n")
    assert secure.ask() == ECHO[1]


def test_a_handshake_that_never_comes_times_out_and_is_forgotten(start, authority):
    broker = start({"tls": block(authority, timeout=0.2)})
    assert broker.dial(greet=False).rest() == b""
    broker.daemon.wait_for_log("TLS handshake error")
    eventually(lambda: Control(broker.daemon.control).status()["connections"] == 0)


def test_a_client_can_be_kicked_in_its_handshake(start, authority):
    broker = start({"tls": block(authority)})
    client, control = broker.dial(greet=False), Control(broker.daemon.control)
    control.kick(client.info["client_id"])
    assert client.rest() == b""
    assert control.status()["connections"] == 0


def test_verify_wants_a_certificate_from_the_authority(start, authority, tmp_path):
    broker = start({"tls": block(authority, verify=True)})
    assert broker.answer_to(tls=context(authority, *authority.issue("app"))) == b"PONG\r\n"
    for own in (), Authority(tmp_path).issue("app"):
        with contextlib.suppress(OSError):
            assert broker.answer_to(tls=context(authority, *own)) == b""
    broker.daemon.wait_for_log("cid:3 - TLS handshake error: bad certificate")


def test_a_mapped_certificate_names_the_user_and_nothing_else_does(start, authority):
    listed = [{"user": "app@example.com", "permissions": {"publish": "a"}}, {"user": "CN=root"}]
    broker = start(
        {
            "tls": block(authority, verify_and_map=True),
            "allow_non_tls": True,
            "authorization": {"users": listed},
            "websocket": {"listen": "127.0.0.1:-1", "no_tls": True},
        }
    )
    own = authority.issue("x", emails=["app@example.com"])
    app = broker.dial(tls=context(authority, *own), user="CN=root")
    assert b"Permissions Violation" in app.ask(b"PUB b 0\r\n\r\n")
    assert broker.answer_to(tls=context(authority, *authority.issue("root"))) == b"PONG\r\n"
    assert broker.answer_to(tls=context(authority, *authority.issue("other"))) == REFUSED
    broker.daemon.wait_for_log("the certificate names no user")
    assert broker.answer_to(user="CN=root") == REFUSED
    with connect(broker.daemon.wait_for_log(r"ws://\S+")[0], proxy=None) as socket:
        socket.recv()
        socket.send(b'CONNECT {"user":"CN=root"}\r\n')
        assert socket.recv() == REFUSED


def test_a_reload_changes_the_certificate_and_keeps_the_connections(start, authority, tmp_path):
    broker, successor = start({"tls": block(authority)}), Authority(tmp_path)
    client = broker.dial(tls=context(authority))
    assert "cannot read" in broker.reload({"tls": block(successor, key_file="/no/such/key")})
    assert broker.dial(tls=context(authority)).ask() == b""
    assert broker.reload({"tls": block(successor)}) is None
    assert broker.dial(tls=context(successor)).ask() == client.ask() == b""


def test_a_tls_reader_that_stops_is_cut_off_like_any_other(start, authority):
    broker = start({"tls": block(authority), "max_pending": 2 << 20})
    reader, writer = (broker.dial(tls=context(authority)) for _ in "ab")
    reader.ask(b"SUB a 1\r\n")
    assert writer.ask(b"PUB a 60000\r\n%b\r\n" % bytes(60000) * 500) == b""
    broker.daemon.wait_for_log('cid:1 - Slow Consumer Detected: MaxPending .* to "a"')


def test_websocket_clients_log_in_and_share_the_subjects(start, authority):
    websocket = {"listen": "127.0.0.1:-1", "tls": block(authority)}
    broker = start(users(u={"subscribe": "a"}) | {"websocket": websocket})
    url = broker.daemon.wait_for_log(r"websocket clients on (wss://\S+)")[1]
    with connect(url, ssl=context(authority), proxy=None) as socket:
        assert b'"auth_required":true' in socket.recv()
        socket.send(b'CONNECT {"user":"u","pass":"p","verbose":false}\r\nSUB a 1\r\nSUB b 2\r\n')
        assert b"Permissions Violation" in socket.recv()
        broker.log_in("u").ask(b"PUB a 2\r\nhi\r\n")
        assert socket.recv() == ECHO[1]
        assert broker.daemon.stop() == 0

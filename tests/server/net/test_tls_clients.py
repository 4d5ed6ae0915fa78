"""TLS on the client port, and WebSocket beside it."""

import contextlib
import ssl
from socket import create_connection

import pytest
from websockets.sync.client import connect

from harness.certificates import Authority
from harness.configured import users
from harness.waiting import eventually
from harness.wire import TIMEOUT_S, DatagramWire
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


def test_with_handshake_first_nothing_is_sent_in_the_clear(start, authority):
    broker = start({"tls": block(authority, handshake_first=True), "max_connections": 1})
    client = broker.dial(tls_first=context(authority))
    assert client.info["tls_required"] and client.ask(ECHO[0]) == ECHO[1]
    extra = broker.dial(tls_first=context(authority), greet=False)
    assert extra.rest() == b"-ERR 'maximum connections exceeded'\r\n"
    assert broker.reload({"tls": block(authority, handshake_first=True, timeout=0.05)}) is None
    with create_connection((broker.daemon.host, broker.daemon.port), TIMEOUT_S) as waiting:
        assert b"INFO" not in waiting.makefile("rb").read()
    broker.daemon.wait_for_log("TLS handshake error: timed out")


def test_handshake_first_may_fall_back_to_sending_info(start, authority):
    def config(delay):
        return {"tls": block(authority, handshake_first=delay), "allow_non_tls": True}

    broker = start(config("auto"))
    for client in broker.dial(tls=context(authority)), broker.dial():
        assert client.info["tls_available"] and client.ask(ECHO[0]) == ECHO[1]
    assert broker.reload(config("1h")) is None
    first = broker.dial(tls_first=context(authority))
    assert first.info["tls_required"] and first.ask(ECHO[0]) == ECHO[1]


def test_a_client_gets_the_certificate_for_the_name_that_it_asks_for(start, authority):
    names = "first.test", "*.second.test", "third.test"
    files = [authority.issue(name, dns=[name]) for name in names]
    certs = [{"cert_file": cert, "key_file": key} for cert, key in files]
    tls = {"certs": certs, "first": True, "timeout": 20, "verify": True}
    daemon = start({"tls": tls | {"ca_file": authority.ca_file}}).daemon
    own = context(authority, *authority.issue("ann"))
    own.check_hostname = False

    def greet(name, trust):
        plain = create_connection((daemon.host, daemon.port), TIMEOUT_S)
        with trust.wrap_socket(plain, server_hostname=name) as secure:
            return secure.getpeercert()["subjectAltName"][0][1], secure.recv(4)

    asked = "third.test", "a.second.test", "first.test", "unknown.test", None
    expected = names[2], names[1], names[0], names[0], names[0]
    assert [greet(name, own) for name in asked] == [(name, b"INFO") for name in expected]
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        greet("third.test", context(authority))


def test_versions_and_suites_are_as_the_config_says(start, authority):
    suite = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"
    broker, older = start({"tls": block(authority, cipher_suites=[suite])}), context(authority)
    older.maximum_version = ssl.TLSVersion.TLSv1_2
    assert broker.dial(tls=older).sock.cipher()[0] == "ECDHE-ECDSA-CHACHA20-POLY1305"
    assert broker.reload({"tls": block(authority, min_version="1.3")}) is None
    assert broker.dial(tls=context(authority)).sock.version() == "TLSv1.3"
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        broker.dial(tls=older)


def test_handshakes_beyond_the_rate_limit_are_turned_away_for_a_while(start, authority):
    broker = start({"tls": block(authority, connection_rate_limit=1)})
    address = broker.daemon.host, broker.daemon.port
    with broker.daemon.frozen():  # It then takes both in one turn.
        sockets = [broker.enter_context(create_connection(address, TIMEOUT_S)) for _ in "ab"]
    assert b"-ERR 'Connection throttling is active" in sockets[1].makefile("rb").read()

    def is_let_in():
        with contextlib.suppress(OSError):
            return broker.dial(tls=context(authority)).ask() == b""

    eventually(is_let_in)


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


def test_websocket_clients_get_headers_and_pings_and_may_log_in_by_cookie(start):
    websocket = {"listen": "127.0.0.1:-1", "no_tls": True, "ping_interval": "10ms"}
    websocket |= {
        "user_cookie": "who",
        "pass_cookie": "key",
        "headers": {"X-Frame-Options": "DENY"},
    }
    broker = start(users(u=None) | {"websocket": websocket, "ping_max": 10**6}, "-DV")
    url = broker.daemon.wait_for_log(r"ws://\S+")[0]

    def answer_to(login, cookie, awaited):
        with connect(url, proxy=None, additional_headers={"Cookie": cookie}) as socket:
            assert socket.response.headers["X-Frame-Options"] == "DENY"
            socket.send(b"CONNECT %b\r\n" % login)
            heard = b""
            while awaited not in heard:
                heard += socket.recv(TIMEOUT_S)
            return heard

    assert REFUSED not in answer_to(b"{}", 'odd={"a": 1}; who=u; key="p"', b"+OK\r\nPING\r\n")
    assert b"+OK" not in answer_to(b"{}", "who=u; key=wr0ng", REFUSED)
    assert REFUSED not in answer_to(b'{"pass":"p"}', "who=u; key=wr0ng", b"+OK")
    assert "wr0ng" not in broker.daemon.log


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

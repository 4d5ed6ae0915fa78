"""The real nats-py, nats.c, nats.go and nats.js, the last also in Chromium over WebSocket.

These share a file so that one worker compiles each program, and starts Chromium, once.
"""

import re
from random import Random

import pytest

from harness.certificates import Authority
from harness.ports import quiet_port
from stock.brokers import kill, running
from stock.remote import Message

SEED = "SUAFADM3NNHRHB7VLO67WJDX3USC3BIDTSUQ7DE4AQJSIVMC2ROIBAAYQU"
NKEY = "UDBBJKTY7UDD5QMKVKYEZTDM4GKKB6RFLKFHX3HZGEJ23DLMD6L5ZFFM"
USERS = f"""
authorization {{
  timeout: 30
  users: [
    {{ user: admin, password: secret }}
    {{ user: limited, password: secret, permissions: {{ publish: "open.>", subscribe: "open.>" }} }}
    {{ nkey: {NKEY} }}
  ]
}}
"""
PAYLOADS = [b"hello", b"", bytes(range(256)), b"\r\nPING\r\n", Random(0).randbytes(100_000)]


@pytest.fixture(scope="module")
def broker():
    with running() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def with_token():
    with running("authorization { token: open-sesame, timeout: 30 }") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def with_users():
    with running(USERS) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def server_tls(authority):
    # nats.c looks for an address among the DNS names.
    cert, key = authority.issue("broker", dns=["127.0.0.1", "localhost"], ips=["127.0.0.1"])
    return f'cert_file: "{cert}", key_file: "{key}", ca_file: "{authority.ca_file}", timeout: 30'


@pytest.fixture(scope="module")
def with_tls(server_tls):
    config = f"tls {{ {server_tls}, verify: true }}"
    with running(config, websocket=f"tls {{ {server_tls} }}, compression: true") as daemon:
        yield daemon


def assert_carries(client):
    client.do("sub", "open.echo")
    for payload in PAYLOADS:
        client.publish("open.echo", payload)
    assert [client.receive() for _ in PAYLOADS] == [Message("open.echo", p) for p in PAYLOADS]


def port_for(client_kind, broker):
    return broker.websocket_port if client_kind == "browser" else broker.port


def test_a_subscriber_gets_what_matches_whole_and_in_order(broker, connect):
    subscriber, publisher = connect(broker), connect(broker)
    subscriber.do("sub", "news.*.>")
    sent = [Message(f"news.{n}.today", payload) for n, payload in enumerate(PAYLOADS)]
    for subject, payload, _ in sent:
        publisher.publish("news.unwanted", b"no")
        publisher.publish(subject, payload)
    assert [subscriber.receive() for _ in sent] == sent


def test_a_request_is_answered_or_told_that_nobody_listens(broker, connect):
    responder, requester = connect(broker), connect(broker)
    responder.do("serve", "help")
    assert requester.request("help", b"\0me") == b"re:\0me"
    assert requester.request("nobody", b"me") == "no-responders"
    assert requester.request("help", b"again") == b"re:again"


def test_a_queue_group_shares_out_each_message_once(broker, connect, connect_raw):
    member, other = connect(broker), connect_raw(broker)
    member.do("sub", "jobs.*", "workers")
    other.ask(b"SUB jobs.* workers 1\r\n")
    received = other.ask(b"".join(b"PUB jobs.%d 0\r\n\r\n" % n for n in range(60)))
    others = [int(n) for n in re.findall(rb"MSG jobs\.(\d+)", received)]
    other.ask(b"UNSUB 1\r\nPUB jobs.end 0\r\n\r\n")
    own = [int(each.subject[5:]) for each in iter(member.receive, Message("jobs.end", b""))]
    assert own and others
    assert sorted(own + others) == list(range(60))


def test_headers_arrive_and_are_left_off_for_a_client_without_them(broker, connect, connect_raw):
    client, plain = connect(broker), connect_raw(broker)
    client.do("sub", "traced")
    plain.ask(b"SUB traced 1\r\n")
    client.publish("traced", b"body", "a1:b2")
    client.publish("traced", b"", "alone")
    assert client.receive() == Message("traced", b"body", "a1:b2")
    assert client.receive() == Message("traced", b"", "alone")
    assert plain.ask() == b"MSG traced 1 4\r\nbody\r\nMSG traced 1 0\r\n\r\n"


def test_a_token_logs_in(with_token, connect):
    assert_carries(connect(with_token, token="open-sesame"))


def test_a_password_logs_in(with_users, connect):
    assert_carries(connect(with_users, user="admin", password="secret"))


def test_an_nkey_logs_in(with_users, connect, tmp_path):
    (tmp_path / "seed").write_text(SEED)
    assert_carries(connect(with_users, nkey=NKEY, seed_file=tmp_path / "seed"))


def test_a_wrong_password_is_reported_as_such(with_users, launch):
    client = launch(with_users, user="admin", password="guess")
    assert "authorization violation" in client.next("login").lower()


def test_a_permission_error_is_reported_and_the_connection_lasts(with_users, connect, connect_raw):
    admin = connect_raw(with_users, user="admin", **{"pass": "secret"})
    admin.ask(b"SUB closed.* 1\r\n")
    client = connect(with_users, user="limited", password="secret")
    client.publish("closed.door", b"x")
    assert 'permissions violation for publish to "closed.door"' in client.next("error").lower()
    client.do("sub", "closed.ear")
    assert 'violation for subscription to "closed.ear"' in client.next("error").lower()
    assert admin.ask() == b""
    assert_carries(client)


def test_tls_carries_messages(with_tls, authority, connect):
    cert, key = authority.issue("client")
    assert_carries(connect(with_tls, ca_file=authority.ca_file, cert_file=cert, key_file=key))


def test_a_subscription_outlives_a_restart_of_the_broker(client_kind, connect, connect_raw):
    port, websocket_port = str(quiet_port()), quiet_port()
    with running("", "-p", port, websocket_port=websocket_port) as first:
        client = connect(first)
        client.do("sub", "news")
        kill(first)
    with running("", "-p", port, websocket_port=websocket_port) as second:
        assert int(client.next("reconnected")) == port_for(client_kind, second)
        client.publish("flush", b"")
        connect_raw(second).ask(b"PUB news 4\r\nback\r\n")
        assert client.receive() == Message("news", b"back")


def test_a_client_fails_over_to_a_node_that_it_was_told_of(client_kind, connect, connect_raw):
    cluster = 'cluster { name: pair, listen: "127.0.0.1:-1" }'
    with running(cluster) as first:
        client = connect(first)
        client.do("sub", "news")
        seed = first.wait_for_log(r"route connections on (\S+)")[1]
        with running(cluster, "--routes", f"nats://{seed}") as second:
            client.next("discovered")
            kill(first)
            assert int(client.next("reconnected")) == port_for(client_kind, second)
            client.publish("flush", b"")
            connect_raw(second).ask(b"PUB news 5\r\nmoved\r\n")
            assert client.receive() == Message("news", b"moved")


@pytest.mark.browser
@pytest.mark.nats_js
@pytest.mark.parametrize("client_kind", ["browser"])
@pytest.mark.parametrize("is_secure", [False, True], ids=["ws", "wss"])
class TestOrigins:
    @pytest.fixture
    def security(self, is_secure, server_tls):
        return f"tls {{ {server_tls} }}" if is_secure else "no_tls: true"

    def test_a_page_from_a_listed_origin_gets_in(self, security, origin, connect):
        with running(websocket=f'{security}, allowed_origins: ["{origin}"]') as broker:
            assert_carries(connect(broker))

    @pytest.mark.parametrize("rule", ['allowed_origins: ["http://127.0.0.1:1"]', "same_origin: on"])
    def test_a_page_from_elsewhere_is_kept_out(self, security, rule, launch):
        with running(websocket=f"{security}, {rule}") as broker:
            assert launch(broker).next("login") != "ok"
            broker.wait_for_log("(?i)origin")

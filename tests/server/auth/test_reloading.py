"""SIGHUP, and what it does to the clients that are there."""

import json
from concurrent.futures import ThreadPoolExecutor

import bcrypt
import pytest

from harness.configured import users
from subduct.server.auth.authenticator import MAX_WAITING

REFUSED = b"-ERR 'Authorization Violation'\r\n"
PUB = b"PUB %b 0\r\n\r\n"


def test_a_revoked_login_ends_its_connections_and_no_others(start):
    broker = start(users(kept=None, gone=None, changed=None, rehashed=None))
    kept, gone, changed, rehashed = map(broker.log_in, ["kept", "gone", "changed", "rehashed"])
    config = users(kept=None, changed=None, rehashed=None, new=None)
    listed = config["authorization"]["users"]
    listed[1]["password"] = "q"
    listed[2]["password"] = bcrypt.hashpw(b"p", bcrypt.gensalt(4)).decode()
    assert broker.reload(config) is None
    assert gone.rest() == changed.rest() == REFUSED
    assert kept.ask() == rehashed.ask() == broker.log_in("new").ask() == b""


def test_logins_can_be_turned_on_and_off(start):
    broker = start("")
    greeted, silent = broker.dial(), broker.dial(greet=False)
    prepared = broker.log_in("u")
    broker.reload(users(u=None))
    assert greeted.rest() == silent.rest() == REFUSED
    waiting = broker.dial(greet=False)
    broker.reload("")
    assert prepared.ask() == waiting.ask() == b""


@pytest.mark.parametrize("workers", ["1", "3"])
def test_permissions_narrow_and_widen_on_live_connections(start, workers):
    broker = start(users(u=None, root=None), "--workers", workers)
    client, root = broker.log_in("u"), broker.log_in("root")
    client.ask(b"SUB lose 1\r\nSUB a.* 2\r\n")
    narrow = {"publish": {"deny": "x"}, "subscribe": {"allow": "a.*", "deny": "a.secret"}}
    broker.reload(users(u=narrow, root=None))
    assert client.ask(PUB % b"x") == (
        b'-ERR \'Permissions Violation for Subscription to "lose" (sid "1")\'\r\n'
        b"-ERR 'Permissions Violation for Publish to \"x\"'\r\n"
    )
    root.ask(PUB % b"lose" + PUB % b"a.secret" + PUB % b"a.b")
    assert client.ask() == b"MSG a.b 2 0\r\n\r\n"
    broker.reload(users(u=None, root=None))
    root.ask(PUB % b"lose" + PUB % b"a.secret")
    assert client.ask(PUB % b"x") == b"MSG a.secret 2 0\r\n\r\n"


def test_cached_verdicts_do_not_outlive_their_permissions(start):
    def denying(subject):
        rules = {"publish": {"deny": f"out.{subject}"}, "subscribe": {"deny": f"in.{subject}"}}
        return users(u=rules)

    broker = start(denying("a"))
    client = broker.log_in("u")
    client.ask(b"SUB in.* 1\r\n")
    for denied, allowed in "ab", "ba", "ab", "ba":
        broker.reload(denying(denied))
        for _ in range(4):
            heard = client.ask(b"".join(PUB % each for each in b"in.a in.b out.a out.b".split()))
            assert heard.decode() == (
                f"MSG in.{allowed} 1 0\r\n\r\n"
                f"-ERR 'Permissions Violation for Publish to \"out.{denied}\"'\r\n"
            )


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("authorization {\n users: [", "broker.conf:2"),
        ("jetstream: true", "JetStream"),
        ("server_name: other\nsubduct { workers: 2 }", "not supported for server_name, workers"),
        ("log_file: /no/such/folder/log", "cannot log to /no/such/folder/log"),
        ("subduct { offload: tc }", "--iface"),
    ],
)
def test_a_bad_file_leaves_the_old_settings(start, config, cause):
    broker = start(users(u={"publish": "a"}))
    client = broker.log_in("u")
    assert cause in broker.reload(config)
    assert b"Permissions Violation" in client.ask(PUB % b"b")
    assert broker.answer_to() == REFUSED


def test_new_limits_hold_for_those_who_are_connected(start):
    broker = start("")
    older, newer = broker.dial(protocol=1), broker.dial()
    broker.reload("max_connections: 1\nmax_payload: 10\nmax_subscriptions: 1")
    assert newer.rest() == b"-ERR 'maximum connections exceeded'\r\n"
    assert json.loads(older.ask().removeprefix(b"INFO"))["max_payload"] == 10
    assert older.ask(b"SUB a 1\r\nSUB b 2\r\n") == b"-ERR 'maximum subscriptions exceeded'\r\n"
    older.send(b"PUB a 11\r\n")
    assert older.rest() == b"-ERR 'Maximum Payload Violation'\r\n"


def test_reloads_under_load_lose_nothing_and_leak_nothing(start):
    def config(number):
        rules = {"deny": ["a.secret", f"other.{number}"]}
        return users(reader={"subscribe": rules}, writer={"publish": {"deny": f"x.{number}"}})

    broker = start(config(0), "--workers", "2")
    reader, writer, rounds = broker.log_in("reader"), broker.log_in("writer"), 0
    reader.ask(b"SUB a.* 1\r\nSUB a.* q 2\r\n")
    with ThreadPoolExecutor() as pool:
        reloads = pool.submit(lambda: [broker.reload(config(n)) for n in range(1, 30)])
        while not reloads.done() or not rounds:
            rounds += 1
            assert writer.ask((PUB % b"a.secret" + PUB % b"a.b") * 500) == b""
            assert reader.ask() == b"MSG a.b 1 0\r\n\r\nMSG a.b 2 0\r\n\r\n" * 500
    assert set(reloads.result()) == {None}


def test_a_reload_that_hashes_many_passwords_anew_keeps_their_clients(start):
    def config(stored):
        listed = [{"user": f"u{n}", "password": stored()} for n in range(MAX_WAITING + 40)]
        return {"authorization": {"users": listed, "timeout": 30}}

    broker = start(config(lambda: "p"))
    clients = [broker.log_in(f"u{n}") for n in range(MAX_WAITING + 40)]
    assert broker.reload(config(lambda: bcrypt.hashpw(b"p", bcrypt.gensalt(4)).decode())) is None
    assert {client.ask() for client in clients} == {b""}

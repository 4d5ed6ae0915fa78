"""Who is let in."""

import base64
import binascii
import json
import os
import re
from pathlib import Path

import bcrypt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness.configured import Configured
from harness.waiting import eventually
from harness.wire import DatagramWire
from subduct.control import Control
from subduct.server.auth.authenticator import MAX_WAITING

PONG, REFUSED = b"PONG\r\n", b"-ERR 'Authorization Violation'\r\n"
KEY = Ed25519PrivateKey.generate()
LONG = "x" * 100


def nkey_of(key):
    body = b"\xa0" + key.public_key().public_bytes_raw()
    return base64.b32encode(body + binascii.crc_hqx(body, 0).to_bytes(2, "little")).decode()


def hashed(password, rounds=4):
    return bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(rounds)).decode()


# Of this cost, it would take days. Nothing fits it.
ENDLESS = "$2a$31$" + hashed("")[7:]
USERS = [
    {"user": "plain", "password": "pläin"},
    {"user": "hashed", "password": hashed("sesame")},
    {"user": "long", "password": hashed(LONG)},
    {"user": "browser", "password": "p", "allowed_connection_types": ["WEBSOCKET"]},
    {"nkey": nkey_of(KEY)},
]


@pytest.fixture(scope="module")
def broker():
    with Configured({"authorization": {"users": USERS, "timeout": 30}}, "-DV") as made:
        yield made


@pytest.mark.parametrize(
    ("login", "answer"),
    [
        ({"user": "plain", "password": "pläin"}, PONG),
        ({"user": "hashed", "password": "sesame"}, PONG),
        ({"user": "hashed", "password": "sesame"}, PONG),
        ({"user": "long", "password": LONG}, PONG),
        ({}, REFUSED),
        ({"user": "plain"}, REFUSED),
        ({"user": "plain", "password": "sesame"}, REFUSED),
        ({"user": "plain", "password": "\ud800"}, REFUSED),
        ({"user": "hashed", "password": "sesam"}, REFUSED),
        ({"user": "hashed", "password": "sesame\0"}, REFUSED),
        ({"user": "hashed", "password": USERS[1]["password"]}, REFUSED),
        ({"user": "nobody", "password": "pläin"}, REFUSED),
        ({"user": "browser", "password": "p"}, REFUSED),
        ({"user": "plain", "password": "pläin", "account": "A"}, REFUSED),
        ({"nkey": nkey_of(KEY)}, REFUSED),
        ({"nkey": nkey_of(KEY), "sig": "é!"}, REFUSED),
        ({"auth_token": "pläin"}, REFUSED),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else value[:4],
)
def test_a_login_is_accepted_or_refused(broker, login, answer):
    assert broker.answer_to(**login) == answer


@pytest.mark.parametrize(
    ("signer", "is_own_nonce", "answer"),
    [(KEY, True, PONG), (KEY, False, REFUSED), (Ed25519PrivateKey.generate(), True, REFUSED)],
    ids=["right", "replayed", "other key"],
)
def test_an_nkey_must_sign_this_connections_nonce(broker, signer, is_own_nonce, answer):
    client, other = broker.dial(greet=False), broker.dial(greet=False)
    nonce = (client if is_own_nonce else other).info["nonce"]
    signature = base64.urlsafe_b64encode(signer.sign(nonce.encode())).rstrip(b"=").decode()
    login = json.dumps({"verbose": False, "nkey": nkey_of(KEY), "sig": signature})
    client.send(f"CONNECT {login}\r\nPING\r\n".encode())
    assert client.reader.readline() == answer


@pytest.mark.parametrize(
    "early", [b"", b"\r\n", b'CONNECT {"user":"hashed","pass":"wrong"}\r\n', b"CONNECT {\r\n"]
)
def test_nothing_is_published_without_a_login(broker, early):
    watcher, client = broker.dial(user="plain", password="pläin"), broker.dial(greet=False)
    watcher.ask(b"SUB > 1\r\n")
    client.send(early + b"PUB a 0\r\n\r\n")
    assert client.rest() in (REFUSED, b"")
    assert watcher.ask() == b""


def test_what_follows_a_right_login_in_the_same_write_is_carried_out(broker):
    login = b'CONNECT {"user":"long","pass":"%b","verbose":false}\r\n' % LONG.encode()
    heard = broker.dial(greet=False).ask(login + b"SUB own 1\r\nPUB own 0\r\n\r\n")
    assert heard == b"MSG own 1 0\r\n\r\n"


def test_no_secret_reaches_the_log_though_everything_is_traced(broker):
    client = broker.dial(DatagramWire, user="hashed", password="sesame", name="a\n[INF] \x1b[2J")
    client.ask(b"SUB traced 1\r\nPUB traced 2\r\nhi\r\n")
    assert broker.answer_to(user="typed-in-the-wrong-field", PASS="hunter2") == REFUSED
    broker.dial(greet=False).send(b'connect {"pass":"hunter2",\r\n')
    broker.daemon.wait_for_log(r"CONNECT is not JSON(.|\n)*$")
    broker.daemon.wait_for_log(r"<<- \[connect|<<- \[CONNECT \[REDACTED")
    for traced in "<<- [PUB traced 2]", '<<- MSG_PAYLOAD: ["hi"]', "->> [MSG traced 1 2]":
        broker.daemon.wait_for_log(re.escape(traced))
    log = broker.daemon.log
    for secret in "sesame", "hunter2", "pläin", "$2", client.secret.hex(), "\x1b", "\n[INF]":
        assert secret not in log


@pytest.mark.parametrize("token", ["s3cret", hashed("s3cret")], ids=["plain", "hashed"])
def test_a_token_lets_in_only_those_who_have_it(start, token):
    broker = start("", "--auth", token)
    assert broker.dial(auth_token="s3cret").info["auth_required"]
    assert broker.answer_to(auth_token="s3cre") == broker.answer_to() == REFUSED


def test_a_client_that_never_logs_in_is_closed(start):
    broker = start("authorization { token: t, timeout: 0.2 }")
    silent, slow = broker.dial(greet=False), broker.dial(greet=False)
    slow.send(b"CONNECT {")
    assert silent.rest() == slow.rest() == b"-ERR 'Authentication Timeout'\r\n"


def test_a_client_with_no_credentials_is_the_no_auth_user_and_has_its_permissions(start):
    guest = {"user": "guest", "password": "p", "permissions": {"publish": "open"}}
    broker = start({"authorization": {"users": [guest, USERS[0]]}, "no_auth_user": "guest"})
    for client in broker.dial(), broker.dial(greet=False):
        assert "auth_required" not in client.info
        assert b"Permissions Violation" in client.ask(b"PUB shut 0\r\n\r\n")
    assert broker.dial(user="plain", password="pläin").ask(b"PUB shut 0\r\n\r\n") == b""
    assert broker.answer_to(user="plain", password="no") == REFUSED


def test_hashing_stalls_neither_traffic_nor_other_logins_nor_the_exit(start):
    slow = {"user": "slow", "password": ENDLESS}
    broker = start({"authorization": {"users": [slow, USERS[0]], "timeout": 30}})
    waiting = [broker.dial(greet=False) for _ in range(MAX_WAITING + 1)]
    for number, client in enumerate(waiting):
        client.send(b'CONNECT {"user":"slow","pass":"%d"}\r\n' % number)
    broker.daemon.wait_for_log("passwords are waiting to be checked")
    client = broker.dial(user="plain", password="pläin")
    assert client.ask(b"SUB a 1\r\nPUB a 0\r\n\r\n") == b"MSG a 1 0\r\n\r\n"
    control = Control(broker.daemon.control)
    eventually(lambda: control.status()["connections"] == MAX_WAITING + 1)
    threads = Path(f"/proc/{broker.daemon.process.pid}/task").iterdir()
    assert max(os.getpriority(os.PRIO_PROCESS, int(each.name)) for each in threads) >= 10
    assert broker.daemon.stop() == 0

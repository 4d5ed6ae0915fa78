"""The same bytes go to nats-server and to us, and the same bytes must come back."""

import contextlib
import re
import socket
from random import Random

import pytest

from harness.daemon import Daemon
from harness.subject_model import random_pattern, random_subject
from harness.wire import Wire

pytestmark = pytest.mark.nats_server

QUIET = b'CONNECT {"verbose":false,"headers":true,"no_responders":true}\r\n'
CONVERSATIONS = [
    b"SUB a 1\r\nPUB a 1\r\nx\r\nUNSUB 1\r\nPONG\r\n+OK\r\nINFO {}\r\n",
    b"CONNECT {}\r\nPUB a.* 0\r\n\r\nPUB a..b 0\r\n\r\nSUB a..b 1\r\nSUB a.>.b 1\r\n",
    b'CONNECT {"Verbose":false,"echo":null}\r\nSUB a 1\r\nPUB a 0\r\n\r\n',
    b'CONNECT {"echo":false}\r\nSUB a 1\r\nSUB a q 2\r\nPUB a 0\r\n\r\n',
    b"CONNECT null\r\n",
    b"CONNECT []\r\n",
    b"CONNECT \r\n",
    b"CONNECT {\r\n",
    b'CONNECT {"verbose":1}\r\n',
    b'CONNECT {"name":5}\r\n',
    b'CONNECT {"protocol":2}\r\n',
    b'CONNECT {"no_responders":true}\r\n',
    b"FETCH x\r\n",
    b"PUBLISH x 0\r\n\r\n",
    b"\r\n",
    b"MSG a 1 0\r\n\r\n",
    b"-ERR 'mine'\r\n",
    b"PUB a\r\n",
    b"PUB a -1\r\n",
    b"PUB a b c 1\r\n",
    b"PUB a 999999999\r\n",
    b"PUB a 1234567890\r\n",
    b"PUB a 2\r\nhello\r\n",
    b"PUB a 2\nhi\n",
    b"HPUB a 0 0\r\n\r\n",
    b"SUB > 1\r\nPUB _GR_.a 0\r\n\r\nPUB a _GR_.a 0\r\n\r\n",
    b"SUB a\r\n",
    b"SUB a b c d\r\n",
    b"UNSUB 1 2 3\r\n",
    b"UNSUB nobody\r\n",
    b"SUB " + b"a" * 4094 + b" 1\r\n",
    b"SUB " + b"a" * 4095 + b" 1\r\n",
    QUIET + b"HPUB a 5 4\r\n",
    QUIET + b"SUB a 1\r\nHPUB a 0 2\r\nhi\r\nHPUB a r 2 2\r\nhi\r\n",
    QUIET + b"SUB box.* 1\r\nPUB nobody box.1 0\r\n\r\nPUB nobody other 0\r\n\r\n",
    QUIET + b"SUB a 1\r\nSUB b 1\r\nPUB b 0\r\n\r\nPUB a 0\r\n\r\n",
    QUIET + b"SUB a 1\r\nPUB a 0\r\n\r\nUNSUB 1 2\r\n" + b"PUB a 0\r\n\r\n" * 3,
    QUIET + b"SUB a 1\r\nUNSUB 1 5\r\nUNSUB 1 x\r\nPUB a 0\r\n\r\n",
]


@pytest.fixture(scope="module")
def servers():
    with Daemon.subduct() as ours, Daemon.nats_server() as theirs:
        yield ours, theirs


def converse(server, text):
    with contextlib.closing(Wire(server, greet=False)) as client:
        client.send(text + b"PING\r\n")
        heard = b""
        with contextlib.suppress(ConnectionResetError):
            while not heard.endswith(b"PONG\r\n") and (line := client.reader.readline()):
                heard += line
        with contextlib.suppress(OSError):  # Its subscriptions must not meet the next client.
            client.sock.shutdown(socket.SHUT_WR)
        client.rest()
        return heard


@pytest.mark.parametrize(
    "text", CONVERSATIONS, ids=lambda text: repr(text.removeprefix(QUIET))[:48]
)
def test_a_conversation_gets_nats_servers_answer(servers, text):
    ours, theirs = (converse(server, text) for server in servers)
    assert ours == theirs


@pytest.mark.parametrize("seed", range(5))
def test_random_traffic_reaches_the_same_subscriptions(servers, seed):
    random, text = Random(seed), b'CONNECT {"verbose":false,"pedantic":false}\r\n'
    for step in range(1000):
        sid = random.randrange(30)
        text += random.choice(
            [
                b"SUB %b %d\r\n" % (random_pattern(random), sid),
                b"UNSUB %d %d\r\n" % (sid, random.randrange(6)),
                *[b"PUB %b 4\r\n%04d\r\n" % (random_subject(random), step)] * 3,
            ]
        )
    ours, theirs = (
        sorted(re.findall(rb"MSG .*\n.*\n", converse(server, text))) for server in servers
    )
    assert len(ours) > 100
    assert ours == theirs

"""The TCP relay, seen through plain sockets and through the generator."""

import contextlib
import random
import re
import socket
import subprocess
import sys

import pytest

from subduct_experiments.generator.pacing.load import Load
from subduct_experiments.generator.transports.connection import Connection
from subduct_experiments.generator.transports.nats import TcpTransport


@pytest.fixture(scope="module")
def relay():
    command = [sys.executable, "-m", "subduct_experiments.relay", "127.0.0.1", "0", "tcp"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield "127.0.0.1", int(re.search(r":(\d+)", process.stderr.readline())[1])
        finally:
            process.kill()


@pytest.fixture
def connect(relay):
    def connect(sid=None):
        connection = Connection(stack, relay)
        if sid:
            connection.subscribe(b"anything", sid)
        return connection

    with contextlib.ExitStack() as stack:
        yield connect


def read(connection, size):
    with connection.socket.makefile("rb") as stream:
        return stream.read(size)


def operations(verb, messages, sid=b""):
    return b"".join(
        b"%b %b%b %d\r\n%b\r\n" % (verb, subject, sid, len(payload), payload)
        for subject, payload in messages
    )


def test_every_subscriber_gets_each_message_under_its_own_sid(connect):
    rng, messages = random.Random(0), []
    for _ in range(300):
        subject_bytes, payload_bytes = rng.randint(1, 40), rng.choice([0, 1, 9, 16, 30, 99])
        for _ in range(rng.randint(1, 3)):
            subject = bytes(rng.choices(b"abc.", k=subject_bytes))
            messages.append((subject, bytes(rng.choices(b"PUB 1\r\n", k=payload_bytes))))
    subscribers = {sid: connect(sid) for sid in (1, 2, 10, 11, 3, 1234567, 7654321)}
    connect().socket.sendall(operations(b"PUB", messages))
    for sid, subscriber in subscribers.items():
        expected = operations(b"MSG", messages, b" %d" % sid)
        assert read(subscriber, len(expected)) == expected


def test_the_input_may_be_cut_at_any_byte(connect):
    subscriber, publisher, bystander = connect(5), connect(), connect()
    messages = [(b"a.b", b"hello"), (b"a.c", b"world")]
    data = b"SUB a.b 1\r\nUNSUB 1\r\n" + operations(b"PUB", messages)
    expected = operations(b"MSG", messages, b" 5")
    for cut in range(1, len(data)):
        publisher.socket.sendall(data[:cut])
        bystander.confirm(b"")  # By its PONG, the relay has had a turn to read the piece.
        publisher.confirm(data[cut:])
        assert read(subscriber, len(expected)) == expected


@pytest.mark.parametrize(
    "bad",
    [
        b"PUB a b 1\r\nx\r\n",
        b"PUB a.b x\r\nx\r\n",
        b"PUB a.b 1\r\nxyz",
        b"PUT a.b 1\r\nx\r\n",
        b"PUB a.b 1048577\r\n",
        b"SUB a 12345678\r\n",
    ],
)
def test_a_malformed_operation_ends_only_its_connection(connect, bad):
    subscriber, publisher = connect(1), connect()
    publisher.socket.sendall(b"PUB a.b 1\r\nx\r\n" + bad)
    assert publisher.socket.recv(100, socket.MSG_WAITALL).startswith(b"-ERR")
    assert read(subscriber, 16) == b"MSG a.b 1 1\r\nx\r\n"
    subscriber.confirm(b"")


@pytest.mark.parametrize(
    "keys",
    [
        {"fanout": 0},
        {"fanout": 32},
        {"fanout": 2, "payload_bytes": 1 << 20},
        {"fanout": 2, "subjects": 10**6, "change_every": 1},
        {"rate": 1000},
    ],
    ids=str,
)
def test_the_generator_finds_nothing_missing(make_run, relay, keys):
    run = make_run(**keys)
    with TcpTransport(relay, run).connected() as clients:
        load = Load(clients, run.workload)
        load.phase(50 * 10**6, lambda: None)
    outcome = load.outcome()
    assert outcome.sent > 0
    assert (outcome.received, outcome.duplicated) == (outcome.sent * run.fanout, 0)

import contextlib
import itertools
import json
import socket
from pathlib import Path

import bcrypt
import pytest

from faults import scenarios
from faults.broker import CONNECT, LOGIN, Broker, read_all, read_until
from harness.waiting import eventually
from harness.wire import pub

ENGINES = ["uring", "epoll"]


@pytest.fixture(scope="module", params=ENGINES)
def broker(request):
    with Broker("--io", request.param) as made:
        yield made


@pytest.fixture
def healthy(broker):
    eventually(lambda: broker.count("connections") == 0)
    with broker.leaving_nothing_behind(), broker.healthy_clients() as made:
        yield made


@pytest.mark.parametrize("fault", scenarios.ON_ANY_HOST, ids=lambda fault: fault.__name__)
def test_healthy_clients_lose_nothing(broker, healthy, fault):
    with broker.leaving_no_cycles():
        fault(broker, healthy)


def test_handshakes_that_are_called_off_leave_no_cycles():
    with Broker(tls=True) as broker, broker.leaving_no_cycles(), contextlib.ExitStack() as stack:
        for transport in "tcp", "websocket":
            stack.enter_context(broker.connect(transport)).sendall(b"\x16")
        eventually(lambda: broker.count("connections") == 2)
        for client in broker.control.page("connz")["connections"]:
            broker.control.kick(client["cid"])
        eventually(lambda: broker.count("connections") == 0)


def test_a_turn_may_have_more_completions_than_the_queue_holds(broker, healthy):
    subscribers = scenarios.log_in_many(broker, scenarios.COMPLETIONS + 100, b"SUB all 1\r\n")
    with scenarios.closing_all(subscribers) as sockets:
        scenarios.fan_out_and_collect_replies(broker, sockets)


def test_clients_that_linger_cannot_take_the_last_descriptors(broker, healthy):
    since, alone = len(broker.daemon.log), broker.count("connections")
    with broker.file_limit(len(broker.descriptors) + 24), contextlib.ExitStack() as stack:
        for lingering in itertools.count():
            sock = stack.enter_context(broker.connect("unix"))
            with contextlib.suppress(BrokenPipeError):
                sock.sendall(CONNECT + b"PING\r\n")
            answer = next(line for line in sock.makefile("rb") if not line.startswith(b"INFO"))
            if answer != b"PONG\r\n":
                break
            sock.sendall(b"SUB mine 1\r\n" + pub(b"mine", bytes(900_000)))
            sock.shutdown(socket.SHUT_WR)
            eventually(lambda: broker.count("connections") == alone)
            assert lingering < 24
        assert answer == b"-ERR 'maximum connections exceeded'\r\n" and lingering > 4
        assert broker.reload() is None
    assert not broker.logged("Cannot accept", since)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_same_holds_with_tls_and_two_workers(engine):
    with (
        Broker("--io", engine, "--workers", "2", tls=True) as broker,
        broker.healthy_clients() as healthy,
    ):
        scenarios.subscribers_stop_reading(broker, healthy)
        eventually(lambda: broker.count("connections") == 2)
        scenarios.resets_in_mid_message(broker, healthy)
        with broker.leaving_no_cycles():
            scenarios.connection_storm(broker, healthy)


@pytest.mark.parametrize("flags", ["--without read-sizing", "--with registered-files"])
def test_a_multishot_receive_never_misses_the_end(flags):
    with Broker("--io", "uring", *flags.split()) as broker, broker.healthy_clients() as healthy:
        scenarios.resets_in_mid_message(broker, healthy)


def test_what_loads_on_first_use_may_find_no_descriptor():
    hashed = bcrypt.hashpw(b"p", bcrypt.gensalt(4)).decode()
    nkey = "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4"
    users = [LOGIN, {"user": "hashed", "password": hashed}, {"nkey": nkey}]
    logins = [{"user": "hashed", "pass": "p"}, {"nkey": nkey, "sig": "AAAA"}]
    connects = [b"CONNECT %b\r\nPING\r\n" % json.dumps(login).encode() for login in logins]
    config = {"authorization": {"users": users, "timeout": 30}}
    with Broker(tls=True, config=config) as broker, broker.healthy_clients() as healthy:
        with scenarios.closing_all(map(broker.connect, ["unix", "unix"])) as sockets:
            for sock in sockets:
                read_until(sock, b"\r\n")
            with broker.file_limit():
                for sock, opening in zip(sockets, connects, strict=True):
                    sock.sendall(opening)
                answers = list(map(read_all, sockets))
                assert "Too many open files" in broker.reload()
                healthy.advance()
        assert answers == [b"-ERR 'maximum connections exceeded'\r\n"] * 2
        assert len(broker.logged(r"check the login: .*Too many open", 0)) == 2
        broker.log_in("tls").close()
        with broker.connect("unix") as sock:
            sock.sendall(connects[0])
            read_until(sock, b"PONG\r\n")


ROOM_FOR_ONE_RING = """
import errno
from subduct.core.engines import load_engine
load_engine("uring")
from subduct.core.io import uring
def init(*arguments, rings=[], real=uring.io_uring_queue_init):
    if rings:
        raise OSError(errno.ENOMEM, "")
    rings.append(real(*arguments))
uring.io_uring_queue_init = init
"""


def test_a_ring_that_exceeds_the_locked_memory_leaves_epoll_and_no_other_ring():
    """Only some kernels count rings against that limit, so the refusal is staged."""
    with Broker("--workers", "2", patch=ROOM_FOR_ONE_RING) as broker, broker.healthy_clients():
        assert "`ulimit -l`; using epoll" in broker.daemon.log
        assert "io_uring" not in Path(f"/proc/{broker.daemon.process.pid}/maps").read_text()

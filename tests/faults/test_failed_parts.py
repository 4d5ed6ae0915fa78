import contextlib

import pytest

from faults.broker import LOGIN, Broker

BREAK = """
import pkgutil, os
def broken(*_, **__): raise RuntimeError("broken on purpose")
setattr(pkgutil.resolve_name({owner!r}), {name!r}, broken)
os.write(2, b"The fault is injected\\n")
"""
CLOSE_THE_LAST_ENGINE = """
import os, pathlib
paths = pathlib.Path("/proc/self/fd").iterdir()
fds = [int(path.name) for path in paths if {name!r} in str(path.resolve())]
os.dup2(os.open(os.devnull, os.O_RDONLY), max(fds))
os.write(2, b"The fault is injected\\n")
"""
HASHED = {"user": "u", "password": "$2a$04$" + "." * 53}
PARTS = {
    "event loop": ("subduct.server.clients.lifecycle:Clients", "register", "tcp"),
    "login": ("subduct.server.auth.authenticator:Authenticator", "authenticate_at_once", "tcp"),
    "login task": ("subduct.server.auth.authenticator:Authenticator", "authenticate", "tcp"),
    "reload task": ("subduct.server.broker:Broker", "reload", None),
    "offload thread": ("subduct.server.datagram.offloader:Offloader", "_sync", None),
    "handshake task": ("subduct.server.net.websocket_upgrade", "upgrade", "websocket"),
    "bcrypt thread": ("subduct.server.auth.authenticator", "_bcrypt_matches", "tcp"),
}


@pytest.mark.parametrize("part", PARTS)
def test_the_daemon_exits_when_a_part_of_the_control_plane_dies(part):
    owner, name, transport = PARTS[part]
    users = [HASHED if part in ("login task", "bcrypt thread") else LOGIN]
    with Broker(config={"authorization": {"users": users}}) as broker:
        broker.daemon.is_doomed = True
        broker.inject(BREAK.format(owner=owner, name=name), "The fault is injected")
        with contextlib.suppress(OSError, AssertionError):
            broker.log_in(transport) if transport else broker.reload()
        assert broker.daemon.process.wait(20) > 0
        broker.daemon.wait_for_log("broken on purpose")


@pytest.mark.parametrize(
    ("engine", "name", "words"),
    [("uring", "io_uring", "cannot submit to io_uring"), ("epoll", "eventpoll", "with epoll")],
)
def test_the_daemon_exits_when_one_of_its_workers_dies(engine, name, words):
    with Broker("--io", engine, "--workers", "2") as broker, broker.dial(), broker.dial():
        broker.daemon.is_doomed = True
        broker.inject(CLOSE_THE_LAST_ENGINE.format(name=name), "The fault is injected|cannot")
        with contextlib.suppress(OSError, AssertionError):
            broker.reload()  # Every worker takes a turn.
        assert broker.daemon.process.wait(20) > 0
        broker.daemon.wait_for_log(words)

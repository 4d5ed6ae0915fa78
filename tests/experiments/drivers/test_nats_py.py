"""The laboratory's nats-py client, against a server that notes what it is told."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from subduct_experiments.drivers.nats_py import NatsPy
from subduct_experiments.plan.variant import Variant


def note_verbs(listener, verbs):
    with listener.accept()[0] as client, client.makefile("rb") as lines:
        client.sendall(b'INFO {"max_payload": 1024}\r\n')
        for line in lines:
            verbs.append(line.split()[0])
            if line == b"PING\r\n":
                client.sendall(b"PONG\r\n")


def test_a_subscription_is_confirmed_before_the_run_goes_on(make_run):
    run, verbs = replace(make_run(), variant=Variant("v", "nats-server", "tcp")), []
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        pool.submit(note_verbs, listener, verbs)
        library = NatsPy(listener.getsockname(), run)
        with library.stack:
            library.subscribe("a", None)
            assert verbs[-2:] == [b"SUB", b"PING"]

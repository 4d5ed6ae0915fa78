"""Left to itself, Zenoh talks to any network that it finds. Here the bench runs beside one."""

import contextlib
import os
import select
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness.daemon import SUBDUCT
from harness.network import Host
from harness.waiting import eventually
from subduct_experiments.drivers import load_driver
from subduct_experiments.drivers.driver import ServerLocation

pytestmark = [pytest.mark.kernel, pytest.mark.peer("zenoh")]

ETH_P_ALL = 3
PORT = 7447
# The first run starts Zenoh's threads outside the testbed, where they stay.
PLAN = f"""
version = 1
repeats = 1
variants.given = {{ broker = "zenoh", url = "zenoh://127.0.0.1:{PORT}" }}
variants.started = {{ broker = "zenoh" }}

[workloads.w]
kind = "fixed_rate"
rate = 50
payload_bytes = "64 KiB"
warmup = "50ms"
duration = "200ms"
drain = "20s"
"""


@pytest.fixture
def network():
    """A host whose default route leads to a socket that gets every packet."""
    with Host() as host, Host() as gateway:
        for each in host, gateway:
            each.run("sysctl -w net.ipv6.conf.default.disable_ipv6=1")
        host.wire_to(gateway, ("eth0", "192.0.2.2"), ("eth0", "192.0.2.1"))
        host.run("ip route add default via 192.0.2.1")
        with gateway.entered():
            wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        with wire:
            yield host, wire


@contextlib.contextmanager
def router_on(host, folder):
    driver = load_driver("zenoh")(None, ServerLocation("127.0.0.1", PORT, None, folder))
    with subprocess.Popen([*host.prefix, *driver.command()], stderr=subprocess.PIPE) as router:
        try:
            assert driver.ready_message in router.stderr.readline()
            yield
        finally:
            router.kill()


def is_under_load(pid):
    """Whether a megabyte has come into the process's namespace."""
    with contextlib.suppress(OSError):
        received = Path(f"/proc/{pid}/net/dev").read_text().partition("eth0:")[2].split()[0]
        return int(received) > 1 << 20
    return False


def test_nothing_leaves_loopback_and_the_testbed(network, bench, tmp_path):
    host, wire = network
    with router_on(host, tmp_path):
        assert bench.run(PLAN, command=[*host.prefix, *SUBDUCT]) == 0, bench.stderr
        (listener,) = host.run("ss --no-header --listening --numeric --tcp --udp").splitlines()
    assert f"127.0.0.1:{PORT}" in listener
    given, started = bench.rows()
    assert given["received"] == given["sent"] > 0
    assert started["received"] == started["sent"] > 0
    assert not select.select([wire], [], [], 0)[0]
    with host.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as scout:
        scout.sendto(b"a scout would have been seen", ("224.0.0.224", 7446))
    assert select.select([wire], [], [], 10)[0]


def test_clients_that_lose_their_router_do_not_look_for_it_outside(network, bench, tmp_path):
    host, wire = network
    plan = PLAN.replace('"20s"', '"1s"').replace('"200ms"', '"2s"')
    with router_on(host, tmp_path):
        bench.start(plan, command=[*host.prefix, *SUBDUCT])
        (router,) = eventually(lambda: list(filter(is_under_load, bench.brokers())), 60)
        os.kill(router, signal.SIGKILL)
        bench.finish()
    assert [row["status"] for row in bench.rows()] == ["ok", "failed"]
    assert not select.select([wire], [], [], 0)[0]

"""0.0.0.0 takes IPv6 too, at every listener. Each daemon has a network namespace of its own."""

import json
import socket
import sys

import pytest
from websockets.sync.client import connect

from harness.configured import Configured
from harness.link import BROKER, BROKER_6, Link
from harness.network import Host
from harness.restrictions import THEN_EXEC
from harness.wire import TIMEOUT_S, DatagramWire
from subduct.hosts import host_and_port

pytestmark = pytest.mark.root

EVERY_LISTENER = """
http_port: -1, websocket { port: -1, no_tls: true }, cluster { port: -1 }, subduct { workers: 2 }
"""
# A seccomp filter that fails socket(AF_INET6) with EAFNOSUPPORT, as a kernel without IPv6 does.
FORBID_IPV6 = """
import ctypes, platform, struct
call = {"x86_64": 41, "aarch64": 198}[platform.machine()]
steps = [(0x20, 0, 0, 0), (0x15, 0, 3, call), (0x20, 0, 0, 16), (0x15, 0, 1, 10)]
steps += [(6, 0, 0, 0x50000 + 97), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
"""


def first_line(address, port, request=b""):
    with socket.create_connection((address, port), TIMEOUT_S) as connection:
        connection.sendall(request)
        with connection.makefile("rb") as lines:
            return lines.readline()


def use_every_listener(broker, address):
    def port(name):
        return int(broker.daemon.wait_for_log(rf"{name} on \S*0\.0\.0\.0:(\d+)")[1])

    subscriber, publisher = (broker.dial(DatagramWire, host=address) for _ in range(2))
    assert (subscriber.info["host"], subscriber.info["client_ip"]) == ("0.0.0.0", address)
    subscriber.ask(b"SUB a 1\r\n")
    publisher.publish(b"a", b"x")
    assert publisher.messages() == []
    assert subscriber.messages() == [(1, b"a", b"x")]
    with connect(f"ws://{host_and_port(address, port('websocket clients'))}", proxy=None) as web:
        assert json.loads(web.recv().removeprefix(b"INFO "))["client_ip"] == address
    assert b" 200 " in first_line(address, port("monitor"), b"GET /varz HTTP/1.0\r\n\r\n")
    assert first_line(address, port("route connections")).startswith(b"INFO ")


@pytest.mark.parametrize(
    ("sysctl", "prefix", "addresses"),
    [
        ("net.ipv6.bindv6only=0", [], ["127.0.0.1", "::1"]),
        ("net.ipv6.bindv6only=1", [], ["127.0.0.1", "::1"]),
        ("net.ipv6.conf.all.disable_ipv6=1", [], ["127.0.0.1"]),
        ("net.ipv6.bindv6only=0", [sys.executable, "-c", FORBID_IPV6 + THEN_EXEC], ["127.0.0.1"]),
    ],
    ids=["both", "bindv6only", "ipv6-disabled", "ipv6-absent"],
)
def test_every_listener_takes_each_family_that_the_host_has(sysctl, prefix, addresses):
    with Host() as host:
        host.run(f"sysctl -w {sysctl}")
        broker = Configured(EVERY_LISTENER, host="0.0.0.0", prefix=[*host.prefix, *prefix])
        with broker, host.entered():
            for address in addresses:
                use_every_listener(broker, address)


def test_one_address_is_still_only_that_address():
    with Host() as host, Configured("", prefix=host.prefix) as broker, host.entered():
        with pytest.raises(ConnectionRefusedError):
            broker.dial(host="::1")
        assert broker.dial().ask() == b""


@pytest.mark.kernel
def test_the_kernel_forwards_for_both_families():
    with Link() as link:
        link.serve("-a", "0.0.0.0", "--offload", "full")
        for address, subject in (BROKER, b"four"), (BROKER_6, b"six"):
            subscriber, publisher = link.dial(host=address), link.dial(host=address)
            subscriber.ask(b"SUB %b 1\r\n" % subject)
            assert link.kernel_deliveries(publisher, subject, b"x") == 1
            assert subscriber.messages() == [(1, subject, b"x")]

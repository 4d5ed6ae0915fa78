"""Publishers outrun their readers for longer than every timeout."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import streams
from harness.certificates import Authority
from harness.mesh import carry
from subduct.control import Control

PACE = 8_000_000
# At that pace they take 15 s, and the backlog stays full for longer than the default deadlines.
COUNT = 12_000


@pytest.mark.parametrize("flags", [["--io", "uring"], ["--io", "epoll", "--workers", "2"]], ids=str)
def test_those_who_keep_up_lose_nothing_on_either_node_or_behind_tls(mesh, tmp_path, flags):
    authority = Authority(tmp_path)
    cert_file, key_file = authority.issue("node", ips=["127.0.0.1"])
    tls = ssl.create_default_context(cafile=authority.ca_file)
    pings = {"ping_interval": "1s", "ping_max": 2}
    secured = {"tls": {"cert_file": cert_file, "key_file": key_file, "timeout": 30}}
    near = mesh.start(flags=flags, config=pings)
    far = mesh.start(near, flags=flags, config=pings | secured)

    def reader(node, subject):
        client = node.dial(tls=tls if node is far else None)
        client.ask(b"SUB %b 1\r\n" % subject)
        return client

    carry(near.dial(), far.dial(tls=tls))
    paced = [reader(near, b"local"), reader(far, b"secured"), reader(far, b"routed")]
    fast = reader(far, b"routed")
    publishers = {b"local": near.dial(), b"secured": far.dial(tls=tls), b"routed": near.dial()}
    for subject in b"secured", b"routed":
        reader(far, subject)  # It never reads.
    carry(publishers[b"routed"], fast)
    with ThreadPoolExecutor(7) as threads:
        readings = [threads.submit(streams.read, each, COUNT, PACE) for each in paced]
        readings.append(threads.submit(streams.read, fast, COUNT))
        sendings = [
            threads.submit(streams.publish, publisher, subject, COUNT, 6 * PACE)
            for subject, publisher in publishers.items()
        ]
        is_whole = [each.result() == list(range(COUNT)) for each in readings]
        assert is_whole == [True] * 4, near.daemon.log + far.daemon.log
        for sending in sendings:
            sending.result()
    for node in near, far:
        assert Control(node.daemon.control).status()["userspace"]["stalls"] > 0
        assert node.daemon.log.count("Route connection created") == 1
        assert "Router connection closed" not in node.daemon.log

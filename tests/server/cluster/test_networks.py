"""Nodes on hosts of their own: a partition, and the kernel's table."""

import shutil

import pytest

from harness.link import BROKER, Link
from harness.mesh import carry, deliveries
from harness.network import Host
from harness.waiting import eventually
from subduct.control import Control

QUICK = {"ping_interval": "300ms", "ping_max": 10}


def subscriptions(node):
    return Control(node.daemon.control).status()["subscriptions"]


@pytest.mark.root
def test_a_partition_heals_with_no_duplicate_and_no_stale_interest(mesh):
    if not shutil.which("nft"):
        pytest.skip("needs nft: run `apt install nftables`")
    near, far = mesh.enter_context(Host()), mesh.enter_context(Host())
    near.wire_to(far, ("near0", "10.78.0.1"), ("far0", "10.78.0.2"))
    seed = mesh.start(host="10.78.0.1", prefix=near.prefix, config=QUICK)
    other = mesh.start(seed, host="10.78.0.1", prefix=near.prefix, config=QUICK)
    cut_off = mesh.start(seed, host="10.78.0.2", prefix=far.prefix, config=QUICK)

    def dial(host, node):
        with host.entered():
            return node.dial()

    def until(condition):
        eventually(lambda: [each.ask() for each in (subscriber, *publishers)] and condition(), 60)

    subscriber, publishers = dial(far, cut_off), [dial(near, seed), dial(near, other)]
    subscriber.ask(b"SUB kept 1\r\nSUB dropped 2\r\nSUB kept q 3\r\n")
    until(lambda: subscriptions(seed) == subscriptions(other) == 3)
    far.run("nft add table inet cut")
    far.run("nft add chain inet cut in { type filter hook input priority 0 ; }")
    far.run("nft add rule inet cut in iifname far0 drop")
    subscriber.ask(b"UNSUB 2\r\nSUB added 4\r\nSUB more 5\r\n")
    publishers[0].ask(b"PUB kept 4\r\nlost\r\n")
    until(lambda: subscriptions(seed) == subscriptions(other) == 0)
    until(lambda: cut_off.daemon.log.count("Router connection closed") >= 2)
    far.run("nft delete table inet cut")
    until(lambda: subscriptions(seed) == subscriptions(other) == 4)
    for publisher in publishers:
        carry(publisher, subscriber)
        for subject in b"kept", b"dropped", b"added":
            publisher.send(b"PUB %b 3\r\nnew\r\n" % subject)
        assert sorted(deliveries(carry(publisher, subscriber))) == [
            (b"added", b"4", b"new"),
            (b"kept", b"1", b"new"),
            (b"kept", b"3", b"new"),
        ]


@pytest.mark.kernel
def test_the_kernel_never_drops_what_only_another_node_wants(mesh):
    link = mesh.enter_context(Link())
    address = link.serve("--cluster", f"nats://{BROKER}:-1", "--cluster_name", "test")
    address = address.wait_for_log(r"route connections on (\S+)")[1]
    other = mesh.start(f"nats://{address}", prefix=link.near.prefix)
    with link.near.entered():
        remote = other.dial()
    publisher, local = link.dial(), link.dial()
    remote.ask(b"SUB far 1\r\nSUB both 2\r\nSUB jobs q 3\r\n")
    local.ask(b"SUB both 1\r\n")
    carry(publisher, remote)
    for mode in "filter", "tc", "full":
        link.control.set_offload(mode)
        subjects = b"far", b"both", b"jobs", b"nobody"
        by_kernel = [link.kernel_deliveries(publisher, subject, b"x") for subject in subjects]
        assert by_kernel == [0, mode != "filter", 0, 0]
        assert [each[0] for each in deliveries(carry(publisher, remote))] == list(subjects[:3])
        assert local.messages() == [(1, b"both", b"x")]
    remote.ask(b"UNSUB 1\r\n")
    eventually(lambda: link.control.explain("far")["path"] == "drop")

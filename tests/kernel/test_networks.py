"""Offload beyond one IPv4 link, and on a network that changes under it."""

import contextlib
import subprocess

import pytest

from harness.devices import needs_native_veth
from harness.link import BROKER, BROKER_6, CLIENTS, CLIENTS_6
from harness.network import Host
from harness.waiting import eventually
from harness.wire import Wire

pytestmark = pytest.mark.kernel

LARGE = bytes(range(197)) * 7  # Odd, and more than the smallest MTU of IPv6.
SUBSCRIBE = b"SUB one 1\r\nSUB two 2\r\nSUB two 3\r\nSUB mixed 4\r\n"


def assert_kernel_serves(link, publisher, subscriber, payload=LARGE):
    """By XDP where it can, by clones, and beside a stream subscriber."""
    with contextlib.closing(link.dial(Wire)) as stock:
        stock.ask(b"SUB mixed 1\r\n")
        for subject, count in (b"one", 1), (b"two", 2), (b"mixed", 1):
            assert link.kernel_deliveries(publisher, subject, payload) == count
            assert [payload for *_, payload in subscriber.messages()] == [payload] * count
        assert stock.ask().count(payload) == 1


@pytest.fixture
def routed_host(link):
    """A host behind the far end, which verifies checksums that its gateway has had to finish."""
    host = link.enter_context(Host())
    link.far.wire_to(host, ("far1", "10.78.0.1", "fd78::1"), ("beyond0", "10.78.0.2", "fd78::2"))
    link.far.run("sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    link.far.run("ethtool -K far1 tx off")
    host.run("ethtool -K beyond0 rx off")
    for gateway, back in ("10.78.0.1", CLIENTS), ("fd78::1", CLIENTS_6):
        host.run(f"ip route add default via {gateway}")
        link.near.run(f"ip route add default via {back}")
    return host


@pytest.mark.parametrize("xdp", ["generic", pytest.param("native", marks=needs_native_veth)])
def test_receivers_verify_checksums_whatever_is_offloaded_on_the_way(link, routed_host, xdp):
    link.far.run(f"ethtool -K far0 gro {'on' if xdp == 'native' else 'off'}")
    link.serve("--offload", "full")
    assert link.control.status()["interfaces"][0]["xdp"] == xdp
    for broker in BROKER, BROKER_6:
        for host in link.far, routed_host:
            publisher, subscriber = link.dial(host=broker), link.dial(on=host, host=broker)
            subscriber.ask(SUBSCRIBE)
            for far, near in ("on", "on"), ("off", "on"), ("on", "off"), ("off", "off"):
                link.far.run(f"ethtool -K far0 tx {far} rx {far}")
                link.near.run(f"ethtool -K near0 tx {near}")
                assert_kernel_serves(link, publisher, subscriber)
            subscriber.ask(b"UNSUB 1\r\nUNSUB 2\r\nUNSUB 3\r\nUNSUB 4\r\n")
    assert link.control.status()["kernel"]["xdp_frames"] == 16


@pytest.mark.parametrize("flags", [[], ["--run-as", "nobody"]], ids=["root", "nobody"])
def test_a_narrower_link_on_the_way_loses_no_more_than_it_would_from_userspace(
    link, routed_host, flags
):
    link.serve("--offload", "full", *flags)
    link.control.set_offload("off", detach=True)
    link.control.set_offload("full")
    clients = {
        host: (link.dial(host=host), link.dial(on=routed_host, host=host))
        for host in (BROKER, BROKER_6)
    }
    link.far.run("ip link set far1 mtu 1300")

    publisher, subscriber = clients[BROKER]
    subscriber.ask(b"SUB four 1\r\nSUB four 2\r\n")
    assert link.kernel_deliveries(publisher, b"four", LARGE) == 2
    assert len(subscriber.frames()) == 2

    publisher, subscriber = clients[BROKER_6]
    subscriber.ask(b"SUB six 1\r\n")
    eventually(lambda: link.kernel_deliveries(publisher, b"six", LARGE) == 0)
    assert subscriber.messages() == [(1, b"six", LARGE)]
    assert link.kernel_deliveries(publisher, b"six", b"small") == 1


def test_a_broker_that_cannot_hear_of_narrower_links_says_so(link):
    link.near.prefix += ["setpriv", "--bounding-set=-net_raw"]
    assert "it needs CAP_NET_RAW" in link.serve("--offload", "tc").log


def test_ipv4_and_ipv6_clients_reach_each_other_through_userspace(shared, dial):
    four, six = dial(), dial(host=BROKER_6)
    for publisher, subscriber in (four, six), (six, four):
        subscriber.ask(b"SUB a 1\r\n")
        assert shared.kernel_deliveries(publisher, b"a", b"x") == 0
        assert subscriber.messages() == [(1, b"a", b"x")]
        subscriber.ask(b"UNSUB 1\r\n")


def test_link_local_clients_are_offloaded(shared, dial):
    shared.near.bring_up("near0", "fe80::77")
    shared.far.bring_up("far0", "fe80::78")  # Its automatic address may still be tentative.
    publisher, subscriber = dial(host="fe80::77%far0"), dial(host="fe80::77%far0")
    subscriber.ask(SUBSCRIBE)
    assert_kernel_serves(shared, publisher, subscriber)


def test_a_monitor_on_the_brokers_own_host_is_served_by_userspace_and_ends_no_offload(shared, dial):
    publisher, subscriber, local = dial(), dial(), dial(on=shared.near)
    subscriber.ask(b"SUB a 1\r\n")
    local.ask(b"SUB > 2\r\n")
    assert shared.kernel_deliveries(publisher, b"a", b"x") == 1
    assert (subscriber.messages(), local.messages()) == ([(1, b"a", b"x")], [(2, b"a", b"x")])


def test_a_receiver_on_another_interface_is_served_and_followed_when_its_route_moves(link):
    other = link.enter_context(Host())
    link.near.wire_to(other, ("near1", "10.79.0.1"), ("other1", "10.79.0.2"))
    link.near.wire_to(other, ("near2", "10.80.0.1"), ("other2", "10.80.0.2"))
    link.serve("--offload", "full", "--iface", "near1", "--iface", "near2")
    publisher, subscriber = link.dial(), link.dial(on=other, host="10.79.0.1")
    subscriber.ask(SUBSCRIBE)
    assert_kernel_serves(link, publisher, subscriber)

    def sent_by(name):
        return int(link.near.run(f"cat /sys/class/net/{name}/statistics/tx_bytes"))

    link.near.run("ip route add 10.79.0.2/32 via 10.80.0.2")
    subscriber.ask()  # Has the new next hop resolved.
    before = sent_by("near1"), sent_by("near2")
    assert_kernel_serves(link, publisher, subscriber)
    assert sent_by("near1") - before[0] < len(LARGE) < sent_by("near2") - before[1]


def test_a_receiver_is_followed_to_a_new_hardware_address(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(SUBSCRIBE)
    shared.far.run("ip link set far0 address 02:00:00:00:00:77")
    shared.near.run("ip neighbour flush dev near0")
    assert shared.kernel_deliveries(publisher, b"one", b"x") == 0
    assert len(subscriber.frames()) == 1
    assert_kernel_serves(shared, publisher, subscriber)


def test_offload_resumes_on_an_interface_that_went_down_or_was_recreated(link):
    link.serve("--offload", "full")
    publisher, subscriber = link.dial(), link.dial()
    subscriber.ask(SUBSCRIBE)
    link.near.run("ip link set near0 down")
    assert link.control.explain("one")["fallback"] == "unknown_neighbour"
    link.near.run("ip link set near0 up")
    link.far.run("ip neighbour flush dev far0")
    subscriber.ask()
    assert_kernel_serves(link, publisher, subscriber)

    link.near.run("ip link delete near0")
    assert link.control.status()["interfaces"] == [{"name": "near0", "xdp": None, "tc": None}]
    link.daemon.wait_for_log("Offload has stopped on near0")
    link.wire()
    subscriber.ask()
    assert_kernel_serves(link, publisher, subscriber)


def test_other_interfaces_may_come_and_go(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(SUBSCRIBE)
    script = [
        f"link add a{n} up type veth peer name b{n}\nlink set near0 alias {n}" for n in range(60)
    ]
    script += [f"link delete a{n}\nlink set near0 alias {n}" for n in range(60)]
    subprocess.run(
        [*shared.near.prefix, "ip", "-batch", "-"], input="\n".join(script).encode(), check=True
    )
    eventually(lambda: shared.control.explain("one")["path"] == "xdp")
    assert_kernel_serves(shared, publisher, subscriber)


def test_clones_that_cannot_be_sent_are_counted(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(b"SUB a 1\r\nSUB a 2\r\nSUB a 3\r\n")
    shared.near.run("tc qdisc add dev near0 root pfifo limit 0")
    try:
        before = shared.settle()["kernel"]["drops"]["failed_clones"]
        publisher.publish(b"a", b"x")
        eventually(
            lambda: shared.control.status()["kernel"]["drops"]["failed_clones"] == before + 2
        )
    finally:
        shared.near.run("tc qdisc delete dev near0 root")
    assert subscriber.frames() == []


@pytest.mark.vlan
@pytest.mark.parametrize("tags_in_packets", [False, True])
def test_clients_on_vlans_of_the_interface_are_offloaded(shared, dial, tags_in_packets):
    for vlan in 5, 6:
        for host, name, number in (shared.near, "near0", 1), (shared.far, "far0", 2):
            if f"{name}.{vlan}" not in host.run("ip link"):
                host.run(f"ip link add link {name} name {name}.{vlan} type vlan id {vlan}")
                host.bring_up(f"{name}.{vlan}", f"10.{vlan}.0.{number}")
    shared.far.run(f"ethtool -K far0 txvlan {'off' if tags_in_packets else 'on'}")
    brokers, before = [BROKER, "10.5.0.1", "10.6.0.1"], shared.settle()["kernel"]["xdp_frames"]
    for subscriber in (dial(host=broker) for broker in brokers):
        subscriber.ask(SUBSCRIBE)
        for publisher in (dial(host=broker) for broker in brokers):
            assert_kernel_serves(shared, publisher, subscriber)
        subscriber.ask(b"UNSUB 1\r\nUNSUB 2\r\nUNSUB 3\r\nUNSUB 4\r\n")
    assert shared.settle()["kernel"]["xdp_frames"] - before == (5 if tags_in_packets else 1)

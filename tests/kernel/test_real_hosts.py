"""Offload on hosts as they are: other programs, bridges, jumbo frames and many queues."""

import contextlib
import json
import re
import socket
import subprocess
import threading

import pytest

from harness.daemon import SUBDUCT
from harness.devices import BLOCKED_BYTES, PagedWire, firewall_first, needs_native_veth, needs_tcx
from harness.link import BROKER, BROKER_6, CLIENTS, CLIENTS_6
from harness.network import Host
from harness.waiting import eventually
from subduct.config.settings import Settings
from subduct_kernel.errors import KernelError
from subduct_kernel.layout import MODES
from subduct_kernel.loader.hooks import attach_xdp
from subduct_kernel.loader.interfaces import Interface

pytestmark = pytest.mark.kernel

NEAR, FAR = ("near0", BROKER, BROKER_6), ("far0", CLIENTS, CLIENTS_6)
UDP_SEGMENT = 103


@pytest.fixture
def host(shared):
    """The module's daemon in mode off. Afterwards its link is recreated."""
    shared.control.set_offload("off", detach=True)
    shared.log_start = len(shared.daemon.log)
    yield shared
    for each in shared.near, shared.far:
        for link in json.loads(each.run("ip -j link"))[1:]:  # The first is the loopback.
            subprocess.run(
                [*each.prefix, "ip", "link", "delete", link["ifname"]], capture_output=True
            )
    shared.wire()


@pytest.fixture
def dial(host):
    with contextlib.ExitStack() as clients:
        yield lambda **options: clients.enter_context(contextlib.closing(host.dial(**options)))
        for client in host.control.page("connz")["connections"]:  # Their link may be gone.
            host.control.kick(client["cid"])


def pair(dial, **options):
    publisher, subscriber = dial(**options), dial(**options)
    subscriber.ask(b"SUB one 1\r\nSUB two 2\r\nSUB two 3\r\n")
    return publisher, subscriber


def served(link, publisher, subscriber, payload=b"x"):
    """How many of three deliveries the kernel makes. All must arrive."""
    count = sum(link.kernel_deliveries(publisher, each, payload) for each in (b"one", b"two"))
    assert [payload for *_, payload in subscriber.messages()] == [payload] * 3
    return count


def unseen(link):
    return link.control.status().get("kernel", {}).get("unseen_frames", 0)


def interface(link):
    return link.control.status()["interfaces"][0]


def logs(link, pattern):
    return link.daemon.wait_for_log(pattern, since=link.log_start)


def command(link, *arguments):
    line = [*SUBDUCT, "offload", *arguments, "--control", link.daemon.control]
    return " ".join(subprocess.check_output(line, text=True).split())


@pytest.mark.parametrize("mode", ["xdp", "tc", "full"])
@pytest.mark.parametrize("broker", [BROKER, BROKER_6])
def test_the_default_address_is_offloaded_for_either_version_of_ip(host, dial, broker, mode):
    assert host.daemon.host == Settings().host
    host.control.set_offload(mode)
    before = unseen(host)
    assert served(host, *pair(dial, host=broker)) == (1 if mode == "xdp" else 3)
    assert unseen(host) == before


@pytest.mark.parametrize("broker", [BROKER, BROKER_6])
def test_frames_are_served_wherever_the_driver_ends_the_linear_area(host, dial, broker):
    host.near.run("ip link delete near0")
    with PagedWire(host.near, NEAR, host.far, FAR) as wire:
        host.control.set_offload("tc")
        clients = pair(dial, host=broker)
        for wire.linear_bytes in 14, 17, 34, 41, 42, 54, 61, 62, 90:
            assert served(host, *clients, bytes(200)) == 3


@needs_tcx
def test_frames_are_served_before_an_earlier_program_which_still_gets_all_else(host, dial):
    with firewall_first(host.near, "near0"), contextlib.ExitStack() as sockets:
        host.control.set_offload("tc")
        assert served(host, *pair(dial)) == 3
        with host.near.entered():
            bystander = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        with host.far.entered():
            sender = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        bystander.bind((BROKER, 0))
        bystander.settimeout(10)
        for payload in bytes(BLOCKED_BYTES - 42), b"allowed":
            sender.sendto(payload, bystander.getsockname())
        assert bystander.recv(2000) == b"allowed"


def test_a_clsact_filter_goes_before_earlier_ones_and_leaves_them(link):
    link.serve("--tc", "clsact")
    link.near.run("tc qdisc add dev near0 clsact")
    clients = pair(link.dial)
    for priority in 100, 1:
        accept_all = ["bpf", "direct-action", "bytecode", "1,6 0 0 0"]
        add = f"tc filter add dev near0 ingress prio {priority} protocol all".split()
        subprocess.run([*link.near.prefix, *add, *accept_all], check=True)
        before = link.near.run("tc filter show dev near0 ingress")
        link.control.set_offload("tc")
        assert served(link, *clients) == 3
        link.control.set_offload("off")
        assert link.near.run("tc filter show dev near0 ingress") == before


@needs_tcx
@pytest.mark.parametrize("mode", ["tc", "full"])
def test_frames_that_a_later_program_hides_are_counted_and_logged_by_a_timer(host, dial, mode):
    host.control.set_offload(mode)
    publisher, subscriber = pair(dial)
    before = unseen(host)
    with firewall_first(host.near, "near0"):
        for _ in range(20):
            publisher.publish(b"two", b"x")
        assert len([subscriber.receive() for _ in range(40)]) == 40
        if mode == "tc":  # Once is enough to wait for the daemon's timer.
            logs(host, r"WRN.* 20 frame\(s\) reached userspace that the offload programs never saw")
        assert unseen(host) == before + 20
    assert f"unseen frames {before + 20} reached" in command(host, "status")


def test_a_client_behind_another_interface_is_logged_with_the_iface_to_add(host, dial):
    with Host() as other:
        host.near.wire_to(other, ("near1", "10.79.0.1"), ("other1", "10.79.0.2"))
        host.control.set_offload("full")
        before = unseen(host)
        assert served(host, *pair(dial, on=other, host="10.79.0.1")) == 0
        logs(host, "does not serve 10.79.0.2, .* give --iface near1")
        logs(host, "never saw")
        assert unseen(host) > before


def test_frames_that_the_programs_passed_up_are_not_unseen_through_any_switch(host, dial):
    publisher, subscriber = pair(dial)
    before, done = unseen(host), threading.Event()

    def ping():
        while not done.is_set():
            publisher.frames()

    (pinger := threading.Thread(target=ping)).start()
    try:
        for mode in "full", "off", "tc", "xdp", "off", "filter", "tc":
            host.control.set_offload(mode)
            for _ in range(100):
                subscriber.frames()
                host.control.status()
    finally:
        done.set()
        pinger.join()
    assert unseen(host) == before


def test_each_segment_of_a_batch_counts_as_a_frame_that_was_passed_up(host, dial):
    publisher, subscriber = pair(dial)
    host.control.set_offload("tc")
    before, frame = host.settle()["kernel"], publisher.frame(1, 1, b"one", b"", [b"x"]).encode()
    publisher.udp.setsockopt(socket.SOL_UDP, UDP_SEGMENT, len(frame))
    publisher.udp.send(frame * 9)
    assert len([subscriber.receive() for _ in range(9)]) == 9
    assert host.settle()["kernel"]["fallbacks"]["gso"] == before["fallbacks"]["gso"] + 9


def join_bridge(link):
    link.near.run("ip link add bridge0 type bridge")
    link.near.run("ip link set near0 master bridge0")
    link.near.run("ip address flush dev near0")
    link.near.bring_up("bridge0", BROKER, BROKER_6)


def leave_bridge(link):
    link.near.run("ip link delete bridge0")
    link.near.bring_up(*NEAR)


@pytest.mark.parametrize("mode", ["xdp", "tc", "full"])
def test_a_port_of_a_bridge_is_served_through_the_bridge(host, dial, mode):
    join_bridge(host)
    host.control.set_offload(mode)
    logs(host, "on bridge0, which near0 is a port of, is")
    assert served(host, *pair(dial)) == (1 if mode == "xdp" else 3)
    assert interface(host)["master"] == "bridge0"


def join_bond(link):
    """Each host's end becomes the active port of a bond, and a second veth pair its backup."""
    link.near.wire_to(link.far, ("near1",), ("far1",))
    for each, (port, *addresses), backup in (link.near, NEAR, "near1"), (link.far, FAR, "far1"):
        each.run("ip link add bond0 type bond mode active-backup")
        each.run(f"ip address flush dev {port}")
        for name in port, backup:
            each.run(f"ip link set {name} down")
            each.run(f"ip link set {name} master bond0")
        each.bring_up("bond0", *addresses)


def leave_bond(link):
    for each, end in (link.near, NEAR), (link.far, FAR):
        each.run("ip link delete bond0")
        each.bring_up(*end)


@pytest.mark.bond
@pytest.mark.parametrize("mode", ["xdp", "tc", "full"])
@pytest.mark.parametrize("broker", [BROKER, BROKER_6])
def test_a_port_of_a_bond_is_served_through_the_bond_across_a_failover(host, dial, broker, mode):
    join_bond(host)
    host.control.set_offload(mode)
    logs(host, "on bond0, which near0 is a port of, is")
    clients, before = pair(dial, host=broker), unseen(host)
    assert served(host, *clients) == (1 if mode == "xdp" else 3)
    for each, backup in (host.near, "near1"), (host.far, "far1"):
        each.run(f"ip link set bond0 type bond active_slave {backup}")
    host.near.run("ip link set near0 down")
    assert served(host, *clients) == (1 if mode == "xdp" else 3)
    assert (interface(host)["master"], unseen(host)) == ("bond0", before)


REFUSED = "its driver refused native XDP (Operation not supported)"
MASTERS = {
    "bridge0": (join_bridge, leave_bridge, REFUSED),
    "bond0": (join_bond, leave_bond, "a bond runs native XDP on its ports"),
}


@pytest.mark.parametrize("master", ["bridge0", pytest.param("bond0", marks=pytest.mark.bond)])
def test_the_programs_follow_an_interface_into_a_master_and_out_again(host, dial, master):
    join, leave, why_generic = MASTERS[master]
    host.control.set_offload("full")
    clients = pair(dial)
    join(host)
    clients[1].ask()  # Has the neighbour resolved.
    assert served(host, *clients) == 3
    assert "xdp" not in host.near.run("ip link show near0")
    said = command(host, "status")
    assert f"near0, through its master {master}: XDP generic" in said
    assert f"not native, since {why_generic}" in said
    leave(host)
    clients[1].ask()
    assert served(host, *clients) == 3
    assert "master" not in interface(host)


def test_native_xdp_is_not_tried_on_a_bond():
    with pytest.raises(KernelError, match=r"bond0: a bond runs .* use --xdp generic"):
        attach_xdp(None, Interface("bond0", 0, "bond"), "native")


def test_the_copies_of_one_frame_leave_by_every_transmit_queue(host, dial):
    host.near.run("ip link delete near0")
    queues = "numtxqueues 2 numrxqueues 2"
    host.near.run(f"ip link add near0 {queues} type veth peer far0 {queues} netns {host.far.name}")
    host.near.bring_up(*NEAR)
    host.far.bring_up(*FAR)
    host.near.run("tc qdisc add dev near0 root mq")
    host.control.set_offload("tc")
    subscribers, payload = [dial() for _ in range(32)], bytes(1000)
    for subscriber in subscribers:
        subscriber.ask(b"SUB a 1\r\n")

    def copies_by_queue():
        qdiscs = json.loads(host.near.run("tc -s -j qdisc show dev near0"))
        queues = [each for each in qdiscs if "parent" in each and each["kind"] != "clsact"]
        return [each["bytes"] / len(payload) for each in queues]

    for publisher in (dial() for _ in range(12)):  # Some of their frames come in by each queue.
        before = copies_by_queue()
        assert host.kernel_deliveries(publisher, b"a", payload) == 32
        assert min(now - then for now, then in zip(copies_by_queue(), before, strict=True)) > 2


@needs_tcx
def test_xdp_stays_native_at_a_jumbo_mtu_and_leaves_the_largest_frames_to_tc(host, dial):
    host.near.run("ip link set near0 mtu 9000")
    host.far.run("ip link set far0 mtu 9000")
    host.far.run("ethtool -K far0 gro on")
    before = host.control.set_offload("full")["kernel"]
    assert interface(host) == {"name": "near0", "xdp": "native", "tc": "tcx"}
    clients, jumbo = pair(dial), bytes(range(250)) * 32
    assert served(host, *clients) == served(host, *clients, jumbo) == 3
    host.control.set_offload("xdp")
    assert served(host, *clients, jumbo) == 0
    after = host.control.status()["kernel"]
    assert after["xdp_frames"] == before["xdp_frames"] + 1
    assert [
        after["fallbacks"][why] - before["fallbacks"][why] for why in ("mode", "malformed")
    ] == [2, 0]


def test_the_cause_is_kept_when_a_driver_refuses_native_xdp_at_its_mtu(host):
    host.near.run("ip link set near0 mtu 9000")
    join_bridge(host)
    host.control.set_offload("xdp")
    logs(host, "is generic, since its driver refused native XDP at an MTU of 9000")
    assert "MTU of 9000" in interface(host)["why_generic"]


@needs_native_veth
def test_a_native_program_stays_through_every_switch_and_is_idle_where_unused(host, dial):
    def program():
        return re.findall(r"prog/xdp id (\d+)", host.near.run("ip link show near0"))

    host.far.run("ethtool -K far0 gro on")
    host.control.set_offload("xdp")
    (first,), clients = program(), pair(dial)
    for mode, in_kernel in zip(MODES, (0, 0, 1, 3, 3), strict=True):
        before = host.control.set_offload(mode)["kernel"]
        assert (served(host, *clients), program()) == (in_kernel, [first])
        after, is_idle = host.control.status()["kernel"], mode in ("off", "tc")
        assert interface(host).get("xdp_idle", False) == is_idle
        assert after["xdp_frames"] - before["xdp_frames"] == (mode in ("xdp", "full"))
        assert (after["fallbacks"] == before["fallbacks"]) == (mode == "off")
    assert "XDP native (idle" in command(host, "off")
    assert "near0: nothing attached" in command(host, "off", "--detach")
    assert program() == []


@needs_native_veth
def test_an_idle_program_is_forgotten_with_its_interface(host, dial):
    host.far.run("ethtool -K far0 gro on")
    for mode in "xdp", "off":
        host.control.set_offload(mode)
    host.near.run("ip link delete near0")
    host.wire()
    eventually(lambda: interface(host)["xdp"] is None)
    host.control.set_offload("xdp")
    assert served(host, *pair(dial)) == 1

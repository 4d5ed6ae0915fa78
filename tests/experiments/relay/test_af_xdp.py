"""The AF_XDP relay, seen through plain sockets, on the wire, and through the bench."""

import contextlib
import json
import random
import socket
import subprocess
from ipaddress import ip_address

import pytest

from harness.network import Host
from harness.packets import ParsedPacket, ones_complement_sum, packet
from harness.waiting import eventually
from subduct.frame import Frame, Kind
from subduct_experiments.drivers.baselines import AfXdpRelayDriver
from subduct_experiments.drivers.driver import ServerLocation
from subduct_experiments.errors import RunError
from subduct_experiments.generator.transports.connection import Session, udp_socket
from subduct_experiments.plan.variant import Variant
from subduct_experiments.system.process import module_command

pytestmark = pytest.mark.kernel

RELAY, OTHER_ADDRESS, CLIENT = ("192.0.2.1", 4222), "192.0.2.3", "192.0.2.2"
QUEUES = 4
ETH_P_IP = 0x800
TIMEOUT_S = 10


class Network(contextlib.ExitStack):
    """Two hosts on a veth with several queues."""

    def __init__(self, folder):
        super().__init__()
        self.details = folder / "details.json"
        self.broker, self.client = self.enter_context(Host()), self.enter_context(Host())
        queues = f"numrxqueues {QUEUES} numtxqueues {QUEUES}"
        self.broker.run(
            f"ip link add eth0 {queues} type veth peer name eth0 {queues} netns {self.client.name}"
        )
        self.broker.bring_up("eth0", RELAY[0], OTHER_ADDRESS)
        self.client.bring_up("eth0", CLIENT)

    def launch(self, *options, port=RELAY[1], interface="eth0"):
        command = [*module_command("subduct_experiments.relay.af_xdp"), RELAY[0], str(port)]
        command += [interface, "--details", self.details, *options]
        process = subprocess.Popen(
            [*self.broker.prefix, *command], stderr=subprocess.PIPE, text=True
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start(self, *options):
        process = self.launch(*options)
        assert "Server is ready\n" in process.stderr
        return process

    def refusal(self, *options, **keywords):
        process = self.launch(*options, **keywords)
        (line,) = process.stderr
        assert process.wait() == 1
        return line

    def connect(self, address=RELAY, sid=None):
        with self.client.entered():
            udp = udp_socket(self, address)
        if sid:
            Session(udp).exchange(Kind.HELLO, sid, Kind.READY)
        udp.settimeout(TIMEOUT_S)
        return udp

    def socket_on(self, host, *arguments):
        with host.entered():
            made = self.enter_context(socket.socket(*arguments))
        made.settimeout(TIMEOUT_S)
        return made

    def wire(self):
        wire = self.socket_on(self.client, socket.AF_PACKET, socket.SOCK_RAW)
        wire.bind(("eth0", ETH_P_IP))
        return wire


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


@pytest.fixture(scope="module", params=["generic", "native"])
def running(request, tmp_path_factory):
    with Network(tmp_path_factory.mktemp("relay")) as network:
        if request.param == "native":
            network.client.run("ethtool --features eth0 gro on")
        network.start()
        details = {"xdp": request.param, "af_xdp": "copy", "queues": str(QUEUES)}
        assert json.loads(network.details.read_text()) == details
        yield network


def publication(payload):
    return Frame(Kind.PUB, subject=b"a", payloads=[payload]).encode()


def payload_at(udp):
    (payload,) = Frame.decode(udp.recv(2048)).payloads
    return payload


def test_publishers_on_every_queue_reach_every_subscriber(running):
    subscribers = [running.connect(sid=sid) for sid in (1, 2, 3)]
    for number in range(16 * QUEUES):  # Each flow's hash chooses its queue.
        running.connect().send(publication(payload := b"%d" % number))
        assert [payload_at(each) for each in subscribers] == [payload] * 3


def test_copies_have_finished_checksums_at_every_size(running):
    subscriber, publisher, wire = running.connect(sid=1), running.connect(), running.wire()
    for size in *range(9), 255, 1400, 1437:
        for payload in random.Random(size).randbytes(size), b"\xff" * size:
            publisher.send(publication(payload))
            copy = ParsedPacket(wire.recv(2048))
            assert copy.is_finished
            assert ones_complement_sum(copy.ip) == 0xFFFF
            assert copy.source == (ip_address(RELAY[0]), RELAY[1])
            assert payload_at(subscriber) == payload


def test_padding_is_cut_off_and_what_is_no_frame_is_ignored(running):
    subscriber, publisher, wire = running.connect(sid=1), running.connect(), running.wire()
    ends = (ip_address(CLIENT), 9), (ip_address(RELAY[0]), RELAY[1])
    for junk in b"", b"SD", bytes(100), Frame(Kind.HELLO, 9).encode(), Frame(Kind.HELLO).encode():
        publisher.send(junk)
    wire.send(packet(publication(b"cut short"), *ends)[:-1])
    wire.send(packet(publication(b"padded"), *ends) + bytes(7))
    assert payload_at(subscriber) == b"padded"


@pytest.mark.parametrize("address", [(RELAY[0], RELAY[1] + 1), (OTHER_ADDRESS, RELAY[1])])
def test_udp_for_another_port_or_address_is_untouched(running, address):
    other = running.socket_on(running.broker, socket.AF_INET, socket.SOCK_DGRAM)
    other.bind(address)
    # The later fragments of this one look as if they were for the relay's port.
    for data in publication(b"not the relay's"), RELAY[1].to_bytes(2) * 2000:
        running.connect(address).send(data)
        assert other.recv(8192) == data


def test_tcp_for_the_same_port_is_untouched(running):
    listener = running.socket_on(running.broker)
    listener.bind(RELAY)
    listener.listen()
    client = running.socket_on(running.client)
    client.connect(RELAY)
    client.sendall(b"hello")
    assert running.enter_context(listener.accept()[0]).recv(5) == b"hello"


def test_a_second_relay_says_what_is_in_its_way(running):
    assert "Address already in use" in running.refusal()
    assert "it has another XDP program" in running.refusal(port=RELAY[1] + 2)


def test_a_killed_relay_leaves_no_program_and_the_next_one_starts(network):
    first = network.start()
    assert "xdp" in network.broker.run("ip link show eth0")
    first.kill()
    first.wait()
    eventually(lambda: "xdp" not in network.broker.run("ip link show eth0"))
    network.start()
    network.connect(sid=1)


def test_an_interface_that_cannot_serve_is_refused_with_the_cause(network):
    assert "no interface 'eth9'" in network.refusal(interface="eth9")
    assert "cannot attach XDP (native) to eth0" in network.refusal("--xdp", "native")


def test_a_real_host_must_name_its_interface(tmp_path):
    variant = Variant("v", "af-xdp-relay", "datagram")
    with pytest.raises(RunError, match=r"set hosts\.broker\.interface"):
        AfXdpRelayDriver(variant, ServerLocation(*RELAY, None, tmp_path)).command()


@pytest.mark.parametrize(
    ("link", "xdp", "topology", "busy_poll"),
    [
        ("nic", "generic", "veth pair", False),
        ("nic", "native", "bridge", True),
        ("veth", "generic", "veth pair", True),
    ],
)
def test_nothing_is_lost_and_the_relay_sleeps_unless_it_busy_polls(
    bench, link, xdp, topology, busy_poll
):
    common = 'payload_bytes = 255, warmup = "50ms", duration = "200ms", drain = "20s"'
    plan = f"""
        version = 1
        repeats = 1
        link = "{link}"
        xdp = "{xdp}"
        variants.v = {{ broker = "af-xdp-relay", busy_poll = {json.dumps(busy_poll)} }}
        workloads.flat = {{ kind = "flat_out", fanout = [1, 32], {common} }}
        workloads.paced = {{ kind = "fixed_rate", rate = 200, {common} }}
    """
    assert bench.run(plan) == 0, bench.stderr
    rows = bench.rows()
    assert len(rows) == 3
    for row in rows:
        assert row["received"] == row["sent"] * row["fanout"] > 0
        assert (row["lost"], row["duplicated"], row["reordered"]) == (0, 0, 0)
        environment = dict(row["environment"])
        assert (environment["xdp"], environment["af_xdp"]) == (xdp, "copy")
        assert topology in environment["topology"]
    has_slept = any(each["name"] in ("poll", "ppoll") for each in bench.rows("syscalls"))
    assert has_slept != busy_poll

"""Packet in, verdict and packet out, through the kernel's BPF_PROG_TEST_RUN."""

import collections
import contextlib
import itertools
from ipaddress import ip_address
from random import Random

import pytest

from harness import packets
from harness.network import Host
from harness.packets import HOP, PORT, SERVED_MARK, ParsedPacket, ProgramRunner, ones_complement_sum
from subduct.core.policy import Routing, ServiceImport, SubjectMapping
from subduct.frame import HEADER_BYTES, LENGTH_BYTES, Frame, Kind
from subduct_kernel.layout import Fallback
from subduct_kernel.table.sessions import Peer

pytestmark = pytest.mark.kernel

BROKER, BROKER_6 = ip_address("10.0.0.1"), ip_address("fd00::1")
SECRET = b"twelve bytes"
# Client ids, each the key of its peer and perhaps of its hop.
PUBLISHER, RECEIVER, PUBLISHER_6, RECEIVER_6, NO_ECHO, ON_VLAN_5, ON_VLAN_6, UNRESOLVED = range(
    1, 9
)
PEERS = {
    client: Peer(broker + client, 5000 + client, broker, SECRET, 600, echo=client != NO_ECHO)
    for client in range(1, 9)
    for broker in [BROKER_6 if client in (PUBLISHER_6, RECEIVER_6) else BROKER]
}
HOPS = {
    ON_VLAN_5: HOP._replace(vlan=5),
    ON_VLAN_6: HOP._replace(vlan=6),
    UNRESOLVED: HOP._replace(macs=b""),
}
SUBSCRIPTIONS = [
    (b"md.eq.>", RECEIVER, 77),
    (b"box.*", RECEIVER, 78),
    (b"s" * 127, RECEIVER, 79),
    (b"six", RECEIVER_6, 80),
    (b"tagged", ON_VLAN_6, 81),
    (b"own", NO_ECHO, 82),
    (b"in.*.side", RECEIVER, 83),
    *[(b"jobs", RECEIVER, sid, b"q") for sid in (1, 2, 3)],
    *[(b"quiet", client, client, b"q") for client in (NO_ECHO, RECEIVER)],
    *[(b"both", client, 1) for client in (RECEIVER, RECEIVER_6)],
    *[(b"wide", RECEIVER, sid) for sid in range(5)],
    (b"mixed", RECEIVER, 1),
    (b"mixed",),
    (b"stock",),
    (b"staff", 99, None, b"q"),
    (b"far", UNRESOLVED, 1),
    *[(b".".join([b"deep", *each]),) for each in itertools.product([b"*", b"x"], repeat=7)],
]
FRAME = Frame(Kind.PUB, 5, PUBLISHER, SECRET, b"md.eq.acme", b"", [b"hello", b"!"])
FRAME_6 = FRAME._replace(publisher=PUBLISHER_6, subject=b"six")


def ends_of(client):
    peer = PEERS[client]
    return (peer.address, peer.port), (peer.local_address, PORT)


def packet(frame=FRAME, *, ends=None, **options):
    """From the frame's publisher, unless `ends` says otherwise."""
    return packets.packet(
        frame, *ends or ends_of(getattr(frame, "publisher", PUBLISHER)), **options
    )


def on(subject, **fields):
    return packet(FRAME._replace(subject=subject, **fields))


def altered(at, byte):
    whole = FRAME.encode()
    return packet(whole[:at] + bytes([byte]) + whole[at + 1 :])


@pytest.fixture(scope="module", autouse=True)
def _own_loopback():
    """TC's clones really leave, by the loopback interface."""
    with Host() as host, host.entered():
        yield


@pytest.fixture(scope="module")
def runner():
    made = ProgramRunner(fanout=4)
    for client, peer in PEERS.items():
        made.sessions.add_peer(client, peer)
    for subscription in SUBSCRIPTIONS:
        made.subscribe(*subscription)
    made.subscribe(b"restricted", RECEIVER, 1, needs_checks=True)
    made.sublist.set_limit(made.subscribe(b"once", RECEIVER, 1), 1)
    services, mappings = (ServiceImport("A", "served", "a"),), (SubjectMapping("mapped", ()),)
    made.router.set_routing("$G", Routing((), services, mappings))
    made.commit(lambda peer: HOPS.get(peer.port - 5000, HOP))
    return made


@pytest.fixture(params=["xdp", "tc"])
def run(runner, request):
    return lambda data: runner.run(request.param, data)


@pytest.mark.parametrize(
    ("frame", "client", "sid"),
    [
        (FRAME, RECEIVER, 77),
        (FRAME._replace(subject=b"md.eq.a.b.c", reply=b"r" * 127), RECEIVER, 77),
        (FRAME._replace(subject=b"box.1", payloads=[b""] * 255), RECEIVER, 78),
        (FRAME._replace(subject=b"s" * 127), RECEIVER, 79),
        (FRAME._replace(subject=b"in.%b.side" % (b"x" * 48)), RECEIVER, 83),
        (FRAME._replace(subject=b"quiet", publisher=NO_ECHO), RECEIVER, RECEIVER),
        (FRAME_6, RECEIVER_6, 80),
    ],
)
def test_a_wanted_frame_is_readdressed_to_its_receiver(run, frame, client, sid):
    verdict, data, reasons = run(packet(frame))
    sent = ParsedPacket(data)
    assert (verdict, reasons, sent.macs) == ("send", [], HOP.macs)
    assert (sent.target, sent.source) == ends_of(client)
    key = sent.frame.key[:2] + bytes(2) + sid.to_bytes(8, "little")
    assert sent.frame == frame._replace(kind=Kind.MSG, key=key)
    if client == RECEIVER:
        assert (sent.ip[6:9], ones_complement_sum(sent.ip)) == (
            b"\0\0\x40",
            0xFFFF,
        )  # It may be fragmented.
    else:
        assert sent.ip[7] == 64


@pytest.mark.parametrize("base", [FRAME, FRAME_6], ids=["ipv4", "ipv6"])
def test_a_checksum_stays_finished_or_unfinished_or_wrong(run, base):
    random = Random(0)
    for _ in range(150):
        frame = base._replace(payloads=[random.randbytes(random.randrange(1, 99))])
        whole = packet(frame)
        assert ParsedPacket(run(whole)[1]).is_finished
        assert not ParsedPacket(run(whole[:-1] + bytes([whole[-1] ^ 4]))[1]).is_finished
        assert ParsedPacket(run(packet(frame, check="unfinished"))[1]).is_unfinished


def test_a_packet_with_no_checksum_gets_none(run):
    assert ParsedPacket(run(packet(check="none"))[1]).check == 0


@pytest.mark.parametrize("base", [FRAME, FRAME_6], ids=["ipv4", "ipv6"])
def test_native_xdp_finishes_an_unfinished_checksum(runner, base):
    random = Random(0)
    with contextlib.ExitStack() as afterwards:
        runner.programs.mark_native(1, True)
        afterwards.callback(runner.programs.mark_native, 1, False)
        for size in range(300):
            frame = base._replace(payloads=[random.randbytes(size)])
            assert ParsedPacket(runner.run("xdp", packet(frame, check="unfinished"))[1]).is_finished


@pytest.mark.parametrize("subject", [b"md.eq", b"md.eqx.a", b"box", b"box.1.2", b"s" * 126, b"x"])
def test_a_frame_that_nobody_wants_is_dropped(run, subject):
    assert run(on(subject))[0] == "drop"


def test_a_publisher_that_asked_for_no_echo_gets_none(run):
    assert run(on(b"own"))[0] == "send"
    assert run(on(b"own", publisher=NO_ECHO))[0] == "drop"
    assert run(on(b"own", publisher=NO_ECHO, reply=b"r"))[2] == ["no_responders"]


def test_xdp_sends_single_messages_round_robin_to_a_queue_group(runner):
    sent = [ParsedPacket(runner.run("xdp", on(b"jobs", payloads=[b"x"]))[1]) for _ in range(30)]
    assert collections.Counter(each.frame.sid for each in sent) == {1: 10, 2: 10, 3: 10}


def test_tc_passes_a_frame_up_marked_once_it_has_served_the_datagram_receivers(runner):
    data, before = on(b"mixed"), runner.programs.counters()["deliveries"]
    assert runner.run("tc", data) == ("pass", data.replace(SECRET, SERVED_MARK), [])
    assert runner.programs.counters()["deliveries"] == before + 2


def test_xdp_moves_a_frame_from_one_vlan_to_another_and_keeps_its_priority(runner):
    frame = FRAME._replace(publisher=ON_VLAN_5, subject=b"tagged")
    sent = ParsedPacket(runner.run("xdp", packet(frame, vlan=0xA005))[1])
    assert (sent.vlan, sent.frame.sid, sent.is_finished) == (0xA006, 81, True)
    assert runner.run("xdp", packet(frame, vlan=6))[2] == ["unknown_session"]


@pytest.mark.parametrize(
    "data",
    [
        on(b"jobs"),
        on(b"mixed"),
        on(b"tagged"),
        on(b"tagged", publisher=ON_VLAN_5),
        packet(FRAME._replace(publisher=ON_VLAN_5), vlan=5),
    ],
    ids=["batch for a group", "mixed", "needs a tag", "hidden tag", "needs none"],
)
def test_xdp_leaves_to_tc_what_xdp_tx_cannot_do(runner, data):
    assert runner.run("xdp", data) == ("pass", data, ["mode"])


(SOURCE, TARGET), (SOURCE_6, TARGET_6) = ends_of(PUBLISHER), ends_of(PUBLISHER_6)
LENGTH_AT = HEADER_BYTES + len(FRAME.subject)  # of the first payload
SECOND_LENGTH_AT = LENGTH_AT + LENGTH_BYTES + len(FRAME.payloads[0])
CUTS = 0, HEADER_BYTES - 1, HEADER_BYTES, LENGTH_AT - 1, LENGTH_AT + 1, SECOND_LENGTH_AT, -1
FALLBACKS = [
    (packet(options=b"\1\1\1\1"), "ip_options"),
    (packet(fragment=0x2000), "fragment"),
    (packet(extra=1), "malformed"),
    (packet(FRAME_6, extra=1), "malformed"),
    (packet(FRAME_6, check="none"), "malformed"),
    (packet() + b"\0", "malformed"),
    (packet()[:-1], "malformed"),
    (packet(FRAME.encode() + b"\0"), "malformed"),
    *[(packet(FRAME.encode()[:cut]), "malformed") for cut in CUTS],
    # The magic, the version, the three lengths in the header, the flags, and a payload's length.
    *[(altered(at, 3), "malformed") for at in (0, 2, 4, 5, 6, 7, LENGTH_AT)],
    (altered(LENGTH_AT + 1, 255), "malformed"),
    (packet(FRAME._replace(payloads=[])), "malformed"),
    (on(b"md.eq.a b"), "malformed"),
    (packet(FRAME._replace(reply=b"r\n")), "malformed"),
    (packet(Frame(Kind.PING, 1, PUBLISHER, SECRET)), "control_frame"),
    (packet(FRAME._replace(publisher=50), ends=(SOURCE, TARGET)), "unknown_session"),
    (packet(FRAME._replace(key=b"Twelve bytes")), "unknown_session"),
    (packet(FRAME._replace(key=b"twelve byteS")), "unknown_session"),
    (packet(FRAME._replace(key=SERVED_MARK)), "unknown_session"),
    (packet(ends=((SOURCE[0] + 1, SOURCE[1]), TARGET)), "unknown_session"),
    (packet(ends=((SOURCE[0], 9), TARGET)), "unknown_session"),
    (packet(ends=(SOURCE, (TARGET[0] + 1, PORT))), "unknown_session"),
    (packet(FRAME_6, ends=((SOURCE_6[0] + 1, SOURCE_6[1]), TARGET_6)), "unknown_session"),
    (packet(FRAME_6, ends=(SOURCE_6, (TARGET_6[0] + 1, PORT))), "unknown_session"),
    (on(b"md.eq." + b"x" * 122), "unusual_subject"),
    (on(b"md.eq..x"), "unusual_subject"),
    (on(b"md.eq."), "unusual_subject"),
    *[(on(subject), "publish_rights") for subject in (b"_SYS.x", b"_GR_.x")],
    *[(on(b"box.1", reply=r), "publish_rights") for r in (b"_R_.", b"_GR_.x", b"$JS.ACK.x")],
    (on(b"nobody", reply=b"r"), "no_responders"),
    (packet(FRAME._replace(payloads=[bytes(557)])), "frame_too_large"),
    (on(b"stock"), "stream_receiver"),
    (on(b"staff"), "stream_member"),
    (on(b"mapped"), "import"),
    (on(b"served"), "import"),
    (on(b"once"), "unsubscribe_count"),
    (on(b"restricted"), "subscribe_rights"),
    (on(b"deep" + b".x" * 7), "inner_wildcard"),
    (on(b"far"), "unknown_neighbour"),
    (on(b"six"), "mixed_families"),
    (on(b"wide"), "fanout_limit"),
]


@pytest.mark.parametrize(("data", "reason"), FALLBACKS, ids=[reason for _, reason in FALLBACKS])
def test_what_the_kernel_cannot_prove_goes_up_untouched(run, data, reason):
    assert run(data) == ("pass", data, [reason])


def test_every_reason_has_its_packet():
    with_tests_of_their_own = {"gso", "pending_change", "mode", "table_full", "headers"}
    tried = {reason for _, reason in FALLBACKS} | with_tests_of_their_own
    assert tried == {reason.name.lower() for reason in Fallback}


def test_a_packet_that_is_to_be_segmented_goes_up(runner):
    assert runner.run("tc", packet(), gso_size=20) == ("pass", packet(), ["gso"])


def test_no_copy_is_sent_or_counted_if_a_later_receiver_cannot_be_served(runner):
    before = runner.programs.counters()["deliveries"]
    assert runner.run("tc", on(b"both")) == ("pass", on(b"both"), ["mixed_families"])
    assert runner.programs.counters()["deliveries"] == before


@pytest.mark.parametrize(
    "data",
    [
        packet(ends=(SOURCE, (TARGET[0], PORT + 1))),
        packet(FRAME_6, ends=(SOURCE_6, (TARGET_6[0], PORT + 1))),
        packet(protocol=6),
        packet(FRAME_6, protocol=44),
        packet(fragment=1),
        b"BROKERSENDER\x08\x06" + packet()[14:],
    ],
    ids=["port", "port on ipv6", "tcp", "ipv6 fragment", "later fragment", "arp"],
)
def test_other_traffic_is_neither_touched_nor_counted(run, data):
    assert run(data) == ("pass", data, [])


def test_a_full_table_falls_back_until_there_is_room_again():
    runner = ProgramRunner(slots=20)
    for client in PUBLISHER, RECEIVER:
        runner.sessions.add_peer(client, PEERS[client])
    runner.commit()

    def outcomes(*subjects):
        ran = [runner.run("xdp", on(subject)) for subject in subjects]
        return [
            ParsedPacket(data).frame.sid if verdict == "send" else why for verdict, data, why in ran
        ]

    serials = [runner.subscribe(b"%d" % sid, RECEIVER, sid) for sid in range(20)]
    assert outcomes(b"0", b"19") == [["pending_change"]] * 2
    runner.commit()
    assert outcomes(b"0", b"19") == [["table_full"]] * 2
    for serial in serials[1:12]:
        runner.sublist.unsubscribe(serial)
    runner.commit()
    assert outcomes(b"0", b"1", b"19") == [0, [], 19]

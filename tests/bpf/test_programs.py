"""Packet in, verdict and packet out, through the kernel's BPF_PROG_TEST_RUN."""

import collections
import contextlib
from ipaddress import ip_address
from random import Random

import pytest

from harness import packets
from harness.network import Host
from harness.packets import HOP, PORT, SERVED_MARK, ParsedPacket, ProgramRunner, ones_complement_sum
from subduct.core.router.router import Router
from subduct.core.testing.probe import SublistProbe
from subduct.frame import HEADER_BYTES, LENGTH_BYTES, Frame, Kind
from subduct_kernel.layout import Fallback
from subduct_kernel.table.interest import Peer, Subscription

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
    Subscription(b"md.eq.>", RECEIVER, 77),
    Subscription(b"box.*", RECEIVER, 78),
    Subscription(b"s" * 127, RECEIVER, 79),
    Subscription(b"six", RECEIVER_6, 80),
    Subscription(b"tagged", ON_VLAN_6, 81),
    Subscription(b"own", NO_ECHO, 82),
    *[Subscription(b"jobs", RECEIVER, sid, queue=b"q") for sid in (1, 2, 3)],
    *[Subscription(b"quiet", client, 1, queue=b"q") for client in (NO_ECHO, RECEIVER)],
    *[Subscription(b"both", client, 1) for client in (RECEIVER, RECEIVER_6)],
    *[Subscription(b"wide", RECEIVER, sid) for sid in range(5)],
    Subscription(b"mixed", RECEIVER, 1),
    Subscription(b"mixed", 99, fallback=Fallback.STREAM_RECEIVER),
    Subscription(b"stock", 99, fallback=Fallback.STREAM_RECEIVER),
    Subscription(b"staff", 99, queue=b"q", fallback=Fallback.STREAM_MEMBER),
    Subscription(b"once", RECEIVER, 1, fallback=Fallback.UNSUBSCRIBE_COUNT),
    Subscription(b"restricted", RECEIVER, 1, fallback=Fallback.SUBSCRIBE_RIGHTS),
    Subscription(b"in.*.side", RECEIVER, 1),
    Subscription(b"far", UNRESOLVED, 1),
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
        made.interest.add_peer(client, peer)
    for serial, subscription in enumerate(SUBSCRIPTIONS):
        made.interest.subscribe(serial, subscription)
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
    (on(b"quiet", publisher=NO_ECHO), "no_echo_member"),
    (on(b"stock"), "stream_receiver"),
    (on(b"staff"), "stream_member"),
    (on(b"once"), "unsubscribe_count"),
    (on(b"restricted"), "subscribe_rights"),
    (on(b"in.the.side"), "inner_wildcard"),
    (on(b"far"), "unknown_neighbour"),
    (on(b"six"), "mixed_families"),
    (on(b"both"), "mixed_families"),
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


def test_a_raised_zone_sends_up_only_the_subjects_in_it(runner, run):
    def lower():
        events = router.take_interest_events()
        runner.programs.lower_fence({e.zone: e.changed for e in events if hasattr(e, "zone")})

    router = Router()
    router.watch(runner.programs.fence, runner.programs.traffic_counters)
    assert run(on(b"box.1"))[2] == ["pending_change"]
    lower()
    SublistProbe(router).subscribe(b"md.*.acme")
    assert run(packet()) == ("pass", packet(), ["pending_change"])
    assert run(on(b"box.1"))[0] == "send"
    lower()
    assert run(packet())[0] == "send"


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
    runner = ProgramRunner(entries=3, receivers=2)
    for client in PUBLISHER, RECEIVER:
        runner.interest.add_peer(client, PEERS[client])

    def outcomes(*subjects):
        runner.commit()
        ran = [runner.run("xdp", on(subject)) for subject in subjects]
        return [
            ParsedPacket(data).frame.sid if verdict == "send" else why for verdict, data, why in ran
        ]

    for sid, subject in enumerate([b"a", b"b", b"c"]):
        runner.interest.subscribe(sid, Subscription(subject, RECEIVER, sid))
        runner.commit()
    assert outcomes(b"a", b"b", b"c") == [0, 1, ["table_full"]]  # Out of receiver slots.
    runner.interest.subscribe(3, Subscription(b"d", 99, fallback=Fallback.STREAM_RECEIVER))
    assert outcomes(b"a", b"d") == [["table_full"]] * 2  # Out of entries.
    runner.interest.unsubscribe(3)
    runner.interest.unsubscribe(0)
    assert outcomes(b"a", b"b", b"c", b"d") == [[], 1, 2, []]

"""Reliable frames, acks and headers, through the kernel's BPF_PROG_TEST_RUN."""

import struct
import time
from ipaddress import ip_address
from random import Random

import pytest

from harness import packets
from harness.network import Host
from harness.packets import HOP, PORT, SERVED_MARK, ParsedPacket, ProgramRunner, ones_complement_sum
from subduct.frame import Frame, Kind
from subduct_kernel.table.sessions import Peer

pytestmark = pytest.mark.kernel

SECRET, TOKEN = b"twelve bytes", 0xABCD
HEADERS, RELIABLE, REPAIR, WANTS_RECEIPT, FIRST = 1, 2, 4, 16, 128
PUBLISHER, RECEIVER, OTHER, PLAIN = 1, 2, 3, 4
SUBSCRIBED_AGO_US = 30_000_000


def weight(client, sid):
    mixed = (client << 32 | sid) * 0x9E3779B97F4A7C15 % 2**64
    return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 % 2**64 >> 32


def trailer(*, age_us=0, previous_age_us=0, only=0):
    fields = struct.pack("<Q6I", 9, 1, previous_age_us, age_us, only, TOKEN, 0)
    return fields + struct.pack("<H", -int.from_bytes(fields, "little") % 0xFFFF)


def reliable(subject, flags=0, payload=b"hello", **fields):
    body = subject, b"", [payload], RELIABLE | flags, trailer(**fields)
    return Frame(Kind.PUB, 5, PUBLISHER, SECRET, *body)


class Kernel:
    def __init__(self, broker):
        self.runner, self.broker = ProgramRunner(fanout=4), broker
        for client in PUBLISHER, RECEIVER, OTHER, PLAIN:
            features = {} if client == PLAIN else {"features": 3, "token": TOKEN}
            peer = Peer(broker + client, 5000 + client, broker, SECRET, 600, True, **features)
            self.runner.sessions.add_peer(client, peer)
        since_ns = time.monotonic_ns() - SUBSCRIBED_AGO_US * 1000
        subscriptions = [
            (b"one", RECEIVER, 7),
            *[(b"two", client, 7) for client in (RECEIVER, OTHER)],
            (b"plain", PLAIN, 7),
            *[(b"both", client, 7) for client in (PLAIN, RECEIVER)],
            *[(b"jobs", RECEIVER, sid, b"q") for sid in (1, 2, 3)],
            (b"mixed", RECEIVER, 7),
            (b"mixed", 99),
        ]
        for each in subscriptions:
            self.runner.subscribe(*each, since_ns=since_ns, features=3 * (each[1] != PLAIN))
        self.runner.commit(lambda peer: HOP)

    def run(self, program, frame, **options):
        """Returns the verdict, the last packet, the reasons, and how many repairs were sent."""
        sender = self.broker + frame.publisher, 5000 + frame.publisher
        before = self.runner.programs.counters()["repairs"]
        data = packets.packet(frame, sender, (self.broker, PORT), **options)
        verdict, data, reasons = self.runner.run(program, data)
        self.repairs = self.runner.programs.counters()["repairs"] - before
        return verdict, ParsedPacket(data), reasons


@pytest.fixture(scope="module", params=["10.0.0.1", "fd00::1"])
def kernel(request):
    with Host() as host, host.entered():
        yield Kernel(ip_address(request.param))


both_programs = pytest.mark.parametrize("program", ["xdp", "tc"])


def summary(sent):
    assert sent.is_finished and SECRET not in sent.frame.encode()
    return sent.target[1] - 5000, sent.frame.kind, sent.frame.sid >> 32


@both_programs
def test_a_sole_receiver_gets_the_trailer_and_the_total(kernel, program):
    verdict, sent, _ = kernel.run(program, reliable(b"one", HEADERS))
    assert (verdict, summary(sent)) == ("send", (RECEIVER, Kind.MSG, weight(RECEIVER, 7)))
    assert (sent.frame.flags, sent.frame.trailer) == (RELIABLE | HEADERS, trailer())


def test_the_last_copy_carries_the_total(kernel):
    total = (weight(RECEIVER, 7) + weight(OTHER, 7)) % 2**32
    assert summary(kernel.run("tc", reliable(b"two"))[1]) == (OTHER, Kind.MSG, total)
    assert summary(kernel.run("tc", reliable(b"both"))[1])[::2] == (RECEIVER, weight(RECEIVER, 7))
    for _ in range(6):
        sent = kernel.run("tc", reliable(b"jobs"))[1]
        assert summary(sent) == (RECEIVER, Kind.MSG, weight(RECEIVER, sent.frame.sid % 2**32))


@both_programs
def test_a_frame_that_nobody_wants_comes_back_as_its_receipt(kernel, program):
    assert summary(kernel.run(program, reliable(b"nobody"))[1]) == (PUBLISHER, Kind.RECEIPT, 0)


def test_a_receipt_follows_where_no_ack_would_bring_the_total(kernel):
    assert summary(kernel.run("tc", reliable(b"plain"))[1]) == (PUBLISHER, Kind.RECEIPT, 0)
    sent = kernel.run("tc", reliable(b"one", WANTS_RECEIPT))[1]
    assert summary(sent) == (PUBLISHER, Kind.RECEIPT, weight(RECEIVER, 7))


def test_a_plain_receiver_gets_a_plain_frame_with_a_sound_checksum(kernel):
    random = Random(0)
    for size in range(60):
        frame = reliable(b"plain", payload=random.randbytes(size))
        sent = kernel.run("xdp", frame)[1]
        assert summary(sent) == (PLAIN, Kind.MSG, 0) and sent.padding == frame.trailer
        assert (sent.frame.flags, sent.frame.trailer, sent.frame.payloads) == (
            0,
            b"",
            frame.payloads,
        )
        assert len(sent.ip) == 40 or ones_complement_sum(sent.ip) == 0xFFFF
        assert kernel.run("xdp", frame, check="unfinished")[1].is_unfinished


@both_programs
def test_headers_go_up_for_a_receiver_that_takes_none(kernel, program):
    assert kernel.run(program, reliable(b"plain", HEADERS))[::2] == ("pass", ["headers"])


@both_programs
@pytest.mark.parametrize("flags", [HEADERS, RELIABLE])
def test_a_feature_must_have_been_announced(kernel, program, flags):
    frame = reliable(b"one")._replace(publisher=PLAIN, flags=flags)
    frame = frame._replace(trailer=frame.trailer if flags == RELIABLE else b"")
    assert kernel.run(program, frame)[::2] == ("pass", ["malformed"])


@pytest.mark.parametrize(
    ("subject", "fields", "copies", "receivers"),
    [
        (b"two", {}, 2, [(RECEIVER, 7), (OTHER, 7)]),
        (b"two", {"only": weight(RECEIVER, 7)}, 1, [(RECEIVER, 7), (OTHER, 7)]),
        (b"two", {"age_us": 10 * SUBSCRIBED_AGO_US}, 0, []),
        (b"both", {}, 1, [(RECEIVER, 7)]),
        (b"jobs", {}, 3, [(RECEIVER, sid) for sid in (1, 2, 3)]),
    ],
)
def test_a_repair_is_for_those_who_may_have_had_the_original(
    kernel, subject, fields, copies, receivers
):
    sent = kernel.run("tc", reliable(subject, REPAIR, **fields))[1]
    total = sum(weight(*each) for each in receivers) % 2**32
    assert (summary(sent), kernel.repairs) == ((PUBLISHER, Kind.RECEIPT, total), copies)


def test_no_repair_brings_a_message_beyond_an_unsub_count(kernel):
    kernel.runner.subscribe(b"once", RECEIVER, 7, features=3, limit=1)
    assert summary(kernel.run("tc", reliable(b"once"))[1])[:2] == (RECEIVER, Kind.MSG)
    sent = kernel.run("tc", reliable(b"once", REPAIR, payload=b"second"))[1]
    assert (summary(sent), kernel.repairs) == ((PUBLISHER, Kind.RECEIPT, 0), 0)


@both_programs
def test_a_receiver_is_told_if_the_frame_before_predates_it(kernel, program):
    early = reliable(b"one", previous_age_us=10 * SUBSCRIBED_AGO_US)
    assert kernel.run(program, early)[1].frame.flags == RELIABLE | FIRST
    assert kernel.run(program, reliable(b"one", FIRST))[1].frame.flags == RELIABLE


def test_tc_passes_its_part_of_the_total_up(kernel):
    for size in 4, 5:
        verdict, sent, _ = kernel.run("tc", reliable(b"mixed", payload=bytes(size)))
        assert (verdict, sent.frame.key) == ("pass", SERVED_MARK)
        assert struct.unpack_from("<I", sent.frame.trailer, 28) == (weight(RECEIVER, 7),)
        assert int.from_bytes(sent.frame.trailer, "little") % 0xFFFF == 0


@both_programs
def test_an_ack_reaches_the_session_whose_token_it_shows(kernel, program):
    ack = Frame(Kind.ACK, TOKEN << 32 | PUBLISHER, RECEIVER, SECRET, payloads=[bytes(24)])
    sent = kernel.run(program, ack)[1]
    assert (summary(sent), sent.frame.publisher) == ((PUBLISHER, Kind.ACKED, 0), RECEIVER)
    for sequence in PUBLISHER, (TOKEN + 1) << 32 | PUBLISHER, PLAIN, TOKEN << 32 | 77:
        result = kernel.run(program, ack._replace(sequence=sequence))
        assert result[::2] == ("pass", ["unknown_session"])
    assert kernel.run(program, ack._replace(payloads=[bytes(500)]))[::2] == ("pass", ["malformed"])

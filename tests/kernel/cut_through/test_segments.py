"""Crafted segments on a real connection: the programs forward only what the stack would take."""

import contextlib
import random

import pytest

from harness.devices import attached
from harness.link import BROKER, BROKER_6
from harness.wire import Wire, pub
from kernel.cut_through.early_link import MARKS, SERVED, msg, pass_on
from kernel.cut_through.segments import ACK, FIN, PSH, RST, SYN, URG, Segments

pytestmark = MARKS

REJECTED = {
    "wrong TCP checksum": ({"tcp_error": 0x100}, "bad_checksum"),
    "wrong IP checksum": ({"ip_error": 1}, "bad_checksum"),
    "wrong IP version": ({"version": 5}, "unusual_segment"),
    "beyond the window": ({"seq": 1 << 30}, "out_of_turn"),
    "before the window": ({"seq": -1000}, "out_of_turn"),
    "half way round": ({"seq": 1 << 31}, "out_of_turn"),
    "another connection's": ({"port": 0x8000}, "other_publisher"),
    "old timestamp": ({"timestamp": -600_000}, "unusual_segment"),
    "very old timestamp": ({"timestamp": -(1 << 30)}, "unusual_segment"),
    "ACK of unsent bytes": ({"ack": 1}, "unusual_segment"),
    "ACK far ahead": ({"ack": 1 << 30}, "unusual_segment"),
    "ACK half way round": ({"ack": 1 << 31}, "unusual_segment"),
    "old ACK": ({"ack": -(1 << 20)}, "unusual_segment"),
    "very old ACK": ({"ack": -(1 << 30)}, "unusual_segment"),
    "no ACK": ({"flags": PSH}, "unusual_segment"),
    "SYN": ({"flags": SYN | ACK}, "unusual_segment"),
    "another host's MAC": ({"mac": b"\2OTHER"}, "unusual_segment"),
}
LEFT_TO_THE_STACK = {
    "RST": {"flags": RST | ACK},
    "FIN": {"flags": FIN | ACK},
    "URG": {"flags": URG | ACK},
    "more options": {"options": b"\1\1\1\1"},
    "broadcast MAC": {"mac": b"\xff" * 6},
}
DOOMED_HOPS = 7
DROP_DOOMED = [
    (0xBF, 0x16, 0, 0),  # r6 = skb
    (0x30, 0, 0, 22),  # r0 = its IPv4 time to live
    (0x15, 0, 2, DOOMED_HOPS),  # if r0 == DOOMED_HOPS, skip two
    (0xB7, 0, 0, -1),  # r0 = TCX_NEXT
    (0x95, 0, 0, 0),  # exit
    (0xB7, 0, 0, 2),  # r0 = TCX_DROP
    (0x95, 0, 0, 0),  # exit
]


@pytest.fixture
def segments(early):
    with contextlib.closing(Segments(early)) as made:
        yield made


@pytest.mark.parametrize(
    ("name", "host"),
    [(name, BROKER) for name in REJECTED]
    + [(name, BROKER_6) for name in REJECTED if name != "wrong IP checksum"],
)
def test_what_the_stack_rejects_is_not_forwarded_and_the_sound_segment_is(
    early, segments, name, host
):
    changes, reason = REJECTED[name]
    publisher, subscriber = early.pair(host=host)
    assert early.outcome(segments.send, publisher, pub(b"a", b"evil"), changes) == reason
    assert early.outcome(segments.send, publisher, pub(b"a", b"good")) == SERVED
    assert early.outcome(publisher.send, pub(b"a", b"good")) != SERVED  # To the broker, a repeat.
    assert publisher.ask() == b""
    assert subscriber.ask() == msg(b"a", b"good")


@pytest.mark.parametrize("name", LEFT_TO_THE_STACK)
def test_an_unusual_segment_is_left_to_the_stack(early, segments, name):
    (publisher, _), data = early.pair(), pub(b"a", b"x")
    outcome = early.outcome(segments.send, publisher, data, LEFT_TO_THE_STACK[name])
    assert outcome == "unusual_segment"
    publisher.send(data)  # The client's own numbers catch up, so that it can close.


@pytest.mark.parametrize("ticks", [1 << 20, 1 << 30, -(1 << 30)])
def test_a_damaged_timestamp_misleads_the_programs_only_until_the_stack_next_sends(
    early, segments, ticks
):
    publisher, subscriber = early.pair()
    for client in publisher, subscriber:
        early.outcome(segments.send, client, b"x", {"timestamp": ticks, "tcp_error": 1})
        client.ask()
    stale = early.outcome(segments.send, publisher, pub(b"a", b"x"), {"timestamp": -600_000})
    assert stale == "unusual_segment"
    with early.frozen():
        for _ in range(15):  # More than may be unacknowledged.
            pass_on(publisher, subscriber, bytes(1000))


def test_segments_that_swap_places_keep_their_order(early, segments):
    publisher, subscriber = early.pair()
    first, second = pub(b"a", b"1"), pub(b"a", b"2")
    assert early.outcome(segments.send, publisher, second, {"seq": len(first)}) == "out_of_turn"
    assert early.outcome(segments.send, publisher, first) == SERVED
    assert publisher.ask(first + second) == b""
    assert subscriber.ask() == msg(b"a", b"1") + msg(b"a", b"2")


def test_a_served_segment_that_the_stack_drops_is_skipped_when_it_comes_with_more(early, segments):
    (publisher, subscriber), first = early.pair(), pub(b"a", b"1")
    with attached(early.near, "near0", DROP_DOOMED, place=0):
        assert early.outcome(segments.send, publisher, first, {"hops": DOOMED_HOPS}) == SERVED
    publisher.send(first[:5])
    assert publisher.ask(first[5:] + pub(b"a", b"2")) == b""
    assert subscriber.ask() == msg(b"a", b"1") + msg(b"a", b"2")


def test_a_pub_inside_a_payload_is_not_taken_for_one(early):
    (publisher, subscriber), inner = early.pair(), pub(b"a", b"evil")
    assert early.outcome(publisher.send, b"PUB a %d\r\n" % len(inner)) == "not_a_lone_pub"
    assert early.outcome(publisher.send, inner) == "out_of_turn"
    assert publisher.ask(b"\r\n") == b""
    assert subscriber.ask() == msg(b"a", inner)


def mutated_pub(rng):
    headers = rng.choice([b"", b"", b"NATS/1.0\r\nA: b\r\n\r\n", b"x"])
    body = headers + rng.choice([b"", b"x", b"\r\n", b"0123456789" * 10])
    subject = rng.choice([b"a", b"a.b", b"a.*", b">", b"$G.x", b"_INBOX.1", b"s" * 127])
    reply = rng.choice([[], [], [b""], [b"r"], [b"r.*"], [b"7"], [b"$JS.ACK.x"], [b"_GR_.x"]])
    sizes = [b"%d" % len(each) for each in ([headers, body] if headers else [body])]
    line = bytearray(b" ".join([b"HPUB" if headers else b"PUB", subject, *reply, *sizes]) + b"\r\n")
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        at = rng.randrange(len(line))
        new = rng.choice([b"", *(bytes([byte]) for byte in b"   \t\r\n\0..*>01+-pH\x7f\xff")])
        line[at : at + rng.randrange(2)] = new
    return bytes(line) + body + rng.choice([b"\r\n"] * 12 + [b"\n", b"\r\r", b"\r\n\r\n"])


def test_whatever_the_kernel_takes_for_a_pub_the_core_delivers_in_the_same_bytes(
    early, segments, serve
):
    """The stack never sees a crafted segment, so one that is not served leaves no trace."""
    rng, served, commands = random.Random(1), 0, b"SUB > 1\r\nSUB a.* 22\r\nSUB a.b q 333\r\n"
    publisher, subscriber = early.join(headers=True), early.join(commands, headers=True)
    with contextlib.ExitStack() as stack:
        plain = serve()
        plain_publisher, plain_subscriber = (
            stack.enter_context(contextlib.closing(Wire(plain, headers=True))) for _ in range(2)
        )
        plain_subscriber.ask(commands)
        stack.enter_context(attached(early.near, "near0", DROP_DOOMED, place=0))
        for data in (mutated_pub(rng) for _ in range(1000)):
            if early.outcome(segments.send, publisher, data, {"hops": DOOMED_HOPS}) == SERVED:
                served += 1
                assert publisher.ask(data) == plain_publisher.ask(data) == b"", data
                ours, theirs = subscriber.ask(), plain_subscriber.ask()
                assert sorted(ours.split(b"\r\n")) == sorted(theirs.split(b"\r\n")), data
    assert 100 < served < 900

"""Every reason to fall back is counted, and the message still arrives, once."""

import contextlib
import socket
import time
from pathlib import Path

import pytest

from harness.link import BROKER_6
from harness.network import Host
from harness.waiting import eventually
from harness.wire import DatagramWire, pub
from kernel.cut_through.early_link import MARKS, NO_BURST_S, SERVED, msg, pass_on
from kernel.cut_through.segments import Segments
from kernel.cut_through.soak.faulty_wire import FaultyWire
from subduct_kernel.layout import CutThroughFallback
from subduct_kernel.loader.hooks import ATTACH_TCX_EGRESS

pytestmark = MARKS

CASES = {}
PUB, MSG = pub(b"a", b"x"), msg(b"a", b"x")


def case(function):
    CASES[function.__name__.rstrip("_")] = function
    return function


def explained(early, subject="a"):
    return early.control.explain(subject)["tcp_fallback"]


@case
def other_publisher(early, reason):
    early.check_pair(early.join(kind=DatagramWire), early.join(b"SUB a 1\r\n"), reason)


@case
def burst(early, reason):
    (publisher, subscriber), before = early.pair(), early.counts()

    def attempt():
        with early.frozen():
            for _ in range(20):
                publisher.sock.send(PUB)
        counted = early.since(before)
        assert (publisher.ask(), subscriber.ask()) == (b"", MSG * 20)
        return reason in counted

    eventually(attempt)


@case
def not_a_lone_pub(early, reason):
    publisher, subscriber = early.pair()
    early.check(publisher, PUB * 2, {subscriber: MSG * 2}, reason)
    early.check(publisher, pub(b"a", bytes(3000)), {subscriber: msg(b"a", bytes(3000))}, reason)


@case
def overload(early, reason):
    subscribers = [early.connect() for _ in range(66)]
    publisher, subjects = early.join(), [b"s%d" % (index % 3) for index in range(66)]
    for subscriber, subject in zip(subscribers, subjects, strict=True):
        subscriber.ask(b"SUB %b 1\r\n" % subject)
    early.settle()

    def attempt():
        for subject in subjects[:3]:
            publisher.send(pub(subject, b"x"))
            time.sleep(NO_BURST_S)
        outcomes = {early.outcome(publisher.send, pub(b"nobody", b"x")) for _ in range(10)}
        assert publisher.ask() == b""
        assert [each.ask() for each in subscribers] == [msg(each, b"x") for each in subjects]
        return reason in outcomes

    eventually(attempt)
    early.check(publisher, pub(b"nobody", b"x"), {})  # It ends by itself.


def crafted(early, reason, changes):
    publisher, subscriber = early.pair()
    with contextlib.closing(Segments(early)) as segments:
        assert early.outcome(segments.send, publisher, PUB, changes) == reason
    assert (publisher.ask(PUB), subscriber.ask()) == (b"", MSG)


@case
def unusual_segment(early, reason):
    crafted(early, reason, {"ack": 1})


@case
def bad_checksum(early, reason):
    crafted(early, reason, {"tcp_error": 1})


@case
def out_of_turn(early, reason):
    crafted(early, reason, {"seq": -len(PUB)})


@case
def strict_client(early, reason):
    subscriber, verbose = early.join(b"SUB a 1\r\n"), early.join(verbose=True)
    early.check(verbose, PUB, {verbose: b"+OK\r\n", subscriber: MSG}, reason)
    early.check_pair(early.join(pedantic=True), subscriber, reason)


@case
def closing(early, reason):
    (publisher, subscriber), before = early.pair(), early.counts()
    with early.frozen():
        subscriber.sock.shutdown(socket.SHUT_WR)
        publisher.send(PUB)
    assert early.since(before) == {reason: 1}
    assert subscriber.rest() in (b"", MSG)


@case
def pending_change(early, reason):
    publisher, subscriber, unread = early.ahead_with_a_shut_window()
    early.control.set_offload("tc", cut_through=False)
    eventually(lambda: early.outcome(publisher.send, pub(b"nobody", b"")) == reason)
    assert subscriber.ask() == unread


@case
def unusual_subject(early, reason):
    publisher, subscriber, subject = early.join(), early.join(b"SUB > 1\r\n"), b"s" * 128
    early.check(publisher, pub(subject, b"x"), {subscriber: msg(subject, b"x")}, reason)
    early.check(publisher, pub(subject[1:], b"x"), {subscriber: msg(subject[1:], b"x")})


@case
def publish_rights(early, reason):
    publisher, data = early.join(), b"PUB a _GR_.x 0\r\n\r\n"
    refusal = b"-ERR 'Permissions Violation for Publish with Reply of \"_GR_.x\"'\r\n"
    early.check(publisher, data, {publisher: refusal}, reason)


@case
def other_subscriber(early, reason):
    publisher, subscriber = early.join(), early.join(b"SUB a 12345678\r\nSUB b 123456789\r\n")
    early.check(publisher, PUB, {subscriber: msg(b"a", b"x", b"12345678")})
    early.check(publisher, pub(b"b", b"x"), {subscriber: msg(b"b", b"x", b"123456789")}, reason)
    local = early.join(b"SUB a 1\r\n", on=early.near)
    early.check(publisher, PUB, {subscriber: msg(b"a", b"x", b"12345678"), local: MSG}, reason)
    assert explained(early) == reason


@case
def checked_subscriber(early, reason):
    early.check_pair(early.join(), early.join(b"SUB a 1\r\nUNSUB 1 100000\r\n"), reason)
    assert explained(early) == reason


@case
def import_(early, reason):
    early.reload({"mappings": {"old": "a"}})
    publisher, subscriber = early.pair()
    early.check(publisher, pub(b"old", b"x"), {subscriber: MSG}, reason)
    assert explained(early, "old") == reason


@case
def no_responders(early, reason):
    publisher = early.join(b"SUB r 1\r\n", headers=True, no_responders=True)
    data = b"PUB a r 0\r\n\r\n"
    answer = publisher.ask(data)
    assert b"NATS/1.0 503" in answer
    early.check(publisher, data, {publisher: answer}, reason)


@case
def fanout_limit(early, reason):
    publisher, subscriber = early.join(), early.join()
    for copies, outcome in (32, SERVED), (33, reason):
        subscriber.ask(b"".join(b"SUB a %d\r\n" % sid for sid in range(copies)))
        eventually(lambda: attempt(early, publisher, subscriber, copies) == outcome)  # noqa: B023
    assert explained(early) == reason
    subscriber.ask(b"".join(b"UNSUB %d\r\n" % sid for sid in range(33)))
    for members, outcome in (64, SERVED), (65, reason):
        subscriber.ask(b"".join(b"SUB a q %d\r\n" % sid for sid in range(members)))
        eventually(lambda: attempt(early, publisher, subscriber, 1) == outcome)  # noqa: B023
    assert explained(early) == reason


def attempt(early, publisher, subscriber, copies):
    outcome = early.outcome(publisher.send, PUB)
    assert publisher.ask() == b""
    lines = subscriber.ask().split(b"\r\nx\r\n")[:-1]
    assert len(set(lines)) == len(lines) == copies
    return outcome


@case
def unknown_neighbour(early, reason):
    with Host() as other:
        early.near.wire_to(other, ("near1", "10.78.0.1"), ("far1", "10.78.0.2"))
        subscriber = early.join(b"SUB a 1\r\n", on=other, host="10.78.0.1")
        early.check_pair(early.join(), subscriber, reason)
        assert explained(early) == reason
        early.hang_up()


@case
def mixed_families(early, reason):
    early.check_pair(early.join(), early.join(b"SUB a 1\r\n", host=BROKER_6), reason)


@case
def headers(early, reason):
    data = b"HPUB a 12 13\r\nNATS/1.0\r\n\r\nx\r\n"
    early.check(early.join(headers=True), data, {early.join(b"SUB a 1\r\n"): MSG}, reason)


@case
def long_path(early, reason):
    publisher = early.join()
    with FaultyWire(early, 1, faults=["reordered"], hooks=[ATTACH_TCX_EGRESS]):
        subscriber = early.join(b"SUB a 1\r\n")
        eventually(lambda: attempt(early, publisher, subscriber, 1) == reason)


@case
def too_large(early, reason):
    publisher, subscriber = early.pair()
    most = subscriber.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
    fits = bytes(most - len(msg(b"a", bytes(1000))) + 1000)
    for payload, outcome in (fits, SERVED), (fits + b"x", reason):
        early.check(publisher, pub(b"a", payload), {subscriber: msg(b"a", payload)}, outcome)


@case
def backlog(early, reason):
    publisher, subscriber, unread = early.ahead_with_a_shut_window()
    publisher.ask()
    outcomes = []
    eventually(lambda: outcomes.append(early.outcome(publisher.send, PUB)) or reason in outcomes)
    assert SERVED not in outcomes
    assert (publisher.ask(), subscriber.ask()) == (b"", unread + MSG * len(outcomes))


@case
def ring_full(early, reason):
    (publisher, subscriber), before = early.pair(), early.counts()
    with early.frozen():
        for _ in range(16):
            pass_on(publisher, subscriber, bytes(1000))
        time.sleep(NO_BURST_S)
        publisher.send(pub(b"a", bytes(1000)))
    assert early.since(before) == {SERVED: 16, reason: 1}
    assert (publisher.ask(), subscriber.ask()) == (b"", msg(b"a", bytes(1000)))


@pytest.mark.parametrize("reason", CASES)
def test_it_is_counted_and_goes_the_ordinary_way(early, reason):
    CASES[reason](early, reason)


def test_every_reason_has_a_case_and_a_row_in_the_guide():
    reasons = {reason.name.lower() for reason in CutThroughFallback}
    guide = (Path(__file__).parents[3] / "docs/guides/cut-through.md").read_text()
    assert set(CASES) == reasons
    assert [reason for reason in reasons if f"| `{reason}` |" not in guide] == []

"""The programs and the core's trie find the same receivers, also while the table changes."""

import collections
import contextlib
import itertools
import multiprocessing
import select
import socket
from ipaddress import ip_address
from random import Random

import pytest

from harness import packets
from harness.network import Host
from harness.packets import PORT, ParsedPacket, ProgramRunner
from harness.subject_model import (
    is_permitted,
    matches,
    random_pattern,
    random_rules,
    random_subject,
)
from harness.wire import TIMEOUT_S
from subduct.frame import Frame, Kind
from subduct_kernel.loader.spent_subscriptions import SpentSubscriptions
from subduct_kernel.table.explain import explain, fallback_before_lookup
from subduct_kernel.table.lookup import find
from subduct_kernel.table.sessions import Peer, PublishRules

pytestmark = pytest.mark.kernel

BROKER, SECRET, PUBLISHER, RECEIVER = ip_address("10.0.0.1"), b"twelve bytes", 1, 2
ETH_P_IP, SO_RCVBUFFORCE = 0x0800, 33


def peer(client, **fields):
    return Peer(BROKER + client, 5000 + client, BROKER, SECRET, 1400, True, **fields)


def packet(subject, messages=1):
    frame = Frame(Kind.PUB, 1, PUBLISHER, SECRET, subject, b"", [b"x"] * messages)
    return packets.packet(frame, (BROKER + PUBLISHER, 5000 + PUBLISHER), (BROKER, PORT))


def sids_in(data):
    frame = ParsedPacket(data).frame
    return [frame.sid] * len(frame.share)


@pytest.fixture
def runner():
    with Host() as host, host.entered():
        made = ProgramRunner(fanout=1024, slots=4096)
        for client in PUBLISHER, RECEIVER:
            made.sessions.add_peer(client, peer(client))
        made.commit()
        yield made


@pytest.fixture
def publish(runner):
    """Returns why TC passed the frame up, or else each delivery's sid. Clones leave by loopback."""

    def publish(subject, messages=1):
        before = runner.programs.counters()["deliveries"]
        verdict, last, reasons = runner.run("tc", packet(subject, messages))
        counted = runner.programs.counters()["deliveries"] - before
        sids = sids_in(last) if verdict == "send" else []
        # A busy kernel leaves some of the clones for later.
        while select.select([capture], [], [], TIMEOUT_S if len(sids) < counted else 0)[0]:
            sids += sids_in(capture.recv(2048))
        assert len(sids) == counted
        return reasons or sorted(sids)

    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_IP)) as capture:
        capture.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
        yield publish


@pytest.mark.parametrize("seed", range(3))
def test_the_programs_deliver_to_those_whom_the_trie_finds(runner, publish, seed):
    random, sids, served = Random(seed), {}, 0
    accounts = ["$G", "A", "B"][: 1 + seed]
    for step in range(1, 1500):
        if step % 50 == 1:
            rules, account = random_rules(random), random.choice(accounts)
            encoded = (tuple(map(str.encode, each)) for each in (rules.allow or ">", rules.deny))
            rights = {
                "rules": PublishRules(*encoded),
                "account": runner.router.account_number(account),
            }
            runner.sessions.add_peer(PUBLISHER, peer(PUBLISHER, **rights))
            runner.commit()
        if sids and random.random() < len(sids) / 80 / len(accounts):
            runner.sublist.unsubscribe(gone := random.choice(list(sids)))
            del sids[gone]
        else:
            queue = random.choice([b"", b"", b"p", b"q", b"r" * 16])
            pattern, owner = random_pattern(random, 0.4), random.choice(accounts)
            sids[runner.subscribe(pattern, RECEIVER, step, queue, account=owner)] = step
        subject, messages = random_subject(random), random.choice([1, 1, 7])
        found = publish(subject, messages)
        if not matches(b">", subject):
            assert found == ["unusual_subject"]
        elif not is_permitted(rules, subject):
            assert found == ["publish_rights"]
        else:
            plain, groups = runner.sublist.match(subject, account)
            group_of = {sids[each]: sids[group[0]] for group in groups for each in group}
            expected = [sids[each] for each in [*plain, *(group[0] for group in groups)]]
            assert sorted(group_of.get(sid, sid) for sid in found) == sorted(expected * messages)
            served += bool(expected)
    assert served > 200


def test_explain_knows_just_when_a_lookup_takes_too_many_steps(runner, publish):
    tokens, outcomes = [b"x" * 20, *[b"y"] * 6], set()
    for stars in itertools.product([False, True], repeat=len(tokens)):
        pattern = [b"*" if is_star else token for token, is_star in zip(tokens, stars, strict=True)]
        runner.subscribe(b".".join(pattern), RECEIVER, 1)
        gave_up = publish(b".".join(tokens)) == ["inner_wildcard"]
        assert find(runner.segments.table, b".".join(tokens)).is_too_complex == gave_up
        outcomes.add(gave_up)
    assert outcomes == {False, True}


def test_the_longest_subjects_are_matched(runner, publish):
    for sid, pattern in enumerate([b".".join([b"a"] * 64), b"*." * 62 + b">", b"*"]):
        runner.subscribe(pattern, RECEIVER, sid)
    assert publish(b"a" * 127) == [2]
    assert publish(b".".join([b"b"] * 64)) == [1]
    assert publish(b".".join([b"a"] * 64)) in ([0, 1], ["inner_wildcard"])


@pytest.mark.parametrize("size", [1, 2, 300])
def test_as_many_queue_groups_as_the_fan_out_allows_each_get_one(runner, publish, size):
    count = 900 // size * size
    for sid in range(count):
        runner.subscribe([b"a", b"*", b">"][sid % 3], RECEIVER, sid, b"%d" % (sid // size))
    assert [sid // size for sid in publish(b"a")] == [*range(count // size)]


def test_the_most_queue_groups_are_served_wherever_their_names_lie_in_the_table(runner, publish):
    random = Random(0)
    serials = [runner.subscribe(b"a", RECEIVER, sid, b"%d" % sid) for sid in range(3900)]
    kept = set(random.sample(range(len(serials)), 1024))
    for sid, serial in enumerate(serials):
        if sid not in kept:
            runner.sublist.unsubscribe(serial)
    assert publish(b"a") == sorted(kept)


@pytest.mark.parametrize("program", ["xdp", "tc"])
def test_a_member_that_only_userspace_can_reach_keeps_its_share(runner, program):
    """Userspace shares what it gets among all the members, so it must get every message."""
    for sid, client in enumerate([RECEIVER, RECEIVER, 99, RECEIVER]):
        runner.subscribe(b"a", client, sid, b"q")
    reasons = [runner.run(program, packet(b"a"))[2] for _ in range(12)]
    assert reasons[3:] == [["unknown_neighbour"]] * 9


@pytest.mark.parametrize("subject", [b"_SYS", b"_GR_", b"_SYS.a", b"_SYSTEM", b"a._SYS"])
def test_explain_knows_which_subjects_are_reserved(publish, subject):
    reason = fallback_before_lookup(subject)
    assert publish(subject) == ([reason.name.lower()] if reason else [])


@pytest.mark.parametrize("queues", [[b""], [b"", b""], [b"", b"q"], [b"p", b"q"], [b"q"] * 33])
def test_explain_names_the_reason_that_xdp_finds_first(runner, queues):
    for sid, queue in enumerate(queues):
        runner.subscribe(b"a", RECEIVER, sid, queue, needs_checks=True)
    said = explain("xdp", find(runner.segments.table, b"a"), runner.sessions, 1024)
    assert runner.run("xdp", packet(b"a"))[2] == [said.fallback]


def test_a_count_is_used_up_exactly_and_then_reported(runner, publish):
    spent = SpentSubscriptions(runner.programs)
    for sid, limit in (1, 1), (2, 4), (3, 5):
        runner.sublist.set_limit(serial := runner.subscribe(b"a", RECEIVER, sid), limit)
    assert (publish(b"a", 2), spent.take()) == (["unsubscribe_count"], {})
    assert (publish(b"a"), spent.take()) == ([1, 2, 3], {RECEIVER: [1]})
    assert runner.sublist.claim(serial)
    assert (publish(b"a", 3), spent.take()) == ([2, 2, 2, 3, 3, 3], {RECEIVER: [2, 3]})
    assert (publish(b"a"), runner.sublist.claim(serial)) == ([], False)


def test_a_member_whose_count_is_used_up_leaves_its_share_to_the_others(runner, publish):
    runner.sublist.set_limit(runner.subscribe(b"a", RECEIVER, 1, b"q"), 2)
    runner.subscribe(b"a", RECEIVER, 2, b"q")
    assert collections.Counter(sid for _ in range(9) for sid in publish(b"a")) == {1: 2, 2: 7}


def test_a_frame_that_goes_up_after_all_uses_none_of_a_count(runner, publish):
    for sid in range(500):
        runner.sublist.set_limit(runner.subscribe(b"a", RECEIVER, sid), 1)
    unknown = runner.subscribe(b"a", 99, 1)
    assert publish(b"a") == ["unknown_neighbour"]
    runner.sublist.unsubscribe(unknown)
    assert (publish(b"a"), publish(b"a")) == ([*range(500)], [])


@contextlib.contextmanager
def flood(runner, program, data):
    """Has another process run the program again and again, so that it shares no GIL with us."""
    getattr(runner.programs, program)
    context = multiprocessing.get_context("fork")
    stop, has_begun = context.Event(), context.Event()

    def run():
        while not stop.is_set():
            for _ in range(100):
                runner.run_uncounted(program, data)
            has_begun.set()

    child = context.Process(target=run)
    child.start()
    try:
        assert has_begun.wait(60)
        yield
    finally:
        stop.set()
        child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("program", ["xdp", "tc"])
def test_a_group_that_always_has_a_member_never_looks_empty(runner, program):
    """Its one member keeps moving between patterns, and the slots are soon used again."""
    serial = runner.subscribe(b"a.b", RECEIVER, 1, b"q")
    with flood(runner, program, packet(b"a.b")):
        for pattern in [b"*.b", b"a.>", b">", b"a.*", b"*.*", b"a.b"] * 30_000:
            serial, old = runner.subscribe(pattern, RECEIVER, 1, b"q"), serial
            runner.sublist.unsubscribe(old)
    counters = runner.programs.counters()
    assert counters["drops"]["no_interest"] == 0
    assert counters["deliveries"] == counters["messages_in"] > 0


@pytest.mark.parametrize("program", ["xdp", "tc"])
def test_the_programs_and_userspace_never_exceed_a_count_together(runner, program):
    claimed, rounds, limit = 0, 20_000, 5
    with flood(runner, program, packet(b"a")):
        for _ in range(rounds):
            serial = runner.subscribe(b"a", RECEIVER, 1, limit=limit)
            while runner.sublist.claim(serial):
                claimed += 1
            runner.sublist.unsubscribe(serial)
    assert claimed + runner.programs.counters()["deliveries"] == rounds * limit


def queues_that_collide(runner):
    """Two names that have the same slot in `join_group`."""
    by_slot = {}
    while True:
        name = b"%d" % len(by_slot)
        runner.subscribe(name, RECEIVER, 1, name)
        (member,) = find(runner.segments.table, name).receivers
        slot = member.queue * 0x9E3779B1 % 2**32 >> 21
        if by_slot.setdefault(slot, name) != name:
            return by_slot[slot], name


def test_a_group_stays_whole_when_a_member_of_another_runs_out_as_it_is_listed(runner):
    first, second = queues_that_collide(runner)
    queues = first, second, second, first
    serials = [runner.subscribe(b"a", RECEIVER, sid, queue) for sid, queue in enumerate(queues)]
    with flood(runner, "tc", packet(b"a")):
        for limit in [2**40, 1] * 1_000_000:
            runner.sublist.set_limit(serials[2], limit)
    counters = runner.programs.counters()
    assert counters["deliveries"] == 2 * counters["messages_in"] > 0

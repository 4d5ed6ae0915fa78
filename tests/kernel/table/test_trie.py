"""The table as the core writes it. tests/bpf/test_matching.py has the programs read it."""

import mmap
import select
from random import Random

import pytest

from harness.subject_model import (
    is_permitted,
    matches,
    random_pattern,
    random_rules,
    random_subject,
)
from subduct.core.router.router import Router
from subduct.core.testing.probe import SublistProbe
from subduct_kernel.table.lookup import find
from subduct_kernel.table.trie import Table


@pytest.fixture
def router():
    return Router()


@pytest.fixture
def probe(router):
    return SublistProbe(router)


def memory():
    return mmap.mmap(-1, 8 << 20)


def grow(table):
    for pool in "nodes", "receivers":
        while table.wants_segment(pool):
            table.add_segment(pool, memory())


def attach_table(router, **limits):
    table = Table(memory(), **limits)
    grow(table)
    router.attach(table, memory(), memory())
    return table


def sids(table, subject):
    return [each.sid for each in find(table, subject).receivers]


def is_signalled(table):
    return bool(select.select([table.eventfd], [], [], 0)[0])


@pytest.mark.parametrize("seed", range(4))
def test_a_lookup_finds_just_the_subscriptions_that_match(router, probe, seed):
    random, table, live = Random(seed), attach_table(router, max_slots=400), {}
    subjects = [s for _ in range(40) if matches(b">", s := random_subject(random))]
    for step in range(1500):
        if live and random.random() < len(live) / 60:
            probe.unsubscribe(gone := random.choice(list(live)))
            del live[gone]
        else:
            pattern, queue = random_pattern(random, 0.3), random.choice([b"", b"q", b"q" * 40])
            sid = random.choice([step, step, None])
            live[probe.subscribe(pattern, queue, sid=sid)] = pattern, queue, sid
        subject = random.choice(subjects)
        found = find(table, subject)
        wanted = [each for each in live.values() if matches(each[0], subject)]
        assert sorted(found.patterns) == sorted({pattern for pattern, *_ in wanted})
        queues = {sid: queue for _, queue, sid in wanted if sid is not None}
        assert sorted(each.sid for each in found.receivers) == sorted(queues)
        groups = {(each.queue, queues[each.sid]) for each in found.receivers}
        assert len(groups) == len(dict(groups)) == len(set(queues.values()))
        streams = [bool(queue) for _, queue, sid in wanted if sid is None]
        assert (found.streams, found.stream_members) == (streams.count(False), sum(streams))
    for serial in live:
        probe.unsubscribe(serial)
    assert (table.missing, table.sizes["entries"], table.sizes["receiver_sets"]) == (0, 0, 0)


@pytest.mark.parametrize("seed", range(4))
def test_a_role_allows_just_what_its_rules_do(router, seed):
    random, table = Random(seed), attach_table(router, max_slots=200)
    for _ in range(200):
        rules = random_rules(random)
        role = table.add_role(*(map(str.encode, each) for each in (rules.allow or ">", rules.deny)))
        for subject in (random_subject(random) for _ in range(30)):
            if matches(b">", subject):
                found = find(table, subject, role)
                assert bool(found.allows and not found.denies) == is_permitted(rules, subject)
        table.remove_role(role)


def test_rules_that_do_not_fit_leave_nothing_behind(router):
    table, many = attach_table(router, max_slots=50), [b"%d" % number for number in range(50)]
    assert table.add_role([b">"], many) is None
    assert table.add_role([b">"], many[:30])


def test_tokens_that_differ_only_in_length_are_told_apart(router, probe):
    table = attach_table(router)
    for size in range(1, 126):
        probe.subscribe(b"x" * size + b".*", sid=size)
    for size in range(1, 126):
        assert sids(table, b"x" * size + b".y") == [size]


def test_a_pattern_too_long_for_the_programs_takes_no_room(router, probe):
    table = attach_table(router, max_slots=20)
    serial = probe.subscribe(b"x." * 64 + b"x", sid=1)
    assert (table.missing, table.sizes["entries"]) == (0, 0)
    probe.unsubscribe(serial)
    assert table.missing == 0


def test_the_table_asks_for_room_early_and_takes_what_it_missed_once_it_has_some(router, probe):
    table, count = attach_table(router), 0
    while not is_signalled(table):
        probe.subscribe(b"%d" % (count := count + 1), sid=count)
    assert not table.missing
    serials = [probe.subscribe(b"%d" % sid, sid=sid) for sid in range(count + 1, 40_000)]
    missing = table.missing
    probe.unsubscribe(serials[-1])
    assert table.missing == missing - 1 > 0
    assert not all(router.insert_missing() for _ in range(100))
    grow(table)
    while table.missing:
        assert router.insert_missing()
    assert [sids(table, b"%d" % sid) for sid in range(39_997, 40_000)] == [[39_997], [39_998], []]


def test_subscriptions_from_before_the_table_keep_what_is_left_of_their_counts(router, probe):
    spent, limited = (probe.subscribe(b"a", sid=limit, limit=limit) for limit in (1, 2))
    assert probe.claim(spent) and probe.claim(limited)
    table = attach_table(router)
    assert table.missing == 2
    router.insert_missing()
    assert (table.missing, sids(table, b"a")) == (0, [2])
    assert [probe.claim(limited), probe.claim(limited), sids(table, b"a")] == [True, False, []]

from random import Random

import pytest

from harness.subject_model import matches, random_pattern, random_subject
from subduct_kernel.layout import Fallback
from subduct_kernel.table.compiler import BATCH_SIZE, NO_RECEIVERS, Compiler, Entry
from subduct_kernel.table.receivers import Hop, Receiver, ReceiverSet


def receiver(sid, queue=b""):
    return Receiver(queue, 1, sid, sid, bytes(8), 1, Hop(1, 1, 0, 1500, bytes(12)), 1472, True)


def compiled(*subscriptions, max_fanout=256):
    compiler = Compiler(max_fanout)
    for serial, (subject, target) in enumerate(subscriptions):
        compiler.insert(serial, subject, target or receiver(serial))
    compiler.take_changes()
    return compiler


def look_up(table, subject):
    """As the kernel does: the longest key that the subject and a space begin with."""
    keys = [key for key in table if (subject + b" ").startswith(key)]
    if not keys:
        return NO_RECEIVERS
    entry = table[max(keys, key=len)]
    return entry.exact if subject.count(b".") + 1 == entry.tokens else entry.deeper


def sids(found):
    return found.fallback or {each.sid for each in found.receivers}


@pytest.mark.parametrize("seed", range(4))
def test_the_table_gives_the_old_answer_or_the_new_one_after_every_write(seed):
    random, compiler, table, live, hot = Random(seed), Compiler(256), {}, {}, set()
    subjects = [s for _ in range(80) if matches(b">", s := random_subject(random))]
    literals = [s for s in subjects if not {b"*", b">"} & set(s.split(b"."))]
    for round_ in range(150):
        for serial in range(round_ * 4, round_ * 4 + random.randint(1, 4)):
            if live and random.random() < len(live) / 24:
                compiler.remove(gone := random.choice(list(live)))
                del live[gone]
            else:
                live[serial] = random_pattern(random, inner_stars=0.05)
                compiler.insert(serial, live[serial], receiver(serial))
        hot ^= {subject := random.choice(literals)}
        compiler.set_hot(subject, subject in hot)

        old = [look_up(table, subject) for subject in subjects]
        changes = compiler.take_changes().changes
        new = [compiler.find(subject)[1] for subject in subjects]
        for key, entry in changes:
            table = {k: v for k, v in (table | {key: entry}).items() if v}
            for subject, *either in zip(subjects, old, new, strict=True):
                assert look_up(table, subject) in either
        has_inner = any(b"*" in pattern.split(b".")[:-1] for pattern in live.values())
        for subject in subjects:
            allowed = [{sid for sid in live if matches(live[sid], subject)}]
            allowed += [Fallback.INNER_WILDCARD] * (has_inner and subject not in hot)
            assert sids(look_up(table, subject)) in allowed
    for serial in live:
        compiler.remove(serial)
    for subject in hot:
        compiler.set_hot(subject, False)
    assert dict(compiler.take_changes().changes) == dict.fromkeys(table)


def test_a_star_in_the_middle_sends_up_only_what_is_under_its_prefix_and_has_no_entry():
    compiler = compiled((b"md.*.acme", None), (b"md.eq.acme", None), (b"mdx.>", None))
    assert compiler.find(b"md.fx.acme")[1] == ReceiverSet(
        (), Fallback.INNER_WILDCARD, approximate=True
    )
    assert sids(compiler.find(b"md.eq.acme")[1]) == {0, 1}
    assert sids(compiler.find(b"mdx.eq.acme")[1]) == {2}


@pytest.mark.parametrize("monitored", [b">", b"*.b", b"a.b"])
def test_stream_subscribers_are_left_to_userspace_and_hold_nobody_back(monitored):
    monitors = [(monitored, Fallback.STREAM_RECEIVER)] * 300
    compiler = compiled((b"a.*", None), *monitors)
    assert compiler.find(b"a.b")[1][:3] == ((receiver(0),), None, True)
    compiler.remove(1)
    assert compiler.take_changes().changes == []


def test_a_queue_groups_members_are_adjacent_whatever_their_subjects():
    queues = [(b">", b"red"), (b"a.*", b"blue"), (b"a.b", b"red"), (b"a.b", b"")]
    compiler = compiled(*[(subject, receiver(0, queue)) for subject, queue in queues])
    found = [each.queue for each in compiler.find(b"a.b")[1].receivers]
    assert found == [b"", b"blue", b"red", b"red"]


def test_a_change_rewrites_only_the_entries_that_it_affects():
    compiler = compiled(*[(subject, None) for subject in (b"a.x", b"a.x.y", b"b.x", b"a")])
    compiler.insert(9, b"a.*", receiver(9))
    assert compiler.take_changes().changes == [
        (b"a.x ", Entry(2, ReceiverSet((receiver(9), receiver(0))), NO_RECEIVERS)),
        (b"a.", Entry(2, ReceiverSet((receiver(9),)), NO_RECEIVERS)),
    ]
    assert compiler.take_changes().changes == []


def test_a_receiver_set_past_the_limit_goes_to_userspace_and_comes_back():
    compiler = compiled((b">", None), *[(b"a.b", None)] * 4, max_fanout=4)
    assert sids(compiler.find(b"a.b")[1]) == Fallback.FANOUT_LIMIT
    compiler.remove(1)
    compiler.take_changes()
    assert sids(compiler.find(b"a.b")[1]) == {0, 2, 3, 4}


def test_a_wide_change_comes_in_batches_and_a_narrow_one_goes_ahead_of_them():
    subjects = [b"wide.%d" % number for number in range(10 * BATCH_SIZE)]
    compiler = compiled(*[(subject, None) for subject in subjects])
    compiler.insert(9000, b"wide.>", receiver(9000))
    changes, is_complete = compiler.take_changes()
    assert (len(changes), is_complete) == (BATCH_SIZE, False)

    compiler.insert(9001, b"narrow", receiver(9001))
    for serial in range(0, len(subjects), 2):
        compiler.remove(serial)
    assert compiler.take_changes().is_complete
    assert sids(compiler.find(b"narrow")[1]) == {9001}
    assert compiler.has_backlog

    while compiler.has_backlog:
        compiler.take_changes()
    for serial, subject in enumerate(subjects):
        assert sids(compiler.find(subject)[1]) == {9000, *[serial] * (serial % 2)}

import collections
import itertools
from random import Random

import pytest

from harness.subject_model import matches, random_pattern, random_subject
from subduct.core.router.router import Router
from subduct.core.testing.probe import SublistProbe
from subduct.core.tuning import Tuning


def lookups(probe, subjects):
    before = probe.lookups
    for subject in subjects:
        probe.match(subject)
    return {name: n - before[name] for name, n in probe.lookups.items() if n > before[name]}


@pytest.mark.parametrize("off", ["", "l1", "l2", "l1 l2", "admission", "zones"])
@pytest.mark.parametrize("seed", range(3))
def test_trie_and_caches_agree_with_the_reference_under_churn(seed, off):
    router = Router(Tuning.of(off=off.split()))
    random, probe, other_worker, live = Random(seed), SublistProbe(router), SublistProbe(router), {}
    for step in range(1500):
        if step % 100 == 0:
            probe.sweep()
        if live and random.random() < len(live) / 40:
            serial = random.choice(list(live))
            probe.unsubscribe(serial)
            del live[serial]
        else:
            pattern, queue = random_pattern(random), random.choice([b"", b"", b"red", b"blue"])
            live[probe.subscribe(pattern, queue)] = pattern, queue
        for _ in range(5):
            subject, expected = random_subject(random), collections.defaultdict(list)
            for serial, (pattern, queue) in live.items():
                if matches(pattern, subject):
                    expected[queue].append(serial)
            plain, groups = random.choice([probe, other_worker]).match(subject)
            assert plain == expected.pop(b"", [])
            assert sorted(groups) == sorted(expected.values())
    for cache in "l1", "l2":
        assert bool(probe.lookups[f"{cache}_hits"]) == (cache not in off)


@pytest.mark.parametrize(("seed", "off"), [(0, ""), (1, "admission")])
def test_they_agree_too_when_subjects_drive_one_another_out_of_the_caches(seed, off):
    router = Router(Tuning.of(off=off.split()))
    random, probe, other_worker, live = Random(seed), SublistProbe(router), SublistProbe(router), {}
    subjects = [b"%d.%d.%d" % each for each in itertools.product(range(4), range(4), range(500))]
    for _ in range(150):
        if len(live) == 8:
            probe.unsubscribe(serial := random.choice(list(live)))
            del live[serial]
        first, second, last = random.choice(subjects).split(b".")
        tokens = first, random.choice([second, second, b"*"]), random.choice([last, b"*", b">"])
        live[probe.subscribe(b".".join(tokens))] = b".".join(tokens)
        for subject in random.choices(subjects, k=100):
            expected = [serial for serial, pattern in live.items() if matches(pattern, subject)]
            for worker in probe, other_worker, probe:
                assert worker.match(subject) == (expected, [])
    assert all(probe.lookups[answer] for answer in ("l1_hits", "l2_hits", "trie_walks"))


@pytest.mark.parametrize("subject", [b"", b".", b"a.", b".a", b"a..b", b"a.>.b", b">.>"])
def test_an_invalid_subject_is_refused(probe, subject):
    with pytest.raises(ValueError, match="invalid subject"):
        probe.subscribe(subject)


@pytest.mark.parametrize("size", range(1, 20))
def test_a_subject_with_an_empty_token_reaches_nobody(probe, size):
    serial = probe.subscribe(b">")
    for at in range(size + 1):
        before, after = b"a" * at, b"a" * (size - at)
        assert probe.match(before + b".." + after) == ([], [])
        assert probe.match(before + b"." + after) == ([serial] * (0 < at < size), [])


def test_a_subject_is_cached_when_it_comes_again_and_another_worker_finds_it_in_l2(router, probe):
    assert lookups(probe, [b"a.b"] * 5) == {"trie_walks": 2, "l1_hits": 3}
    assert lookups(SublistProbe(router), [b"a.b"] * 5) == {
        "trie_walks": 1,
        "l2_hits": 1,
        "l1_hits": 3,
    }


@pytest.mark.parametrize(("off", "answer"), [([], "l1_hits"), (["zones"], "trie_walks")])
def test_a_change_elsewhere_leaves_a_cached_answer_in_place(off, answer):
    probe = SublistProbe(Router(Tuning.of(off=off)))
    probe.subscribe(b"md.eq.>")
    lookups(probe, [b"md.eq.acme"] * 2)
    for subject in b"md.fx.>", b"md.eq.other", b"_INBOX.x.*":
        probe.unsubscribe(probe.subscribe(subject))
        assert lookups(probe, [b"md.eq.acme"]) == {answer: 1}


@pytest.mark.parametrize("depth", [1, 4, 5, 6, 41])
def test_a_change_at_any_depth_of_a_cached_subject_is_seen(probe, depth):
    subject = b".".join([b"a"] * depth)
    for pattern in [*(b"a." * before + b">" for before in range(depth)), subject]:
        lookups(probe, [subject] * 3)
        probe.unsubscribe(probe.subscribe(b"elsewhere"))
        assert lookups(probe, [subject]) == {"l1_hits": 1}
        serial = probe.subscribe(pattern)
        assert [probe.match(subject) for _ in range(3)] == [([serial], [])] * 3
        probe.unsubscribe(serial)
        assert probe.match(subject) == ([], [])


@pytest.mark.parametrize("size", [81, 82, 83, 256])
def test_a_subject_of_dots_alone_reaches_nobody(probe, size):
    probe.subscribe(b">")
    assert [probe.match(b"." * size) for _ in range(4)] == [([], [])] * 4


@pytest.mark.parametrize("off", [[], ["admission"]])
def test_one_off_subjects_do_not_drive_steady_ones_out(off):
    probe, steady = SublistProbe(Router(Tuning.of(off=off))), [b"md.%d" % n for n in range(1000)]
    lookups(probe, steady * 30)
    lookups(probe, (b"_INBOX.%d" % number for number in range(100_000)))
    assert (lookups(probe, steady).get("l1_hits", 0) > 900) == (not off)


def test_subjects_that_share_entries_of_l2_do_not_take_turns_in_them():
    probe = SublistProbe(Router(Tuning.of(off=["l1", "admission"])))
    subjects = [b"a.%d" % number for number in range(100_000)]
    lookups(probe, subjects)
    assert lookups(probe, subjects)["l2_hits"] > 25_000  # Were each a fill, there would be 4,700.


def test_a_subject_that_reaches_many_nodes_reaches_them_all(probe):
    patterns = [b".".join(tokens) for tokens in itertools.product([b"a", b"*"], repeat=5)]
    serials = []
    for pattern in patterns:
        serials.append(probe.subscribe(pattern))
        assert probe.match(b"a.a.a.a.a") == (serials, [])
        assert probe.match(b"b.a.a.a.a") == (serials[16:], [])


def test_the_deepest_subject_that_a_control_line_can_hold_is_matched(probe):
    serial = probe.subscribe(b".".join([b"*"] * 2047))
    assert probe.match(b".".join([b"a"] * 2047)) == ([serial], [])
    assert probe.match(b".".join([b"a"] * 2046)) == ([], [])


def test_a_cache_gives_up_entries_before_it_holds_too_many_subscriptions(probe):
    for _ in range(20_000):
        probe.subscribe(b"big.>")
    subjects = [b"big.%d" % number for number in range(100)]
    lookups(probe, subjects * 2)
    assert lookups(probe, subjects)["trie_walks"] > 40

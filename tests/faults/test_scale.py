"""Ten times the usual size gives the right answers. The robustness benchmark shows the cost."""

import collections
import contextlib
import itertools
from random import Random

import pytest

from harness.daemon import Daemon
from harness.subject_model import matches
from harness.waiting import eventually
from harness.wire import Wire, pub
from subduct.control import Control
from subduct.core.router.router import Router
from subduct.core.testing.probe import SublistProbe

MANY = 100_000


@pytest.fixture(scope="module", params=["--io uring --workers 2", "--io epoll"])
def daemon(request):
    with Daemon.subduct(*request.param.split()) as made:
        yield made


@pytest.fixture
def dial(daemon):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(Wire(daemon, **options)))
    eventually(lambda: Control(daemon.control).status()["subscriptions"] == 0)


def sids(received):
    return [int(line.split()[2]) for line in received.splitlines() if line.startswith(b"MSG")]


def each(template, numbers):
    return b"".join(template % number for number in numbers)


def test_a_hundred_thousand_subscriptions_on_one_subject_come_and_go(dial):
    client = dial()
    assert sids(client.ask(each(b"SUB a %d\r\n", range(MANY)) + pub(b"a", b""))) == [*range(MANY)]
    assert sids(client.ask(each(b"UNSUB %d\r\n", range(9, MANY)) + pub(b"a", b""))) == [*range(9)]


def test_a_queue_group_of_that_size_changes_between_any_two_messages(dial):
    client, message = dial(), pub(b"a", b"")
    delivered = sids(client.ask(each(b"SUB a q %d\r\n" + message, range(MANY))))
    assert len(delivered) == MANY and all(sid <= newest for newest, sid in enumerate(delivered))
    delivered = [sid for _ in range(MANY // 1000) for sid in sids(client.ask(message * 1000))]
    assert sorted(delivered) == [*range(MANY)]
    delivered = sids(client.ask(each(message + b"UNSUB %d\r\n", range(MANY)) + message))
    assert len(delivered) == MANY and all(sid >= oldest for oldest, sid in enumerate(delivered))


def test_a_message_does_not_visit_every_member_when_all_have_a_backlog(daemon, dial):
    publisher, reader = dial(), dial()
    reader.ask(each(b"SUB a q %d\r\n", range(MANY)) + b"SUB bulk 0x\r\n")
    publisher.ask(pub(b"bulk", bytes(1 << 20)) * 10)
    assert Control(daemon.control).page("connz", sort="pending")["connections"][0]["pending_bytes"]
    publisher.ask(pub(b"a", b"") * 30_000)
    delivered = [line for line in reader.ask().splitlines() if line.startswith(b"MSG a ")]
    assert len(delivered) == 30_000 and len(set(delivered)) > 20_000


def test_a_large_group_delivers_to_a_new_member_at_once_and_never_to_one_that_has_left(dial):
    publisher, other, message = dial(echo=False), dial(), pub(b"a", b"")
    publisher.ask(each(b"SUB a q %d\r\n", range(200)) + message)
    for sid in range(20):
        other.ask(b"SUB a q %d\r\nUNSUB %d\r\n" % (sid, sid - 1 if sid else 99))
        publisher.ask(message * 3)
        assert sids(other.ask()) == [sid] * 3


def test_a_large_group_loses_nothing_while_it_changes_under_a_publisher(dial):
    publisher, churner, steady = dial(), dial(), dial()
    steady.ask(each(b"SUB a q %d\r\n", range(100)))
    received, batch = b"", 500
    for turn in range(100):
        publisher.send(pub(b"a", b"") * batch)
        comings = each(b"SUB a q %d\r\n", range(20 * turn + 20, 20 * turn + 40))
        received += churner.ask(comings + each(b"UNSUB %d\r\n", range(20 * turn, 20 * turn + 20)))
        publisher.ask()
    to_churner = len(sids(received + churner.ask()))
    assert to_churner and to_churner + len(sids(churner.ask() + steady.ask())) == 100 * batch


def test_a_client_that_joins_a_large_group_gets_a_message_twice_before_the_next(dial):
    publisher, both = dial(echo=False), dial()
    subscribers = [dial(echo=False) for _ in range(64)]
    for member in subscribers:
        member.ask(b"SUB a q 1\r\n")
    both.ask(b"SUB a 1\r\n")
    publisher.ask(pub(b"a", b""))
    both.ask(b"SUB a q 2\r\n")
    publisher.ask(b"".join(pub(b"a", b"%d" % number) for number in range(130)))
    numbers = [int(line) for line in both.ask().splitlines()[1::2]]
    assert len(numbers) == 132 and numbers == sorted(numbers)


def test_wildcards_may_be_as_deep_as_a_line_is_long(dial):
    client, depth = dial(), 2040
    patterns = [b".".join([b"*"] * n + [b"a"] * (depth - n)) for n in range(0, depth + 1, 20)]
    client.ask(b"".join(b"SUB %b %d\r\n" % (text, n) for n, text in enumerate(patterns)))
    assert sids(client.ask(pub(b".".join([b"a"] * depth), b""))) == [*range(len(patterns))]
    assert sids(client.ask(pub(b".".join([b"b"] * depth), b""))) == [len(patterns) - 1]


@pytest.mark.parametrize("seed", range(3))
def test_matches_that_are_amended_in_place_agree_with_the_reference(seed):
    router, random, live = Router(), Random(seed), {}
    probes = [SublistProbe(router), SublistProbe(router)]
    patterns, queues = [b"a.b", b"a.*", b"c", b">"], [b"q", b"rr", b"s", b""]
    for goal, _ in itertools.product([600, 150, 400, 0], range(700)):
        if live and (len(live) > goal) == (random.random() < 0.9):
            probes[0].unsubscribe(serial := random.choice(list(live)))
            del live[serial]
        else:
            subscription = (
                *random.choices(patterns, [30, 20, 1, 1]),
                *random.choices(queues, [40, 30, 1, 1]),
            )
            live[probes[0].subscribe(*subscription)] = subscription
        subject, expected = random.choice([b"a.b", b"a.b", b"a.c"]), collections.defaultdict(list)
        reached = {pattern for pattern in patterns if matches(pattern, subject)}
        for serial, (pattern, queue) in live.items():
            if pattern in reached:
                expected[queue].append(serial)
        plain, groups = random.choice(probes).match(subject)
        assert plain == expected.pop(b"", [])
        assert sorted(groups) == sorted(expected.values())

"""What a user may publish and read, on each engine and number of workers."""

import collections
import re
import time
from random import Random

import pytest

from harness.configured import Configured, users
from harness.subject_model import (
    is_permitted,
    matches,
    random_pattern,
    random_rules,
    random_subject,
)
from harness.wire import DatagramWire
from subduct.control import Control
from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.policy import Permissions

CONFIG = users(
    root=None,
    app={
        "publish": {"allow": ["out.>", "*.open"], "deny": ["out.secret", "out.*.secret"]},
        "subscribe": {"allow": ["in.>", "box.*"], "deny": ["in.secret", "in.*.x"]},
    },
    worker={"subscribe": {"allow": ["jobs blue", "jobs *.dev"], "deny": ["jobs old.dev"]}},
    service={"subscribe": "ask", "allow_responses": {"max": 2}},
    hasty={"subscribe": "ask", "allow_responses": {"expires": "1ms"}},
    everything={"publish": ">"},
    system={"publish": {"allow": ["_SYS.>", "_GR_.>"], "deny": ["_SYS.shut"]}},
)
SET_UPS = {"uring": [], "epoll-3-workers": ["--io", "epoll", "--workers", "3"]}


@pytest.fixture(scope="module", params=SET_UPS)
def shared(request):
    with Configured(CONFIG, *SET_UPS[request.param]) as made:
        yield made


@pytest.fixture
def log_in(shared):
    clients = []
    yield lambda *who, **options: clients.append(shared.log_in(*who, **options)) or clients[-1]
    for client in clients:
        client.send(b"?")
        client.rest()


def pubs(*subjects):
    return b"".join(b"PUB %b 0\r\n\r\n" % subject for subject in subjects)


def refusal(what):
    return b"-ERR 'Permissions Violation for %b'\r\n" % what


def subjects_in(heard):
    return re.findall(rb"^MSG (\S+)", heard, re.MULTILINE)


def test_a_verdict_that_is_cached_for_one_user_holds_for_no_other(log_in):
    """Subjects that come again and again have their verdicts kept."""
    anyone, app, reader = log_in("everything"), log_in("app"), log_in("app")
    reader.ask(b"SUB in.> 1\r\n")
    for _ in range(5):
        assert anyone.ask(pubs(b"out.secret", b"in.a", b"in.b.c", b"in.secret", b"in.a")) == b""
        assert anyone.ask(pubs(b"in.a", b"in.b.c")) == b""
        assert subjects_in(reader.ask()) == [b"in.a", b"in.b.c", b"in.a", b"in.a", b"in.b.c"]
        assert app.ask(pubs(b"out.a", b"out.secret")) == refusal(b'Publish to "out.secret"')


def test_a_forbidden_message_is_refused_and_its_neighbours_go_on(log_in):
    root, app = log_in("root"), log_in("app")
    root.ask(b"SUB > 1\r\n")
    sent = b"out.a", b"out.secret", b"out.a", b"x.open", b"out.a.secret", b"out", b'"\\\x01'
    assert app.ask(pubs(*sent)) == b"".join(
        refusal(b'Publish to "%b"' % subject)
        for subject in (b"out.secret", b"out.a.secret", b"out", rb"\"\\\x01")
    )
    assert subjects_in(root.ask()) == [b"out.a", b"out.a", b"x.open"]


def test_a_frame_is_held_to_the_same_rules(shared, log_in):
    root, app = log_in("root"), log_in("app", DatagramWire)
    root.ask(b"SUB > 1\r\n")
    app.publish(b"out.secret", b"1", b"2")
    app.publish(b"out.a", b"3", reply=b"_R_.x")
    app.publish(b"out.a", b"4")
    app.frames()
    assert app.ask() == refusal(b'Publish to "out.secret"') + refusal(
        b'Publish with Reply of "_R_.x"'
    )
    assert root.ask() == b"MSG out.a 1 1\r\n4\r\n"
    assert Control(shared.daemon.control).status()["userspace"]["drops"]["forbidden"] == 2
    shared.daemon.wait_for_log('User "app" - Permissions Violation for Publish to "out.secret"')


@pytest.mark.parametrize(
    ("user", "subject", "is_let_through"),
    [
        ("root", b"_SYS.x", False),
        ("everything", b"_SYS.x", False),
        ("app", b"_SYS.open", False),
        ("system", b"_SYS.shut", False),
        ("system", b"_SYS.x", True),
        ("everything", b"_GR_.x", False),
        ("system", b"_GR_.x", False),
        ("root", b"_SYS", True),
        ("root", b"_SYSTEM.x", True),
    ],
)
def test_sys_is_closed_unless_a_rule_names_it(log_in, user, subject, is_let_through):
    root, client = log_in("root"), log_in(user)
    root.ask(b"SUB > 1\r\n")
    assert (client.ask(pubs(subject)) == b"") == is_let_through
    assert subjects_in(root.ask()) == [subject] * is_let_through


@pytest.mark.parametrize("kind", ["stream", "datagram"])
def test_a_wildcard_gets_only_what_its_user_may_read(log_in, kind):
    root, app = log_in("root"), log_in("app", *[DatagramWire] * (kind == "datagram"))
    assert app.ask(b"SUB in.secret 1\r\n") == refusal(b'Subscription to "in.secret"')
    assert app.ask(b"SUB > 1\r\n") == refusal(b'Subscription to ">"')
    assert app.ask(b"SUB in.* 1\r\nSUB in.a.* 2\r\nSUB box.> 3\r\nUNSUB 3 1\r\n") == b""
    root.ask(pubs(b"in.a", b"in.secret", b"in.b", b"in.a.x", b"in.a.y", b"box.a.b", b"box.a") * 2)
    heard = [m[1] for m in app.messages()] if kind == "datagram" else subjects_in(app.ask())
    assert heard == [b"in.a", b"in.b", b"in.a.y", b"box.a", b"in.a", b"in.b", b"in.a.y"]


def test_a_member_that_may_not_read_a_message_is_passed_over(log_in):
    members, root = [log_in("app"), log_in("app"), log_in("root")], log_in("root")
    for member in members:
        member.ask(b"SUB in.* q 1\r\n")
    root.ask(pubs(b"in.secret", b"in.a") * 30)
    heard = [collections.Counter(subjects_in(member.ask())) for member in members]
    assert [each[b"in.secret"] for each in heard] == [0, 0, 30]
    assert sum(each[b"in.a"] for each in heard) == 30


@pytest.mark.parametrize("queue", [b"", b"q"])
def test_a_request_that_nobody_may_read_has_no_responders(log_in, queue):
    app, root = log_in("app"), log_in("root", headers=True, no_responders=True)
    app.ask(b"SUB in.* %b 1\r\n" % queue)
    requests = b"PUB in.secret r.1 0\r\n\r\nPUB in.a r.2 0\r\n\r\nPUB in.secret r.3 0\r\n\r\n"
    heard = root.ask(b"SUB r.* 1\r\n" + pubs(b"in.a") + requests + pubs(b"in.a"))
    assert re.findall(rb"HMSG (\S+)", heard) == [b"r.1", b"r.3"]


def test_rules_can_name_queues(log_in):
    worker = log_in("worker")
    assert worker.ask(b"SUB jobs blue 1\r\nSUB jobs eu.dev 2\r\n") == b""
    assert worker.ask(b"SUB jobs 3\r\n") == refusal(b'Subscription to "jobs"')
    for queue in b"red", b"old.dev", b"a.b.dev":
        expected = refusal(b'Subscription to "jobs" using queue "%b"' % queue)
        assert worker.ask(b"SUB jobs %b 3\r\n" % queue) == expected


@pytest.mark.parametrize("kind", ["stream", "datagram"])
def test_a_service_may_answer_each_request_as_often_as_it_was_granted(log_in, kind):
    root, service = log_in("root"), log_in("service", *[DatagramWire] * (kind == "datagram"))
    service.ask(b"SUB ask 1\r\n")
    root.ask(b"SUB box.* 1\r\nSUB _SYS.x 2\r\nPUB ask box.1 0\r\n\r\nPUB ask _SYS.x 0\r\n\r\n")
    if kind == "datagram":
        assert len(service.frames()) == 2
        for subject in b"box.2", b"box.1", b"_SYS.x":
            service.publish(subject, b"", b"", b"")
        service.frames()
    else:
        service.send(pubs(b"box.2", b"box.1", b"box.1", b"box.1", b"_SYS.x"))
    assert re.findall(rb'Publish to "(.*)"', service.ask()) == [b"box.2", b"box.1", b"_SYS.x"]
    assert subjects_in(root.ask()) == [b"box.1"] * 2


def test_the_permission_to_answer_expires(shared, log_in):
    root, hasty = log_in("root"), log_in("hasty")
    hasty.ask(b"SUB ask 1\r\n")
    root.ask(b"PUB ask box 0\r\n\r\n")
    hasty.ask()
    time.sleep(0.005)
    assert hasty.ask(pubs(b"box")) == refusal(b'Publish to "box"')


def test_unanswered_requests_are_forgotten_oldest_first(shared, log_in):
    root, service, padding = log_in("root"), log_in("service"), b"x" * 4000
    service.ask(b"SUB ask 1\r\n")
    for first in range(0, 10_000, 1000):
        root.ask(b"".join(b"PUB ask %b%d 0\r\n\r\n" % (padding, first + n) for n in range(1000)))
        service.ask()
    assert service.ask(pubs(padding + b"9999", padding + b"2500")) == b""
    assert b"Permissions Violation" in service.ask(pubs(padding + b"0"))
    assert Control(shared.daemon.control).status()["userspace"]["forgotten_requests"] > 1000


def test_a_flood_of_violations_is_answered_in_full_and_logged_in_part(shared, log_in):
    assert log_in("app").ask(pubs(b"flood") * 20_000).count(b"-ERR") == 20_000
    assert Control(shared.daemon.control).status()["userspace"]["unlogged"] > 15_000


@pytest.mark.parametrize("seed", range(20))
def test_the_rules_agree_with_the_reference(seed):
    random, let_in = Random(seed), 0
    for _ in range(20):
        rules = random_rules(random)
        compiled = CompiledPermissions(Permissions(rules, rules))
        for _ in range(200):
            subject, pattern = random_subject(random), random_pattern(random, inner_stars=0.4)
            assert compiled.may_publish(subject) == is_permitted(rules, subject)
            if matches(pattern, subject) and compiled.may_subscribe(pattern):
                let_in += 1
                assert compiled.may_read(pattern, subject) == is_permitted(rules, subject)
    assert let_in > 20


def test_a_permission_check_is_reused_only_where_its_result_is_the_same():
    random, shared = Random(0), 0
    for _ in range(300):
        rules = random_rules(random)
        compiled = CompiledPermissions(Permissions(rules))
        for _ in range(100):
            stem = random_subject(random).rpartition(b".")[0]
            ends = [b"7", b"8", b"12345678", b"123456789.a", random_subject(random), b""]
            first, second = (stem + b"." + random.choice(ends) for _ in "ab")
            if compiled.shares_verdict(second, first):
                shared += 1
                assert is_permitted(rules, second) == is_permitted(rules, first)
    assert shared > 3000

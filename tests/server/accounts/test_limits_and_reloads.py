import contextlib
import copy
import json

import pytest

from harness.tenants import Site, account, with_accounts
from harness.waiting import eventually

FULL = b"-ERR 'maximum account active connections exceeded'\r\n"
THEIRS = pytest.mark.nats_server_2_9
BROKERS = ["--workers 2", pytest.param("nats-server", marks=THEIRS)]
LIMITED = with_accounts(
    A=account("a", "a2", limits={"max_connections": 2}),
    B=account("b", limits={"max_payload": 10, "max_subscriptions": 2}),
)


@pytest.fixture
def open_site():
    with contextlib.ExitStack() as stack:
        yield lambda config, *brokers: stack.enter_context(Site(config, *(brokers or [""])))


def is_admitted(node, user):
    answer = node.answer_to(user=user, password="p")
    assert answer in (b"PONG\r\n", FULL)
    return answer != FULL


@pytest.mark.parametrize("broker", BROKERS)
def test_an_account_has_limits_of_its_own(open_site, broker):
    site = open_site(LIMITED, broker)
    (node,), first, _ = site.nodes, site.log_in("a"), site.log_in("a2")
    assert not is_admitted(node, "a")
    first.close()
    eventually(lambda: is_admitted(node, "a"))

    b = site.log_in("b", protocol=1)
    assert json.loads(b.reader.readline().removeprefix(b"INFO "))["max_payload"] == 10
    errors = b.ask(b"SUB x 1\r\nSUB y 2\r\nSUB z 3\r\nPUB z 0\r\n\r\n")
    assert errors == b"-ERR 'maximum subscriptions exceeded'\r\n"
    assert b.ask(b"PUB x 10\r\n0123456789\r\n").startswith(b"MSG x 1 10")
    b.send(b"PUB x 11\r\n")
    assert b.rest() == b"-ERR 'Maximum Payload Violation'\r\n"
    assert node.log_in("g").ask(b"PUB x 11\r\n0123456789a\r\n") == b""


@pytest.mark.parametrize("other", ["", pytest.param("nats-server", marks=THEIRS)])
@pytest.mark.parametrize("full_node", [0, -1])
def test_the_limit_on_connections_holds_across_a_cluster(open_site, other, full_node):
    config = copy.deepcopy(LIMITED) | {"system_account": "S"}
    config["accounts"]["S"] = account("s")
    site = open_site(config, "", other)
    watcher, other_node = site.log_in("s", ~full_node), site.nodes[~full_node]
    watcher.subscribe("$SYS.ACCOUNT.A.SERVER.CONNS")
    site.settle()
    first, _ = site.log_in("a", full_node), site.log_in("a", full_node)
    while json.loads(watcher.next().payload)["conns"] < 2:
        pass
    watcher.request("$SYS.REQ.SERVER.PING", answers=2)  # Its own node has read the count too.
    assert not is_admitted(other_node, "a")
    first.close()
    eventually(lambda: is_admitted(other_node, "a"))


def test_a_guest_cannot_pass_the_limit_by_sending_no_connect(open_site):
    (node,) = open_site(LIMITED | {"no_auth_user": "a"}).nodes
    silent = node.dial(greet=False)
    silent.send(b"SUB x 1\r\n")
    assert silent.rest() == b"-ERR 'Authorization Violation'\r\n"
    assert [node.answer_to() for _ in range(3)] == [b"PONG\r\n", b"PONG\r\n", FULL]


@pytest.mark.parametrize("broker", BROKERS)
def test_a_client_with_no_login_is_in_the_account_of_no_auth_user(open_site, broker):
    site = open_site(with_accounts(A=account("a")) | {"no_auth_user": "a"}, broker)
    readers = site.log_in("a"), site.log_in("g")
    for reader in readers:
        reader.subscribe("x")
    site.settle()
    site.nodes[0].dial().ask(b"PUB x 0\r\n\r\n")
    heard = site.settle()
    assert [len(heard[reader]) for reader in readers] == [1, 0]


@pytest.mark.parametrize("reference", [False, pytest.param(True, marks=THEIRS)])
def test_a_lone_system_account_leaves_the_global_account_open(start, reference):
    node = start({"accounts": {"$SYS": account("s")}}, reference=reference)
    assert node.answer_to(user="s", password="wrong") == b"-ERR 'Authorization Violation'\r\n"
    admin, guest = node.log_in("s"), node.dial()
    admin.ask(b"SUB x 1\r\n")
    assert guest.ask(b"SUB x 2\r\nPUB x 0\r\n\r\n") == b"MSG x 2 0\r\n\r\n"
    assert admin.ask() == b""


def test_a_second_connect_leaves_the_first_account_behind(open_site):
    site = open_site(LIMITED)
    mover, a, b = site.log_in("a"), site.log_in("a"), site.log_in("b")
    mover.subscribe("before")
    assert mover.ask(b'CONNECT {"user":"a2"}\r\n') == b""  # The account is full, with itself.
    mover.send(b'CONNECT {"user":"b"}\r\n')
    mover.subscribe("after")
    site.settle()
    for client, name in (a, b"a"), (b, b"b"):
        client.publish("before", name)
        client.publish("after", name)
    assert [each[:2] for each in site.settle()[mover]] == [("after", b"b")]
    assert is_admitted(site.nodes[0], "a")
    mover.send(b'CONNECT {"user":"a"}\r\n')
    assert mover.rest() == FULL


def sharing(*, imports):
    kinds = [("stream", "news"), ("service", "ask")]
    listed = [{kind: {"account": "A", "subject": subject}} for kind, subject in kinds]
    return with_accounts(
        A=account("a", exports=[{kind: subject} for kind, subject in kinds]),
        B=account("b", imports=listed * imports, mappings={"old": "new"} if imports else {}),
    )


@pytest.mark.parametrize("broker", BROKERS)
def test_a_reload_changes_imports_and_mappings_under_the_subscriptions(open_site, broker):
    site = open_site(sharing(imports=False), broker)
    a, b = site.log_in("a"), site.log_in("b")
    a.subscribe("ask")
    for subject in "news", "new":
        b.subscribe(subject)
    for imports in True, True, False, True:
        site.settle()
        assert site.nodes[0].reload(sharing(imports=imports)) is None
        site.settle()  # nats-server notices a client's mappings only from its next read.
        a.publish("news")
        b.publish("ask")
        b.publish("old")
        heard = site.settle()
        subjects = sorted(each.subject for each in heard[a] + heard[b])
        assert subjects == ["ask", "new", "news"] * imports


@pytest.mark.parametrize("broker", BROKERS)
def test_a_reload_closes_those_whose_user_has_moved_or_gone(open_site, broker):
    site = open_site(with_accounts(A=account("stays", "moves"), B=account("goes")), broker)
    stays, moves, goes = (site.log_in(user) for user in ("stays", "moves", "goes"))
    stays.subscribe("x")
    assert site.nodes[0].reload(with_accounts(A=account("stays"), C=account("moves"))) is None
    for client in moves, goes:
        client.rest()  # Returns only once the broker has closed it.
    moved = site.log_in("moves")
    moved.subscribe("x")
    moved.publish("x", b"C")
    assert [each.payload for each in moved.heard()] == [b"C"]
    stays.publish("x", b"A")
    assert [each.payload for each in stays.heard()] == [b"A"]


def test_a_reload_applies_new_limits_to_open_connections(open_site):
    site = open_site(with_accounts(A=account("a", "a2"), B=account("b")))
    *older, newest = (site.log_in("a") for _ in range(3))
    b = site.log_in("b", protocol=1)
    assert site.nodes[0].reload(LIMITED) is None
    assert (newest.rest(), [each.ask() for each in older]) == (FULL, [b"", b""])
    assert json.loads(b.ask().removeprefix(b"INFO "))["max_payload"] == 10
    b.send(b"PUB x 11\r\n")
    assert b.rest() == b"-ERR 'Maximum Payload Violation'\r\n"


def test_a_reload_that_is_refused_changes_nothing(open_site):
    site = open_site(sharing(imports=True))
    (node,), a, b = site.nodes, site.log_in("a"), site.log_in("b")
    unexported = sharing(imports=True)
    unexported["accounts"]["A"]["exports"] = []
    assert "account A exports no stream" in node.reload(unexported)
    assert "system_account" in node.reload(sharing(imports=False) | {"system_account": "A"})
    b.subscribe("news")
    site.settle()
    a.publish("news")
    assert len(site.settle()[b]) == 1

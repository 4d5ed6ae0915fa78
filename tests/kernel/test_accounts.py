"""Tenants that share an interface: what the kernel serves between them, and what it never does."""

import collections
import contextlib
from random import Random

import pytest

from harness.configured import reload, write_config
from harness.devices import needs_tcx
from harness.link import Link
from harness.subject_model import matches, random_pattern, random_subject
from harness.waiting import eventually
from harness.wire import DatagramWire, Wire, pub

pytestmark = [pytest.mark.kernel, needs_tcx]

EXPORTS = [{"stream": "kept.>"}, {"stream": "moved"}, {"service": "time"}]
IMPORTS = [
    {"stream": {"account": "A", "subject": "kept.>"}},
    {"stream": {"account": "A", "subject": "moved"}, "prefix": "from"},
    {"service": {"account": "A", "subject": "time"}},
]


def config(imports=IMPORTS):
    rules = {
        "A": {"exports": EXPORTS},
        "B": {"imports": imports, "mappings": {"old": "new"}},
        "C": {},
    }
    return {
        "accounts": {
            name: {"users": [{"user": name, "password": "p"}], **more}
            for name, more in rules.items()
        },
        "authorization": {"timeout": 30},
    }


@pytest.fixture(scope="module")
def tenants(tmp_path_factory):
    with Link() as link:
        link.file = tmp_path_factory.mktemp("config") / "broker.conf"
        write_config(link.file, config())
        link.serve("--workers", "2", "--offload", "full", "--cut-through", "-c", str(link.file))
        yield link


class Leg:
    """Publishes and receives by frames, or by TCP with cut-through."""

    def __init__(self, link, kind, clients):
        self.link, self.kind, self._clients = link, kind, clients
        self._unread = collections.defaultdict(bytes)

    def join(self, account, *patterns):
        client = self.link.dial(self.kind, user=account, password="p")
        self._clients.enter_context(contextlib.closing(client))
        self.link.settle()
        for sid, pattern in enumerate(patterns, 1):
            client.ask(b"SUB %b %d\r\n" % (pattern, sid))
        return client

    def publish(self, client, subject):
        """Returns the kernel's deliveries, and the reasons for which it fell back."""
        before = self.link.settle()
        if self.kind is Wire:
            client.send(pub(subject, b"x"))
        else:
            client.publish(subject, b"x")

        def read_by_now():
            status = self.link.control.status()
            paths = "kernel", "userspace"
            is_read = any(status[at]["messages_in"] > before[at]["messages_in"] for at in paths)
            return is_read and status

        after = eventually(read_by_now)
        old, new = (
            (each["kernel"]["cut_through"] if self.kind is Wire else each["kernel"])["fallbacks"]
            for each in (before, after)
        )
        self._unread[client] += client.ask()
        deliveries = self.link.control.status()["kernel_deliveries"] - before["kernel_deliveries"]
        return deliveries, [why for why in new if new[why] > old[why] and why != "control_frame"]

    def heard(self, client):
        """Each message's subject and sid."""
        text = self._unread.pop(client, b"") + client.ask()
        lines = (line.split() for line in text.split(b"\r\n"))
        found = [(words[1], int(words[2])) for words in lines if words[:1] == [b"MSG"]]
        framed = [] if self.kind is Wire else client.messages()
        return sorted(found + [(subject, sid) for sid, subject, _ in framed])

    def served(self, client, subject):
        """Tries until the kernel serves it: a TCP segment may fall back for passing causes."""
        tries = []
        eventually(lambda: tries.append(self.publish(client, subject)) or tries[-1][0])
        return tries[-1][0], len(tries)


@pytest.fixture(params=[DatagramWire, Wire], ids=["frames", "cut-through"])
def leg(request, tenants):
    with contextlib.ExitStack() as clients:
        yield Leg(tenants, request.param, clients)
    eventually(lambda: tenants.control.status()["connections"] == 0)


def test_nothing_crosses_between_accounts_whatever_the_subjects(leg):
    random, clients = Random(0), {}
    for account in "ABC":
        patterns = [b">", *(random_pattern(random, 0.4) for _ in range(6))]
        clients[leg.join(account, *patterns)] = patterns
    served = 0
    for _ in range(40):
        publisher, subject = random.choice(list(clients)), random_subject(random)
        served += leg.publish(publisher, subject)[0]
        for client, patterns in clients.items():
            sids = (sid for sid, pattern in enumerate(patterns, 1) if matches(pattern, subject))
            assert leg.heard(client) == [(subject, sid) for sid in sids if client is publisher]
    assert served > 10


def test_an_import_that_keeps_its_subject_is_served_counted_and_revoked(leg, tenants):
    publisher, reader, outsider = leg.join("A"), leg.join("B", b"kept.*"), leg.join("C", b">")
    deliveries, tries = leg.served(publisher, b"kept.a")
    assert (deliveries, leg.heard(reader), leg.heard(outsider)) == (1, [(b"kept.a", 1)] * tries, [])
    (listed,) = tenants.control.page("connz", cid=str(reader.info["client_id"]), subs="detail")[
        "connections"
    ]
    assert listed["out_msgs"] == listed["subscriptions_list_detail"][0]["msgs"] == tries
    assert reload(tenants.daemon, tenants.file, config(IMPORTS[1:])) is None
    try:
        assert (leg.publish(publisher, b"kept.a")[0], leg.heard(reader)) == (0, [])
    finally:
        reload(tenants.daemon, tenants.file, config())
    assert leg.served(publisher, b"kept.a")[0] == 1


def test_an_unsub_count_includes_what_the_kernel_delivered_through_an_import(leg):
    publisher, reader = leg.join("A"), leg.join("B", b"kept.a")
    _, tries = leg.served(publisher, b"kept.a")
    assert len(leg.heard(reader)) == tries
    reader.ask(b"UNSUB 1 %d\r\n" % (tries + 2))
    assert [leg.publish(publisher, b"kept.a")[0] for _ in range(4)] == [0] * 4
    assert leg.heard(reader) == [(b"kept.a", 1)] * 2


@pytest.mark.parametrize(
    ("account", "subject", "other", "arrives_as"),
    [("A", b"moved", "B", b"from.moved"), ("B", b"time", "A", b"time"), ("B", b"old", "B", b"new")],
)
def test_the_rest_falls_back_by_name(leg, tenants, account, subject, other, arrives_as):
    publisher, reader, tries = leg.join(account), leg.join(other, b">"), []
    eventually(lambda: tries.append(leg.publish(publisher, subject)) or "import" in tries[-1][1])
    assert not any(deliveries for deliveries, _ in tries)
    assert leg.heard(reader) == [(arrives_as, 1)] * len(tries)
    explained = tenants.control.explain(subject.decode(), account)
    assert explained["fallback"] == explained["tcp_fallback"] == "import"

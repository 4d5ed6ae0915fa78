"""The same clients talk to both brokers, and the pages are compared."""

import re

import pytest

from harness.daemon import Daemon
from harness.waiting import eventually
from server.monitoring.monitored_broker import MonitoredBroker, start

pytestmark = pytest.mark.nats_server

CONFIG = """
server_name: edge, server_tags: [a, b], max_subscriptions: 50, write_deadline: "1500ms"
no_sys_acc: true
authorization { users: [{user: ann, password: a}, {user: bob, password: b}], timeout: 20 }
"""
CACHE_FIGURES = {"num_cache", "max_fanout", "avg_fanout"}  # The core does not measure these.
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z"
FORMS = {
    **dict.fromkeys(["now", "start", "stop", "last_activity", "config_load_time"], TIME),
    **dict.fromkeys(["uptime", "idle"], r"(\d+m)?\d+s"),
    **dict.fromkeys(["port", "mem", "cores", "gomaxprocs", "cid", "num_matches"], r"\d+"),
    **dict.fromkeys(["cpu", "cache_hit_rate"], r"[\d.]+"),
    "http_port": r"-?\d+",  # nats-server shows the -1 that it was given.
    "rtt": r"[\d.]+(µs|ms|ns|s)",
    "go": r"[a-z]+\d+\.\d+\S*",
    "server_id": r"N[A-Z2-7]{55}",
}


def comparable(value, key=""):
    if key in FORMS:
        assert re.fullmatch(FORMS[key], str(value)), (key, value)
        return isinstance(value, str)
    if key == "http_req_stats":  # The tests poll each broker for as long as it takes.
        return {path: type(count) for path, count in value.items()}
    if isinstance(value, dict):
        own = "subduct_version", "subduct_max_pending_total"
        ignored = {*CACHE_FIGURES, *own, "git_commit"}  # Some builds have no commit.
        if "conns" in value:  # Later versions count an account's subscriptions, and so do we.
            ignored.add("num_subscriptions")
        return {k: comparable(v, k) for k, v in value.items() if k not in ignored}
    if isinstance(value, list):
        items = [comparable(each) for each in value]
        return sorted(items, key=_subject) if key.startswith("subscriptions_list") else items
    return type(value), value


def _subject(entry):
    return entry["subject"] if isinstance(entry, dict) else entry


def await_flush(broker):
    eventually(lambda: all(each["pending_bytes"] == 0 for each in broker.connections()))


def converse(broker):
    ann, bob = {"user": "ann", "pass": "a"}, {"user": "bob", "pass": "b"}
    gone = broker.dial(name="gone", **bob)
    # nats-server's record of a closed client races with its unsubscribing and its last write.
    gone.ask(b"SUB old 1\r\nPUB old 1\r\nx\r\nUNSUB 1\r\n")
    await_flush(broker)
    gone.close()
    eventually(lambda: broker.connections("state=closed"))
    one = broker.dial(name="one", lang="py", version="1.2", **ann)
    two, three = broker.dial(name="two", **bob), broker.dial(name="three", **ann)
    one.ask(b"SUB a.* 1\r\n")
    two.ask(b"SUB a.b work 1\r\nSUB a.> 2\r\nSUB c x\r\nUNSUB x 5\r\n")
    three.ask(b"PUB a.b 5\r\nhello\r\n" * 2)
    one.ask(b"PUB c 20\r\n" + b"x" * 20 + b"\r\n")
    await_flush(broker)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    config = tmp_path_factory.mktemp("monitoring") / "broker.conf"
    config.write_text(CONFIG)
    with (
        start("-c", config) as our_daemon,
        Daemon.nats_server("-m", "-1", "-c", config) as their_daemon,
        MonitoredBroker(our_daemon) as ours,
        MonitoredBroker(their_daemon) as theirs,
    ):
        converse(ours)
        converse(theirs)
        yield ours, theirs


CHANGED_SINCE = "/varz", "/routez", "/leafz", "/accstatz"
SORTS = "cid", "start", "subs", "msgs_to", "msgs_from", "bytes_to", "bytes_from", "uptime"


@pytest.mark.parametrize(
    "path",
    [
        *(pytest.param(path, marks=pytest.mark.nats_server_2_9) for path in CHANGED_SINCE),
        *("/healthz", "/gatewayz", "/jsz", "/accountz"),
        *(f"/connz?sort={sort}" for sort in SORTS),
        *("/connz?subs=1", "/connz?subs=detail", "/connz?auth=true", "/connz?auth=1&user=ann"),
        *("/connz?limit=1&offset=1", "/connz?offset=9", "/connz?limit=-1&offset=-1"),
        *("/connz?cid=999", "/connz?acc=$G", "/connz?mqtt_client=x"),
        *("/connz?state=closed&auth=1&sort=stop", "/connz?state=ANY"),
        *("/subsz", "/subsz?subs=1", "/subscriptionsz?subs=1&test=a.b", "/subsz?subs=1&test=z"),
        *("/subsz?subs=1&offset=9", "/subsz?acc=other"),
    ],
)
def test_a_page_has_the_same_fields_types_and_figures(both, path):
    ours, theirs = (comparable(broker.get(path)) for broker in both)
    assert ours == theirs


@pytest.mark.parametrize(
    "path",
    [
        *("/connz?sort=size", "/connz?sort=stop", "/connz?sort=reason&state=any"),
        *("/connz?limit=x", "/connz?limit=1_0", "/connz?offset=1.5", "/connz?state=ajar"),
        *("/connz?cid=-1", f"/connz?limit={1 << 63}", "/connz?subs=yes", "/connz?auth=2"),
        *("/subsz?test=a.*", "/subsz?test=a..b", "/subsz?subs=detail", "/routez?subs=x"),
        "/accountz?acc=other",
    ],
)
def test_a_bad_option_is_refused_by_name(both, path):
    ours, theirs = (broker.fetch(path) for broker in both)
    assert ours.status == theirs.status == 400
    assert ours.text.startswith("invalid " + re.search(r"\?(\w+)", path)[1])

import contextlib
import gzip
import json
import re
import signal
import time

import pytest

from harness.jwts import Deployment, JwtUser
from harness.tenants import Site, Tenant, account, with_accounts
from harness.waiting import eventually
from server.monitoring.monitored_broker import MonitoredBroker
from subduct.cli.top import top
from subduct.control import Control
from subduct.errors import SubductError

THEIRS = pytest.mark.nats_server_2_9
CONFIG = with_accounts(
    A=account(
        "a",
        exports=[{"stream": "news.*", "accounts": ["B"]}, {"service": "ask"}],
        mappings={"old": "new"},
    ),
    B=account(
        "b",
        imports=[
            {"stream": {"account": "A", "subject": "news.*"}, "prefix": "a"},
            {"service": {"account": "A", "subject": "ask"}, "to": "question"},
        ],
    ),
    S=account("s"),
) | {"system_account": "S", "server_tags": ["red"], "http": "127.0.0.1:-1"}
# Those of the first kind differ from run to run. The broker's own subscriptions and messages count
# towards the second.
VARYING = {
    *("id", "server_id", "name", "seq", "time", "timestamp", "now", "start", "stop", "uptime"),
    *("idle", "last_activity", "update_time", "port", "cid", "mem", "cpu", "cores"),
}
OWN = {"subscriptions", "sent", "received", "active_accounts", "total_connections"}
# A client's `rtt` is absent until measured, and what is pending depends on the moment.
LEFT_OUT = {"rtt", "sublist_stats", "pending_bytes"}
ADDED_SINCE_2_9 = {"status_code", "num_subscriptions"}  # They have a test of their own.


def comparable(value, varying=VARYING):
    if isinstance(value, list):
        return sorted((comparable(each, varying) for each in value), key=repr)
    if not isinstance(value, dict):
        return value
    return {
        key: isinstance(each, str) if key in varying else comparable(each, varying)
        for key, each in sorted(value.items())
        if key not in LEFT_OUT | ADDED_SINCE_2_9
    }


@pytest.fixture
def open_site():
    with contextlib.ExitStack() as stack:
        yield lambda *brokers, config=CONFIG: stack.enter_context(Site(config, *(brokers or [""])))


@pytest.fixture(scope="module")
def both():
    """Subduct and nats-server, after the same conversation."""
    with Site(CONFIG, "--workers 2") as ours, Site(CONFIG, "nats-server") as theirs:
        for site in ours, theirs:
            site.admin, site.a, b = site.log_in("s"), site.log_in("a"), site.log_in("b", lang="x")
            site.a.subscribe("x")
            b.subscribe("y.*", "work")
            site.a.publish("x", b"12345")
            site.settle()
        yield ours, theirs


@THEIRS
@pytest.mark.parametrize(
    ("subject", "options", "ignored"),
    [
        ("SERVER.PING", b"", OWN),
        ("SERVER.PING.STATSZ", {"tags": ["RED"], "host": "127.0"}, OWN),
        ("SERVER.{id}.STATSZ", {}, OWN),
        ("SERVER.{id}.HEALTHZ", {}, ()),
        ("SERVER.PING.ROUTEZ", {}, ()),
        ("SERVER.PING.ACCOUNTZ", {}, ()),
        ("SERVER.PING.CONNZ", {"acc": "A", "auth": True, "subscriptions": True, "state": 0}, ()),
        ("SERVER.{id}.CONNZ", {"user": "b", "subscriptions_detail": True, "sort": ""}, ()),
        ("SERVER.PING.CONNZ", {"acc": "B", "filter_subject": "y.z"}, ()),
        ("ACCOUNT.B.CONNZ", {"acc": "A", "auth": True}, ()),
        ("ACCOUNT.A.STATZ", {}, ()),
        ("ACCOUNT.A.CONNS", b"", ()),
        ("ACCOUNT.PING.STATZ", {"accounts": ["A", "B", "none"]}, ()),
    ],
)
def test_a_request_has_nats_servers_answer(both, subject, options, ignored):
    def ask(site):
        to = f"$SYS.REQ.{subject}".format(id=site.admin.info["server_id"])
        return comparable(site.admin.ask_json(to, options), {*VARYING, *ignored})

    assert ask(both[0]) == ask(both[1])


def test_a_nodes_totals_count_its_clients_and_their_traffic(open_site):
    site = open_site()
    admin = site.log_in("s")
    before = admin.ask_json("$SYS.REQ.SERVER.PING")["statsz"]
    a = site.log_in("a")
    a.subscribe("x")
    a.publish("x", bytes(100_000))
    a.heard()
    after = admin.ask_json("$SYS.REQ.SERVER.PING")["statsz"]
    for key in "connections", "total_connections", "active_accounts":
        assert after[key] == before[key] + 1
    assert after["subscriptions"] > before["subscriptions"]
    for way in "sent", "received":  # The broker's own events count too.
        assert 100_000 <= after[way]["bytes"] - before[way]["bytes"] < 150_000


def test_answers_have_the_later_fields_that_the_nats_command_shows_as_0_if_absent(open_site):
    site = open_site(config=CONFIG | {"lame_duck_grace_period": "20s"})
    admin, a = site.log_in("s"), site.log_in("a")
    a.ask(b"SUB x 1\r\nSUB y 2\r\n")
    (stats,) = admin.ask_json("$SYS.REQ.ACCOUNT.A.STATZ")["data"]["account_statz"]
    assert stats["num_subscriptions"] == 2
    assert admin.ask_json("$SYS.REQ.SERVER.PING.HEALTHZ")["data"]["status_code"] == 200
    admin.subscribe("$SYS.SERVER.*.LAMEDUCK")
    admin.heard()
    site.nodes[0].daemon.process.send_signal(signal.SIGUSR2)
    admin.next()
    assert admin.ask_json("$SYS.REQ.SERVER.PING.HEALTHZ")["data"]["status_code"] == 503


@THEIRS
@pytest.mark.parametrize("path", ["/accountz", "/connz?acc=B&auth=1&subs=1", "/connz?acc=A&cid=99"])
def test_a_page_shows_accounts_as_nats_servers_does(both, path):
    ours, theirs = (MonitoredBroker(site.nodes[0].daemon).get(path) for site in both)
    assert comparable(ours) == comparable(theirs)


@THEIRS
def test_the_details_of_an_account_and_its_subscriptions_are_nats_servers(both):
    def details(site):
        monitor, found = MonitoredBroker(site.nodes[0].daemon), []
        for name in "AB":
            detail = monitor.get(f"/accountz?acc={name}")["account_detail"]
            assert (
                detail.keys() == site.admin.ask_json(f"$SYS.REQ.ACCOUNT.{name}.INFO")["data"].keys()
            )
            detail["imports"] = [each for each in detail["imports"] if each["account"] != "S"]
            listed = monitor.get(f"/subsz?acc={name}&subs=1&test={'x' if name == 'A' else 'y.z'}")
            found += [comparable(detail, VARYING | OWN), comparable(listed["subscriptions_list"])]
        return found, monitor.get("/varz")["system_account"]

    assert details(both[0]) == details(both[1])


@THEIRS
def test_the_events_of_a_client_are_nats_servers(open_site):
    def events(broker):
        site = open_site(broker)
        admin = site.log_in("s")
        for subject in "ACCOUNT.*.CONNECT", "ACCOUNT.*.DISCONNECT", "SERVER.*.CLIENT.AUTH.ERR":
            admin.subscribe(f"$SYS.{subject}")
        admin.heard()
        site.log_in("g").close()
        client = site.log_in("a", name="one", lang="py", version="1")
        client.ask(b"SUB x 1\r\nSUB x 2\r\nPUB x 3\r\nabc\r\n")
        client.close()
        found = [admin.next("$SYS.ACCOUNT.A.CONNECT"), admin.next()]
        site.nodes[0].answer_to(user="secret", password="wrong")
        refusal = json.loads(admin.next().payload)
        assert ("secret" in str(refusal)) == (broker == "nats-server")
        refusal["client"].pop("user", None)
        return [(each.subject, comparable(json.loads(each.payload))) for each in found], comparable(
            refusal
        )

    assert events("") == events("nats-server")


@pytest.mark.parametrize("other", ["--workers 2", pytest.param("nats-server", marks=THEIRS)])
def test_every_node_answers_whichever_is_asked(open_site, other):
    site = open_site("", other)
    tenants = [site.log_in("a", node) for node in (0, -1)]
    ids = [each.info["server_id"] for each in tenants]
    site.log_in("b")
    for node, tenant in zip((0, -1), tenants, strict=True):
        admin = site.log_in("s", node)
        answers = [
            json.loads(each.payload) for each in admin.request("$SYS.REQ.SERVER.PING", answers=2)
        ]
        assert sorted(each["server"]["id"] for each in answers) == sorted(ids)
        assert [len(each["statsz"]["routes"]) for each in answers] == [1, 1]
        assert admin.ask_json(f"$SYS.REQ.SERVER.{ids[0]}.STATSZ")["statsz"]["active_servers"] == 2
        for name in ids:
            answer = admin.ask_json("$SYS.REQ.SERVER.PING.VARZ", {"server_name": name})
            assert answer["data"]["server_id"] == name
        own = tenant.request("$SYS.REQ.ACCOUNT.PING.CONNZ", {"auth": True}, answers=2)
        pages = [json.loads(each.payload)["data"] for each in own]
        assert [[each["account"] for each in page["connections"]] for page in pages] == [["A"]] * 2
    for node in site.nodes:
        node.daemon.process.send_signal(signal.SIGUSR1)  # Its answer comes behind all other lines.
        node.daemon.wait_for_log("(?i)re-?open")
        assert "[ERR]" not in node.daemon.log


def test_a_node_that_the_filters_leave_out_stays_silent(open_site):
    admin = open_site().log_in("s")
    admin.subscribe("silent")
    for options in (
        *({key: "other"} for key in ("server_name", "cluster", "host", "domain")),
        {"tags": ["red", "blue"]},
        {"host": "127.0", "exact_match": True},
    ):
        admin.publish("$SYS.REQ.SERVER.PING.IDZ", json.dumps(options).encode(), "silent")
    admin.publish("$SYS.REQ.SERVER.PING.IDZ", b"", "silent")
    name = admin.info["server_id"]
    assert json.loads(admin.next().payload) == {"name": name, "host": "127.0.0.1", "id": name}
    admin.publish("$SYS.REQ.SERVER.PING.HEALTHZ", b"", "silent")
    assert "data" in json.loads(admin.next().payload)


def test_an_account_learns_of_itself_alone(open_site):
    config = CONFIG | {"accounts": CONFIG["accounts"] | {"PING": account("ping")}}
    site = open_site(config=config)
    a, b = site.log_in("a"), site.log_in("b")
    for options, listed in ({}, [a.cid]), ({"acc": "B"}, [a.cid]), ({"cid": b.cid}, []):
        for subject in "$SYS.REQ.ACCOUNT.PING.CONNZ", "$SYS.REQ.SERVER.PING.CONNZ":
            page = a.ask_json(subject, options)["data"]
            assert ([each["cid"] for each in page["connections"]], page["total"]) == (listed, 1)
    stats = a.ask_json("$SYS.REQ.ACCOUNT.PING.STATZ", {"accounts": ["B"]})["data"]["account_statz"]
    assert [each["acc"] for each in stats] == ["A"]
    forged = f'Nats-Request-Info: {{"acc":"B","id":{b.cid}}}'
    (answer,) = a.request("$SYS.REQ.USER.INFO", header=forged)
    assert json.loads(answer.payload)["data"] == {"user": "a", "account": "A"}
    for client, subject in [
        *((a, each) for each in ("SERVER.PING", "SERVER.PING.VARZ", "ACCOUNT.B.CONNZ")),
        (site.log_in("ping"), "ACCOUNT.PING.STATZ"),
    ]:
        assert client.request(f"$SYS.REQ.{subject}")[0].headers.startswith(b"NATS/1.0 503")


def test_a_user_can_ask_for_its_permissions(open_site):
    rules = {"publish": {"allow": ["$SYS.>"], "deny": ["x"]}, "allow_responses": True}
    listed = {"users": [{"user": "a", "password": "p", "permissions": rules}]}
    site = open_site(config=with_accounts(A=listed))
    assert site.log_in("a").ask_json("$SYS.REQ.USER.INFO")["data"]["permissions"] == {
        "publish": rules["publish"],
        "subscribe": None,
        "responses": {"max": 1, "ttl": 120 * 10**9},
    }


def test_a_bad_request_is_told_why(open_site):
    admin = open_site().log_in("s")
    for options, code, why in [
        (b"{", 400, "not JSON"),
        ({"limit": "1"}, 400, "limit is not of type int"),
        ({"tags": [1]}, 400, "not a list of text"),
        ({"user": "x" * 70_000}, 400, "at most 65,536 bytes"),
        ({"sort": "size"}, 500, "invalid sort"),
        ({"state": 7}, 500, "invalid state"),
    ]:
        error = admin.ask_json("$SYS.REQ.SERVER.PING.CONNZ", options)["error"]
        assert (error["code"], why in error["description"]) == (code, True), error


def test_an_answer_is_not_held_to_the_limits_of_clients_and_may_be_compressed(open_site):
    limits = {"max_payload": 100, "max_subscriptions": 3, "max_control_line": 200}
    admin = open_site(config=CONFIG | limits | {"max_subscription_tokens": 2}).log_in("s")
    assert admin.ask_json("$SYS.REQ.SERVER.PING.VARZ")["data"]["max_payload"] == 100
    (answer,) = admin.request("$SYS.REQ.SERVER.PING.VARZ", header="Accept-Encoding: gzip")
    assert b"Content-Encoding: gzip" in answer.headers
    assert json.loads(gzip.decompress(answer.payload))["data"]["max_payload"] == 100
    (answer,) = admin.request("$SYS.REQ.SERVER.PING.VARZ", header="Accept-Encoding: snappy")
    assert (answer.headers, answer.payload[:1]) == (b"", b"{")


def test_one_accounts_flood_of_requests_costs_no_other_its_answer(open_site):
    site = open_site()
    a, b = site.log_in("a"), site.log_in("b")
    a.ask(b"PUB $SYS.REQ.ACCOUNT.PING.CONNZ nobody 0\r\n\r\n" * 5000)
    assert b.ask_json("$SYS.REQ.USER.INFO")["data"]["account"] == "B"
    site.nodes[0].daemon.wait_for_log(r"has dropped \d+ requests")


def test_the_system_accounts_own_connection_is_no_client_and_nobody_can_kick_it(open_site):
    site = open_site()
    admin, control = site.log_in("s"), Control(site.nodes[0].daemon.control)
    listed = [each["cid"] for each in control.page("connz")["connections"]]
    (hidden,) = set(range(1, admin.cid + 1)) - set(listed)
    with pytest.raises(SubductError, match="no client has the cid"):
        control.kick(hidden)
    assert admin.ask_json("$SYS.REQ.SERVER.PING")["statsz"]["connections"] == len(listed) == 2


def test_top_names_the_accounts(open_site, capsys):
    site = open_site()
    site.log_in("a", name="shop")
    top(["--control", str(site.nodes[0].daemon.control), "--once", "-d", "0.01"])
    assert re.search(r"NAME +ACCOUNT .*\n.*\n.* shop +A ", capsys.readouterr().out)


def test_the_system_account_answers_again_after_a_flood_has_cut_it_off(open_site):
    config = CONFIG | {"max_pending": 1 << 16, "max_payload": 1000}
    site = open_site("--without back-pressure", config=config)
    a, admin = site.log_in("a"), site.log_in("s")

    def is_cut_off():
        a.ask(b"PUB $SYS.REQ.ACCOUNT.PING.CONNZ 0\r\n\r\n" * 50_000)
        return "own connection was closed" in site.nodes[0].daemon.log

    def is_answered():
        admin.publish("$SYS.REQ.SERVER.PING.IDZ", b"", "inbox")
        return any(each.payload for each in admin.heard())

    admin.subscribe("inbox")
    eventually(is_cut_off)
    eventually(is_answered)


def test_accounts_from_jwts_have_limits_and_events(start):
    world = Deployment()
    system, shop = world.add(), world.add(limits={"conn": 1})
    node = start(world.config(system_account=system.public))

    def log_in(user):
        client = node.dial(Tenant, greet=False)
        fields = user.login(client.info["nonce"]) | {"verbose": False}
        client.send(f"CONNECT {json.dumps(fields)}\r\n".encode())
        return client

    admin, user = log_in(JwtUser(system)), JwtUser(shop, name="ann", exp=int(time.time()) + 9999)
    admin.ask(f"SUB $SYS.ACCOUNT.{shop.public}.CONNECT 9\r\n".encode())
    own = log_in(user).ask_json("$SYS.REQ.USER.INFO")["data"]
    assert (own["user"], own["user_name"], own["expires"] > 0) == (user.key.public, "ann", True)
    event = json.loads(admin.next().payload)["client"]
    assert (event["jwt"], event["issuer_key"]) == (user.jwt, shop.public)
    assert b"maximum account active connections" in log_in(JwtUser(shop)).rest()


def test_a_node_tells_of_its_health_and_its_end(open_site):
    site = open_site()
    admin, daemon = site.log_in("s"), site.nodes[0].daemon
    own = f"$SYS.SERVER.{admin.info['server_id']}"
    admin.subscribe(f"{own}.*")
    admin.heard()
    site.nodes[0].reload(CONFIG)
    assert json.loads(admin.next(f"{own}.STATSZ").payload)["statsz"]["connections"] == 2
    for number, event in (signal.SIGUSR2, "LAMEDUCK"), (signal.SIGTERM, "SHUTDOWN"):
        daemon.process.send_signal(number)
        assert json.loads(admin.next(f"{own}.{event}").payload)["id"] == admin.info["server_id"]


def test_the_system_account_answers_only_while_there_are_accounts(open_site):
    site = open_site(config=with_accounts())
    client, monitor = site.log_in("g"), site.nodes[0]
    for accounts in {}, {"A": {}}, {}, {"A": {}}:
        assert monitor.reload(with_accounts(**accounts)) is None
        (answer,) = client.request("$SYS.REQ.USER.INFO")
        assert (b'"user":"g"' in answer.payload) == bool(accounts)

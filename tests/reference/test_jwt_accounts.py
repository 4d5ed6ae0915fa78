"""The exports, imports, mappings and limits in JWTs do what they do in nats-server."""

import json
import re
import time
import urllib.request

import pytest
from websockets.sync.client import connect

from harness.configured import reload
from harness.jwts import Deployment, JwtUser, Key, activation_jwt, scope
from harness.waiting import eventually
from harness.wire import TIMEOUT_S, pub
from reference.brokers import both, same_result
from reference.raw_client import CLOSED, log_in_with_jwt

pytestmark = pytest.mark.nats_server_2_9

NOW = int(time.time())
SHOP, BUYER, SIGNER, SCOPED, BEARERS = (Key("account") for _ in range(5))
PRIVATE = {"subject": "private.>", "type": "stream", "token_req": True}


def from_shop(subject, kind="stream", **more):
    return {"account": SHOP.public, "subject": subject, "type": kind} | more


def activated(subject, signer=SHOP, **claims):
    return from_shop(subject, token=activation_jwt(BUYER, signer, subject, "stream", **claims))


SYSTEM = Key("account")
WORLD = Deployment(system_account=SYSTEM.public)
WORLD.add(SYSTEM)
WORLD.add(
    SHOP,
    name="shop",
    tags=["zone:eu"],
    signing_keys=[SIGNER.public],
    exports=[
        {"subject": "news.>", "type": "stream"},
        {"subject": "own.*", "type": "stream", "account_token_position": 2},
        PRIVATE | {"revocations": {BUYER.public: NOW - 1000}},
        {"subject": "ask.*.*", "type": "service"},
        {"subject": "old", "type": "service", "response_type": "Stream"},
    ],
)
WORLD.add(
    BUYER,
    imports=[
        from_shop("news.plain"),
        from_shop("news.prefixed", to="shop"),
        from_shop("news.x.*.*", local_subject="swapped.$2.$1"),
        from_shop(f"own.{BUYER.public}", local_subject="mine"),
        from_shop("own.other"),
        from_shop("unexported"),
        from_shop("private.bare"),
        activated("private.good"),
        activated("private.v1", version=1),
        activated("private.signed", SIGNER, issuer_account=SHOP.public),
        activated("private.stranger", SCOPED, issuer_account=SHOP.public),
        activated("private.expired", exp=NOW - 10),
        activated("private.revoked", iat=NOW - 2000),
        from_shop("ask.*.*", "service", local_subject="store.$2.$1"),
        from_shop("legacy", "service", to="old"),
    ],
)
MAPPED = WORLD.add(mappings={"a.*.*": [{"subject": "b.$2.$1"}], "c": [{"subject": "d"}]})
MISTYPED = WORLD.add(
    mappings={"a.*": [{"subject": "b.$2"}], "e.>.f": [{"subject": "g"}], "c": [{"subject": "d"}]},
    exports=[{"subject": "a.>.b", "type": "stream"}],
    imports=[from_shop("news.>.b"), from_shop("news.*.*", local_subject="twice.$1.$1")],
)
LIMITED = WORLD.add(
    limits={"subs": 3, "payload": 20},
    signing_keys=[scope(SCOPED, subs=1, payload=5), scope(BEARERS, bearer_token=True)],
)
SMALL = WORLD.add(limits={"conn": 1})
# A careless or lying importer: its activation is for another account.
THIEF = WORLD.add(imports=[activated("private.good")])
WEBSOCKET = {"listen": "127.0.0.1:-1", "no_tls": True, "jwt_cookie": "login", "same_origin": True}


@pytest.fixture(scope="module")
def brokers():
    with both(WORLD.config(websocket=WEBSOCKET, http="127.0.0.1:-1")) as started:
        yield started


def client_of(broker, account, **claims):
    client, said = log_in_with_jwt(broker, JwtUser(account, **claims))
    assert said == b""
    return client


def subjects_in(heard):
    return re.findall(r"MSG (\S+)", heard.decode())


def relayed(publisher, subscriber, *subjects):
    publisher.say(b"".join(pub(each.encode(), b"") for each in subjects))
    return subjects_in(subscriber.say())


def test_only_the_streams_that_are_exported_and_activated_arrive(brokers):
    private = "bare", "good", "v1", "signed", "stranger", "expired", "revoked"
    sent = "news.plain", "news.prefixed", "news.x.1.2", "news.other", "unexported", "own.other"

    def listen(broker):
        buyer = client_of(broker, BUYER)
        buyer.say(b"SUB > 1\r\n")
        subjects = *sent, f"own.{BUYER.public}", *(f"private.{each}" for each in private)
        return relayed(client_of(broker, SHOP), buyer, *subjects), log_in_with_jwt(
            broker, JwtUser(THIEF)
        )[1]

    heard, thief = same_result(brokers, listen)
    assert heard[:4] == ["news.plain", "shop.news.prefixed", "swapped.2.1", "mine"]
    assert heard[4:] == ["private.good", "private.v1", "private.signed"]
    assert b"Authorization Violation" in thief
    for cause in "no activation", "not signed by a signing key", "expired at", "is revoked":
        brokers[0].wait_for_log(cause)


def test_a_service_is_asked_under_its_own_name_and_answers_as_its_export_says(brokers):
    def ask(broker):
        shop, buyer = client_of(broker, SHOP), client_of(broker, BUYER)
        shop.say(b"SUB ask.> 1\r\nSUB old 2\r\n")
        buyer.say(b"SUB in.* 1\r\nPUB store.1.2 in.one 0\r\n\r\nPUB legacy in.many 0\r\n\r\n")
        requests = re.findall(rb"MSG (\S+) \d (\S+)", shop.say())
        shop.say(b"".join(pub(reply, b"x") * 2 for _, reply in requests))
        return [subject for subject, _ in requests], subjects_in(buyer.say())

    assert same_result(brokers, ask) == ([b"ask.2.1", b"old"], ["in.one", "in.many", "in.many"])


def test_an_accounts_mappings_apply(brokers):
    def listen(broker):
        client = client_of(broker, MAPPED)
        return subjects_in(client.say(b"SUB > 1\r\n" + pub(b"a.1.2", b"") + pub(b"c", b"")))

    assert same_result(brokers, listen) == ["b.2.1", "d"]


def test_an_account_works_without_the_subjects_that_it_has_mistyped(brokers):
    def listen(broker):
        client = client_of(broker, MISTYPED)
        return subjects_in(client.say(b"SUB > 1\r\n" + pub(b"a.1", b"") + pub(b"c", b"")))

    assert same_result(brokers, listen) == ["a.1", "d"]


@pytest.mark.parametrize(
    ("claims", "subscriptions", "payload"),
    [
        ({}, 3, 20),
        ({"subs": 2, "payload": 10}, 2, 10),
        ({"subs": 9, "payload": 99}, 3, 20),
        ({"payload": 0}, 3, 0),
        ({"signer": SCOPED, "scoped": True}, 1, 5),
    ],
)
def test_the_lower_of_a_users_and_its_accounts_limits_holds(
    brokers, claims, subscriptions, payload
):
    def exceed(broker):
        client = client_of(broker, LIMITED, **claims)
        refused = [bool(client.say(b"SUB s %d\r\n" % sid)) for sid in range(subscriptions + 1)]
        return refused, [client.say(pub(b"p", b"x" * size)) for size in (payload, payload + 1)]

    too_large = b"-ERR 'Maximum Payload Violation'\r\n" + CLOSED
    assert same_result(brokers, exceed) == ([False] * subscriptions + [True], [b"", too_large])


def test_an_account_has_only_so_many_connections(brokers):
    def exceed(broker):
        first = client_of(broker, SMALL)
        return log_in_with_jwt(broker, JwtUser(SMALL))[1], first.say()

    full = b"-ERR 'maximum account active connections exceeded'\r\n" + CLOSED
    assert same_result(brokers, exceed) == (full, b"")


def test_a_websocket_client_may_give_a_bearer_token_in_a_cookie(brokers):
    bearer = JwtUser(SHOP, bearer_token=True, allowed_connection_types=["WEBSOCKET"]).jwt
    standard = JwtUser(SHOP, bearer_token=True, allowed_connection_types=["STANDARD"]).jwt

    def is_admitted(broker, cookie, **login):
        url = broker.wait_for_log(r"ws://\S+")[0]
        with connect(url, proxy=None, additional_headers={"Cookie": f"a=b; login={cookie}"}) as ws:
            ws.send(f"CONNECT {json.dumps(login)}\r\nPING\r\n".encode())
            heard = b""
            while not re.search(rb"PONG|-ERR", heard):
                heard += ws.recv(TIMEOUT_S)
            return b"PONG" in heard

    def logins(broker):
        by_cookie = [is_admitted(broker, each) for each in (bearer, standard, JwtUser(SHOP).jwt)]
        return [*by_cookie, is_admitted(broker, bearer, jwt=standard)]

    assert same_result(brokers, logins) == [True, False, False, False]


def page(broker, path):
    port = broker.wait_for_log(r"http monitor on \S+:(\d+)")[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/{path}", timeout=TIMEOUT_S) as response:
        return json.load(response)


def test_connz_shows_a_users_token_unless_it_logs_in_by_itself(brokers):
    keys = "authorized_user", "account", "jwt", "issuer_key", "name_tag", "tags"

    def shown(broker, user, query="auth=1"):
        client, _ = log_in_with_jwt(broker, user)
        (found,) = page(broker, f"connz?{query}&cid={client.info['client_id']}")["connections"]
        return {key: found[key] for key in keys if key in found}

    for user in JwtUser(SHOP), JwtUser(SHOP, SIGNER, name="ann", tags=["a:b"]):
        assert (
            same_result(brokers, lambda broker, user=user: shown(broker, user))["jwt"] == user.jwt
        )
    assert same_result(brokers, lambda broker: shown(broker, JwtUser(SHOP), "")) == {}
    for user in JwtUser(SHOP, bearer_token=True), JwtUser(LIMITED, BEARERS, scoped=True):
        assert "jwt" not in shown(brokers[0], user)


def test_monitoring_and_the_operators_system_account_show_the_tokens(brokers):
    user, keys = JwtUser(SHOP, SIGNER, name="ann"), {"jwt", "issuer_key", "name_tag", "tags"}

    def shown(broker):
        admin = client_of(broker, SYSTEM)
        admin.say(f"SUB $SYS.ACCOUNT.{SHOP.public}.CONNECT 1\r\n".encode())
        log_in_with_jwt(broker, user)
        while user.jwt.encode() not in (line := admin.line()):
            assert line != CLOSED
        account = page(broker, f"accountz?acc={SHOP.public}")["account_detail"]
        pages = json.loads(line)["client"], account
        operators = page(broker, "varz")["trusted_operators_jwt"]
        return [{key: each[key] for key in keys & each.keys()} for each in pages], operators

    (event, account), operators = same_result(brokers, shown)
    assert (event["name_tag"], account["name_tag"], operators) == ("ann", "shop", [WORLD.jwt])


def test_a_reload_closes_the_clients_that_are_over_a_lowered_limit():
    world = Deployment()
    account, before = world.add(), world.config()
    world.add(account, limits={"subs": 2})

    def lower(broker):
        under, over = client_of(broker, account), client_of(broker, account)
        under.say(b"SUB a 1\r\n")
        over.say(b"SUB a 1\r\nSUB b 2\r\nSUB c 3\r\n")
        assert reload(broker, broker.config, world.config()) is None
        return under.say(), b"maximum subscriptions exceeded" in over.rest()

    with both(before) as started:
        assert same_result(started, lower) == (b"", True)


def test_an_import_ends_when_its_activation_is_revoked_or_expires():
    def config(revocations=(), **claims):
        world = Deployment()
        world.jwt, world.operator = WORLD.jwt, WORLD.operator
        world.add(SYSTEM)
        world.add(SHOP, exports=[PRIVATE | {"revocations": dict(revocations)}])
        world.add(BUYER, imports=[activated("private.a", **claims)])
        return world.config()

    with both(config()) as started:
        for broker in started:
            shop, buyer = client_of(broker, SHOP), client_of(broker, BUYER)
            buyer.say(b"SUB > 1\r\n")
            assert relayed(shop, buyer, "private.a") == ["private.a"]
            assert reload(broker, broker.config, config({"*": NOW + 10_000})) is None
            assert relayed(shop, buyer, "private.a") == []
        ours = started[0]
        shop, buyer = client_of(ours, SHOP), client_of(ours, BUYER)
        buyer.say(b"SUB > 1\r\n")
        for claim, at_first in ("nbf", []), ("exp", ["private.a"]):
            for lead_s in 2, 10, 60:  # On a busy machine, the time may come before the first look.
                due = int(time.time()) + lead_s
                assert reload(ours, ours.config, config(**{claim: due})) is None
                heard = relayed(shop, buyer, "private.a")
                if time.time() < due:
                    break
            assert heard == at_first
            time.sleep(max(0, due - time.time()))
            eventually(lambda before=heard: relayed(shop, buyer, "private.a") != before)

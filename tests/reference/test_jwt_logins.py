"""Who gets in with which JWT, and what they may then do, is the same as in nats-server."""

import time

import pytest

from harness.configured import reload
from harness.jwts import Deployment, JwtUser, Key, forged, scope
from reference.brokers import both, same_result
from reference.raw_client import CLOSED, RawClient, log_in_with_jwt

pytestmark = pytest.mark.nats_server_2_9

REFUSED = b"-ERR 'Authorization Violation'\r\n" + CLOSED
NOW, HOUR = int(time.time()), 3600
OPERATOR_SIGNER = Key("operator")
SIGNER, SCOPED, BEARER_SCOPE, LOCAL_SCOPE, DENYING_SCOPE = (Key("account") for _ in range(5))
REVOKED, REISSUED = Key("user"), Key("user")
TEMPLATE = {
    "pub": {"allow": ["{{account-name()}}.{{name()}}", "team.{{tag(team)}}.{{account-tag(zone)}}"]},
    "sub": {"allow": ["own.{{subject()}}"]},
}

WORLD = Deployment(signing_keys=[OPERATOR_SIGNER.public])
PLAIN = WORLD.add(
    name="shop",
    tags=["zone:eu"],
    revocations={REVOKED.public: NOW - 30, REISSUED.public: NOW - HOUR},
    signing_keys=[
        SIGNER.public,
        scope(SCOPED, **TEMPLATE),
        scope(BEARER_SCOPE, bearer_token=True),
        scope(LOCAL_SCOPE, src=["192.0.2.0/24"]),
        scope(DENYING_SCOPE, pub={"deny": ["{{tag(team)}}"]}),
    ],
)
BY_SIGNER, OLD = WORLD.add(issuer=OPERATOR_SIGNER), WORLD.add(version=1)
FOREIGN, EXPIRED = WORLD.add(issuer=Key("operator")), WORLD.add(exp=NOW - 10)
EARLY, ALL_REVOKED = WORLD.add(nbf=NOW + HOUR), WORLD.add(revocations={"*": NOW - 30})
NO_BEARER = WORLD.add(limits={"disallow_bearer": True})
DEFAULTS = WORLD.add(default_permissions={"pub": {"deny": ["secret"]}})
OVER_LIMIT = WORLD.add(limits={"exports": 0}, exports=[{"subject": "a", "type": "stream"}])
WILD = WORLD.add(
    limits={"exports": 1, "wildcards": False}, exports=[{"subject": "a.*", "type": "stream"}]
)
OVERLAPPING = WORLD.add(exports=[{"subject": s, "type": "stream"} for s in ("a.>", "a.b")])
SELF_SIGNED, MISFILED = Key("account"), Key("account")
WORLD.add(SELF_SIGNED, SELF_SIGNED)
WORLD.accounts[MISFILED] = WORLD.accounts[BY_SIGNER]


def hours(start, end):
    """Of the day, in a zone where it is now about noon."""
    zone = f"Etc/GMT{time.gmtime().tm_hour - 12:+}"
    return {"times": [{"start": f"{start}:00:00", "end": f"{end}:00:00"}], "times_location": zone}


def with_jwt(user, change):
    user.jwt = change(user.jwt)
    return user


ADMITTED = {
    "signed by its account": JwtUser(PLAIN),
    "signed by a signing key": JwtUser(PLAIN, SIGNER),
    "of an account that an operator's signing key signed": JwtUser(BY_SIGNER),
    "of version 1": JwtUser(PLAIN, SIGNER, version=1),
    "of an account of version 1": JwtUser(OLD),
    "within its dates": JwtUser(PLAIN, nbf=NOW - HOUR, exp=NOW + 24 * HOUR),
    "issued after its revocation": JwtUser(PLAIN, key=REISSUED),
    "issued after all were revoked": JwtUser(ALL_REVOKED, iat=NOW),
    "scoped": JwtUser(PLAIN, SCOPED, scoped=True, tags=["team:a"]),
    "in its networks": JwtUser(PLAIN, src=["192.0.2.0/24", "127.0.0.9/8"]),
    "in its networks, as text": JwtUser(PLAIN, src="::1/128, 127.0.0.0/8"),
    "within its times": JwtUser(PLAIN, **hours(11, 20)),
    "of this type of connection": JwtUser(PLAIN, allowed_connection_types=["standard", "NEW"]),
    "with a limit on data": JwtUser(PLAIN, data=1),
}
# Each has the cause that our log gives.
TURNED_AWAY = {
    "forged or damaged": with_jwt(JwtUser(PLAIN, exp=1), lambda jwt: forged(jwt, exp=0)),
    "not three parts": with_jwt(JwtUser(PLAIN), lambda jwt: jwt.rpartition(".")[0]),
    "its type is 'account'": with_jwt(JwtUser(PLAIN), lambda _: WORLD.accounts[PLAIN]),
    "no user JWT was given": with_jwt(JwtUser(PLAIN), lambda _: ""),
    "nonce is not signed with this user's": with_jwt(JwtUser(PLAIN), lambda _: JwtUser(PLAIN).jwt),
    "it expired at": JwtUser(PLAIN, exp=NOW - 10),
    "it is not valid before": JwtUser(PLAIN, nbf=NOW + HOUR),
    "is not in resolver_preload": JwtUser(Key("account")),
    "no signing key of its account": JwtUser(BY_SIGNER, SIGNER),
    f"{FOREIGN.public} .* not a trusted key": JwtUser(FOREIGN),
    f"{SELF_SIGNED.public} .* not a trusted key": JwtUser(SELF_SIGNED),
    "listed under another key": JwtUser(MISFILED),
    "its account expired at": JwtUser(EXPIRED),
    "its account is not valid before": JwtUser(EARLY),
    "it is revoked": JwtUser(PLAIN, key=REVOKED),
    '"all".: it is revoked': JwtUser(ALL_REVOKED, name="all"),
    "bearer token, which its account forbids": JwtUser(NO_BEARER, bearer_token=True),
    "which its scoped signing key forbids": JwtUser(PLAIN, SCOPED),
    "makes no valid subject": JwtUser(PLAIN, DENYING_SCOPE, scoped=True, tags=["team:a..b"]),
    "among those in its src": JwtUser(PLAIN, src=["192.0.2.0/24"]),
    '"scoped".: .* its src': JwtUser(PLAIN, LOCAL_SCOPE, scoped=True, name="scoped"),
    "in src is not a network": JwtUser(PLAIN, src=["127.0.0.1"]),
    "outside its times": JwtUser(PLAIN, **hours(3, 11)),
    "no time zone": JwtUser(PLAIN, times_location="Nowhere/Land"),
    "lack STANDARD": JwtUser(PLAIN, allowed_connection_types=["WEBSOCKET"]),
    '"new".: .* lack STANDARD': JwtUser(PLAIN, allowed_connection_types=["NEW"], name="new"),
    "in its permissions is not a valid subject": JwtUser(PLAIN, pub={"deny": ["a b c"]}),
    "1 exports, and its limit is 0": JwtUser(OVER_LIMIT),
    "exports a wildcard": JwtUser(WILD),
    "overlap": JwtUser(OVERLAPPING),
}


@pytest.fixture(scope="module")
def brokers():
    with both(WORLD.config()) as started:
        yield started


def answer(broker, user, text=b""):
    client, said = log_in_with_jwt(broker, user)
    return said or client.say(text)


def test_these_users_are_admitted(brokers):
    for name, user in ADMITTED.items():
        assert [answer(broker, user) for broker in brokers] == [b"", b""], name
    brokers[0].wait_for_log("its limit on data has no effect")


def test_these_users_are_refused_and_the_log_says_why(brokers):
    ours = brokers[0]
    for cause, user in TURNED_AWAY.items():
        assert [answer(broker, user) for broker in brokers] == [REFUSED, REFUSED], cause
        ours.wait_for_log(f"authentication error - .*{cause}", timeout=10)
        assert not user.jwt or user.jwt not in ours.log


def test_info_asks_for_a_signed_login(brokers):
    def info(broker):
        client = RawClient(broker)
        return client.comparable(client.info)

    assert {"nonce", "auth_required"} <= same_result(brokers, info).keys()


def test_only_a_bearer_token_needs_no_signature_and_none_can_be_replayed(brokers):
    user = JwtUser(PLAIN)
    bearers = JwtUser(PLAIN, bearer_token=True), JwtUser(PLAIN, BEARER_SCOPE, scoped=True)

    def logins(broker):
        unsigned = [RawClient(broker).log_in(jwt=each.jwt) for each in (*bearers, user)]
        return [*unsigned, RawClient(broker).log_in(**user.login(RawClient(broker).info["nonce"]))]

    assert same_result(brokers, logins) == [b"", b"", REFUSED, REFUSED]


def test_a_token_past_the_control_line_is_refused_unread(brokers):
    user = JwtUser(PLAIN, name="x" * 5000)
    said = same_result(brokers, lambda broker: answer(broker, user))
    assert said == b"-ERR 'maximum control line exceeded'\r\n" + CLOSED
    brokers[0].wait_for_log("Maximum control line exceeded")


def denied(brokers, user, verb, *subjects):
    lines = {"PUB": "PUB {} 0\r\n\r\n", "SUB": "SUB {} 1\r\n"}[verb]

    def try_each(broker):
        said = {each: answer(broker, user, lines.format(each).encode()) for each in subjects}
        assert all(b"Permissions Violation" in text for text in said.values() if text)
        return [each for each in subjects if said[each]]

    return same_result(brokers, try_each)


def test_a_users_permissions_replace_its_accounts_default_ones(brokers):
    own = JwtUser(
        DEFAULTS, pub={"allow": ["a.*", "secret"], "deny": ["a.b"]}, sub={"allow": ["s q"]}
    )
    assert denied(brokers, own, "PUB", "a.a", "a.b", "c", "secret") == ["a.b", "c"]
    assert denied(brokers, own, "SUB", "s q", "s r", "s") == ["s r", "s"]
    assert denied(brokers, JwtUser(DEFAULTS), "PUB", "a", "secret") == ["secret"]


def test_a_template_is_filled_from_the_user_and_the_account(brokers):
    user = JwtUser(PLAIN, SCOPED, scoped=True, name="ann", tags=["team:a", "team:b", "x:c"])
    subjects = "shop.ann", "shop.bob", "team.a.eu", "team.b.eu", "team.c.eu", "team.a.us"
    assert denied(brokers, user, "PUB", *subjects) == ["shop.bob", "team.c.eu", "team.a.us"]
    assert denied(brokers, user, "SUB", "own.a", f"own.{user.key.public}") == ["own.a"]


def test_a_responder_may_answer_as_often_as_its_token_says(brokers):
    def converse(broker):
        responder, _ = log_in_with_jwt(broker, JwtUser(PLAIN, resp={"max": 2, "ttl": 0}))
        asker, _ = log_in_with_jwt(broker, JwtUser(PLAIN))
        responder.say(b"SUB ask 1\r\n")
        asker.say(b"PUB ask back 0\r\n\r\n")
        responder.say()
        return [bool(responder.say(b"PUB %b 0\r\n\r\n" % s)) for s in (b"other", *[b"back"] * 3)]

    assert same_result(brokers, converse) == [True, False, False, True]


def test_a_connected_user_or_account_that_expires_is_closed():
    world = Deployment()
    lasting, ending = world.add(), world.add()

    def log_in_before_the_end(broker, attempt):
        """A loaded machine may take too long, and then gets longer."""
        end = int(time.time()) + 2 * 2**attempt
        world.add(ending, exp=end)
        assert reload(broker, broker.config, world.config()) is None
        users = JwtUser(lasting, exp=end), JwtUser(ending), JwtUser(lasting, exp=end + HOUR)
        clients = [log_in_with_jwt(broker, user) for user in users]
        return time.time() < end and [client for client, _ in clients]

    with both(world.config()) as started:
        tries = ((log_in_before_the_end(broker, n) for n in range(3)) for broker in started)
        for user, of_account, other in [next(filter(None, each)) for each in tries]:
            assert user.next_line() == b"-ERR 'User Authentication Expired'\r\n"
            assert of_account.next_line() == b"-ERR 'Account Authentication Expired'\r\n"
            assert (user.line(), of_account.line(), other.say()) == (CLOSED, CLOSED, b"")


def test_a_reload_revokes_users_and_removes_and_adds_accounts():
    world, new = Deployment(), Key("account")
    one, every, gone, rotated = (world.add(signing_keys=[SIGNER.public]) for _ in range(4))
    users = [JwtUser(one), JwtUser(one), JwtUser(every), JwtUser(gone), JwtUser(rotated, SIGNER)]
    before = world.config()
    world.add(one, revocations={users[1].key.public: NOW + HOUR})
    world.add(every, revocations={"*": NOW + HOUR})
    world.add(rotated)
    world.add(new)
    del world.accounts[gone]

    def revoke(broker):
        live = [log_in_with_jwt(broker, user)[0] for user in users]
        assert [each.say() for each in live] == [b""] * len(users)
        assert reload(broker, broker.config, world.config()) is None
        again = [answer(broker, user) for user in (*users, JwtUser(new))]
        assert again == [b"", REFUSED, REFUSED, REFUSED, REFUSED, b""]
        return [each.say() for each in live]

    revoked = b"-ERR 'User Authentication Revoked'\r\n" + CLOSED
    with both(before) as (ours, theirs):
        assert revoke(ours) == [b"", revoked, revoked, REFUSED, REFUSED]
        # nats-server does not tell a user whose signing key has gone why.
        assert revoke(theirs) == [b"", revoked, revoked, REFUSED, CLOSED]


def test_only_pinned_accounts_and_the_system_account_log_in():
    system = Key("account")
    world = Deployment(system_account=system.public)
    users = [JwtUser(account) for account in (world.add(), world.add(system), world.add())]
    with both(
        world.config(resolver_pinned_accounts=[next(iter(world.accounts)).public])
    ) as started:
        said = same_result(started, lambda broker: [answer(broker, user) for user in users])
    assert said == [b"", b"", REFUSED]


def test_a_strict_operator_and_its_accounts_sign_only_with_signing_keys():
    world = Deployment(signing_keys=[OPERATOR_SIGNER.public], strict_signing_key_usage=True)
    good, bad = (
        world.add(None, by, signing_keys=[SIGNER.public]) for by in (OPERATOR_SIGNER, None)
    )
    users = JwtUser(good, SIGNER), JwtUser(good), JwtUser(bad, SIGNER)
    with both(world.config()) as started:
        said = same_result(started, lambda broker: [answer(broker, user) for user in users])
        started[0].wait_for_log("own key, and the operator forbids that")
    assert said == [b"", REFUSED, REFUSED]


def test_trusted_keys_stand_for_an_operator():
    users = JwtUser(PLAIN), JwtUser(BY_SIGNER)
    with both(WORLD.config(operator=None, trusted=[WORLD.operator.public])) as started:
        said = same_result(started, lambda broker: [answer(broker, user) for user in users])
    assert said == [b"", REFUSED]

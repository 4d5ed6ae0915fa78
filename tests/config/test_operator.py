"""The keys of operator mode. tests/reference has what clients then see."""

import itertools
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.daemon import find_nats_server
from harness.jwts import (
    Deployment,
    JwtUser,
    Key,
    activation_jwt,
    decorated,
    forged,
    operator_jwt,
    scope,
)
from subduct.config.checks import check_reload
from subduct.config.jwt_accounts import accounts_at, next_change
from subduct.config.routing import covers
from subduct.core.policy import ServiceImport, StreamImport
from subduct.errors import SubductError

SYSTEM, STRANGER = Key("account"), Key("account")
WORLD = Deployment(system_account=SYSTEM.public)
WORLD.add(SYSTEM)
SHOP = WORLD.add(name="shop")
WEBSOCKET = {"port": 1, "no_tls": True}


def operator_with(**claims):
    return WORLD.config(operator=operator_jwt(WORLD.operator, **claims))


REFUSED_BY_BOTH = {
    "needs a resolver": WORLD.config(resolver=None),
    "no resolver that is known": WORLD.config(resolver="disk"),
    "the accounts come from JWTs": WORLD.config(accounts={"A": {}}),
    "the users come from JWTs: remove the": WORLD.config(authorization={"users": [{"user": "a"}]}),
    "no_auth_user": WORLD.config(no_auth_user="a"),
    "cannot go with operator": WORLD.config(trusted=WORLD.operator.public),
    "names another system account": WORLD.config(system_account=SHOP.public),
    "add its JWT to resolver_preload": operator_with(system_account=STRANGER.public),
    "asks for nats-server 9.0.0": operator_with(assert_server_version="9.0.0"),
    "a signing key is not a valid operator key": operator_with(signing_keys=[SHOP.public]),
    "operator: the JWT is not valid: its signature": WORLD.config(operator=forged(WORLD.jwt, a=1)),
    "its type is 'account', and not 'operator'": WORLD.config(operator=WORLD.accounts[SHOP]),
    "cannot read 'none.jwt': No such file": WORLD.config(operator="none.jwt"),
    "'cert.pem' holds no JWT": WORLD.config(operator="cert.pem"),
    "not a regular file": WORLD.config(operator="."),
    "not an operator's public NKey": WORLD.config(operator=None, trusted=[SHOP.public]),
    "not an account's public NKey": WORLD.config(resolver_pinned_accounts=["shop"]),
    f"{SHOP.public}: the JWT is not valid: its signature": WORLD.config(
        resolver_preload={SHOP.public: forged(WORLD.accounts[SHOP], name="mine")}
    ),
    "with --config-file, and not --dir": WORLD.config(resolver_preload={SHOP.public: "shop.jwt"}),
    "a block of KEY: JWT": WORLD.config(resolver_preload=["a"]),
    "jwt_cookie: this needs an operator": "ws { port: 1, no_tls: true, jwt_cookie: c }",
    "must be a bearer token": WORLD.config(default_sentinel=JwtUser(SHOP).jwt),
    "default_sentinel: this needs an operator": f"default_sentinel: {JwtUser(SHOP).jwt}",
}
REFUSED_BY_US = {
    "the full resolver: set resolver: MEMORY": WORLD.config(resolver={"type": "full", "dir": "d"}),
    "the cache resolver": WORLD.config(resolver={"type": "cache", "dir": "d"}),
    "the URL resolver: set": f"operator: {WORLD.jwt}\nresolver: URL(http://127.0.0.1:1/jwt/)",
    "resolver_tls: Subduct does not support": WORLD.config(resolver_tls={"insecure": True}),
    "account_server_url asks for the URL resolver": WORLD.config(
        operator=operator_jwt(WORLD.operator, account_server_url="http://127.0.0.1:1"),
        resolver=None,
    ),
    "resolver: this needs an operator": WORLD.config(operator=None),
    "the mappings come from JWTs": WORLD.config(mappings={"a": "b"}),
}


@pytest.mark.parametrize(
    "cause",
    [*REFUSED_BY_BOTH, *REFUSED_BY_US],
    ids=lambda cause: cause.replace(SHOP.public, "SHOP"),  # Each process makes its own keys.
)
def test_a_file_that_cannot_work_is_refused_with_its_cause(refusal, cause):
    message = refusal((REFUSED_BY_BOTH | REFUSED_BY_US)[cause])
    assert cause in message and message.startswith("a.conf:")


@pytest.mark.nats_server
def test_nats_server_does_not_start_with_those_files_either(folder):
    for cause, text in REFUSED_BY_BOTH.items():
        Path("a.conf").write_text(text)
        command = [find_nats_server(), "-c", "a.conf", "-a", "127.0.0.1", "-p", "-1"]
        assert subprocess.run(command, capture_output=True, timeout=60).returncode == 1, cause


@pytest.mark.parametrize(
    "config",
    [
        {"operator": WORLD.operator.seed},
        {"operator": None, "trusted": WORLD.operator.seed},
        {"system_account": SHOP.seed, "operator": operator_jwt(WORLD.operator)},
        {"resolver_preload": {SHOP.seed: "x"}},
        {"resolver_preload": {SHOP.public: SHOP.seed}},
        {"resolver_pinned_accounts": SHOP.seed},
        {"default_sentinel": SHOP.seed},
    ],
)
def test_a_seed_in_the_wrong_place_is_not_repeated(refusal, config):
    message = refusal(WORLD.config(**config))
    assert SHOP.seed not in message and WORLD.operator.seed not in message


def test_an_operator_is_the_same_however_it_is_given(read):
    expected, framed = read(WORLD.config()), decorated(WORLD.jwt, "OPERATOR JWT")
    assert [each.name for each in expected.accounts] == [SYSTEM.public, SHOP.public]
    assert expected.system_account == SYSTEM.public
    windows = framed.replace("\n", " \r\n")
    for content in WORLD.jwt, framed, windows.encode("utf-8-sig"), windows.encode("utf-16"):
        assert read(WORLD.config(operator="o.jwt"), files={"o.jwt": content}) == expected
    assert read(WORLD.config(operator=[framed], resolver={"type": "mem"})) == expected


def test_an_operators_file_is_bounded_and_is_never_a_pipe(refusal):
    assert "over 1 MiB" in refusal(WORLD.config(operator="o"), files={"o": "eyJ" * (1 << 19)})
    os.mkfifo("pipe")
    assert "not a regular file" in refusal(WORLD.config(operator="pipe"))


def test_each_of_several_operators_signs_accounts(read):
    world, other = Deployment(), Deployment()
    keys = world.add(), world.add(issuer=other.operator), world.add(issuer=Key("operator"))
    settings = read(world.config(operator=[world.jwt, other.jwt]))
    assert [each.name for each in settings.accounts] == [key.public for key in keys[:2]]


def test_a_reload_cannot_switch_the_mode_but_can_change_the_operator(read):
    with pytest.raises(SubductError, match="operator mode"):
        check_reload(read(Deployment().config()), read(""))
    check_reload(read(Deployment().config()), read(Deployment().config()))


@pytest.mark.parametrize(
    ("claims", "warning"),
    [
        ({"authorization": {"auth_users": ["U"]}}, "nobody can log in .* auth callout"),
        ({"signing_keys": [{"kind": "new"}]}, "nobody can log in .* scope 'new'"),
        (
            {"mappings": {"a": [{"subject": "b", "weight": 101}]}},
            "mapping of 'a' is left out.* 101%",
        ),
        ({"mappings": {"a.*": [{"subject": "b.*"}]}}, r"mapping of 'a\.\*' is left out"),
        ({"mappings": {"a\ud800": [{"subject": "b"}]}}, "mapping of .* is left out"),
        ({"exports": [{"subject": "a.>.b", "type": "stream"}]}, "export 'a.>.b' is left out"),
        ({"limits": {"disk_storage": -1}}, "storage for JetStream"),
        ({"limits": {"data": 100}}, "limit on data has no effect"),
        ({"signing_keys": [scope(STRANGER, data=1)]}, "limit on data has no effect"),
        ({"trace": {"dest": "t"}}, "not traced"),
        ({"exp": 1}, "expired at 1970-01-01"),
    ],
)
def test_what_an_account_claims_in_vain_is_named(loaded, claims, warning):
    world = Deployment()
    world.add(name="shop", **claims)
    (found,) = loaded(world.config()).warnings
    assert re.search(warning, found.text) and "'shop'" in found.text


def test_logins_and_operators_that_have_no_effect_are_named(loaded):
    assert loaded(WORLD.config()).warnings == []
    for config, warning in [
        (WORLD.config(authorization={"token": "t"}), "only a JWT logs in"),
        (WORLD.config(ws=WEBSOCKET | {"authorization": {"token": "t"}}), "only a JWT logs in"),
        (operator_with(exp=1), "is still trusted"),
        (Deployment().config(), "nobody can log in"),
        (WORLD.config(resolver_pinned_accounts=[]), "nobody can log in"),
    ]:
        settings, (found,) = loaded(config)
        assert warning in found.text
        assert not settings.websocket or settings.websocket.authorization.operator


def test_an_account_is_refused_just_if_one_of_its_exports_covers_another(read):
    chance, world, overlaps = random.Random(1), Deployment(), {}
    patterns = [f"{a}.{b}" for a in ("a", "ab", "*", "a*") for b in ("a", "*", ">", "a.b", "*.b")]
    for _ in range(200):
        subjects = chance.choices(patterns, k=3)
        key = world.add(exports=[{"subject": each, "type": "stream"} for each in subjects])
        overlaps[key.public] = any(itertools.starmap(covers, itertools.permutations(subjects, 2)))
    refused = read(world.config()).authorization.operator.refused
    assert {key: key in refused for key in overlaps} == overlaps and 50 < len(refused) < 150


def test_imports_that_lead_round_in_a_cycle_are_refused(refusal):
    world, keys = Deployment(), [Key("account"), Key("account")]
    for key, other in keys, keys[::-1]:
        service = {"subject": "a", "type": "service"}
        imports = [service | {"account": other.public}]
        world.add(key, name=f"team{keys.index(key)}", exports=[service], imports=imports)
    cause = refusal(world.config())
    assert "the imports form a cycle" in cause
    assert f"{keys[0].public} ('team0') imports from {keys[1].public} ('team1')" in cause


@pytest.mark.parametrize("kind", ["stream", "service"])
@pytest.mark.parametrize(
    ("claims", "warning"),
    [
        ({"subject": "a.>.b"}, "left out: the subject is not valid"),
        ({"local_subject": "b.>.$1.$2"}, "left out: the import cannot have this name"),
        ({"local_subject": "b.$1.$1"}, "left out: the import cannot have this name"),
        ({"subject": "b"}, "('shop') exports no"),
        ({"subject": "a.c", "share": True}, "share does not tell the service"),
    ],
)
def test_a_fault_in_one_import_is_named_and_spares_the_others(loaded, kind, claims, warning):
    world, good = Deployment(), {"account": SHOP.public, "subject": "a.b", "type": kind}
    world.add(SHOP, name="shop", exports=[{"subject": "a.>", "type": kind}])
    world.add(imports=[good, good | {"subject": "a.*.*"} | claims])
    settings, (found,) = loaded(world.config())
    assert warning in found.text
    imports = getattr(settings.accounts[1].routing, f"{kind}s")
    assert [each.subject for each in imports] == ["a.b"] + ["a.c"] * ("share" in claims)


def test_a_revocation_holds_behind_an_export_that_is_left_out(loaded):
    world, importer = Deployment(), Key("account")
    private = {"subject": "a", "type": "stream", "token_req": True}
    revoked = private | {"revocations": {"*": int(time.time())}}
    world.add(SHOP, exports=[private | {"subject": "b.>.c"}, revoked])
    token = activation_jwt(importer, SHOP, "a", "stream")
    wanted = {"account": SHOP.public, "subject": "a", "type": "stream", "token": token}
    world.add(importer, imports=[wanted])
    settings, (_, warning) = loaded(world.config())
    assert "is revoked" in warning.text and not settings.accounts[1].routing.streams


def private_import(kind="stream", signer=None, **claims):
    world, importer = Deployment(), Key("account")
    export = {"subject": "a.*", "type": kind, "token_req": True}
    world.add(SHOP, exports=[export], signing_keys=[scope(STRANGER)])
    token = activation_jwt(importer, signer or SHOP, "a.*", kind, **claims)
    wanted = {"account": SHOP.public, "subject": "a.b", "type": kind, "token": token}
    world.add(importer, imports=[wanted])
    return world.config()


@pytest.mark.parametrize("kind", ["stream", "service"])
def test_an_import_holds_between_the_dates_of_its_activation(read, kind):
    start = int(time.time()) + 10_000
    settings = read(private_import(kind, nbf=start, exp=start + 5))
    accounts, activated = settings.accounts, settings.authorization.operator.activated
    assert [next_change(at, activated) for at in (start - 1, start)] == [start, start + 6]
    made = (StreamImport if kind == "stream" else ServiceImport)(SHOP.public, "a.b", "a.b")
    assert getattr(accounts[1].routing, f"{kind}s") == ()
    for now, imports in (start, (made,)), (start + 5.5, (made,)), (start + 6, ()):
        accounts = accounts_at(now, accounts, activated)
        assert getattr(accounts[1].routing, f"{kind}s") == imports


def test_a_scoped_key_signs_no_activation(loaded):
    settings, (warning,) = loaded(private_import(signer=STRANGER, issuer_account=SHOP.public))
    assert "may sign only users" in warning.text and not settings.accounts[1].routing.streams


def test_a_daemon_with_no_operator_loads_none_of_this():
    code = (
        "import sys, subduct.server.daemon, subduct.config.load as c; c.load(None, {})\n"
        "print([m for m in sys.modules if 'jwt' in m or m in ('cryptography', 'zoneinfo')])"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[]\n"

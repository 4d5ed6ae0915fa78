"""JWTs and .creds files. An input is the claims of an operator, two accounts, an activation and a
user, with `~~` between. The harness signs each, since no mutation would get past a signature."""

import contextlib
import functools
import json
import re
from pathlib import Path

from fuzz.targets.config import check_message, scratch
from harness.jwts import ACCOUNT_LIMITS, UNLIMITED, Key, sign
from subduct.client.protocol.creds import read_creds
from subduct.config.jwt_accounts import accounts_at
from subduct.config.load import load
from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.router.router import Router
from subduct.errors import SubductError
from subduct.server.auth.jwt_users import JwtUsers
from subduct.server.base.protocol import Refusal

KINDS = {"O": "operator", "A": "account", "B": "account", "S": "account", "U": "user"}
KEYS = {name: Key(kind, name.encode() * 32) for name, kind in KINDS.items()}
NOW = 1_800_000_000


def claims(kind, subject, issuer, own=(), **more):
    nats = {"type": kind, "version": 2} | dict(own)
    return json.dumps({"iss": f"<{issuer}>", "sub": f"<{subject}>", "nats": nats} | more).encode()


def seed(exporter=(), importer=(), user=UNLIMITED, signer="A", activation=None):
    limits = {"limits": ACCOUNT_LIMITS}
    return b"~~".join(
        [
            claims("operator", "O", "O", {"system_account": "<A>", "signing_keys": ["<O>"]}),
            claims("account", "A", "O", limits | dict(exporter), name="a"),
            claims("account", "B", "O", limits | dict(importer), exp=2 * NOW),
            activation
            or claims("activation", "B", "A", {"subject": "s.>", "kind": "stream"}, nbf=9),
            claims("user", "U", signer, user, name="u", iat=5, exp=2 * NOW),
        ]
    )


RULES = {"pub": {"allow": ["a.*"], "deny": ["a.b"]}, "sub": {"deny": ["a q"]}, "resp": {"max": 2}}
PLACES = {"src": ["127.0.0.0/8"], "times": [{"start": "01:00:00", "end": "00:59:59"}]}
TEMPLATE = {"pub": {"allow": ["{{name()}}.{{tag(t)}}"], "deny": ["{{account-name()}}"]}}
EXPORTS = [
    {"subject": "s.>", "type": "stream", "token_req": True, "revocations": {"<U>": 1}},
    {"subject": "r.*.*", "type": "service", "response_type": "Stream", "response_threshold": 9},
    {"subject": "p.*", "type": "stream", "account_token_position": 2},
]
IMPORTS = [
    {"account": "<A>", "subject": "s.*", "type": "stream", "token": "<T>", "to": "x"},
    {"account": "<A>", "subject": "r.*.*", "type": "service", "local_subject": "l.$2.$1"},
    {"account": "<A>", "subject": "p.<B>", "type": "stream"},
]
MAPPINGS = {"m.*": [{"subject": "n.{{partition(3,1)}}", "weight": 40, "cluster": ""}]}
SEEDS = [
    seed({"revocations": {"*": 4}, "default_permissions": RULES, "mappings": MAPPINGS}),
    seed(user=UNLIMITED | RULES | PLACES | {"times_location": "Asia/Tokyo"}),
    seed(
        {"signing_keys": [{"kind": "user_scope", "key": "<S>", "template": TEMPLATE}, "<B>"]},
        user={"issuer_account": "<A>", "tags": ["t:1", "t:2"]},
        signer="S",
    ),
    seed({"exports": EXPORTS}, {"imports": IMPORTS}, {"bearer_token": True}, "B"),
    seed(
        {"exports": EXPORTS},
        {"imports": IMPORTS},
        activation=b'{"type": "activation", "iss": "<A>", "sub": "<B>", '
        b'"nats": {"subject": "s.*", "type": "stream"}}',
    ),
]
VALUES = [
    *b'null true 0 1 -1 -2 1.5 [] {} [{}] [null] ""'.split(),
    *(b"%d" % each for each in (2**63 - 1, 1 - 2**63, NOW)),
    *rb'"a" ">" "*" "a.>" "$1" "$0" "\ud800" "\u0000" "a\nb" "\u2028" "{{x}}" "::/0" "UTC"'.split(),
    *(b'"<%b>"' % name.encode() for name in [*KEYS, "T"]),
    *(json.dumps(each).encode() for each in (RULES, TEMPLATE, EXPORTS, IMPORTS, MAPPINGS)),
]
NAMES = sorted(
    {word for each in SEEDS for word in re.findall(rb'"(\w+)":', each)}
    | set(b"strict_signing_key_usage assert_server_version allowed_connection_types ttl".split())
    | set(b"disallow_bearer wildcards proxy_required authorization auth_users trace".split())
)
WORDS = [*NAMES, *VALUES, b"~~", b"{{subject()}}", b"{{account-tag(t)}}", b"eyJ", b"\nSU"]
BETWEEN_PHRASES = rb"(?=\})"


def generate(random):
    """At the end of an object, where it overrides any earlier claim of its name."""
    return b', "%b": %b' % (random.choice(NAMES), random.choice(VALUES))


@functools.lru_cache(64)
def signed(payload):
    issuer = re.search(rb'"iss": "<([OABSU])>"', payload)
    version = 1 if payload.startswith(b'{"type"') else 2
    for name, key in KEYS.items():
        payload = payload.replace(b"<%b>" % name.encode(), key.public.encode())
    return sign(KEYS[issuer[1].decode() if issuer else "O"], payload, version)


def check(data):
    """Returns the user, if it logs in."""
    operator, exporter, importer, activation, user, *_ = *data.split(b"~~", 4), b"", b"", b"", b""
    for content in data, f"{signed(user)}\n{KEYS['U'].seed}".encode():
        try:
            read_creds(content)
        except ValueError as error:
            assert str(error).isprintable() and KEYS["U"].seed not in str(error)
    preload = {
        KEYS[name].public: signed(payload.replace(b"<T>", signed(activation).encode()))
        for name, payload in (("A", exporter), ("B", importer))
    }
    config = {"operator": signed(operator), "resolver": "MEMORY", "resolver_preload": preload}
    folder, texts = Path(scratch().name), {"jwt.conf": json.dumps(config)}
    (folder / "jwt.conf").write_text(texts["jwt.conf"])
    try:
        settings, warnings = load(folder / "jwt.conf", {}, {})
    except SubductError as error:
        return check_message(str(error), folder, texts)
    for warning in warnings:
        check_message(warning.text, folder, texts)
    # What the readers let through, the core must take.
    mode, router = settings.authorization.operator, Router()
    for account in accounts_at(NOW, settings.accounts, mode.activated):
        router.set_routing(account.name, account.routing)
    users = JwtUsers(mode, "STANDARD", lambda: NOW)
    with contextlib.suppress(Refusal):
        users.log_in(data.decode(errors="replace"), "", "n", "")
        raise AssertionError("a token that nobody signed has logged in")
    try:
        found = users.log_in(signed(user), KEYS["U"].sign("n"), "n", "127.0.0.1")
    except Refusal as refusal:
        assert str(refusal).isprintable(), refusal
        return None
    assert found.jwt.token.issuer in mode.accounts[found.account].signers
    assert found.jwt.ends_at >= NOW
    assert users.recheck(found.jwt, signed(user), "127.0.0.1") == found
    CompiledPermissions(found.permissions).may_publish(b"a.b")
    return found

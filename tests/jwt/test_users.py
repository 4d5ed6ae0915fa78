import datetime
import math

import pytest

from harness.jwts import JwtUser, Key, account_jwt
from subduct.core.policy import Responses, Rules
from subduct.jwt.fields import Fields, JwtError
from subduct.jwt.token import decode
from subduct.jwt.users import fill_template, read_template, read_user

ACCOUNT = Key("account")
ACCOUNT_TOKEN, _ = decode(account_jwt(ACCOUNT, Key("operator"), name="shop"), "account")


def claims(**given):
    return read_user(*decode(JwtUser(ACCOUNT, **given).jwt, "user"))


def filled(rules, action="pub", **user):
    token, _ = decode(JwtUser(ACCOUNT, **user).jwt, "user")
    template = read_template(Fields({action: rules}, "template"))
    permissions = fill_template(template, token, ACCOUNT_TOKEN).permissions
    return permissions.publish if action == "pub" else permissions.subscribe


def test_a_limit_that_is_left_out_is_zero_but_not_in_version_1():
    assert (claims(scoped=True).max_payload, claims(version=1).max_payload) == (0, None)
    assert [claims(subs=n).max_subscriptions for n in (-1, -2, 7, 1 << 40)] == [
        None,
        0,
        7,
        2**31 - 1,
    ]


@pytest.mark.parametrize(
    ("given", "responses"),
    [
        ({}, Responses(1, 120)),
        ({"max": 3, "ttl": 2_500_000_000}, Responses(3, 2.5)),
        ({"max": -1, "ttl": -1}, Responses(0, 0)),
        ({"ttl": 1}, Responses(1, 0.001)),  # Rounded down, it would never end.
    ],
)
def test_responses_allow_nothing_else(given, responses):
    permissions = claims(resp=given).permissions
    assert (permissions.responses, permissions.publish) == (responses, Rules(()))


@pytest.mark.parametrize(
    ("start", "end", "now", "hours"),
    [
        ("08:00:00", "17:00:00", "2026-01-15 15:00", 1),
        ("08:00:00", "17:00:00", "2026-01-15 16:00", 0),
        ("08:00:00", "17:00:00", "2026-01-15 06:59", 0),
        ("22:00:00", "06:00:00", "2026-01-15 22:00", 7),
        ("22:00:00", "06:00:00", "2026-01-15 03:00", 2),
        ("22:00:00", "06:00:00", "2026-01-15 12:00", 0),
        ("22:00:00", "06:00:00", "2026-03-28 22:00", 6),  # The clocks go forward.
        ("08:00:00", "08:00:00", "2026-01-15 07:00", 0),
    ],
)
def test_times_of_day_are_those_of_the_tokens_zone(start, end, now, hours):
    user = claims(times=[{"start": start, "end": end}], times_location="Europe/Berlin")
    utc = datetime.datetime.fromisoformat(f"{now}Z").timestamp()
    assert (user.seconds_allowed(utc), claims().seconds_allowed(utc)) == (hours * 3600, math.inf)


@pytest.mark.parametrize("zone", ["../../etc/passwd", "/etc/localtime", "Europe", "tzdata.zi"])
def test_a_time_zone_is_never_a_path(zone):
    with pytest.raises(JwtError, match="no time zone"):
        claims(times_location=zone)


def test_src_takes_both_families_and_never_the_unix_socket():
    user = claims(src=["192.0.2.0/24", "fe80::/10"])
    addresses = "192.0.2.9", "::ffff:192.0.2.9", "fe80::1%lo", "192.0.3.9", "::1", ""
    assert list(map(user.allows_address, addresses)) == [True] * 3 + [False] * 3
    assert claims().allows_address("")


def test_a_placeholder_has_one_value_in_a_rule_and_a_value_is_only_text():
    rules = {"allow": ["{{tag(a)}}.{{tag(a)}}", "n.{{ Name() }}", "{{account-subject()}}"]}
    made = filled(rules, name="{{subject()}}", tags=["a:1", "a:2"])
    assert made.allow == ("1.1", "2.2", "n.{{subject()}}", ACCOUNT.public)


def test_a_rule_with_a_queue_holds_only_if_it_has_no_placeholder():
    rules = {"allow": ["a.{{name()}} workers", "b {{name()}}", "c workers"]}
    assert filled(rules, "sub", name="ann").allow == ("c workers",)


@pytest.mark.parametrize("user", [{}, {"tags": ["a:two words"]}, {"tags": ["a:"]}])
def test_a_rule_that_cannot_be_filled_never_widens_permissions(user):
    assert filled({"allow": ["{{tag(a)}}", "b"]}, **user) == Rules(("b",))
    assert filled({"allow": ["{{tag(a)}}"]}, **user) == Rules((), (">",))
    with pytest.raises(JwtError, match="makes no valid subject"):
        filled({"deny": ["{{tag(a)}}"]}, **user)


def test_a_template_that_is_unknown_or_explodes_is_refused():
    with pytest.raises(JwtError, match="not known"):
        filled({"allow": ["{{role()}}"]})
    tags = [f"{name}:{n}" for name in "abcdef" for n in range(100)]
    with pytest.raises(JwtError, match="more than 4,096 rules"):
        filled({"allow": [".".join(f"{{{{tag({name})}}}}" for name in "abcdef")]}, tags=tags)

"""What a user may do, as its own JWT says or as the template of a scoped signing key does."""

import datetime
import ipaddress
import itertools
import math
import re
import zoneinfo
from dataclasses import dataclass, replace

from subduct.core.policy import Permissions, Responses, Rules
from subduct.core.transforms import is_subject
from subduct.hosts import ip_of, unmapped
from subduct.jwt.fields import NO_LIMIT, Fields, JwtError, shown
from subduct.jwt.token import Token

MAX_EXPANDED_RULES = 4096
_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")
_TAG_CALL = re.compile(r"(account-)?tag\((.*)\)")

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


@dataclass(frozen=True, slots=True)
class UserClaims:
    permissions: Permissions | None = None
    """None leaves it to the account's default. A template's rules may hold placeholders."""
    max_subscriptions: int | None = 0
    max_payload: int | None = 0
    max_data: int | None = 0
    is_bearer: bool = False
    """The token alone logs in, with no signature of the nonce."""
    needs_proxy: bool = False
    connection_types: frozenset[str] = frozenset()
    networks: tuple[Network, ...] = ()
    times: tuple[tuple[datetime.time, datetime.time], ...] = ()
    time_zone: zoneinfo.ZoneInfo | None = None
    """None for the broker's own."""

    def allows_address(self, ip: str) -> bool:
        """``ip`` is empty on the Unix socket, which is in no network."""
        if not (self.networks and ip):
            return not self.networks
        address = unmapped(ip_of(ip))
        return any(address in network for network in self.networks)

    def seconds_allowed(self, now: float) -> float:
        """How much is left of the time of day in which it may be connected; 0 outside them all."""
        today = datetime.datetime.fromtimestamp(now, self.time_zone).date()

        def at(time: datetime.time, days: int) -> float:
            day = today + datetime.timedelta(days)
            return datetime.datetime.combine(day, time, self.time_zone).timestamp()

        left = (
            at(end, days + (end < start)) - now
            for start, end in self.times
            for days in (-1, 0)  # A range may have begun before midnight.
            if at(start, days) <= now
        )
        return max([0, *left]) if self.times else math.inf


def read_user(token: Token, fields: Fields) -> UserClaims:
    claims = _read_claims(fields, NO_LIMIT if token.version == 1 else 0)
    _check_rules(claims.permissions)
    return claims


def read_template(fields: Fields) -> UserClaims:
    return _read_claims(fields, NO_LIMIT)


def read_default_permissions(fields: Fields) -> Permissions:
    permissions = _read_permissions(fields)
    _check_rules(permissions)
    return permissions or Permissions()


def _read_claims(fields: Fields, default_limit: int) -> UserClaims:
    if isinstance(listed := fields.given.get("src"), str):
        networks = tuple(filter(None, map(str.strip, listed.split(","))))
    else:
        networks = fields.each("src", str)
    return UserClaims(
        _read_permissions(fields),
        fields.limit("subs", default_limit),
        fields.limit("payload", default_limit),
        fields.limit("data", default_limit),
        fields.get("bearer_token", bool),
        fields.get("proxy_required", bool),
        frozenset(map(str.upper, fields.each("allowed_connection_types", str))),
        tuple(map(_network, networks)),
        tuple((_time(each, "start"), _time(each, "end")) for each in fields.children("times")),
        _time_zone(fields.get("times_location", str)),
    )


def _network(text: str) -> Network:
    try:
        if re.fullmatch("[0-9a-fA-F.:]+/[0-9]+", text):
            return ipaddress.ip_network(text, strict=False)
    except ValueError:
        pass
    raise JwtError(f"{shown(text)} in src is not a network such as 192.0.2.0/24")


def _time(fields: Fields, key: str) -> datetime.time:
    text = fields.get(key, str)
    if not (found := re.fullmatch("([01]?[0-9]|2[0-3]):([0-5][0-9]):([0-5][0-9])", text)):
        raise JwtError(f"{shown(text)} in times is not a time of day such as 17:30:00")
    return datetime.time(int(found[1]), int(found[2]), int(found[3]))


def _time_zone(name: str) -> zoneinfo.ZoneInfo | None:
    if name in ("", "Local"):
        return None
    try:
        if re.fullmatch(r"[\w+-]{1,32}(/[\w+-]{1,32}){0,2}", name, re.ASCII):
            return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        pass
    raise JwtError(f"this host knows no time zone {shown(name)}")


def _read_permissions(fields: Fields) -> Permissions | None:
    responses = None
    if "resp" in fields.given:
        given, default = fields.child("resp"), Responses()
        responses = Responses(
            max(given.get("max", int) or default.max_responses, 0),
            max(ttl_ns / 1e9, 0.001) * (ttl_ns > 0)
            if (ttl_ns := given.get("ttl", int))
            else default.expiry_s,
        )
    publish, subscribe = fields.child("pub"), fields.child("sub")
    permissions = Permissions(
        Rules(publish.each("allow", str) or (() if responses else None), publish.each("deny", str)),
        Rules(subscribe.each("allow", str) or None, subscribe.each("deny", str)),
        responses,
    )
    return None if permissions == Permissions() else permissions


def _check_rules(permissions: Permissions | None) -> None:
    if not permissions:
        return
    for rules, max_words in (permissions.publish, 1), (permissions.subscribe, 2):
        for rule in (rules.allow or ()) + rules.deny:
            if not all(map(is_subject, rule.split(" ", max_words - 1))):
                raise JwtError(f"{shown(rule)} in its permissions is not a valid subject")


def fill_template(template: UserClaims, user: Token, account: Token) -> UserClaims:
    """Replaces placeholders such as ``{{name()}}``. Raises JwtError."""
    if not (permissions := template.permissions):
        return template

    def fill(rules: Rules) -> Rules:
        # An `allow` list that ends up empty allows nothing. To drop a `deny` rule would be a hole.
        allowed = rules.allow and _expand(rules.allow, user, account, may_drop=True)
        denied = _expand(rules.deny, user, account, may_drop=False)
        return Rules(allowed, denied + (">",) * bool(rules.allow and not allowed))

    filled = Permissions(
        fill(permissions.publish), fill(permissions.subscribe), permissions.responses
    )
    _check_rules(filled)
    return replace(template, permissions=filled)


def _expand(rules: tuple[str, ...], user: Token, account: Token, may_drop: bool) -> tuple[str, ...]:
    expanded: list[str] = []
    for rule in rules:
        pieces = _PLACEHOLDER.split(rule)  # Every second piece is a placeholder's call.
        values = {call: _values_of(call, user, account) for call in pieces[1::2]}
        count = math.prod(map(len, values.values()))
        if len(expanded) + count > MAX_EXPANDED_RULES and values:
            raise JwtError(f"its template makes more than {MAX_EXPANDED_RULES:,} rules")
        made = []
        for chosen in itertools.product(*values.values()):
            by_call = dict(zip(values, chosen, strict=True))
            made.append("".join(by_call[p] if i % 2 else p for i, p in enumerate(pieces)))
        valid = [each for each in made if not values or is_subject(each)]
        if not may_drop and not 0 < len(valid) == count:
            raise JwtError(f"the rule {shown(rule)} of its template makes no valid subject")
        expanded += valid
    return tuple(expanded)


def _values_of(call: str, user: Token, account: Token) -> list[str]:
    call = call.strip().lower()
    if found := _TAG_CALL.fullmatch(call):
        prefix, tags = f"{found[2]}:", account.tags if found[1] else user.tags
        return [tag.removeprefix(prefix) for tag in tags if tag.startswith(prefix)]
    known = {
        "name()": user.name,
        "subject()": user.subject,
        "account-name()": account.name,
        "account-subject()": account.subject,
    }
    if call not in known:
        raise JwtError(f"its template calls {shown(call)}, which is not known")
    return [known[call]]

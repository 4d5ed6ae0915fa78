"""The claims of operators, accounts and activations.

config/jwt_accounts.py checks the subjects of exports, imports and mappings.
"""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from subduct.core.policy import Permissions
from subduct.core.transforms import is_subject
from subduct.jwt.fields import Fields, JwtError, public_key, shown
from subduct.jwt.token import Token, decode
from subduct.jwt.users import UserClaims, read_default_permissions, read_template
from subduct.nkeys import Kind

DATA_LIMIT = "its limit on data has no effect, here as in nats-server"
_V1_LIMITS = "max", "payload", "src", "times"
RESPONSES: dict[str, Literal["singleton", "stream", "chunked"]] = {
    "": "singleton",
    "Singleton": "singleton",
    "Stream": "stream",
    "Chunked": "chunked",
}


class OperatorClaims(NamedTuple):
    token: Token
    signing_keys: tuple[str, ...]
    is_strict: bool
    """Only signing keys may sign, for the operator and for the accounts that they have signed."""
    system_account: str
    account_server_url: str
    min_server_version: tuple[int, ...]


class Activation(NamedTuple):
    """Lets its token's subject import from a private export."""

    token: Token
    subject: str


class ExportClaims(NamedTuple):
    subject: str
    is_service: bool
    needs_activation: bool
    revocations: dict[str, int]
    response: Literal["singleton", "stream", "chunked"]
    response_timeout_s: float
    """0 for the default."""
    account_token_position: int


class ImportClaims(NamedTuple):
    account: str
    subject: str
    """In that account."""
    is_service: bool
    local_subject: str
    activation: Activation | None


@dataclass(frozen=True, slots=True)
class AccountClaims:
    token: Token
    signers: dict[str, UserClaims | None]
    """The keys that may sign for it. One that is scoped has the template of its users."""
    revocations: dict[str, int]
    default_permissions: Permissions
    allows_bearer: bool
    max_connections: int | None
    max_subscriptions: int | None
    max_payload: int | None
    exports: tuple[ExportClaims, ...]
    imports: tuple[ImportClaims, ...]
    mappings: dict[str, list[tuple[str, int, str]]]
    """For each subject, its destinations with their weights and clusters."""
    without_effect: tuple[str, ...]
    """Says of each claim that Subduct does not act on what follows from that."""


def read_operator(text: str) -> OperatorClaims:
    token, fields = decode(text, "operator")
    system_account, version = (
        fields.get("system_account", str),
        fields.get("assert_server_version", str),
    )
    if not re.fullmatch(r"([0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9})?", version):
        raise JwtError(
            f"assert_server_version is {shown(version)}, and not a version such as 2.9.0"
        )
    return OperatorClaims(
        token,
        tuple(
            public_key(k, Kind.OPERATOR, "a signing key") for k in fields.each("signing_keys", str)
        ),
        fields.get("strict_signing_key_usage", bool),
        system_account and public_key(system_account, Kind.ACCOUNT, "system_account"),
        fields.get("account_server_url", str),
        tuple(map(int, filter(None, version.split(".")))),
    )


def read_account(token: Token, fields: Fields, *, is_strict: bool) -> AccountClaims:
    if fields.child("authorization").get("auth_users", list):
        raise JwtError("it leaves its logins to an auth callout, which Subduct does not support")
    limits = fields.child("limits")
    exports = tuple(map(_export, fields.children("exports")))
    imports = tuple(_import(each, token.subject) for each in fields.children("imports"))
    for name, count in ("imports", len(imports)), ("exports", len(exports)):
        if (limit := limits.limit(name)) is not None and count > limit:
            raise JwtError(f"it has {count:,} {name}, and its limit is {limit:,}")
    may_use_wildcards = limits.get("wildcards", bool) or limits.limit("exports") is None
    if not may_use_wildcards and any({"*", ">"} & set(e.subject.split(".")) for e in exports):
        raise JwtError("it exports a wildcard, which its limits forbid")
    signers = _signing_keys(fields) | ({} if is_strict else {token.subject: None})
    has_storage = any(limits.given.get(k) for k in ("mem_storage", "disk_storage", "tiered_limits"))
    ignored = {
        DATA_LIMIT: limits.limit("data")
        or any(each and each.max_data for each in signers.values()),
        "it has storage for JetStream, which Subduct does not support": has_storage,
        "its messages are not traced": fields.get("trace", dict),
        "the latency of its services is not measured": any(
            each.get("service_latency", dict) for each in fields.children("exports")
        ),
        "an import's share does not tell the service about the client": any(
            each.get("share", bool) for each in fields.children("imports")
        ),
    }
    return AccountClaims(
        token,
        signers,
        fields.table("revocations", int),
        read_default_permissions(fields.child("default_permissions")),
        not limits.get("disallow_bearer", bool),
        limits.limit("conn"),
        limits.limit("subs"),
        limits.limit("payload"),
        exports,
        imports,
        {
            source: [_destination(Fields(each, "a mapping")) for each in destinations]
            for source, destinations in fields.table("mappings", list).items()
        },
        tuple(text for text, is_claimed in ignored.items() if is_claimed),
    )


def _signing_keys(fields: Fields) -> dict[str, UserClaims | None]:
    keys: dict[str, UserClaims | None] = {}
    for item in fields.get("signing_keys", list):
        key, template = item, None
        if not isinstance(item, str):
            scope = Fields(item, "a signing key")
            if (kind := scope.get("kind", str)) != "user_scope":
                raise JwtError(f"a signing key has the scope {shown(kind)}, which is not known")
            key, template = scope.get("key", str), read_template(scope.child("template"))
        keys[public_key(key, Kind.ACCOUNT, "a signing key")] = template
    return keys


def _is_service(fields: Fields, key: str = "type") -> bool:
    if (kind := fields.get(key, str)) not in ("stream", "service"):
        raise JwtError(f"{shown(kind)} is neither 'stream' nor 'service'")
    return kind == "service"


def _export(fields: Fields) -> ExportClaims:
    pattern, is_service = fields.get("subject", str), _is_service(fields)
    response, timeout_ns = fields.get("response_type", str), fields.get("response_threshold", int)
    position = fields.get("account_token_position", int)
    if response not in RESPONSES or timeout_ns < 0 or ((response or timeout_ns) and not is_service):
        raise JwtError(f"the export {shown(pattern)} cannot have this type or time of response")
    if position < 0:
        raise JwtError(f"the export {shown(pattern)} has a negative account_token_position")
    return ExportClaims(
        pattern,
        is_service,
        fields.get("token_req", bool),
        fields.table("revocations", int),
        RESPONSES[response],
        timeout_ns / 1e9,
        position,
    )


def _import(fields: Fields, importer: str) -> ImportClaims:
    remote, is_service = fields.get("subject", str), _is_service(fields)
    account = public_key(fields.get("account", str), Kind.ACCOUNT, "an import's account")
    local = fields.get("local_subject", str)
    if to := fields.get("to", str):  # The older form: a stream's prefix, or a service's own name.
        if local:
            raise JwtError(f"the import {shown(remote)} has both to and local_subject")
        remote, local = (to, remote) if is_service else (remote, f"{to.removesuffix('.')}.{remote}")
    activation = None
    if text := fields.get("token", str):
        try:
            activation = _activation(text, account, importer, is_service)
        except JwtError as error:
            raise JwtError(f"the activation for {shown(remote)} is not valid: {error}") from None
    return ImportClaims(account, remote, is_service, local or remote, activation)


def _activation(text: str, exporter: str, importer: str, is_service: bool) -> Activation:
    token, fields = decode(text, "activation")
    if (token.issuer_account or token.issuer) != exporter:
        raise JwtError("it is not from the account that exports")
    if token.subject != importer:
        raise JwtError("it is for another account")
    if _is_service(fields, "type" if token.version == 1 else "kind") != is_service:
        raise JwtError(f"it is not for a {'service' if is_service else 'stream'}")
    if token.version == 1 and any(fields.given.get(k) not in (None, 0, -1) for k in _V1_LIMITS):
        raise JwtError("it sets limits, which activations no longer have: issue it again")
    if not is_subject(subject := fields.get("subject", str)):
        raise JwtError(f"{shown(subject)} is not a valid subject")
    return Activation(token, subject)


def _destination(fields: Fields) -> tuple[str, int, str]:
    return fields.get("subject", str), fields.get("weight", int) or 100, fields.get("cluster", str)

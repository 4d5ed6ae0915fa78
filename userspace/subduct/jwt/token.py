"""What every JWT has: a header, claims and the issuer's signature."""

import base64
import json
import re
import time
from dataclasses import dataclass, field
from typing import Literal

from subduct import nkeys
from subduct.jwt.fields import Fields, JwtError, public_key, shown
from subduct.nkeys import Kind

MAX_BYTES = 1 << 20
LAST_TIME = 253_402_300_799  # The end of the year 9999.
# For each type of JWT, the kinds of key that are its subject and its issuer.
KEY_KINDS = {
    "operator": (Kind.OPERATOR, Kind.OPERATOR),
    "account": (Kind.ACCOUNT, Kind.OPERATOR),
    "user": (Kind.USER, Kind.ACCOUNT),
    "activation": (Kind.ACCOUNT, Kind.ACCOUNT),
}
_PARTS = re.compile(r"([\w-]++)\.([\w-]++)\.([\w-]*+)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Token:
    """Its issuer has signed it. Times are seconds of the epoch, with 0 for none."""

    text: str = field(repr=False)
    version: int
    subject: str
    issuer: str
    issuer_account: str
    """If the issuer is a signing key, the account that it signs for."""
    name: str
    tags: tuple[str, ...]
    issued_at: int
    not_before: int
    expires: int

    def why_not_valid(self, now: float) -> str:
        """Ends a sentence that begins with the token, or is empty if it is valid now."""
        if self.expires and int(now) > self.expires:
            return f"expired at {_utc(self.expires)}"
        if now < self.not_before:
            return f"is not valid before {_utc(self.not_before)}"
        return ""

    def is_revoked_by(self, revocations: dict[str, int]) -> bool:
        """A revocation ends the tokens that were issued up to its time. `*` is for all subjects."""
        times = (revocations[key] for key in (self.subject, "*") if key in revocations)
        return any(self.issued_at <= revoked_at for revoked_at in times)


def _utc(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def _read_part(part: str, name: str) -> Fields:
    try:
        document = json.loads(base64.urlsafe_b64decode(part + "==").decode(errors="replace"))
    except (ValueError, RecursionError):
        raise JwtError(f"{name} is not JSON in base64") from None
    return Fields(document, name)


def decode(
    text: str, expected: Literal["operator", "account", "user", "activation"]
) -> tuple[Token, Fields]:
    """Also returns the claims that are particular to its type. Raises JwtError."""
    if len(text) > MAX_BYTES:
        raise JwtError(f"it has {len(text):,} characters, and may have {MAX_BYTES:,}")
    if not (parts := _PARTS.fullmatch(text)):
        raise JwtError("it is not three parts in base64 with dots between")
    header = _read_part(parts[1], "the header")
    if header.get("typ", str).upper() != "JWT":
        raise JwtError("the header's type is not JWT")
    if (algorithm := header.get("alg", str)).lower() not in ("ed25519", "ed25519-nkey"):
        raise JwtError(f"its algorithm is {shown(algorithm)}, and not ed25519-nkey")
    claims = _read_part(parts[2], "the payload")
    own = claims.child("nats")
    # Version 1 has three claims outside `nats`, and does not sign its header.
    common, version = (claims, 1) if claims.get("type", str) else (own, own.get("version", int))
    if (found := common.get("type", str)) != expected:
        raise JwtError(f"its type is {shown(found)}, and not {expected!r}")
    if version != 2 and common is own:
        raise JwtError(f"its version is {version}, and not 2")
    subject_kind, issuer_kind = KEY_KINDS[expected]
    issuer = claims.get("iss", str)
    if expected == "account" and issuer.startswith("A"):  # It waits for an operator's signature.
        issuer_kind = Kind.ACCOUNT
    public_key(issuer, issuer_kind, "the issuer")
    signed = parts[2] if version == 1 else text[: parts.end(2)]
    if not nkeys.is_signed(issuer, signed.encode(), parts[3]):
        raise JwtError("its signature is not its issuer's, so it is forged or damaged")
    if issuer_account := common.get("issuer_account", str):
        public_key(issuer_account, Kind.ACCOUNT, "issuer_account")
    if claims.get("exp", int) < 0:
        raise JwtError("it expired before 1970")
    return Token(
        text,
        version,
        public_key(claims.get("sub", str), subject_kind, "the subject"),
        issuer,
        issuer_account,
        claims.get("name", str),
        common.each("tags", str),
        claims.get("iat", int),
        min(claims.get("nbf", int), LAST_TIME),
        min(claims.get("exp", int), LAST_TIME),
    ), own

"""Decides who the holder of a user JWT is, and for how long. Only operator mode loads this."""

import math
import time
from collections.abc import Callable

from subduct import nkeys
from subduct.config.settings import JwtLogin, OperatorMode, User
from subduct.jwt.accounts import DATA_LIMIT, AccountClaims
from subduct.jwt.fields import Fields, JwtError
from subduct.jwt.token import Token, decode
from subduct.jwt.users import UserClaims, fill_template, read_user
from subduct.server.base.logs import log, quoted
from subduct.server.base.protocol import Refusal, violation

REVOKED = "User Authentication Revoked"


class _Revoked(JwtError):
    pass


class JwtUsers:
    """Serves the clients of one listener, under one version of the settings."""

    def __init__(
        self, mode: OperatorMode, connection_type: str, clock: Callable[[], float] = time.time
    ) -> None:
        self._mode, self._connection_type, self._clock = mode, connection_type, clock
        self._has_warned_of_data = False

    def log_in(self, jwt: str, signature: str, nonce: str, ip: str) -> User:
        """Raises Refusal. ``signature`` is the user's, of the nonce in the client's INFO."""
        try:
            token, fields = self._decode(jwt)
        except JwtError as error:
            raise violation(f"the user JWT is not valid: {error}") from None
        try:
            account = self._account_of(token)  # Until then, anyone could have written the claims.
            user = self._user(token, read_user(token, fields), account, ip)
            assert user.jwt
            if not user.jwt.is_bearer:
                if not signature:
                    raise JwtError("it is no bearer token, and the client did not sign the nonce")
                if not (nonce and nkeys.is_signed(token.subject, nonce.encode(), signature)):
                    raise JwtError("the nonce is not signed with this user's seed")
        except JwtError as error:
            raise _violation(token, error) from None
        return user

    def recheck(self, login: JwtLogin, given_jwt: str, ip: str) -> User:
        """For a client that has logged in, and whose signatures so need no second check."""
        token = login.token
        try:
            if token.text not in (given_jwt, self._mode.default_sentinel):
                raise JwtError("it is no longer the default_sentinel")
            user = self._user(token, login.claims, self._account_of(token), ip)
            if user.jwt and login.is_bearer > user.jwt.is_bearer:
                raise JwtError("it is no longer a bearer token")
        except _Revoked:
            raise Refusal(f"{REVOKED} - {_label(token)}", "Credentials Revoked", REVOKED) from None
        except JwtError as error:
            raise _violation(token, error) from None
        return user

    def _decode(self, jwt: str) -> tuple[Token, Fields]:
        if not (jwt or self._mode.default_sentinel):
            raise violation("no user JWT was given")
        return decode(jwt or self._mode.default_sentinel, "user")

    def _account_of(self, token: Token) -> AccountClaims:
        key, mode = token.issuer_account or token.issuer, self._mode
        if mode.pinned_accounts is not None and key not in mode.pinned_accounts:
            raise JwtError(f"its account {key} is not in resolver_pinned_accounts")
        if key in mode.refused:
            raise JwtError(f"its account {key} is not loaded: {mode.refused[key]}")
        if not (account := mode.accounts.get(key)):
            raise JwtError(f"its account {key} is not in resolver_preload")
        if token.issuer == key and key not in account.signers:
            raise JwtError("it is signed by its account's own key, and the operator forbids that")
        if token.issuer not in account.signers:
            raise JwtError(
                f"it is signed by {token.issuer}, which is no signing key of its account"
            )
        return account

    def _user(self, token: Token, own: UserClaims, account: AccountClaims, ip: str) -> User:
        now, claims = self._clock(), own
        if template := account.signers[token.issuer]:
            if own != UserClaims():
                raise JwtError("it has permissions or limits, which its scoped signing key forbids")
            claims = fill_template(template, token, account.token)
        if token.is_revoked_by(account.revocations):
            raise _Revoked("it is revoked")
        if why := token.why_not_valid(now):
            raise JwtError(f"it {why}")
        if why := account.token.why_not_valid(now):
            raise JwtError(f"its account {why}")
        if claims.needs_proxy:
            raise JwtError("it must come through a trusted proxy, which Subduct does not support")
        if claims.is_bearer and not account.allows_bearer:
            raise JwtError("it is a bearer token, which its account forbids")
        if self._connection_type not in (claims.connection_types or {self._connection_type}):
            raise JwtError(f"its allowed_connection_types lack {self._connection_type}")
        if not claims.allows_address(ip):
            raise JwtError("the client's address is not among those in its src")
        if not (allowed_s := claims.seconds_allowed(now)):
            raise JwtError("it is outside its times of day")
        if own.max_data and not self._has_warned_of_data:
            self._has_warned_of_data = True
            log.warning("%s: %s", _label(token), DATA_LIMIT)
        user_s = min(allowed_s, _seconds_left(token, now))
        account_s = _seconds_left(account.token, now)
        return User(
            nkey=token.subject,
            permissions=claims.permissions or account.default_permissions,
            account=account.token.subject,
            max_payload=claims.max_payload,
            max_subscriptions=claims.max_subscriptions,
            jwt=JwtLogin(
                token, own, claims.is_bearer, now + min(user_s, account_s), account_s < user_s
            ),
        )


def _seconds_left(token: Token, now: float) -> float:
    """In whole seconds as nats-server counts them, so it ends within its last second."""
    return token.expires - int(now) if token.expires else math.inf


def _label(token: Token) -> str:
    return f"JWT User {quoted(token.subject)}" + (f" ({quoted(token.name)})" if token.name else "")


def _violation(token: Token, cause: JwtError) -> Refusal:
    return violation(f"{_label(token)}: {cause}")

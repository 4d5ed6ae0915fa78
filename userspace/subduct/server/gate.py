"""Decides which user a client is, under one version of the settings."""

import base64
import binascii
import functools
from collections.abc import Hashable

from subduct.config.settings import Authorization, Settings, Tls, User
from subduct.server.client import Client, Door
from subduct.server.greeting import Hello, Refusal, overload
from subduct.server.identities import match_keys
from subduct.server.logs import quoted
from subduct.server.passwords import Passwords

ANYONE = User()
LOGIN_S = 2


def violation(who: str = "") -> Refusal:
    why = "authentication error" + (f" - {who}" if who else "")
    return Refusal(why, "Authentication Failure", told="Authorization Violation")


def _has_signed(nkey: str, nonce: str, signature: str) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = Ed25519PublicKey.from_public_bytes(base64.b32decode(nkey)[1:-2])
        key.verify(base64.b64decode(signature + "==", b"-_"), nonce.encode())
    except (InvalidSignature, binascii.Error, ValueError):
        return False
    return bool(nonce)


class Gate:
    """For the clients of one listener."""

    def __init__(self, settings: Settings, door: Door, passwords: Passwords) -> None:
        rules: Authorization = settings.authorization
        tls: Tls | None = settings.tls if door is Door.TCP else None
        if door is Door.WEBSOCKET and settings.websocket:
            rules, tls = settings.websocket.authorization or rules, settings.websocket.tls
        self._rules, self._passwords = rules, passwords
        kind = "WEBSOCKET" if door is Door.WEBSOCKET else "STANDARD"
        users = [user for user in rules.users if kind in (user.connection_types or {kind})]
        self._by_name = {user.name: user for user in users if not user.nkey}
        self._by_nkey = {user.nkey: user for user in users if user.nkey}
        self._maps_certificates = bool(tls and tls.map_users)
        # A name that a certificate is to prove must not be had for the asking at another listener.
        self._needs_password = any(
            each and each.map_users
            for each in (settings.tls, settings.websocket and settings.websocket.tls)
        )
        self.timeout_s = rules.timeout_s or (tls.timeout_s + 1 if tls else LOGIN_S)
        has_way_round = door is Door.TCP and settings.allow_non_tls
        self.is_open = not (rules.is_required or (tls and tls.verify and not has_way_round))
        self.needs_nonce = any(user.nkey for user in rules.users)
        self.guest = ANYONE if not rules.is_required else None
        """Who a client is that gives no credentials."""
        if rules.no_auth_user and not self._maps_certificates:
            self.guest = self._by_name.get(rules.no_auth_user)

    async def identify(self, client: Client, hello: Hello, *, is_review: bool = False) -> User:
        """Raises a Refusal."""
        try:
            return await self._identify(client, hello, is_review)
        except (OSError, ImportError) as error:  # With no descriptor, a module cannot load.
            raise overload(f"cannot check the login: {error}") from None

    async def _identify(self, client: Client, hello: Hello, is_review: bool) -> User:
        if hello.account or hello.new_account:
            raise violation("there are no accounts")
        if not self._rules.is_required:
            return ANYONE
        if self.needs_nonce and hello.nkey:
            user = self._by_nkey.get(hello.nkey)
            if user and _has_signed(user.nkey, client.nonce, hello.sig):
                return user
            raise violation(f"Nkey {quoted(user.nkey)}" if user else "no such NKey")
        if self._rules.token:
            if await self._passwords.match(self._rules.token, hello.token, is_review=is_review):
                return ANYONE
            raise violation()
        if self._maps_certificates:
            if not (user := self._named_by_certificate(client)):
                raise violation("the certificate names no user")
        elif self.guest and not (hello.user or hello.password or hello.token):
            return self.guest
        elif not (hello.user or hello.password or hello.token):
            raise violation("no login was given")
        else:
            user = self._by_name.get(hello.user)
            if user and self._needs_password and not user.password:
                raise violation(f"User {quoted(user.name)} needs a certificate")
        if user and await self._passwords.match(user.password, hello.password, is_review=is_review):
            return user
        # A name that is no user's may be a password or a token in the wrong field.
        raise violation(f"User {quoted(user.name)}" if user else "no such user")

    @functools.cached_property
    def _by_identity(self) -> dict[Hashable, User]:
        users = reversed(self._by_name.items())
        return {key: user for name, user in users for key in match_keys(name)}

    def _named_by_certificate(self, client: Client) -> User | None:
        for identity in client.security.identities if client.security else ():
            for key in match_keys(identity):
                if user := self._by_identity.get(key):
                    return user
        return None

"""Decides which user a client is, from its password, token, NKey, JWT or certificate."""

import asyncio
import contextlib
import functools
import hashlib
import hmac
import importlib
import os
import queue
import re
import secrets
import threading
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from subduct import nkeys
from subduct.config.settings import Settings, User
from subduct.server.auth.distinguished_names import match_keys
from subduct.server.base.logs import quoted
from subduct.server.base.protocol import Refusal, Transport, overload, violation
from subduct.server.base.server_info import tls_of
from subduct.server.base.threads import OnFailure, start_thread
from subduct.server.net.certificates import TlsState

ANYONE = User()
DEFAULT_TIMEOUT_S = 2
BCRYPT = re.compile(r"\$2[abxy]\$\d\d\$")
BCRYPT_BYTES = 72  # bcrypt ignores the rest of a password.
MAX_WAITING = 256
MAX_VERIFIED = 65536
MAX_THREADS = min(4, os.cpu_count() or 1)
NICENESS = 10

BcryptJob = tuple[str, bytes, Future[bool]]


@dataclass(frozen=True, slots=True)
class Credentials:
    """The fields of a CONNECT that bear on who the client is."""

    user: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    nkey: str = ""
    jwt: str = field(default="", repr=False)
    sig: str = field(default="", repr=False)
    account: str = ""
    new_account: bool = False


class Claim(NamedTuple):
    """A client is this user, if the secret that it gave matches the stored one."""

    user: User
    stored: str | None = None
    """None if there is nothing left to check."""
    given: str = ""

    @property
    def refusal(self) -> Refusal:
        return violation("" if self.user is ANYONE else f"User {quoted(self.user.name)}")


def _bcrypt_matches(hashed: str, given: bytes) -> bool:
    import bcrypt

    try:
        return bcrypt.checkpw(given[:BCRYPT_BYTES], hashed.encode())
    except ValueError:  # A hash that is cut short matches nothing.
        return False


def _run_bcrypt_jobs(jobs: queue.SimpleQueue[BcryptJob]) -> None:
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)
    while True:
        hashed, given, result = jobs.get()
        if result.set_running_or_notify_cancel():
            result.set_result(_bcrypt_matches(hashed, given))


class PasswordChecker:
    """Compares secrets. bcrypt runs on threads of low priority, so that it stalls nothing else.

    Clients with the same password share one check, and a right password is hashed only once.
    """

    def __init__(self, on_failure: OnFailure) -> None:
        self._on_failure = on_failure
        self._jobs = queue.SimpleQueue[BcryptJob]()
        self._threads = 0  # They are not an executor's, since the exit would wait for those.
        self._key = secrets.token_bytes(32)
        self._waiting: dict[tuple[str, bytes], asyncio.Future[bool]] = {}
        self._verified: dict[str, bytes] = {}  # For each hash, the digest of its password.

    def match_at_once(self, stored: str, given: str) -> bool | None:
        """Returns None if only bcrypt can tell."""
        digest = self._digest(given)
        if not BCRYPT.match(stored):
            return hmac.compare_digest(self._digest(stored), digest)
        return hmac.compare_digest(self._verified.get(stored, b""), digest) or None

    async def match(self, stored: str, given: str, is_recheck: bool = False) -> bool:
        """A recheck, of a connection that is logged in, is not refused when the queue is full."""
        if (verdict := self.match_at_once(stored, given)) is not None:
            return verdict
        digest = self._digest(given)
        key = stored, digest
        if key not in self._waiting:
            if len(self._waiting) >= MAX_WAITING and not is_recheck:
                raise overload(f"more than {MAX_WAITING} passwords are waiting to be checked")
            check = self._start_check(stored, given)
            check.add_done_callback(lambda _: self._waiting.pop(key))
            self._waiting[key] = check
        if is_right := await asyncio.shield(self._waiting[key]):
            if len(self._verified) >= MAX_VERIFIED:
                self._verified.clear()
            self._verified[stored] = digest
        return is_right

    def _start_check(self, stored: str, given: str) -> asyncio.Future[bool]:
        importlib.import_module("bcrypt")  # If it fails here, one login ends, not a thread.
        if self._threads < min(len(self._waiting) + 1, MAX_THREADS):
            start_thread("bcrypt", lambda: _run_bcrypt_jobs(self._jobs), self._on_failure)
            self._threads += 1
        result = Future[bool]()
        self._jobs.put((stored, given.encode(), result))
        return asyncio.wrap_future(result)

    def _digest(self, text: str) -> bytes:
        return hashlib.blake2b(text.encode(errors="surrogateescape"), key=self._key).digest()


def _unloadable(error: Exception) -> Refusal:
    """With no descriptor, a module cannot load."""
    return overload(f"cannot check the login: {error}")


class Authenticator:
    """Serves the clients of one listener, under one version of the settings."""

    def __init__(
        self, settings: Settings, transport: Transport, passwords: PasswordChecker
    ) -> None:
        rules, tls = settings.authorization, tls_of(settings, transport)
        if transport is Transport.WEBSOCKET and settings.websocket:
            rules = settings.websocket.authorization or rules
        self._rules, self._passwords = rules, passwords
        kind = "WEBSOCKET" if transport is Transport.WEBSOCKET else "STANDARD"
        users = [user for user in rules.users if kind in (user.connection_types or {kind})]
        self._by_name = {user.name: user for user in users if not user.nkey}
        self._by_nkey = {user.nkey: user for user in users if user.nkey}
        self._maps_certificates = bool(tls and tls.map_users)
        # If any listener maps certificates to users, a name with no password must not log in here.
        tls_blocks = filter(None, (tls_of(settings, each) for each in Transport))
        self._needs_password = any(each.map_users for each in tls_blocks)
        self.timeout_s = rules.timeout_s or (tls.timeout_s + 1 if tls else DEFAULT_TIMEOUT_S)
        may_skip_tls = transport is Transport.TCP and settings.allow_non_tls
        self.admits_anyone = not (rules.is_required or (tls and tls.verify and not may_skip_tls))
        self.needs_nonce = bool(rules.operator) or any(user.nkey for user in rules.users)
        self.jwt_users = None
        if rules.operator:
            from subduct.server.auth.jwt_users import JwtUsers  # Most daemons never need it.

            self.jwt_users = JwtUsers(rules.operator, kind)
        self.guest = ANYONE if not rules.is_required else None
        """The user for a client that gives no credentials, or None if it must log in."""
        if rules.allows_anonymous and not self._maps_certificates:
            self.guest = ANYONE
        if rules.no_auth_user and not self._maps_certificates:
            self.guest = self._by_name.get(rules.no_auth_user)

    async def authenticate(
        self, given: Credentials, nonce: str, tls: TlsState | None, *, is_recheck: bool = False
    ) -> User:
        """Raises Refusal. ``nonce`` is the one in the client's INFO, which an NKey signs."""
        try:
            claim = self._claim(given, nonce, tls)
            if claim.stored is None or await self._passwords.match(
                claim.stored, claim.given, is_recheck
            ):
                return claim.user
        except (OSError, ImportError) as error:
            raise _unloadable(error) from None
        raise claim.refusal

    def authenticate_at_once(
        self, given: Credentials, nonce: str, tls: TlsState | None, ip: str
    ) -> User | None:
        """As ``authenticate``, but returns None where that would have to wait. Takes JWTs too."""
        try:
            if self.jwt_users and not (given.account or given.new_account):
                return self.jwt_users.log_in(given.jwt, given.sig, nonce, ip)
            user, stored, secret = claim = self._claim(given, nonce, tls)
        except (OSError, ImportError) as error:
            raise _unloadable(error) from None
        is_right = stored is None or self._passwords.match_at_once(stored, secret)
        if is_right is False:
            raise claim.refusal
        return user if is_right else None

    def _claim(self, given: Credentials, nonce: str, tls: TlsState | None) -> Claim:
        if given.account or given.new_account:
            raise violation("the login decides the account, and CONNECT cannot name one")
        assert not self.jwt_users, "a JWT never waits, and is rechecked by JwtUsers"
        if not self._rules.is_required:
            return Claim(ANYONE)
        if self.needs_nonce and given.nkey:
            user = self._by_nkey.get(given.nkey)
            if user and nonce and nkeys.is_signed(user.nkey, nonce.encode(), given.sig):
                return Claim(user)
            raise violation(f"Nkey {quoted(user.nkey)}" if user else "no such NKey")
        if self._rules.token:
            return Claim(ANYONE, self._rules.token, given.token)
        if self._maps_certificates:
            if not (user := self._named_by_certificate(tls)):
                raise violation("the certificate names no user")
        elif not (given.user or given.password or given.token):
            if self.guest:
                return Claim(self.guest)
            raise violation("no login was given")
        else:
            user = self._by_name.get(given.user)
            if user and self._needs_password and not user.password:
                raise violation(f"User {quoted(user.name)} needs a certificate")
        if not user:  # A name that is no user's may be a password or a token in the wrong field.
            raise violation("no such user")
        return Claim(user, user.password, given.password)

    @functools.cached_property
    def _by_identity(self) -> dict[Hashable, User]:
        users = reversed(self._by_name.items())
        return {key: user for name, user in users for key in match_keys(name)}

    def _named_by_certificate(self, tls: TlsState | None) -> User | None:
        for identity in tls.identities if tls else ():
            for key in match_keys(identity):
                if user := self._by_identity.get(key):
                    return user
        return None

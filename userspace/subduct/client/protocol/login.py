"""The client's token, password, NKey or JWT. Nothing here puts a secret in an error or a repr."""

import functools
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from subduct.client.errors import InvalidError
from subduct.nkeys import UserKey

if TYPE_CHECKING:
    from subduct.client.protocol.creds import CredsFile


@dataclass(frozen=True)
class Login:
    token: str | None = field(default=None, repr=False)
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    nkey_seed: str | None = field(default=None, repr=False)
    creds: str | os.PathLike[str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (
                isinstance(value, str | None)
                or (name == "creds" and isinstance(value, os.PathLike))
            ):
                raise InvalidError(f"the {name} is a {type(value).__name__}; give it as text")
        if (self.user is None) != (self.password is None):
            raise InvalidError("a user and a password go together; give both")
        if len(kinds := self._kinds()) > 1:
            raise InvalidError(f"there are several logins ({'; '.join(kinds)}); give one")
        _ = self._key, self.creds_file  # A bad one is refused before any server is tried.

    @functools.cached_property
    def _key(self) -> UserKey | None:
        try:
            return None if self.nkey_seed is None else UserKey(self.nkey_seed)
        except ValueError as error:
            raise InvalidError(str(error)) from None

    @functools.cached_property
    def creds_file(self) -> "CredsFile | None":
        if self.creds is None:
            return None
        from subduct.client.protocol.creds import CredsFile  # Most programs never need it.

        return CredsFile(self.creds)

    @property
    def kind(self) -> str | None:
        return next(iter(self._kinds()), None)

    def _kinds(self) -> list[str]:
        given = {"token": self.token, "user and password": self.user, "NKey": self.nkey_seed}
        listed = [*given.items(), ("credentials file", self.creds)]
        return [kind for kind, value in listed if value is not None]

    def connect_fields(self, nonce: object) -> dict[str, str]:
        """The fields of CONNECT. A server that knows no NKeys sends no ``nonce``."""
        if self.token is not None:
            return {"auth_token": self.token}
        if self.user is not None and self.password is not None:
            return {"user": self.user, "pass": self.password}
        to_sign = nonce.encode(errors="replace") if isinstance(nonce, str) else b""
        if self.creds_file:
            return self.creds_file.connect_fields(to_sign)
        if self._key and to_sign:
            return {"nkey": self._key.public, "sig": self._key.sign(to_sign)}
        return {}

"""A .creds file, which holds a user's JWT and the seed that proves it."""

import contextlib
import os
import time
from pathlib import Path

from subduct import nkeys
from subduct.client.errors import InvalidError
from subduct.jwt.fields import JwtError
from subduct.jwt.token import MAX_BYTES, Token, decode


class CredsFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises InvalidError."""
        self._path = Path(path).expanduser().absolute()
        # The name is left out of errors if it may be the file's content.
        is_content = "eyJ" in str(path) or nkeys.find_seed(os.fsencode(path))
        self._name = "the credentials file" + ("" if is_content else f" {str(path)!r}")
        if is_content and not os.path.lexists(self._path):
            raise InvalidError("creds takes the name of a .creds file, and not what is in it")
        self._token, self._key = self._read()

    def connect_fields(self, nonce: bytes) -> dict[str, str]:
        """Reads the file again, since it may have been renewed. Failing that, the last holds."""
        with contextlib.suppress(InvalidError, OSError):
            if self._path.is_file():  # A pipe can be read only once.
                self._token, self._key = self._read()
        signature = {"sig": self._key.sign(nonce)} if self._key and nonce else {}
        return {"jwt": self._token.text} | signature

    @property
    def likely_fault(self) -> str:
        """A server does not say why it refuses a JWT."""
        if why := self._token.why_not_valid(time.time()):
            return f"the JWT in {self._name} {why}"
        if not self._key:
            return f"{self._name} holds no seed, which only a bearer token can do without"
        return f"check {self._name}; the server's log has the cause"

    def _read(self) -> tuple[Token, nkeys.UserKey | None]:
        try:
            with self._path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InvalidError(f"cannot read {self._name}: {cause}") from None
        if len(content) > MAX_BYTES:
            raise InvalidError(f"{self._name} is over {MAX_BYTES >> 20} MiB, which no JWT may be")
        try:
            return read_creds(content)
        except ValueError as error:
            raise InvalidError(f"cannot use {self._name}: {error}") from None


def read_creds(content: bytes) -> tuple[Token, nkeys.UserKey | None]:
    """Raises ValueError, which repeats nothing secret."""
    jwt, seed = nkeys.find_jwt(content), nkeys.find_seed(content)
    if not jwt:
        raise ValueError("it holds no JWT; that is a line that starts with eyJ")
    try:
        token, _ = decode(jwt, "user")
    except JwtError as error:
        raise ValueError(f"its JWT is not valid: {error}") from None
    key = nkeys.UserKey(seed) if seed else None
    if key and key.public != token.subject:
        raise ValueError("its seed is another user's than its JWT")
    return token, key

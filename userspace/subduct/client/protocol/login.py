"""The client's token, password or NKey. Nothing here puts a secret in an error or a repr."""

import base64
import binascii
from dataclasses import dataclass, field

from subduct.client.errors import InvalidError

# An NKey is base32 of a type prefix, 32 bytes of key, and a CRC. A seed's prefix has 5 more bits.
_USER_KIND = 20 << 3
_USER_SEED_KIND = bytes([18 << 3 | _USER_KIND >> 5, (_USER_KIND & 31) << 3])
_SEED_CHARACTERS = 58


@dataclass(frozen=True)
class Login:
    token: str | None = field(default=None, repr=False)
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    nkey_seed: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str | None):
                raise InvalidError(f"the {name} is a {type(value).__name__}; give it as text")
        if (self.user is None) != (self.password is None):
            raise InvalidError("a user and a password go together; give both")
        if len(kinds := self._kinds()) > 1:
            raise InvalidError(f"there are several logins ({'; '.join(kinds)}); give one")
        if self.nkey_seed is not None:
            _private_key(self.nkey_seed)

    @property
    def kind(self) -> str | None:
        return next(iter(self._kinds()), None)

    def _kinds(self) -> list[str]:
        given = {"token": self.token, "user and password": self.user, "NKey": self.nkey_seed}
        return [kind for kind, value in given.items() if value is not None]

    def connect_fields(self, nonce: object) -> dict[str, str]:
        """The fields of CONNECT. A server that knows no NKeys sends no ``nonce``."""
        if self.token is not None:
            return {"auth_token": self.token}
        if self.user is not None and self.password is not None:
            return {"user": self.user, "pass": self.password}
        if self.nkey_seed is not None and isinstance(nonce, str) and nonce:
            return _sign_nonce(_private_key(self.nkey_seed), nonce.encode(errors="replace"))
        return {}


def _private_key(seed: str) -> bytes:
    seed = seed.strip()
    hint = "give the user's seed, which has 58 characters and starts with SU"
    try:
        raw = base64.b32decode(seed + "======") if len(seed) == _SEED_CHARACTERS else b""
    except ValueError:
        raw = b""
    if not raw.startswith(_USER_SEED_KIND):
        raise InvalidError(f"that is not an NKey seed; {hint}")
    if raw != _with_crc(raw[:-2]):
        raise InvalidError("the NKey seed fails its checksum; copy it again")
    return raw[2:-2]


def _sign_nonce(private_key: bytes, nonce: bytes) -> dict[str, str]:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.from_private_bytes(private_key)
    public = _with_crc(bytes([_USER_KIND]) + key.public_key().public_bytes_raw())
    return {
        "nkey": base64.b32encode(public).decode(),
        "sig": base64.urlsafe_b64encode(key.sign(nonce)).decode().rstrip("="),
    }


def _with_crc(data: bytes) -> bytes:
    return data + binascii.crc_hqx(data, 0).to_bytes(2, "little")

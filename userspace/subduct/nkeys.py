"""NKeys: Ed25519 keys as NATS writes them, and the files that hold them.

An NKey is base32 of a byte that gives its kind, 32 bytes of key, and a CRC. A seed, which is the
private key, has 5 more bits in front. `cryptography` is slow to import, so it waits for a use.
"""

import base64
import binascii
import enum
import re

_SEED = 18 << 3


class Kind(enum.IntEnum):
    """Each makes the first letter of its keys."""

    ACCOUNT = 0
    OPERATOR = 14 << 3
    USER = 20 << 3


def _with_crc(data: bytes) -> bytes:
    return data + binascii.crc_hqx(data, 0).to_bytes(2, "little")


def check_public(key: str, kind: Kind) -> str:
    """Returns the key. Raises ValueError, which does not repeat it."""
    letter, owner = chr(ord("A") + (kind >> 3)), kind.name.lower()
    if key.startswith("S"):
        raise ValueError(
            f"this looks like a seed, which is secret: give the public key ({letter}...)"
        )
    if (
        not re.fullmatch(f"{letter}[A-Z2-7]{{55}}", key)
        or (raw := base64.b32decode(key))[0] != kind
    ):
        raise ValueError(
            f"the value is not {'a' if kind is Kind.USER else 'an'} {owner}'s public NKey: "
            f"56 characters that start with {letter}"
        )
    if raw != _with_crc(raw[:-2]):
        raise ValueError("the NKey's checksum is wrong: look for a mistyped character")
    return key


def is_signed(key: str, data: bytes, signature: str) -> bool:
    """The key is a valid public one. The signature is in either alphabet of base64."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        public = Ed25519PublicKey.from_public_bytes(base64.b32decode(key)[1:-2])
        public.verify(base64.b64decode(signature + "==", b"-_"), data)
    except (InvalidSignature, ValueError):
        return False
    return True


class UserKey:
    """A user's private key."""

    def __init__(self, seed: str) -> None:
        """Raises ValueError, which does not repeat the seed."""
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        seed = seed.strip()
        raw = base64.b32decode(seed + "======") if re.fullmatch("[A-Z2-7]{58}", seed) else b""
        if not raw.startswith(bytes([_SEED | Kind.USER >> 5, (Kind.USER & 31) << 3])):
            raise ValueError(
                "that is not an NKey seed; "
                "give the user's seed, which has 58 characters and starts with SU"
            )
        if raw != _with_crc(raw[:-2]):
            raise ValueError("the NKey seed fails its checksum; copy it again")
        self._private = Ed25519PrivateKey.from_private_bytes(raw[2:-2])
        public = bytes([Kind.USER]) + self._private.public_key().public_bytes_raw()
        self.public = base64.b32encode(_with_crc(public)).decode()

    def sign(self, data: bytes) -> str:
        return base64.urlsafe_b64encode(self._private.sign(data)).decode().rstrip("=")


def find_seed(file: bytes) -> str:
    """The user's seed in a .nk or .creds file, or nothing."""
    return _first_line(file, "SU[A-Z2-7]+")


def find_jwt(file: bytes) -> str:
    """The JWT in a .jwt or .creds file, with or without the lines of dashes, or nothing."""
    return _first_line(file, r"eyJ\S*")


def _first_line(file: bytes, pattern: str) -> str:
    """What is looked for is ASCII, so this reads past a BOM, and UTF-16 as PowerShell writes it."""
    lines = map(str.strip, file.replace(b"\0", b"").decode("ascii", "ignore").splitlines())
    return next(filter(re.compile(pattern).fullmatch, lines), "")

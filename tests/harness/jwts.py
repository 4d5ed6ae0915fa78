"""Mints NKeys and JWTs as `nsc` does. It shares no code with the product, which it checks."""

import base64
import binascii
import json
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

PREFIXES = {"account": 0, "operator": 14 << 3, "user": 20 << 3}
UNLIMITED = {"subs": -1, "data": -1, "payload": -1}
ACCOUNT_LIMITS = UNLIMITED | dict.fromkeys(["imports", "exports", "conn", "leaf"], -1)
ENVELOPE = "exp", "nbf", "iat", "name"


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _nkey(raw):
    return (
        base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).decode().strip("=")
    )


class Key:
    def __init__(self, kind, secret=None):
        private = self._private = (
            Ed25519PrivateKey.from_private_bytes(secret) if secret else Ed25519PrivateKey.generate()
        )
        self.kind, prefix = kind, PREFIXES[kind]
        self.public = _nkey(bytes([prefix]) + private.public_key().public_bytes_raw())
        self.seed = _nkey(
            bytes([0x90 | prefix >> 5, prefix << 3 & 255]) + private.private_bytes_raw()
        )

    def sign(self, text):
        return base64url(self._private.sign(text.encode()))


def sign(issuer, payload, version=2):
    """`payload` is bytes, and need not be JSON."""
    algorithm = "ed25519-nkey" if version == 2 else "ed25519"
    header = base64url(json.dumps({"typ": "JWT", "alg": algorithm}, separators=",:").encode())
    body = base64url(payload)
    return f"{header}.{body}.{issuer.sign(f'{header}.{body}' if version == 2 else body)}"


def claims_of(kind, subject, issuer, own, version=2):
    own = dict(own)
    claims = {"iat": int(time.time()) - 60, "iss": issuer.public, "sub": subject.public}
    claims |= {key: own.pop(key) for key in ENVELOPE if key in own}
    if version == 2:
        return claims | {"nats": own | {"type": kind, "version": 2}}
    moved = {key: own.pop(key) for key in ("issuer_account", "tags") if key in own}
    return claims | moved | {"type": kind, "nats": own}


def mint(kind, subject, issuer, own, version=2):
    claims = claims_of(kind, subject, issuer, own, version)
    return sign(issuer, json.dumps(claims, separators=",:").encode(), version)


def operator_jwt(key, version=2, **claims):
    return mint("operator", key, key, claims, version)


def account_jwt(key, issuer, version=2, limits=(), **claims):
    claims["limits"] = ACCOUNT_LIMITS | {"wildcards": True} | dict(limits)
    return mint("account", key, issuer, claims, version)


def activation_jwt(importer, issuer, subject, kind, version=2, **claims):
    claims |= {"subject": subject, "kind" if version == 2 else "type": kind}
    return mint("activation", importer, issuer, claims, version)


def scope(key, **template):
    return {"kind": "user_scope", "key": key.public, "role": "role", "template": template}


def forged(token, **changes):
    """The token with other claims, under its old signature."""
    header, body, signature = token.split(".")
    claims = json.loads(base64.urlsafe_b64decode(body + "==")) | changes
    return f"{header}.{base64url(json.dumps(claims).encode())}.{signature}"


class JwtUser:
    def __init__(self, account, signer=None, *, scoped=False, version=2, key=None, **claims):
        """`signer` is a signing key of the account. A scoped one's users have no limits."""
        self.key = key or Key("user")
        if signer:
            claims["issuer_account"] = account.public
        limits = {} if scoped or version == 1 else UNLIMITED
        self.jwt = mint("user", self.key, signer or account, limits | claims, version)

    def login(self, nonce):
        """The fields of a CONNECT."""
        return {"jwt": self.jwt, "sig": self.key.sign(nonce)}

    @property
    def creds(self):
        return (
            f"{decorated(self.jwt, 'USER JWT')}\n"
            "Keep the seed below to yourself.\n\n"
            f"{decorated(self.key.seed, 'USER NKEY SEED')}"
        )


def decorated(text, label):
    label = label if "SEED" in label else f"NATS {label}"
    return f"-----BEGIN {label}-----\n{text}\n------END {label}------\n"


class Deployment:
    """An operator, and the accounts that a test adds to it."""

    def __init__(self, **claims):
        self.operator, self.accounts = Key("operator"), {}
        self.jwt = operator_jwt(self.operator, **claims)

    def add(self, key=None, issuer=None, **claims):
        """Returns the account's key. With the key of an earlier one, replaces that."""
        key = key or Key("account")
        self.accounts[key] = account_jwt(key, issuer or self.operator, **claims)
        return key

    def config(self, **more):
        """A slow machine does not time its logins out. A key that is given None is left out."""
        preload = {key.public: token for key, token in self.accounts.items()}
        config = {"operator": self.jwt, "resolver": "MEMORY", "resolver_preload": preload}
        config |= {"authorization": {"timeout": 30}} | more
        return json.dumps({k: v for k, v in config.items() if v is not None}, indent=1, default=str)

"""The arguments of ``connect``, validated once and kept for every reconnection."""

import functools
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from subduct import frame
from subduct.client.errors import InvalidError
from subduct.client.protocol import subjects
from subduct.client.protocol.login import Login
from subduct.client.protocol.servers import Address

# An inbox adds two tokens, and must still fit the 255 bytes that a frame has for a subject.
MAX_INBOX_PREFIX_BYTES = 200


@dataclass(frozen=True)
class Settings:
    addresses: Sequence[Address]
    login: Login = field(repr=False)
    tls: ssl.SSLContext | None
    datagram: bool | Literal["required"]
    name: str | None
    echo: bool
    timeout_s: float
    reconnect_s: float
    ping_interval_s: float
    inbox_prefix: str
    reliable: bool = True
    handshake_first: bool = False

    def __post_init__(self) -> None:
        if self.datagram not in (False, True, "required"):
            raise InvalidError(f"datagram cannot be {self.datagram!r}; give a bool or 'required'")
        for name in "reliable", "handshake_first":
            if not isinstance(value := getattr(self, name), bool):
                raise InvalidError(f"{name} cannot be {value!r}; give True or False")
        # True would count as one second, which is not what the caller meant.
        if self.reconnect_s is True or not self.reconnect_s >= 0:
            raise InvalidError(
                f"reconnect cannot be {self.reconnect_s!r}; give the seconds to keep trying, or 0"
            )
        interval_s = self.ping_interval_s
        if interval_s is True or not (isinstance(interval_s, int | float) and interval_s > 0):
            raise InvalidError(
                f"ping_interval cannot be {interval_s!r}; "
                "give a number of seconds above 0, or math.inf for no pings"
            )
        check_inbox_prefix(self.inbox_prefix)
        if self.tls is not None and (
            not isinstance(self.tls, ssl.SSLContext) or self.tls.protocol == ssl.PROTOCOL_TLS_SERVER
        ):
            raise InvalidError("tls is no client's SSLContext; use ssl.create_default_context()")

    @property
    def needs_datagram(self) -> bool:
        return self.datagram == "required"

    @property
    def frame_features(self) -> int:
        return frame.FEATURES["headers"] | frame.FEATURES["reliable"] * self.reliable

    def needs_tls(self, address: Address) -> bool:
        """One ``tls://`` URL applies to all servers, or a failover could drop the encryption."""
        asked = self.tls is not None or any(each.tls for each in (address, *self.addresses))
        return asked and not address.is_unix

    @functools.cached_property
    def tls_context(self) -> ssl.SSLContext:
        return self.tls or ssl.create_default_context()

    def login_for(self, address: Address) -> Login:
        return address.login or self.login


def check_inbox_prefix(prefix: object) -> None:
    if not isinstance(prefix, str):
        raise InvalidError(f"the inbox prefix cannot be {prefix!r}; give a str such as '_INBOX'")
    try:
        size = len(subjects.encode_literal(prefix))
    except InvalidError as error:
        raise InvalidError(f"bad inbox prefix: {error}") from None
    if size > MAX_INBOX_PREFIX_BYTES:
        raise InvalidError(
            f"the inbox prefix has {size} bytes; shorten it to {MAX_INBOX_PREFIX_BYTES}"
        )


def check_seconds(role: str, seconds: float | None) -> None:
    if seconds is not None and not seconds > 0:
        raise InvalidError(f"{role} cannot be {seconds!r}; give a number of seconds above 0")

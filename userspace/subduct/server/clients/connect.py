"""What a client says of itself in CONNECT."""

import dataclasses
import functools
from typing import Any

from subduct import CLIENT_LANG, frame
from subduct.core.policy import Extensions, Options
from subduct.server.auth.authenticator import Credentials
from subduct.server.base import protocol
from subduct.server.base.protocol import protocol_error

MAX_REMEMBERED, MAX_REMEMBERED_BYTES = 256, 4096
OUR_EXTENSIONS = Extensions(slow_consumer_error=True, heartbeats=True)
NAMELESS_EXTENSIONS, NO_EXTENSIONS = Extensions(slow_consumer_error=True), Extensions()
CONNECT_TYPES = {
    **dict.fromkeys([field.name for field in dataclasses.fields(Options)], bool),
    **dict.fromkeys(["name", "lang", "version", "user", "pass", "auth_token", "nkey", "sig"], str),
    **dict.fromkeys(["jwt", "account"], str),
    **dict.fromkeys(["protocol", "subduct_datagram", "subduct_features"], int),
    **dict.fromkeys(["tls_required", "new_account"], bool),
}
RENAMED = {
    "pass": "password",
    "auth_token": "token",
    "subduct_datagram": "frame_version",
    "subduct_features": "frame_features",
}


@dataclasses.dataclass(frozen=True, slots=True)
class Connect(Credentials):
    """The fields of a client's CONNECT."""

    options: Options = dataclasses.field(default_factory=Options)
    name: str = ""
    lang: str = ""
    version: str = ""
    protocol: int = 0
    frame_version: int | None = None
    """None unless the client asks for the datagram leg."""
    frame_features: int = 0

    @property
    def granted_features(self) -> int:
        """Those that this broker knows. Each needs the one before it."""
        headers, reliable = frame.FEATURES.values()
        if not (self.options.headers and self.frame_features & headers):
            return 0
        return self.frame_features & (headers | reliable)

    def updated(self, text: bytes) -> "Connect":
        """Reads the JSON of a CONNECT. A second CONNECT changes only the fields that it names."""
        given = protocol.read_fields("CONNECT", text, CONNECT_TYPES)
        fields = {RENAMED.get(key, key): given[key] for key in given.keys() & CONNECT_TYPES.keys()}

        def of(kind: Any) -> dict[str, Any]:
            return {key: fields[key] for key in fields.keys() & kind.__dataclass_fields__.keys()}

        options = dataclasses.replace(self.options, **of(Options))
        return dataclasses.replace(self, options=options, **of(Connect))

    def with_defaults(self, fields: dict[str, str]) -> "Connect":
        missing: dict[str, Any] = {k: v for k, v in fields.items() if not getattr(self, k)}
        return dataclasses.replace(self, **missing)

    def check(self, *, has_datagrams: bool) -> None:
        """Raises Refusal if the client asks for something that it cannot have."""
        if self.protocol not in (0, 1):
            raise protocol_error("invalid client protocol", "Bad Client Protocol Version")
        if self.options.no_responders and not self.options.headers:
            why = "no responders requires headers support"
            raise protocol_error(why, "No Responders Requires Headers")
        if self.frame_version is not None and not has_datagrams:
            raise protocol_error("this listener offers no datagrams")
        if self.frame_version not in (None, frame.VERSION):
            raise protocol_error(f"unsupported frame version: this server has {frame.VERSION}")

    @property
    def extensions(self) -> Extensions:
        """What this client may be sent that nats-server never sends.

        The NATS libraries, which all name a language, never reconnect after an unknown -ERR. And
        if a client closes with a PING unread, the reset loses what it has sent.
        """
        if self.lang == CLIENT_LANG:
            return OUR_EXTENSIONS
        return NO_EXTENSIONS if self.lang else NAMELESS_EXTENSIONS


NO_CONNECT = Connect()


@functools.lru_cache(MAX_REMEMBERED)
def _first_connect(text: bytes) -> Connect:
    return NO_CONNECT.updated(text)


def read_connect(earlier: Connect, text: bytes) -> Connect:
    """The replicas of a service all send the same text, and so share what was made of it."""
    if earlier is NO_CONNECT and len(text) <= MAX_REMEMBERED_BYTES:
        return _first_connect(text)
    return earlier.updated(text)

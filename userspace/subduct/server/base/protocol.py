"""What clients and routes share of the NATS protocol: the JSON of INFO and CONNECT, and -ERR."""

import enum
import json
from collections.abc import Mapping
from typing import Any


class Transport(enum.Enum):
    """The kind of listener at which a client has connected."""

    TCP = enum.auto()
    WEBSOCKET = enum.auto()
    UNIX = enum.auto()


class Refusal(Exception):
    """Why the control plane closes a connection.

    ``why`` is for the log and ``reason`` for /connz. ``error`` is the text of the -ERR, in the
    cases where nats-server sends one.
    """

    def __init__(self, why: str, reason: str, error: str = "") -> None:
        super().__init__(why)
        self.reason = reason
        self.error_line = f"-ERR '{error}'\r\n".encode(errors="replace") if error else b""


def protocol_error(why: str, reason: str = "Protocol Violation") -> Refusal:
    """The peer is sent the same words that go in the log."""
    return Refusal(why, reason, error=why)


def violation(who: str = "") -> Refusal:
    why = "authentication error" + (f" - {who}" if who else "")
    return Refusal(why, "Authentication Failure", error="Authorization Violation")


def overload(why: str) -> Refusal:
    """The server is short of some resource. Stock clients reconnect after this -ERR."""
    return Refusal(why, "Maximum Connections Exceeded", error="maximum connections exceeded")


def omitempty(**fields: Any) -> dict[str, Any]:
    """Leaves out the empty fields, as Go's `omitempty` does."""
    return {name: value for name, value in fields.items() if value}


def json_line(verb: str, fields: Mapping[str, Any]) -> bytes:
    return f"{verb} {json.dumps(fields, separators=(',', ':'))}\r\n".encode()


def read_fields(verb: str, text: bytes, types: Mapping[str, type]) -> dict[str, Any]:
    """Reads JSON as Go reads it into a struct: keys may be in any case, and a null is skipped."""

    def refuse_constant(_name: str) -> None:
        raise ValueError

    try:
        document = json.loads(text.decode(errors="replace"), parse_constant=refuse_constant)
    except (ValueError, RecursionError):
        raise Refusal(f"{verb} is not JSON", "Protocol Violation") from None
    if not isinstance(document, dict | None):
        raise Refusal(f"{verb} is not a JSON object", "Protocol Violation")
    fields = {key.lower(): value for key, value in (document or {}).items() if value is not None}
    for key in fields.keys() & types.keys():
        if type(fields[key]) is not types[key]:
            why = f"{verb}'s {key} is not of type {types[key].__name__}"
            raise Refusal(why, "Protocol Violation")
        # JSON can spell half a surrogate pair, which nothing can encode.
        if types[key] is str and not fields[key].isascii():
            fields[key] = fields[key].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return fields

"""The operations of NATS other than messages: a server's as values, and a client's as bytes."""

import ast
import enum
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from subduct.client.errors import InvalidError

PING = b"PING\r\n"
PONG = b"PONG\r\n"

# A server hangs up on a control line of over 4,096 bytes. This leaves room for the sid or sizes.
MAX_NAMES_BYTES = 4000
# The parser's limits. The longest line is INFO, which lists a whole cluster.
MAX_LINE_BYTES = 1 << 20
MAX_MESSAGE_BYTES = 64 << 20

_QUOTED = r'"(?:[^"\\]|\\["\\]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U000[0-9a-f]{5})+"'
_VIOLATION = re.compile(
    rf"Permissions Violation for (Publish|Subscription) to ({_QUOTED})"
    rf'(?: using queue ({_QUOTED}))?(?: \(sid "([0-9]{{1,20}})"\))?'
)


class ProtocolError(Exception):
    """The peer does not speak NATS."""


class Info(NamedTuple):
    fields: dict[str, Any]


class ServerError(NamedTuple):
    """An -ERR."""

    reason: str


class PingPong(enum.Enum):
    PING = enum.auto()
    PONG = enum.auto()


Event = Info | ServerError | PingPong


def encode_connect(options: Mapping[str, object]) -> bytes:
    return b"CONNECT %b\r\n" % json.dumps(options, separators=(",", ":")).encode()


def encode_sub(names: bytes, sid: bytes, max_messages: int | None) -> bytes:
    operation = b"SUB %b %b\r\n" % (names, sid)
    if max_messages is not None:
        operation += b"UNSUB %b %d\r\n" % (sid, max_messages)
    return operation


def encode_unsub(sid: bytes) -> bytes:
    return b"UNSUB %b\r\n" % sid


def join_names(subject: bytes, second: bytes) -> bytes:
    """Joins a subject and any reply subject or queue name. Raises InvalidError if too long."""
    names = subject + b" " + second if second else subject
    if len(names) > MAX_NAMES_BYTES:
        raise InvalidError(
            f"the subject, with any reply subject or queue name, has {len(names)} bytes; "
            f"shorten it to {MAX_NAMES_BYTES}"
        )
    return names


class PermissionViolation(NamedTuple):
    """The operation that an -ERR says was not permitted."""

    is_publish: bool
    subject: str
    queue: str | None
    sid: int | None
    """Given, in place of the queue name, when a reload revokes a live subscription."""

    @classmethod
    def parse(cls, reason: str) -> "PermissionViolation | None":
        if not (reason.isprintable() and (found := _VIOLATION.match(reason))):
            return None
        operation, subject, queue, sid = found.groups()
        # The escapes of Go's %q that the pattern admits are Python's too.
        return cls(
            operation == "Publish",
            ast.literal_eval(subject),
            queue and ast.literal_eval(queue),
            int(sid) if sid else None,
        )

    def matches(self, sid: int, subject: str, queue: str | None) -> bool:
        if self.sid is not None:
            return sid == self.sid
        return (subject, queue) == (self.subject, self.queue)

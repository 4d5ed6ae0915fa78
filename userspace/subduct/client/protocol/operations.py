"""Parses what a NATS server sends, and encodes the operations that a client sends."""

import ast
import enum
import json
import re
from collections.abc import Iterator, Mapping, Sequence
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


class Delivery(NamedTuple):
    """Payloads for one subscription: one from MSG or HMSG, or many from a frame."""

    sid: int
    subject: bytes
    reply: bytes
    payloads: Sequence[bytes]
    header_block: bytes = b""
    publisher: int = 0
    sequence: int = 0
    """The number of the first payload, or 0 if they have none."""


class ServerError(NamedTuple):
    """An -ERR."""

    reason: str


class PingPong(enum.Enum):
    PING = enum.auto()
    PONG = enum.auto()


Event = Info | Delivery | ServerError | PingPong


class _MsgArgs(NamedTuple):
    sid: int
    subject: bytes
    reply: bytes
    header_bytes: int
    total_bytes: int


class Parser:
    """Takes a server's output, which may be split at any byte."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._args: _MsgArgs | None = None

    def feed(self, data: bytes) -> Iterator[Event]:
        """Yields each event that ``data`` completes. Raises ProtocolError on bad input."""
        self._buffer += data
        while True:
            if self._args:
                if len(self._buffer) < self._args.total_bytes + 2:
                    return
                args, self._args = self._args, None
                yield self._take_message(args)
            elif (line := self._take_line()) is None:
                return
            elif isinstance(parsed := _parse_line(line), _MsgArgs):
                self._args = parsed
            elif parsed is not None:
                yield parsed

    def _take_line(self) -> bytes | None:
        end = self._buffer.find(b"\n", 0, MAX_LINE_BYTES)
        if end < 0:
            if len(self._buffer) >= MAX_LINE_BYTES:
                raise ProtocolError(f"a line of over {MAX_LINE_BYTES} bytes")
            return None
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line

    def _take_message(self, args: _MsgArgs) -> Delivery:
        sid, subject, reply, header_bytes, total_bytes = args
        if not self._buffer.startswith(b"\r\n", total_bytes):
            raise ProtocolError("a payload longer than announced")
        body = bytes(self._buffer[:total_bytes])
        del self._buffer[: total_bytes + 2]
        return Delivery(sid, subject, reply, (body[header_bytes:],), body[:header_bytes])


def _parse_line(line: bytes) -> Event | _MsgArgs | None:
    operation, *arguments = line.replace(b"\t", b" ").strip(b" \r").split(b" ", 1)
    rest = arguments[0] if arguments else b""
    try:
        match operation.upper():
            case b"MSG":
                subject, sid, *reply, total = _words(rest)
                return _msg_args(subject, sid, reply, 0, int(total))
            case b"HMSG":
                subject, sid, *reply, header, total = _words(rest)
                return _msg_args(subject, sid, reply, int(header), int(total))
            case b"PING":
                return PingPong.PING
            case b"PONG":
                return PingPong.PONG
            case b"+OK":
                return None
            case b"-ERR":
                return ServerError(rest.strip(b" '").decode(errors="replace"))
            case b"INFO" if isinstance(fields := json.loads(rest), dict):
                return Info(fields)
    except (ValueError, RecursionError):
        pass
    raise ProtocolError(repr(line[:60]))


def _words(arguments: bytes) -> list[bytes]:
    # A bare split() would also cut at a form feed, which a server allows inside a subject.
    return [word for word in arguments.split(b" ") if word]


def _msg_args(subject: bytes, sid: bytes, reply: list[bytes], header: int, total: int) -> _MsgArgs:
    if len(reply) > 1 or not 0 <= header <= total <= MAX_MESSAGE_BYTES:
        raise ValueError
    return _MsgArgs(int(sid), subject, b"".join(reply), header, total)


def encode_connect(options: Mapping[str, object]) -> bytes:
    return b"CONNECT %b\r\n" % json.dumps(options, separators=(",", ":")).encode()


def encode_pub(
    subject: bytes, reply: bytes, payloads: Sequence[bytes], header_block: bytes = b""
) -> bytes:
    names = join_names(subject, reply)
    extra = len(header_block)
    start = b"HPUB %b %d" % (names, extra) if extra else b"PUB " + names
    return b"".join(
        b"%b %d\r\n%b%b\r\n" % (start, extra + len(payload), header_block, payload)
        for payload in payloads
    )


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

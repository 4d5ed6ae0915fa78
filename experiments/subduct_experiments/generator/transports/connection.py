"""Opens connections and datagram sessions, before the compiled loops take them over."""

import contextlib
import functools
import itertools
import json
import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from subduct import frame
from subduct.client.errors import InvalidError
from subduct.client.protocol.login import Login
from subduct.frame import Frame, Kind
from subduct_experiments.errors import RunError
from subduct_experiments.generator.transports.endpoint import Stream
from subduct_experiments.generator.transports.stream import (
    PubTemplate,
    StreamReceiver,
    StreamSender,
)
from subduct_experiments.generator.transports.tls import TlsStream
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.variant import Variant

HANDSHAKE_TIMEOUT_S = 10.0
RESEND_AFTER_S = 0.25
OPERATIONS_PER_WRITE = 5000
UDP_BUFFER_BYTES = 4 << 20
SO_RCVBUFFORCE = 33
USER, PASSWORD = "bench", "not-a-secret"  # For a broker that is started with permissions.


def creds_for(url: str | None) -> str | None:
    """A server that is given by a URL with no login in it gets the file that NATS_CREDS names."""
    return (os.environ.get("NATS_CREDS") or None) if url and "@" not in url else None


def login(url: str | None) -> dict[str, object]:
    """Returns CONNECT's options for the user and password, or the token, in a URL.

    The option `creds` is for ``connect_line``, which has the nonce to sign.
    """
    if creds := creds_for(url):
        return {"creds": creds}
    parts = urlsplit(url or "")
    if parts.password is not None:
        return {"user": unquote(parts.username or ""), "pass": unquote(parts.password)}
    return {"auth_token": unquote(parts.username)} if parts.username else {}


def client_options(variant: Variant) -> dict[str, object]:
    """Returns the options that each of the variant's clients puts in CONNECT."""
    options = login(variant.url)
    if variant.permissions:
        options |= {"user": USER, "pass": PASSWORD}
    return options | {"tls_required": True} if variant.tls else options


@functools.cache
def _login_with(creds: str) -> Login:
    try:
        return Login(creds=creds)
    except InvalidError as error:
        raise RunError(str(error)) from None


def connect_line(options: dict[str, object], info: dict[str, Any]) -> bytes:
    connect = {"verbose": False, "pedantic": False, "name": "subduct-bench", **options}
    if creds := connect.pop("creds", None):
        connect |= _login_with(str(creds)).connect_fields(info.get("nonce"))
    return b"CONNECT %b\r\n" % json.dumps(connect).encode()


def session_offer(info: dict[str, Any]) -> tuple[int, int, bytes]:
    """Returns the UDP port, publisher id and secret of the datagram session that INFO offers."""
    if not (offer := info.get("subduct_session")):
        raise RunError("the broker offers no datagram session")
    return info["subduct_datagram"]["port"], offer["publisher"], bytes.fromhex(offer["secret"])


def unexpected_line(line: bytes) -> RunError:
    return RunError(f"the broker sent {line.strip().decode(errors='replace')!r}")


class Connection:
    """A NATS connection during its handshake, or one that carries only SUB and UNSUB."""

    def __init__(self, stack: contextlib.ExitStack, address: Address, **options: object) -> None:
        self.socket = stack.enter_context(socket.create_connection(address, HANDSHAKE_TIMEOUT_S))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream: socket.socket | TlsStream = self.socket
        self.tls: TlsStream | None = None
        self.info: dict[str, Any] = {}
        self._unsent, self._unread = bytearray(), b""
        self._read_until(b"INFO")
        self._check_security(options)
        if options.get("tls_required"):
            self._stream = self.tls = TlsStream(self.socket)
        self.confirm(connect_line(options, self.info))

    def confirm(self, operation: bytes) -> None:
        """Sends the operation and a PING, and waits for the PONG."""
        self.socket.settimeout(HANDSHAKE_TIMEOUT_S)
        self._stream.sendall(self._unsent + operation + b"PING\r\n")
        self._unsent.clear()
        self._read_until(b"PONG")

    def confirm_many(self, operations: Iterable[bytes]) -> None:
        """Waits for a PONG every so often, so that no single wait is long."""
        rest = iter(operations)
        while some := b"".join(itertools.islice(rest, OPERATIONS_PER_WRITE)):
            self.confirm(some)

    def subscribe(self, subject: bytes, sid: int, queue: bytes = b"") -> None:
        self.confirm(b"SUB %b %d\r\n" % (b" ".join([subject, queue]).strip(), sid))

    def post(self, operations: bytes) -> bool:
        """Sends without blocking, and keeps what does not fit. Returns whether all has left."""
        self._unsent += operations
        if self._unsent:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._stream.send(self._unsent)]
        return not self._unsent

    def answer_pings(self) -> None:
        """Reads without blocking. Anything but PING and INFO is an error."""
        with contextlib.suppress(BlockingIOError):
            if not (data := self._stream.recv(4096)):
                raise RunError("the broker closed a connection")
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                if line.startswith(b"PING"):
                    self._unsent += b"PONG\r\n"
                elif not line.startswith(b"INFO"):
                    raise unexpected_line(line)
        self.post(b"")

    def has_message(self) -> bool:
        """Whether a MSG has come. After one has, the connection is of no further use."""
        self._stream.sendall(b"PING\r\n")
        return self._read_until(b"PONG", b"MSG").startswith(b"MSG")

    def sender(self, template: PubTemplate | None = None) -> StreamSender:
        return StreamSender(self.socket.fileno(), template, self.tls)

    def stream(self) -> Stream:
        return Stream(self.socket.fileno(), self.tls)

    def receiver(self, buffer: bytearray, sender: StreamSender | None = None) -> StreamReceiver:
        """If the connection also publishes, ``sender`` must be its sender."""
        return StreamReceiver(sender or self.sender(), buffer)

    def _check_security(self, options: dict[str, object]) -> None:
        """Refuses a broker that has ignored its config file, since it would look too fast."""
        if self.info.get("tls_required") and not options.get("tls_required"):
            raise RunError("the broker requires TLS, which only one that the bench starts may")
        if options.get("tls_required") and not self.info.get("tls_required"):
            raise RunError("the broker does not require TLS, against the plan")
        if options.get("pass") == PASSWORD and not self.info.get("auth_required"):
            raise RunError("the broker does not require a login, against the plan")

    def _read_line(self) -> bytes:
        """Reads no further than the line, so the compiled loop finds the rest. Empty at EOF."""
        line = b""
        while not line.endswith(b"\n"):
            if not (ahead := self._stream.recv(4096, socket.MSG_PEEK)):
                return b""
            line += self._stream.recv(ahead.find(b"\n") + 1 or len(ahead))
        return line

    def _read_until(self, *wanted: bytes) -> bytes:
        while line := self._read_line():
            line, self._unread = self._unread + line, b""
            if line.startswith(b"INFO"):
                self.info |= json.loads(line[4:])
            elif line.startswith(b"PING"):
                self._stream.sendall(b"PONG\r\n")
            elif not line.startswith(wanted):
                raise unexpected_line(line)
            if line.startswith(wanted):
                return line
        raise RunError("the broker closed a connection during the handshake")


@dataclass
class Session:
    """A datagram session: a UDP socket, and the publisher id and secret that its frames carry."""

    socket: socket.socket
    publisher: int = 0
    secret: bytes = bytes(frame.SECRET_BYTES)
    max_frame_bytes: int = frame.MAX_BYTES

    def exchange(self, kind: Kind, sequence: int, answer: Kind) -> Frame:
        for _ in range(int(HANDSHAKE_TIMEOUT_S / RESEND_AFTER_S)):
            self.socket.send(Frame(kind, sequence, self.publisher, self.secret).encode())
            with contextlib.suppress(TimeoutError):
                while (reply := Frame.decode(self.socket.recv(frame.MAX_BYTES))).kind != answer:
                    pass
                return reply
        raise RunError(f"the broker did not answer a {kind.name} frame")


def enlarge_receive_buffer(udp: socket.socket) -> None:
    try:
        udp.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, UDP_BUFFER_BYTES)
    except PermissionError:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)


def udp_socket(stack: contextlib.ExitStack, address: Address) -> socket.socket:
    udp = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    enlarge_receive_buffer(udp)
    udp.settimeout(RESEND_AFTER_S)
    udp.connect(address)
    return udp


def open_session(
    stack: contextlib.ExitStack, address: Address, **options: object
) -> tuple[Connection, Session]:
    connection = Connection(stack, address, subduct_datagram=frame.VERSION, **options)
    port, publisher, secret = session_offer(connection.info)
    udp = udp_socket(stack, (address[0], port))
    session = Session(udp, publisher, secret, connection.info["subduct_session"]["max_frame"])
    cookie = session.exchange(Kind.HELLO, 0, Kind.CHALLENGE).sequence
    session.exchange(Kind.PROOF, cookie, Kind.READY)
    return connection, session

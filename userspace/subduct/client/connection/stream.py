"""The stream leg: the TCP, TLS or Unix socket that carries the NATS text protocol."""

import asyncio
import fcntl
import os
import socket
import ssl
import sys
import termios
from typing import Protocol, cast

from subduct.client.connection.waiting import Condition
from subduct.client.errors import ClosedError
from subduct.client.protocol import operations
from subduct.client.protocol.operations import Delivery, Info, PingPong, ServerError
from subduct.client.protocol.servers import Address, Server

# The peer's kernel answers TCP keepalives, so a stopped broker does not look dead, while a host
# that has vanished does within a minute. No keepalive is sent while data waits to be acknowledged,
# so TCP_USER_TIMEOUT gives that case the same minute.
KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}
USER_TIMEOUT_MS = 60_000
# A read of this size shows that the server sends faster than this client reads.
BEHIND_BYTES = 32 << 10

# The ioctl for the bytes that a TCP socket has yet to send, which Python does not name.
_SIOCOUTQNSD = 0x894B


class StreamHandler(Protocol):
    def on_delivery(self, delivery: Delivery) -> None: ...
    def on_server_error(self, reason: str) -> None: ...
    def on_info(self) -> None: ...
    def on_close(self, error: ClosedError) -> None: ...


class Stream(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, address: Address) -> None:
        self.server = Server(address)
        self.handler: StreamHandler | None = None
        self.slow_consumer = False
        """Whether the server ended the connection while it seemed to have more to send."""
        self.activity = 0
        """Grows whenever the server sends anything, or takes data that had to wait for it."""
        self.stall_pings = 0
        """The PINGs that the server sent while it had messages of this client's yet to read."""
        self._is_tcp = not address.is_unix
        self._unsent = 0
        self._early_data: bytes | None = None
        """Data that TLS delivered before ``start_tls`` returned the new transport."""
        self._parser = operations.Parser()
        self._condition = Condition()
        self._has_info = self._paused = self._user_timeout = False
        self._pings = self._pongs = self._confirming_ping = self._catching_up_ping = 0

    async def wait_for_info(self) -> None:
        await self._condition.wait_for(lambda: self._has_info)

    async def start_tls(self, context: ssl.SSLContext, name: str) -> None:
        """Raises OSError, of which SSLError is one."""
        self.check()
        if self.transport.is_closing():
            raise ConnectionResetError
        # A new parser, so that plaintext sent after INFO cannot be read as if TLS had carried it.
        self._parser, self._early_data = operations.Parser(), b""
        loop = asyncio.get_running_loop()
        transport = await loop.start_tls(self.transport, self, context, server_hostname=name)
        self.check()
        if transport is None:
            raise ConnectionResetError
        self.transport, self.server.encrypted = transport, True
        early_data, self._early_data = self._early_data, None
        self.data_received(early_data)

    def check(self) -> None:
        """Raises ClosedError if the connection has ended."""
        self._condition.check()

    @property
    def full(self) -> bool:
        """Also true from a failed write until the transport reports the loss."""
        return self._paused or self.transport.is_closing()

    async def writable(self) -> None:
        await self._condition.wait_for(lambda: not self.full)

    def write(self, data: bytes) -> None:
        self.check()
        # After a failed write the transport reports the loss on the loop's next turn.
        if not self.transport.is_closing():
            self.transport.write(data)

    def publish(self, data: bytes) -> None:
        self.write(data)
        self._confirming_ping = self._pings + 1

    def ping(self) -> int:
        """Sends a PING, and returns its number for ``answered``."""
        self.write(operations.PING)
        self._pings += 1
        return self._pings

    def answered(self, ping: int) -> bool:
        return self._pongs >= ping

    @property
    def confirmed(self) -> bool:
        """Whether the server is known to have read all that was published."""
        return self.answered(self._confirming_ping)

    @property
    def has_published(self) -> bool:
        return self._confirming_ping > 0

    @property
    def behind(self) -> bool:
        """Whether this client has lagged behind the server, and has not been seen to catch up."""
        return not self.answered(self._catching_up_ping)

    def poll_upload(self) -> None:
        """Counts the progress of a long upload as activity, since a PING waits behind it."""
        if self.transport.is_closing():
            return
        request = _SIOCOUTQNSD if self._is_tcp else termios.TIOCOUTQ
        queued = fcntl.ioctl(self.transport.get_extra_info("socket"), request, bytes(4))
        unsent = self.transport.get_write_buffer_size() + int.from_bytes(queued, sys.byteorder)
        self.activity += unsent < self._unsent
        self._unsent = unsent

    def set_user_timeout(self, on: bool) -> None:
        """Keep it off while the server is active, or it would also end a stalled connection."""
        if on != self._user_timeout and self._is_tcp and not self.transport.is_closing():
            self._user_timeout = on
            self.transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, USER_TIMEOUT_MS if on else 0
            )

    async def confirm(self) -> None:
        """Sends a PING and waits for its PONG, by when the server has read all before it."""
        await self.writable()
        ping = self.ping()
        await self._condition.wait_for(lambda: self.answered(ping))

    async def close(self) -> None:
        self.end(client_closed())
        await asyncio.sleep(0)  # An aborted transport lets go of its socket on the next turn.

    def end(self, error: ClosedError) -> None:
        if self._condition.failure:
            return
        self._condition.fail(error)
        self.transport.abort()
        if self.handler:
            self.handler.on_close(error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if not self._is_tcp:
            return
        sock = transport.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in KEEPALIVE.items():
            sock.setsockopt(socket.IPPROTO_TCP, option, value)

    def connection_lost(self, exc: Exception | None) -> None:
        # The -ERR seldom reaches a slow consumer, whose socket is full, so lagging counts too.
        address, reason = self.server.address, self.server.last_error or ""
        self.slow_consumer = self.behind or "slow consumer" in reason.lower()
        cause = f"the server said {reason!r}" if reason else describe_loss(exc)
        self.end(ClosedError(f"lost the connection to {address}: {cause}; see its log"))

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self.activity += 1
        self._condition.notify()

    def data_received(self, data: bytes) -> None:
        if self._early_data is not None:
            self._early_data += data
            return
        self.activity += 1
        if len(data) >= BEHIND_BYTES:
            self._catching_up_ping = self._pings + 1
        try:
            for event in self._parser.feed(data):
                self._handle(event)
        except operations.ProtocolError as error:
            text = f"{self.server.address} sent {error}, which is not NATS; check the URL"
            self.end(ClosedError(text))
        self._condition.notify()

    def _handle(self, event: operations.Event) -> None:
        self.server.last_error = None
        match event:
            case Delivery() if self.handler:
                self.handler.on_delivery(event)
            case PingPong.PING if not self.transport.is_closing():
                self.stall_pings += not self.confirmed
                self.transport.write(operations.PONG)
            case PingPong.PONG:
                self._pongs = min(self._pongs + 1, self._pings)
            case Info(fields):
                self._has_info = True
                self.server.update_info(fields)
                if self.handler:
                    self.handler.on_info()
            case ServerError(reason):
                self.server.last_error = reason
                if self.handler:
                    self.handler.on_server_error(reason)


def describe_loss(error: Exception | None) -> str:
    if isinstance(error, ssl.SSLError):
        return (getattr(error, "reason", None) or "TLS error").lower().replace("_", " ")
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return "the server closed it"


def client_closed() -> ClosedError:
    return ClosedError("the client is closed; connect again")

"""The stream leg: the TCP, TLS or Unix socket that carries the NATS text protocol."""

import asyncio
import fcntl
import os
import socket
import ssl
import sys
import termios
from typing import Protocol

from subduct.client.connection.sockets import StreamSocket
from subduct.client.connection.waiting import Condition, Poller
from subduct.client.errors import ClosedError
from subduct.client.protocol import operations
from subduct.client.protocol.operations import Info, PingPong, ProtocolError, ServerError
from subduct.client.protocol.servers import Address, Server

# The peer's kernel answers TCP keepalives, so a stopped broker does not look dead, while a host
# that has vanished does within a minute. No keepalive is sent while data waits to be acknowledged,
# so TCP_USER_TIMEOUT gives that case the same minute.
KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}
USER_TIMEOUT_MS = 60_000
PAUSE_S = 0.005

# The ioctl for the bytes that a TCP socket has yet to send, which Python does not name.
_SIOCOUTQNSD = 0x894B


class StreamHandler(Protocol):
    def on_server_error(self, reason: str) -> None: ...
    def on_info(self) -> None: ...
    def on_close(self, error: ClosedError) -> None: ...


class Stream(StreamSocket):
    def __init__(self, address: Address, sock: socket.socket, poller: Poller) -> None:
        super().__init__(poller)
        self.server = Server(address)
        self.handler: StreamHandler | None = None
        self.slow_consumer = False
        """Whether the server ended the connection while it seemed to have more to send."""
        self.stall_pings = 0
        """The PINGs that the server sent while it had messages of this client's yet to read."""
        self._poller, self._loop = poller, asyncio.get_running_loop()
        self._is_tcp = not address.is_unix
        self._unsent = self._messages_at_error = 0
        self._condition = Condition()
        self._has_info = self._user_timeout = False
        if self._is_tcp:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in (KEEPALIVE | {socket.TCP_NODELAY: 1}).items():
                sock.setsockopt(socket.IPPROTO_TCP, option, value)
        self.attach(sock)

    async def wait_for_info(self) -> None:
        await self._condition.wait_for(lambda: self._has_info)

    async def start_tls(self, context: ssl.SSLContext, name: str) -> None:
        """Raises OSError, of which SSLError is one."""
        self.check()
        self.detach()
        tls = context.wrap_socket(self.socket, server_hostname=name, do_handshake_on_connect=False)
        try:
            while not tls.version():
                try:
                    tls.do_handshake()
                except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as want:
                    await self._wait_until_ready(tls.fileno(), want)
        except BaseException:
            tls.close()
            raise
        self.attach(tls)
        self.server.encrypted = True

    async def _wait_until_ready(self, fd: int, want: ssl.SSLError) -> None:
        ready, loop = asyncio.Event(), self._loop
        (loop.add_reader if isinstance(want, ssl.SSLWantReadError) else loop.add_writer)(
            fd, ready.set
        )
        try:
            await ready.wait()
        finally:
            loop.remove_reader(fd)
            loop.remove_writer(fd)

    def check(self) -> None:
        """Raises ClosedError if the connection has ended."""
        self._condition.check()

    async def writable(self) -> None:
        await self._condition.wait_for(lambda: not self.full)

    def write(self, data: bytes) -> None:
        self.check()
        self.send(data)

    def ping(self) -> int:
        """Sends a PING, and returns its number for ``answered``."""
        self.send(operations.PING)
        self.pings += 1
        return self.pings

    def answered(self, ping: int) -> bool:
        return self.pongs >= ping

    async def wait_for_pong(self, ping: int) -> None:
        await self._condition.wait_for(lambda: self.answered(ping))

    @property
    def confirmed(self) -> bool:
        """Whether the server is known to have read all that was published."""
        return self.answered(self.confirming_ping)

    @property
    def has_published(self) -> bool:
        return self.confirming_ping > 0

    @property
    def behind(self) -> bool:
        """Whether this client has lagged behind the server, and has not been seen to catch up."""
        return not self.answered(self.catching_up_ping)

    def poll_upload(self) -> None:
        """Counts the progress of a long upload as activity, since a PING waits behind it."""
        request = _SIOCOUTQNSD if self._is_tcp else termios.TIOCOUTQ
        queued = fcntl.ioctl(self.socket, request, bytes(4))
        unsent = self.unsent_bytes + int.from_bytes(queued, sys.byteorder)
        self.activity += unsent < self._unsent
        self._unsent = unsent

    def set_user_timeout(self, on: bool) -> None:
        """Keep it off while the server is active, or it would also end a stalled connection."""
        if on != self._user_timeout and self._is_tcp:
            self._user_timeout = on
            self.socket.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, USER_TIMEOUT_MS if on else 0
            )

    async def confirm(self) -> None:
        """Sends a PING and waits for its PONG, by when the server has read all before it."""
        await self.writable()
        await self.wait_for_pong(self.ping())

    def close(self) -> None:
        self.end(client_closed())

    def end(self, error: ClosedError) -> None:
        if self._condition.failure:
            return
        self._condition.fail(error)
        self.detach()
        self.socket.close()
        if self.handler:
            self.handler.on_close(error)

    def on_lost(self, error: OSError | None) -> None:
        if self.parser.messages != self._messages_at_error:
            self.server.last_error = None
        # The -ERR seldom reaches a slow consumer, whose socket is full, so lagging counts too.
        address, reason = self.server.address, self.server.last_error or ""
        self.slow_consumer = self.behind or "slow consumer" in reason.lower()
        cause = f"the server said {reason!r}" if reason else describe_loss(error)
        self.end(ClosedError(f"lost the connection to {address}: {cause}; see its log"))

    def on_protocol_error(self, error: ProtocolError) -> None:
        self.end(
            ClosedError(f"{self.server.address} sent {error}, which is not NATS; check the URL")
        )

    def on_room(self) -> None:
        self._condition.notify()

    def on_pause(self) -> None:
        """Leaves the messages with the server, which slows their publishers down."""
        if self.waits_for_reader():
            self.activity += 1
            self._loop.call_later(PAUSE_S, self.on_pause)
        elif not self._condition.failure:
            self._poller.add_reader(self.socket.fileno(), self.receive)

    def on_operation(self, event: operations.Event) -> None:
        self.server.last_error = None
        match event:
            case PingPong.PING:
                self.stall_pings += not self.confirmed
                self.send(operations.PONG)
            case PingPong.PONG:
                self.pongs = min(self.pongs + 1, self.pings)
            case Info(fields):
                self._has_info = True
                self.server.update_info(fields)
                if self.handler:
                    self.handler.on_info()
            case ServerError(reason):
                self.server.last_error = reason
                self._messages_at_error = self.parser.messages
                if self.handler:
                    self.handler.on_server_error(reason)
        self._condition.notify()


def describe_loss(error: Exception | None) -> str:
    if isinstance(error, ssl.SSLError):
        return (getattr(error, "reason", None) or "TLS error").lower().replace("_", " ")
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return "the server closed it"


def client_closed() -> ClosedError:
    return ClosedError("the client is closed; connect again")

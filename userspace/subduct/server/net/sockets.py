"""Works with TCP connections: accepts them, sets their options, and reads their addresses."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable
from typing import NamedTuple

from subduct import frame
from subduct.core.io.accept import accept_some
from subduct.hosts import IpAddress, ip_of, unmapped
from subduct.server.base.logs import log
from subduct_kernel.table.sessions import HEADER_BYTES

# Without a limit a socket takes megabytes at once, and a slow reader seems to stop in between.
MAX_UNSENT_BYTES = 512 << 10
ACCEPTS_AT_ONCE = 128
ACCEPT_PAUSE_S = 0.25
IP_MTU, IPV6_MTU = 14, 24

Accepted = list[tuple[int, str, int]]
"""Each new descriptor, with its peer's address and port."""


class Endpoints(NamedTuple):
    """The two ends of a TCP connection. On a dual-stack socket, IPv4 addresses are mapped."""

    peer: IpAddress
    local: IpAddress
    max_frame: int
    """The longest datagram frame that fits the path's MTU."""
    scope: int
    """The interface of a link-local IPv6 address; otherwise 0."""
    port: int
    """The peer's."""

    @property
    def are_one_host(self) -> bool:
        return self.peer == self.local or unmapped(self.peer).is_loopback

    @classmethod
    def of(cls, fd: int) -> "Endpoints":
        """Raises OSError if the connection has ended."""
        connection = socket.socket(fileno=fd)
        try:
            if connection.family not in (socket.AF_INET, socket.AF_INET6):  # The number is reused.
                raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))
            return cls._read(connection)
        finally:
            connection.detach()

    @classmethod
    def _read(cls, connection: socket.socket) -> "Endpoints":
        host, port, *ipv6 = connection.getpeername()
        peer = ip_of(host)
        if peer.version == 4:
            mtu = connection.getsockopt(socket.IPPROTO_IP, IP_MTU)
        else:
            mtu = connection.getsockopt(socket.IPPROTO_IPV6, IPV6_MTU)
        room = mtu - HEADER_BYTES[unmapped(peer).version]
        local = ip_of(connection.getsockname()[0])
        return cls(peer, local, min(room, frame.MAX_BYTES), ipv6[1] if ipv6 else 0, port)


def tune_tcp(stream: socket.socket) -> None:
    """An accepted connection inherits these options from its listener."""
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES)


class Acceptor:
    def __init__(self, listener: socket.socket, on_accept: Callable[[Accepted], None]) -> None:
        self._listener, self._on_accept = listener, on_accept
        self._loop = asyncio.get_running_loop()
        self._listen()

    def close(self) -> None:
        """Later clients are refused by the kernel, and so try another node at once."""
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
            self._listener.close()

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        try:
            accepted = accept_some(self._listener.fileno(), ACCEPTS_AT_ONCE)
        except OSError as error:  # Out of descriptors, as a rule. The clients wait meanwhile.
            log.error("Cannot accept a connection: %s", error.strerror)
            self._loop.remove_reader(self._listener)
            self._loop.call_later(ACCEPT_PAUSE_S, self._listen)
            return
        self._on_accept(accepted)

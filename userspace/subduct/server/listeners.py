"""Listening sockets, and the loop that accepts from one."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from subduct.control import is_live
from subduct.errors import SubductError
from subduct.hosts import host_and_port, is_wildcard
from subduct.server.logs import log
from subduct.trusted_paths import trusted

# Without a limit a socket takes megabytes at once, and a slow reader seems to stop in between.
UNSENT_BYTES = 512 << 10
ACCEPTS_AT_ONCE = 128
ACCEPT_PAUSE_S = 0.25


def tune(stream: socket.socket) -> None:
    """Connections inherit this from their listener."""
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)


def new_socket(family: socket.AddressFamily, kind: socket.SocketKind) -> socket.socket:
    """It does not block. One for IPv6 takes IPv4 too, whatever net.ipv6.bindv6only says."""
    made = socket.socket(family, kind)
    made.setblocking(False)
    if family == socket.AF_INET6:
        made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    return made


def listen_on(host: str, port: int) -> socket.socket:
    """As in nats-server, 0.0.0.0 stands for every address, and so takes IPv6 where there is any."""
    if is_wildcard(host) and socket.has_dualstack_ipv6():
        host = "::"
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    family, *_, address = min(found, key=lambda candidate: candidate[0] != socket.AF_INET)
    with contextlib.ExitStack() as opened:
        listener = opened.enter_context(new_socket(family, socket.SOCK_STREAM))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        tune(listener)
        listener.bind(address)  # Ports.listen opens it, once it can be served.
        opened.pop_all()
    return listener


@contextlib.contextmanager
def explaining(host: str, port: int, host_setting: str, port_setting: str) -> Iterator[None]:
    """Gives a failure to listen its cure."""
    cures = {
        errno.EADDRINUSE: f"stop what holds it (TCP or UDP), or choose another with {port_setting}",
        errno.EACCES: f"ports below 1024 need root; choose another with {port_setting}",
    }
    try:
        yield
    except UnicodeError:
        raise SubductError(f"{host!r} is not a host name: give {host_setting} an address") from None
    except OSError as error:
        cure = cures.get(error.errno or 0, f"give {host_setting} an address of this host")
        place = host_and_port(host, port)
        raise SubductError(f"cannot listen on {place}: {error.strerror}: {cure}") from None


@contextlib.contextmanager
def listen_at(path: Path, mode: int, flag: str) -> Iterator[socket.socket]:
    """Binds a Unix socket, whose file goes with it. The umask narrows the mode."""

    def refusal(cause: object) -> SubductError:
        return SubductError(f"cannot create the socket {path}: {cause}: give {flag} another path")

    try:
        trusted(path, may_be_new=True)
    except OSError as error:
        raise refusal(error.strerror) from None
    if path.is_socket():
        if is_live(path):
            raise SubductError(f"another daemon answers on {path}: give {flag} another path")
        path.unlink()  # A killed daemon left it.
    with socket.socket(socket.AF_UNIX) as listener:
        os.fchmod(listener.fileno(), mode)  # Before the bind, so the file is never more open.
        try:
            listener.bind(os.fspath(path))
        except OSError as error:
            cause = "a file is in the way" if os.path.lexists(path) else error.strerror or error
            raise refusal(cause) from None
        try:
            listener.setblocking(False)
            yield listener
        finally:
            with contextlib.suppress(OSError):  # Its folder may be closed to the user we became.
                path.unlink()


class Acceptor:
    def __init__(self, listener: socket.socket, take: Callable[[socket.socket, Any], None]) -> None:
        self._listener, self._take = listener, take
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
        for _ in range(ACCEPTS_AT_ONCE):
            try:
                connection, address = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:  # That one's own, and no reason to keep the rest waiting.
                continue
            except OSError as error:  # Out of descriptors, as a rule. The clients wait meanwhile.
                log.error("Cannot accept a connection: %s", error.strerror)
                self._loop.remove_reader(self._listener)
                self._loop.call_later(ACCEPT_PAUSE_S, self._listen)
                return
            connection.setblocking(False)
            self._take(connection, address)


def move(connection: socket.socket) -> socket.socket:
    """Gives the descriptor a new owner. To close the old socket then does nothing."""
    moved = socket.socket(fileno=connection.detach())
    moved.setblocking(False)
    return moved


async def peek(connection: socket.socket, size: int) -> bytes:
    """Waits for input, and leaves it in the socket."""
    loop = asyncio.get_running_loop()
    while True:
        with contextlib.suppress(BlockingIOError):
            return connection.recv(size, socket.MSG_PEEK)
        readable = asyncio.Event()
        loop.add_reader(connection, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(connection)

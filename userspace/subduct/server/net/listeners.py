"""Binds every socket on which the daemon listens. Start at ``Listeners``.

All are bound before any is served. Until ``Listeners.listen``, the kernel refuses a client, which
then tries again or goes to another node.
"""

import contextlib
import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from subduct.config.settings import Cluster, Monitoring, Settings, WebSocket
from subduct.control import default_path, is_live
from subduct.errors import SubductError
from subduct.hosts import host_and_port, is_wildcard
from subduct.server.base.protocol import Transport
from subduct.server.net.sockets import tune_tcp
from subduct.trusted_paths import trusted
from subduct.udp import dropped_datagrams

SO_SNDBUFFORCE, SO_RCVBUFFORCE, SO_ATTACH_REUSEPORT_CBPF = 32, 33, 51
UDP_BUFFER_BYTES = 16 << 20
PUBLISHER_OFFSET = 16  # Where a frame has its publisher's id.
FREE_PORT_TRIES = 16


def _new_socket(family: socket.AddressFamily, kind: socket.SocketKind) -> socket.socket:
    """A non-blocking socket. One for IPv6 takes IPv4 too, whatever net.ipv6.bindv6only says."""
    made = socket.socket(family, kind)
    made.setblocking(False)
    if family == socket.AF_INET6:
        made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    return made


def _bind_tcp(host: str, port: int) -> socket.socket:
    """As in nats-server, 0.0.0.0 stands for every address, and so takes IPv6 where there is any."""
    if is_wildcard(host) and socket.has_dualstack_ipv6():
        host = "::"
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    family, *_, address = min(found, key=lambda candidate: candidate[0] != socket.AF_INET)
    with contextlib.ExitStack() as opened:
        listener = opened.enter_context(_new_socket(family, socket.SOCK_STREAM))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        tune_tcp(listener)
        listener.bind(address)  # `Listeners.listen` opens it, once it can be served.
        opened.pop_all()
    return listener


@contextlib.contextmanager
def _listen_errors(host: str, port: int, host_setting: str, port_setting: str) -> Iterator[None]:
    """Turns a failure to bind or listen into an error that names the setting to change."""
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
def _bind_unix(path: Path, mode: int, flag: str) -> Iterator[socket.socket]:
    """Binds a Unix socket, and removes its file at the end. The umask narrows the mode."""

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


def worker_index(client: int, workers: int) -> int:
    """The worker that owns a client. ``_steer_frames`` has the kernel compute the same."""
    return client % 256 % workers


def _steer_frames(udp: socket.socket, workers: int) -> None:
    """Sends each frame to the worker that owns its publisher, so sessions need no lock."""
    load_byte, modulo, return_value = 0x30, 0x94, 0x16
    steps = (load_byte, PUBLISHER_OFFSET), (modulo, workers), (return_value, 0)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HxxI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    udp.setsockopt(socket.SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program)


def _enlarge_buffers(udp: socket.socket) -> None:
    for forced, capped in (SO_RCVBUFFORCE, socket.SO_RCVBUF), (SO_SNDBUFFORCE, socket.SO_SNDBUF):
        try:
            udp.setsockopt(socket.SOL_SOCKET, forced, UDP_BUFFER_BYTES)
        except PermissionError:
            udp.setsockopt(socket.SOL_SOCKET, capped, UDP_BUFFER_BYTES)


@dataclass(frozen=True)
class ClientPort:
    """The clients' TCP listener, and a UDP socket for each worker, all on one port."""

    listener: socket.socket
    udp: list[socket.socket]
    port: int

    @property
    def overflows(self) -> int:
        """Datagrams that the kernel dropped because a worker did not read in time."""
        return sum(map(dropped_datagrams, self.udp))


def _try_client_port(settings: Settings, opened: contextlib.ExitStack) -> ClientPort:
    workers = settings.workers
    with contextlib.ExitStack() as attempt:
        listener = attempt.enter_context(_bind_tcp(settings.host, settings.port))
        client_port = ClientPort(listener, [], listener.getsockname()[1])
        for _ in range(workers):
            udp = attempt.enter_context(_new_socket(listener.family, socket.SOCK_DGRAM))
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, workers > 1)
            _enlarge_buffers(udp)
            udp.bind(listener.getsockname())
            client_port.udp.append(udp)
        if workers > 1:
            _steer_frames(client_port.udp[0], workers)
        opened.push(attempt.pop_all())
    return client_port


def _bind_client_port(settings: Settings, opened: contextlib.ExitStack) -> ClientPort:
    with _listen_errors(settings.host, settings.port, "-a", "-p"):
        for _ in range(0 if settings.port else FREE_PORT_TRIES):
            with contextlib.suppress(OSError):  # A free TCP port may be taken for UDP.
                return _try_client_port(settings, opened)
        return _try_client_port(settings, opened)


def port_of(listener: socket.socket | None) -> int:
    return int(listener.getsockname()[1]) if listener else 0


class Listeners:
    def __init__(self, settings: Settings, opened: contextlib.ExitStack) -> None:
        self._bound: list[tuple[socket.socket, str, str]] = []

        def reserve(listener: socket.socket, host_setting: str, port_setting: str) -> socket.socket:
            # Two sockets with this option can bind one port for as long as neither listens.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
            self._bound.append((listener, host_setting, port_setting))
            return listener

        def bind(block: WebSocket | Monitoring | Cluster | None, name: str) -> socket.socket | None:
            if not block:
                return None
            with _listen_errors(block.host, block.port, name, name):
                return reserve(opened.enter_context(_bind_tcp(block.host, block.port)), name, name)

        self.client_port = _bind_client_port(settings, opened)
        reserve(self.client_port.listener, "-a", "-p")
        self.websocket = bind(settings.websocket, "the websocket block")
        self.monitoring = bind(settings.monitoring, "-m or http")
        self.cluster = bind(settings.cluster, "--cluster")
        self.by_transport = {Transport.TCP: self.client_port.listener}
        if self.websocket:
            self.by_transport[Transport.WEBSOCKET] = self.websocket
        if path := settings.unix_socket:
            unix = opened.enter_context(_bind_unix(path, 0o777, "--unix"))
            self.by_transport[Transport.UNIX] = unix
        self.control: socket.socket | None = None
        try:
            control = settings.control or default_path(os.getpid())
        except SubductError as error:
            self.why_no_control = str(error)
        else:
            self.control = opened.enter_context(_bind_unix(control, 0o600, "--control"))
            self.control.listen(socket.SOMAXCONN)  # A command waits for the start to finish.

    def listen(self) -> None:
        for listener, host_setting, port_setting in self._bound:
            host, port = listener.getsockname()[:2]
            with _listen_errors(host, port, host_setting, port_setting):
                # The connections of the daemon before this one may still linger on the port.
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
                listener.listen(socket.SOMAXCONN)
        if unix := self.by_transport.get(Transport.UNIX):
            unix.listen(socket.SOMAXCONN)

    def urls(self, settings: Settings) -> dict[str, str]:
        """The keys are those of nats-server's ports file."""

        def url(scheme: str, host: str, listener: socket.socket | None) -> str:
            return f"{scheme}://{host_and_port(host, port_of(listener))}"

        clients = self.client_port.listener
        urls = {"nats": url("tls" if settings.tls else "nats", settings.host, clients)}
        if http := settings.monitoring:
            urls["monitoring"] = url("https" if http.https else "http", http.host, self.monitoring)
        if cluster := settings.cluster:
            urls["cluster"] = url("tls" if cluster.tls else "nats", cluster.host, self.cluster)
        if web := settings.websocket:
            urls["websocket"] = url("wss" if web.tls else "ws", web.host, self.websocket)
        return urls

"""Tells launchers that the daemon is up: by log lines, a pid file, a ports file and systemd."""

import json
import os
import socket
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from subduct import __version__
from subduct.config.settings import Settings
from subduct.errors import SubductError, cause_of
from subduct.hosts import ip_of
from subduct.server.base.logs import log
from subduct.server.base.protocol import Transport
from subduct.server.broker import Broker
from subduct.server.net.listeners import Listeners
from subduct.trusted_paths import trusted


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address.startswith("@") else address
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(state.encode(), socket.MSG_DONTWAIT, address)


def _write_run_file(path: Path, text: str, undo: AsyncExitStack) -> None:
    try:
        trusted(path.parent)
        if path.exists() and not path.is_file():
            raise SubductError(f"cannot write {path}: it is not a regular file")
        path.unlink(missing_ok=True)  # So that a link is not followed.
        with path.open("x") as file:
            file.write(text)
    except OSError as error:
        raise SubductError(f"cannot write {path}: {cause_of(error)}") from None

    @undo.callback
    def remove() -> None:
        with suppress(OSError):
            if path.read_text() == text:  # If not, a successor has taken it over.
                path.unlink()


def write_run_files(settings: Settings, listeners: Listeners, undo: AsyncExitStack) -> None:
    if settings.pid_file:
        _write_run_file(settings.pid_file, str(os.getpid()), undo)
    if settings.ports_file_dir:
        path = settings.ports_file_dir / f"subduct_{os.getpid()}.ports"
        listed = {name: [url] for name, url in listeners.urls(settings).items()}
        _write_run_file(path, json.dumps(listed), undo)


def _is_exposed(listener: socket.socket) -> bool:
    return not ip_of(listener.getsockname()[0]).is_loopback


def _warn_of_open_listeners(broker: Broker, addresses: dict[str, str]) -> None:
    listeners, cluster = broker.listeners, broker.server.settings.cluster
    names = {Transport.TCP: "nats", Transport.WEBSOCKET: "websocket"}
    unprotected = {
        names[transport]: listener
        for transport, listener in listeners.by_transport.items()
        if transport in names and broker.clients.authenticators[transport].admits_anyone
    }
    if listeners.cluster and cluster and not (cluster.user or cluster.tls):
        unprotected["cluster"] = listeners.cluster
    for address in (addresses[name] for name, each in unprotected.items() if _is_exposed(each)):
        log.warning("No login is required: all who reach %s can publish and subscribe", address)


def log_start(broker: Broker) -> None:
    server, listeners = broker.server, broker.listeners
    settings, urls = server.settings, listeners.urls(server.settings)
    address = {name: url.partition("://")[2] for name, url in urls.items()}
    log.info("Subduct %s", __version__)
    log.info("  Name:     %s", server.name)
    log.info("  ID:       %s", server.id)
    log.info("I/O engine is %s, with %d worker(s)", broker.pool.engine, settings.workers)
    log.info("Pending output is limited to %s bytes in all", f"{settings.limits.pending_budget:,}")
    if settings.run_as:
        log.info("Running as the user %s", settings.run_as)
    _warn_of_open_listeners(broker, address)
    if listeners.control:
        log.info("Control socket is %s", listeners.control.getsockname())
    else:
        log.warning("No control socket: %s", listeners.why_no_control)
    if "monitoring" in urls:
        log.info("Starting %s monitor on %s", *urls["monitoring"].split("://"))
    if "websocket" in urls:
        log.info("Listening for websocket clients on %s", urls["websocket"])
    if settings.unix_socket:
        log.info("Listening for Unix socket clients on %s", settings.unix_socket)
    if "cluster" in urls:
        log.info("Cluster name is %s", server.cluster)
        log.info("Listening for route connections on %s", address["cluster"])
    log.info("Listening for client connections on %s", address["nats"])
    if settings.tls:
        log.info(
            "TLS %s for client connections", "available" if settings.allow_non_tls else "required"
        )
    log.info("Server is ready")

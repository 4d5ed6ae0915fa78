"""The log lines with which the daemon starts."""

import ipaddress
import socket

from subduct import __version__
from subduct.config.settings import Settings
from subduct.server.client import Door
from subduct.server.gate import Gate
from subduct.server.logs import log
from subduct.server.ports import Ports, listening_urls
from subduct.server.profile import Profile


def _is_exposed(listener: socket.socket) -> bool:
    return not ipaddress.ip_address(listener.getsockname()[0].partition("%")[0]).is_loopback


def _warn_of_open_doors(
    settings: Settings, ports: Ports, gates: dict[Door, Gate], addresses: dict[str, str]
) -> None:
    names = {Door.TCP: "nats", Door.WEBSOCKET: "websocket"}
    open_ones = {
        names[door]: listener
        for door, listener in ports.doors.items()
        if door in names and gates[door].is_open
    }
    if ports.cluster and settings.cluster and not (settings.cluster.user or settings.cluster.tls):
        open_ones["cluster"] = ports.cluster
    for address in (addresses[name] for name, each in open_ones.items() if _is_exposed(each)):
        log.warning("No login is required: all who reach %s can publish and subscribe", address)


def announce(profile: Profile, ports: Ports, gates: dict[Door, Gate], engine: str) -> None:
    settings, urls = profile.settings, listening_urls(profile.settings, ports)
    address = {name: url.partition("://")[2] for name, url in urls.items()}
    log.info("Subduct %s", __version__)
    log.info("  Name:     %s", profile.name)
    log.info("  ID:       %s", profile.id)
    log.info("I/O engine is %s, with %d worker(s)", engine, settings.workers)
    log.info("Pending output is limited to %s bytes in all", f"{settings.limits.pending_budget:,}")
    if settings.run_as:
        log.info("Running as the user %s", settings.run_as)
    _warn_of_open_doors(settings, ports, gates, address)
    if ports.control:
        log.info("Control socket is %s", ports.control.getsockname())
    else:
        log.warning("No control socket: %s", ports.why_no_control)
    if "monitoring" in urls:
        log.info("Starting %s monitor on %s", *urls["monitoring"].split("://"))
    if "websocket" in urls:
        log.info("Listening for websocket clients on %s", urls["websocket"])
    if settings.unix_socket:
        log.info("Listening for Unix socket clients on %s", settings.unix_socket)
    if "cluster" in urls:
        log.info("Cluster name is %s", profile.cluster)
        log.info("Listening for route connections on %s", address["cluster"])
    log.info("Listening for client connections on %s", address["nats"])
    if settings.tls:
        log.info(
            "TLS %s for client connections", "available" if settings.allow_non_tls else "required"
        )
    log.info("Server is ready")

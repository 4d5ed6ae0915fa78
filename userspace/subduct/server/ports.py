"""Every socket on which a daemon listens. They are all bound before any is served.

Until ``Ports.listen``, the kernel refuses a client, which then tries again or goes to another node.
"""

import contextlib
import os
import socket

from subduct.config.settings import Cluster, Monitoring, Settings, WebSocket
from subduct.control import default_path
from subduct.errors import SubductError
from subduct.hosts import host_and_port
from subduct.server.client import Door
from subduct.server.listeners import explaining, listen_at, listen_on
from subduct.server.sockets import bind


def port_of(listener: socket.socket | None) -> int:
    return int(listener.getsockname()[1]) if listener else 0


class Ports:
    def __init__(self, settings: Settings, opened: contextlib.ExitStack) -> None:
        self._bound: list[tuple[socket.socket, str, str]] = []

        def hold(listener: socket.socket, host_setting: str, port_setting: str) -> socket.socket:
            # Two sockets with this option can bind one port for as long as neither listens.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
            self._bound.append((listener, host_setting, port_setting))
            return listener

        def listen(at: WebSocket | Monitoring | Cluster | None, name: str) -> socket.socket | None:
            if not at:
                return None
            with explaining(at.host, at.port, name, name):
                return hold(opened.enter_context(listen_on(at.host, at.port)), name, name)

        self.clients = bind(settings.host, settings.port, settings.workers)
        opened.callback(self.clients.close)
        hold(self.clients.listener, "-a", "-p")
        self.websocket = listen(settings.websocket, "the websocket block")
        self.monitoring = listen(settings.monitoring, "-m or http")
        self.cluster = listen(settings.cluster, "--cluster")
        self.doors = {Door.TCP: self.clients.listener}
        if self.websocket:
            self.doors[Door.WEBSOCKET] = self.websocket
        if path := settings.unix_socket:
            self.doors[Door.UNIX] = opened.enter_context(listen_at(path, 0o777, "--unix"))
        self.control: socket.socket | None = None
        try:
            control = settings.control or default_path(os.getpid())
        except SubductError as error:
            self.why_no_control = str(error)
        else:
            self.control = opened.enter_context(listen_at(control, 0o600, "--control"))
            self.control.listen(socket.SOMAXCONN)  # A command waits for the start to finish.

    def listen(self) -> None:
        for listener, host_setting, port_setting in self._bound:
            with explaining(
                listener.getsockname()[0], port_of(listener), host_setting, port_setting
            ):
                # The connections of the daemon before this one may still linger on the port.
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
                listener.listen(socket.SOMAXCONN)
        if unix := self.doors.get(Door.UNIX):
            unix.listen(socket.SOMAXCONN)


def listening_urls(settings: Settings, ports: Ports) -> dict[str, str]:
    """By the names of nats-server's ports file."""

    def url(scheme: str, host: str, listener: socket.socket | None) -> str:
        return f"{scheme}://{host_and_port(host, port_of(listener))}"

    urls = {"nats": url("tls" if settings.tls else "nats", settings.host, ports.clients.listener)}
    if at := settings.monitoring:
        urls["monitoring"] = url("https" if at.https else "http", at.host, ports.monitoring)
    if mesh := settings.cluster:
        urls["cluster"] = url("tls" if mesh.tls else "nats", mesh.host, ports.cluster)
    if web := settings.websocket:
        urls["websocket"] = url("wss" if web.tls else "ws", web.host, ports.websocket)
    return urls

"""Another node of the cluster, as its INFO describes it, and the URL of a route."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from subduct.hosts import host_and_port
from subduct.server.base.protocol import Refusal, Transport, read_fields
from subduct.server.net.certificates import TlsState

URL_KEYS = {Transport.TCP: "connect_urls", Transport.WEBSOCKET: "ws_connect_urls"}
INFO_TYPES = {
    **dict.fromkeys(["server_id", "server_name", "host", "ip", "cluster", "gateway"], str),
    **dict.fromkeys(["port", "client_id"], int),
    **dict.fromkeys(["headers", "cluster_dynamic", "ldm", "auth_required", "tls_required"], bool),
    **dict.fromkeys(URL_KEYS.values(), list),
}
MAX_URLS = 64  # Of one node, for each transport.
MAX_URL_LENGTH = 300


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return host_and_port(self.host, self.port)


@dataclass(frozen=True)
class Login:
    user: str = ""
    password: str = field(default="", repr=False)
    tls: TlsState | None = None
    """Of a node that has dialled this one."""


def parse_route_url(url: str) -> tuple[Address, Login]:
    """Raises ValueError."""
    parts = urlsplit(url)
    if not (parts.hostname and parts.port):
        raise ValueError("a route's URL needs a host and a port")
    login = Login(unquote(parts.username or ""), unquote(parts.password or ""))
    return Address(parts.hostname, parts.port), login


class Node(NamedTuple):
    id: str
    name: str
    cluster: str
    cluster_is_dynamic: bool
    info: dict[str, Any]

    @classmethod
    def read(cls, text: bytes) -> "Node":
        info = read_fields("INFO", text, INFO_TYPES)
        if info.get("client_id"):
            raise Refusal("that is a client port, not a cluster port", "Incorrect Port")
        if not info.get("server_id"):
            raise Refusal("INFO has no server_id", "Protocol Violation")
        if not 0 <= info.get("port", 0) <= 0xFFFF:
            raise Refusal("INFO's port is out of range", "Protocol Violation")
        name, cluster = info.get("server_name", ""), info.get("cluster", "")
        return cls(info["server_id"], name, cluster, info.get("cluster_dynamic", False), info)

    @property
    def gossip_fields(self) -> dict[str, Any]:
        """The fields that are safe to pass on. A node closes a route whose INFO it cannot read."""
        return {k: v for k, v in self.info.items() if INFO_TYPES.get(k) in (str, int, bool)}

    @property
    def is_lame_duck(self) -> bool:
        return bool(self.info.get("ldm"))

    @property
    def address(self) -> Address | None:
        """Where the node listens for routes, by its own INFO or by another node's gossip."""
        try:
            return parse_route_url(self.info.get("ip", ""))[0]
        except ValueError:
            return None

    def connect_urls(self, transport: Transport) -> list[str]:
        listed = self.info.get(URL_KEYS[transport], [])[:MAX_URLS]
        return [url for url in listed if isinstance(url, str) and len(url) <= MAX_URL_LENGTH]

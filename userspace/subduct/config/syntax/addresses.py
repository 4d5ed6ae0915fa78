"""Reads hosts, ports and URLs. A URL may hold a password, so no error repeats one."""

import re
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from subduct.config.syntax import values
from subduct.config.syntax.block import Block
from subduct.config.syntax.node import Node
from subduct.hosts import host_and_port, is_ip

ANY_HOST = "0.0.0.0"
FREE_PORT = -1
ROUTE_PORT = 6222

_NAME = r"(?:[\w-]{1,63}\.){0,126}[\w-]{1,63}\.?"
_IPV6 = r"[0-9a-fA-F]{0,4}(?::[0-9a-fA-F.]{0,15}){2,8}(?:%[\w.-]{1,20})?"
_HOST = re.compile(f"{_NAME}|{_IPV6}", re.ASCII)
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:\[\]]*):(-?[0-9]{1,9})")

port = values.whole(FREE_PORT, 65535)


class Address(NamedTuple):
    """As in nats-server, an empty host and port 0 are unset, and port -1 picks a free one."""

    host: str = ""
    port: int = 0

    @property
    def port_to_bind(self) -> int:
        return max(self.port, 0)


def _checked_host(node: Node, written: str) -> str:
    name = written[1:-1] if written.startswith("[") and written.endswith("]") else written
    if name and not (_HOST.fullmatch(name) and (":" not in name or is_ip(name))):
        raise node.is_not("a host name or an IP address")
    return name


def host(node: Node) -> str:
    return _checked_host(node, values.text(node))


def _host_and_port(node: Node) -> Address | None:
    if not (found := _HOST_AND_PORT.fullmatch(values.text(node))):
        return None
    return Address(_checked_host(node, found[1]), port(Node(found[2], node.where, node.key)))


def listen(node: Node) -> Address:
    if values.number(node) is not None:
        return Address(port=port(node))
    if address := _host_and_port(node):
        return address
    raise node.is_not('a port or HOST:PORT, such as 4222, "0.0.0.0:4222" or "[::]:4222"')


def address_of(block: Block, listen_key: str = "listen", port_key: str = "port") -> Address:
    host_keys = ["host"] if listen_key == "listen" else []
    address = Address()
    for name, node in block.entries(listen_key, port_key, *host_keys):
        if name == listen_key:
            given = listen(node)
            address = Address(given.host or address.host, given.port)
        elif name == port_key:
            address = address._replace(port=port(node))
        else:
            address = address._replace(host=host(node))
    return address


def advertised(node: Node) -> str:
    """HOST or HOST:PORT, as a URL has them. As in nats-server, 0 and -1 mean the bound port."""
    if "/" in values.text(node):
        raise node.error("this takes HOST or HOST:PORT, not a URL")
    name, number = _host_and_port(node) or Address(host(node))
    return host_and_port(name, max(number, 0)).removesuffix(":0")


def url(node: Node, example: str, written: str | None = None) -> SplitResult:
    """The URL must have a scheme and a host. If it has a port, that must be valid."""
    written = (values.text(node) if written is None else written).strip()
    try:
        parts = urlsplit(written)
        # Where a password has a bare / ? or #, its rest and the host land in these parts.
        rest = parts.path + parts.query + parts.fragment
        if parts.scheme and parts.hostname and "@" not in rest and parts.port != FREE_PORT:
            _checked_host(Node("", node.where, node.key), parts.hostname)
            return parts
    except ValueError:
        pass
    cure = "; percent-encode the punctuation in a password" if "@" in written else ""
    raise node.error(f"the value is not a URL such as {example}{cure}")


def route(node: Node) -> str:
    parts = url(node, f"nats://HOST:{ROUTE_PORT}")
    netloc = parts.netloc if parts.port is not None else f"{parts.netloc.rstrip(':')}:{ROUTE_PORT}"
    return f"{parts.scheme}://{netloc}"

"""The keys of the ``subduct`` block that say which web pages may read monitoring."""

import ipaddress
import re
from collections.abc import Callable

from subduct.config import addresses, values
from subduct.config.block import Block
from subduct.config.node import Node
from subduct.config.settings import MonitorAccess
from subduct.hosts import is_ip

DEFAULT_PORTS = {"http": 80, "https": 443}


def read_monitor_access(block: Block) -> MonitorAccess:
    return MonitorAccess(
        frozenset(block.get("monitor_origins", lambda node: _each(node, _origin), ())),
        frozenset(block.get("monitor_hosts", lambda node: _each(node, _host), ())),
        block.is_on("monitor_jsonp"),
    )


def _each(node: Node, read: Callable[[Node], str]) -> list[str]:
    return [read(item) for item in values.one_or_more(node)]


def _origin(node: Node) -> str:
    """In the one spelling that browsers send, so that a header need only be compared with it."""
    if values.text(node) == "*":
        return "*"
    if "*" in values.text(node):
        raise node.error("an origin has no wildcard in it: list each one, or give * alone for all")
    parts = addresses.url(node, "https://example.com:8443")
    if parts.path not in ("", "/") or parts.query or parts.fragment or "@" in parts.netloc:
        raise node.error("an origin has only a scheme, a host and a port: remove the rest")
    host = parts.hostname or ""
    if ":" in host and is_ip(host):
        host = f"[{ipaddress.ip_address(host)}]"
    port = "" if parts.port in (None, DEFAULT_PORTS.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"


def _host(node: Node) -> str:
    written = values.text(node)
    has_port = re.search(r"(?:^|//)(?:\[[^\]]*\]|[^:/]+):[0-9]+(?:/|$)", written)
    if extra := ["the scheme"] * ("://" in written) + ["the port"] * bool(has_port):
        raise node.error(f"this takes a host name alone: leave out {' and '.join(extra)}")
    if not (name := addresses.host(node)):
        raise node.error("the name is empty: remove it")
    return name.lower().removesuffix(".")

"""The ``subduct`` block: the settings that nats-server does not have."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import replace

from subduct.config.settings import MonitorAccess, Settings
from subduct.config.syntax import addresses, values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node
from subduct.core.control.worker import Worker
from subduct.core.policy import Limits
from subduct.core.tuning import Tuning
from subduct.errors import SubductError
from subduct.hosts import is_ip
from subduct_kernel.layout import MAX_FANOUT, MODES, Capacity

KEYS = key_table(
    *("io", "workers", "busy_poll", "with", "without", "max_stall", "max_pending_total", "control"),
    *("offload", "interfaces interface iface", "xdp", "tc", "max_fanout", "bpf_source"),
    *("unix_socket unix", "datagrams", "run_as", "cut_through"),
    *("monitor_origins", "monitor_hosts", "monitor_jsonp"),
    newer="max_pending_total bpf_source cut_through monitor_origins monitor_hosts monitor_jsonp",
)
IO_ENGINES = ("auto", "uring", "epoll")
XDP_MODES = ("auto", "native", "generic")
TC_MODES = ("auto", "tcx", "clsact")

DEFAULT_PORTS = {"http": 80, "https": 443}


def read_subduct_block(top: Block, base: Settings) -> Settings:
    top.drop_variables("subduct")  # To nats-server, SUBDUCT is a name like any other.
    block = top.child("subduct", KEYS)
    fanout = block.get("max_fanout", values.whole(1, MAX_FANOUT), base.capacity.fanout)
    return replace(
        base,
        limits=_limits(block, base.limits),
        unix_socket=block.get("unix_socket", values.path, None),
        datagrams=block.is_on("datagrams") if block.find("datagrams") else None,
        io=block.get("io", values.choice(IO_ENGINES), base.io),
        workers=block.get("workers", values.whole(1, Worker.max_pool_size), base.workers),
        busy_poll=block.is_on("busy_poll"),
        tuning=_tuning(top, block),
        offload=block.get("offload", values.choice(MODES), base.offload),
        cut_through=block.is_on("cut_through"),
        interfaces=block.get("interfaces", _words, ()),
        xdp=block.get("xdp", values.choice(XDP_MODES), base.xdp),
        tc=block.get("tc", values.choice(TC_MODES), base.tc),
        bpf_source=block.get("bpf_source", values.path, None),
        capacity=Capacity(fanout=fanout),
        control=block.get("control", values.path, None),
        run_as=block.text("run_as"),
        monitor_access=_monitor_access(block),
    )


def _limits(block: Block, base: Limits) -> Limits:
    total = block.get("max_pending_total", values.whole(0, values.MAX_PENDING_BYTES), 0)
    if 0 < total < base.max_pending:
        raise block.locate("max_pending_total").error(
            f"{total:,} is lower than max_pending ({base.max_pending:,}): "
            "raise it, or give 0 for the default"
        )
    max_stall_s = block.get("max_stall", values.seconds, 0) or base.max_stall_s
    return replace(base, max_stall_s=max_stall_s, max_pending_total=total)


def _words(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(values.text, values.one_or_more(node))))


def _tuning(top: Block, block: Block) -> Tuning:
    states = {"l1": False, "l2": False} if top.is_on("disable_sublist_cache") else {}
    if top.is_on("no_fast_producer_stall"):
        states["back-pressure"] = False
    for from_flags in False, True:
        named: dict[str, list[str]] = {"with": [], "without": []}
        for key, node in block.entries(*named):
            if node.is_flag == from_flags:
                named[key] += [name.replace("_", "-") for name in _words(node)]
                try:
                    Tuning.of(set(named["with"]), set(named["without"]))
                except SubductError as error:
                    raise node.error(str(error)) from None
        states |= {name: key == "with" for key, names in named.items() for name in names}
    return Tuning.of(*([name for name in states if states[name] == on] for on in (True, False)))


def _monitor_access(block: Block) -> MonitorAccess:
    return MonitorAccess(
        frozenset(block.get("monitor_origins", lambda node: _each(node, _origin), ())),
        frozenset(block.get("monitor_hosts", lambda node: _each(node, _host), ())),
        block.is_on("monitor_jsonp"),
    )


def _each(node: Node, read: Callable[[Node], str]) -> list[str]:
    return [read(item) for item in values.one_or_more(node)]


def _origin(node: Node) -> str:
    """Normalises an origin to the spelling that browsers send in their Origin header."""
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

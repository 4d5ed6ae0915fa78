"""Joins new network namespaces into a network. Nothing is made in the caller's own namespace."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from subduct.errors import SubductError
from subduct_experiments.system import libc
from subduct_experiments.testbed.link import PLAIN_VETH, Link, disable_tso, enable_gro, steer

INTERFACE = "eth0"
MTU_BYTES = 1500
PREFIX_BITS = 24
MAX_CLIENTS = 250
LINK_TIMEOUT_S = 5.0
OF_THIS_THREAD = "/proc/thread-self/ns/net"


@contextlib.contextmanager
def _restoring_namespace() -> Iterator[None]:
    home = os.open(OF_THIS_THREAD, os.O_RDONLY)
    try:
        yield
    finally:
        try:
            libc.enter_network(home)
        finally:
            os.close(home)


class Namespace:
    """A namespace that lives only as long as its descriptor, so a killed owner leaves nothing."""

    def __init__(self, path: str) -> None:
        self.fd = os.open(path, os.O_RDONLY)

    @classmethod
    def create(cls) -> "Namespace":
        try:
            with _restoring_namespace():
                libc.unshare_network()
                return cls(OF_THIS_THREAD)
        except OSError as error:
            raise SubductError(
                f"cannot make a network namespace ({error.strerror}): run as root"
            ) from None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes in the block belong to the namespace."""
        with _restoring_namespace():
            libc.enter_network(self.fd)
            yield

    def close(self) -> None:
        os.close(self.fd)


@dataclass(frozen=True)
class Host:
    namespace: Namespace
    address: str


@dataclass(frozen=True)
class Testbed:
    broker: Host
    clients: list[Host]
    switch: Namespace | None
    description: str


@contextlib.contextmanager
def netlink(namespace: Namespace) -> Iterator[Any]:
    try:
        with namespace.entered(), IPRoute() as route:
            yield route
    except NetlinkError as error:
        raise SubductError(
            f"cannot build the test network ({error.args[1]}): "
            "it needs root, and a kernel with the veth and bridge modules"
        ) from None


@contextlib.contextmanager
def back_to_back(link: Link = PLAIN_VETH) -> Iterator[Testbed]:
    """The shortest path between two hosts: one veth pair."""
    assert not link.needs_bridge
    with contextlib.ExitStack() as stack:
        broker, client = (_host(stack, number) for number in (1, 2))
        with netlink(broker.namespace) as route:
            _add_veth(route, INTERFACE, client)
        _steer_hosts(link, broker, [client])
        if link.native_xdp:
            _prepare_native_xdp(broker, client.namespace, INTERFACE, [client])
        _bring_up([broker, client])
        yield Testbed(broker, [client], None, f"two namespaces on one veth pair, MTU {MTU_BYTES}")


@contextlib.contextmanager
def bridged(clients: int, link: Link = PLAIN_VETH) -> Iterator[Testbed]:
    with contextlib.ExitStack() as stack:
        switch = _namespace(stack)
        hosts = [_host(stack, number) for number in range(1, clients + 2)]
        ports = [f"port{number}" for number in range(len(hosts))]
        with netlink(switch) as route:
            # Otherwise br_netfilter takes every bridged packet through the IP hooks.
            for setting in Path("/proc/sys/net/bridge").glob("bridge-nf-call-*"):
                _try_to_set(setting, 0)
            route.link("add", ifname="br0", kind="bridge", state="up")
            (bridge,) = route.link_lookup(ifname="br0")
            for port, host in zip(ports, hosts, strict=True):
                # One CPU at a time serves a NAPI ring. The hash that picks a CPU picks a ring too.
                queues = len(link.broker_cpus) if link.needs_bridge and host is hosts[0] else 1
                _add_veth(route, port, host, queues)
                route.link("set", ifname=port, master=bridge, state="up")
            if link.needs_bridge:
                for port in ports[1:]:
                    steer(port, link.broker_cpus)
        _steer_hosts(link, hosts[0], hosts[1:])
        if link.native_xdp:
            _prepare_native_xdp(hosts[0], switch, ports[0], hosts[1:])
        _bring_up(hosts)
        with netlink(switch) as route:
            for name in *ports, "br0":
                _wait_for_link(route, name)
        description = f"{len(hosts)} namespaces on a bridge, MTU {MTU_BYTES}"
        yield Testbed(hosts[0], hosts[1:], switch, description)


def _try_to_set(setting: Path, value: int) -> None:
    """Ignores failure: the settings are optional, and containers mount /proc/sys read-only."""
    with contextlib.suppress(OSError):
        setting.write_text(str(value))


def _namespace(stack: contextlib.ExitStack) -> Namespace:
    namespace = stack.enter_context(contextlib.closing(Namespace.create()))
    with namespace.entered():
        # IPv6 autoconfiguration would chatter through the first seconds of a measurement.
        _try_to_set(Path("/proc/sys/net/ipv6/conf/default/disable_ipv6"), 1)
    return namespace


def _host(stack: contextlib.ExitStack, number: int) -> Host:
    return Host(_namespace(stack), f"10.77.0.{number}")


def _add_veth(route: Any, name: str, peer_host: Host, queues: int = 1) -> None:
    each_end = {"mtu": MTU_BYTES, "num_rx_queues": queues, "num_tx_queues": queues}
    peer = {"ifname": INTERFACE, "net_ns_fd": peer_host.namespace.fd, **each_end}
    route.link("add", ifname=name, kind="veth", peer=peer, **each_end)


def _steer_hosts(link: Link, broker: Host, clients: list[Host]) -> None:
    if not link.broker_cpus:
        return
    if not link.needs_bridge:  # Otherwise the bridge's ports have steered the broker's packets.
        with broker.namespace.entered():
            steer(INTERFACE, link.broker_cpus)
    for client, cpu in zip(clients, link.client_cpus, strict=True):
        with client.namespace.entered():
            steer(INTERFACE, [cpu])


def _prepare_native_xdp(broker: Host, far_side: Namespace, peer: str, clients: list[Host]) -> None:
    """XDP_TX needs a NAPI ring on the peer of the broker's veth.

    A native program also gives the broker's veth a ring, and turns the peer's TSO off. Both are
    done here, so that the variants without a program have the same link.
    """
    with far_side.entered():
        enable_gro(peer)
        disable_tso(peer)
    with broker.namespace.entered():
        enable_gro(INTERFACE)
    for client in clients:  # Segmenting at the peer would cost the broker, and overflow its ring.
        with client.namespace.entered():
            disable_tso(INTERFACE)


def _bring_up(hosts: list[Host]) -> None:
    for host in hosts:
        with netlink(host.namespace) as route:
            (index,) = route.link_lookup(ifname=INTERFACE)
            route.addr("add", index=index, address=host.address, prefixlen=PREFIX_BITS)
            route.link("set", index=index, state="up")
            route.link("set", ifname="lo", state="up")
    for host in hosts:
        with netlink(host.namespace) as route:
            _wait_for_link(route, INTERFACE)


def _wait_for_link(route: Any, name: str) -> None:
    """The kernel notices a carrier up to a second late, and drops packets until then."""
    deadline = time.monotonic() + LINK_TIMEOUT_S
    while route.link("get", ifname=name)[0].get("IFLA_OPERSTATE") not in ("UP", "UNKNOWN"):
        if time.monotonic() > deadline:
            raise SubductError(f"the test network's link {name} did not come up")
        time.sleep(0.005)

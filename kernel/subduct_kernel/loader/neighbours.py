"""Finds the next hop toward a client, and follows changes of links, routes and neighbours."""

import logging
import socket
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.marshal import MarshalRtnl

from subduct_kernel.loader import netlink_events as news
from subduct_kernel.loader.interfaces import ARPHRD_ETHER, top_device
from subduct_kernel.table.interest import Address, Peer
from subduct_kernel.table.receivers import Hop

log = logging.getLogger("subduct.kernel")

FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
NUD_VALID = 0xDE  # The states in which the kernel itself would use the address.
RTN_UNICAST = 1
IFF_UP = 1
ETH_P_8021Q = 0x8100
DUMP_TRIES = 20
MOST_ROUTES = 65536


class Changed(NamedTuple):
    """What may have."""

    hops: bool
    interfaces: bool


class _Route(NamedTuple):
    device: int
    next_hop: str
    mtu: int | None


def _mac(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def _dump(request: Callable[[], Iterable[Any]]) -> list[Any] | None:
    """None if the kernel's list keeps changing while it is read."""
    for _ in range(DUMP_TRIES):
        try:
            return list(request())
        except NetlinkError:
            continue
    return None


class Neighbours:
    """Knows only hops through the devices that have our programs, and the VLAN devices on them."""

    def __init__(self, netlink: IPRoute, names: Collection[str]) -> None:
        self._netlink, self._names = netlink, names
        self._routing, self._mtus = news.of_routing(), news.of_path_mtus()
        self._features = news.of_xdp_features()
        self._listeners = [each for each in (self._routing, self._mtus, self._features) if each]
        self._marshal = MarshalRtnl()
        self._wires: set[int] = set()
        self._stack: set[int] = set()  # The wires, and a bond on the way up to one.
        self._bypassing: set[int] = set()  # Devices of which the log has warned.
        self.has_failed = False
        """The kernel could not be asked, so some hops are unknown until ``catch_up`` asks again."""
        self._read_everything()

    @property
    def bells(self) -> list[int]:
        return [each.fileno() for each in self._listeners]

    def close(self) -> None:
        for each in self._listeners:
            each.close()

    def _read_everything(self) -> None:
        try:
            links, neighbours = _dump(self._netlink.get_links), _dump(self._netlink.get_neighbours)
            self.has_failed = False
        except OSError as error:
            links = neighbours = None
            self._note_failure(error)
        # If so, no hop is known for now. The changes that got in the way bring news and a new try.
        self._incomplete = links is None or neighbours is None
        by_index = {link["index"]: link for link in links or ()}
        self._ethernet_names = {
            index: link.get("ifname")
            for index, link in by_index.items()
            if link["ifi_type"] == ARPHRD_ETHER
        }
        if links is not None:
            named = [link for link in links if link.get("ifname") in self._names]
            self._wires = {top_device(link, by_index.get)["index"] for link in named}
            self._stack = self._wires | {link.get("master") for link in named}
        self._devices = {link["index"]: hop for link in links or () if (hop := self._way_out(link))}
        self._routes: dict[tuple[Address, Address, int], _Route | None] = {}
        self._macs: dict[tuple[int, str], bytes] = {}
        for neighbour in neighbours or ():
            self._note(neighbour)

    def _note_failure(self, error: OSError) -> None:
        """To raise it would lose the changes that have been taken and not yet written."""
        if not self.has_failed:
            log.error("Cannot read the host's routes: %s; trying again", error.strerror)
        self.has_failed = True

    def _way_out(self, link: Any) -> Hop | None:
        """A hop with only our own hardware address."""
        wire, vlan = link["index"], 0
        if wire not in self._wires and link.get(("linkinfo", "kind")) == "vlan":
            tag = link.get(("linkinfo", "data"))
            if tag.get("vlan_protocol") == ETH_P_8021Q and link.get("link_netnsid") is None:
                wire, vlan = link.get("link"), tag.get("vlan_id")
        if wire not in self._wires or not link["flags"] & IFF_UP or not link.get("address"):
            return None
        return Hop(link["index"], wire, vlan, link.get("mtu"), _mac(link.get("address")))

    def _note(self, neighbour: Any) -> bool:
        """Returns whether that changed anything."""
        device = neighbour["ifindex"]
        if neighbour["family"] not in FAMILIES.values() or device not in self._devices:
            return False
        key = device, neighbour.get("dst")
        before = self._macs.pop(key, None)
        exists = neighbour["header"]["type"] == rtnl.RTM_NEWNEIGH
        if exists and neighbour["state"] & NUD_VALID and neighbour.get("lladdr"):
            self._macs[key] = _mac(neighbour.get("lladdr"))
        return self._macs.get(key) != before

    def _is_ours(self, link: Any) -> bool:
        named = link.get("ifname") in self._names
        return named or link["index"] in (*self._stack, *self._devices) or bool(self._way_out(link))

    def catch_up(self) -> Changed:
        rerouted = bool(list(news.drain(self._mtus)))
        moved, stale = False, self.has_failed
        for data in news.drain(self._routing):
            stale |= data is None or self._incomplete
            for message in self._marshal.parse(data) if data else ():
                kind = message["header"]["type"]
                if kind in (rtnl.RTM_NEWNEIGH, rtnl.RTM_DELNEIGH):
                    moved |= self._note(message)
                elif kind in (rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK) and self._is_ours(message):
                    stale = True
                else:  # IPv4 routes go with their link without a word, so that counts too.
                    rerouted = True
        if stale:
            self._read_everything()
        elif rerouted:
            self._routes.clear()
        refitted = bool(list(news.drain(self._features)))
        return Changed(hops=moved or stale or rerouted, interfaces=stale or refitted)

    def find_hop(self, peer: Peer) -> Hop | None:
        ends = peer.address, peer.local_address, peer.scope
        if ends not in self._routes:
            if len(self._routes) == MOST_ROUTES:
                self._routes.clear()
            self._routes[ends] = self._find_route(*ends)
        route = self._routes[ends]
        if not route:
            return None
        if route.device not in self._devices:
            self._warn_of_bypass(route.device, peer)
            return None
        hop, mac = self._devices[route.device], self._macs.get((route.device, route.next_hop))
        mtu = min(hop.mtu, route.mtu or hop.mtu)
        return hop._replace(mtu=mtu, macs=mac + hop.macs if mac else b"")

    def _warn_of_bypass(self, device: int, peer: Peer) -> None:
        name = self._ethernet_names.get(device)  # No other can be an --iface.
        if name and device not in self._wires | self._bypassing:
            self._bypassing.add(device)
            log.warning(
                "Offload does not serve %s, or any other client behind %s: give --iface %s",
                *(peer.address, name, name),
            )

    def _find_route(self, address: Address, local: Address, scope: int) -> _Route | None:
        query = {"family": FAMILIES[address.version], "dst": str(address), "src": str(local)}
        try:
            (route,) = self._netlink.route("get", **query, **({"oif": scope} if scope else {}))
        except NetlinkError:
            return None
        except OSError as error:
            self._note_failure(error)
            return None
        if route["type"] != RTN_UNICAST or route.get("via") or route.get("encap"):
            return None
        metrics = route.get("metrics")
        mtu = metrics.get_attr("RTAX_MTU") if metrics else None
        return _Route(route.get("oif"), route.get("gateway") or str(address), mtu)

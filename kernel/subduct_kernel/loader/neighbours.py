"""Finds the next hop toward a client, and follows changes of links, routes and neighbours."""

import logging
import socket
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.marshal import MarshalRtnl

from subduct_kernel.loader import netlink_events
from subduct_kernel.loader.interfaces import ARPHRD_ETHER, top_device
from subduct_kernel.table.sessions import Address, Hop, Peer

log = logging.getLogger("subduct.kernel")

FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
NUD_VALID = 0xDE  # The states in which the kernel itself would use the address.
RTN_UNICAST = 1
IFF_UP = 1
ETH_P_8021Q = 0x8100
DUMP_TRIES = 20
MAX_CACHED_ROUTES = 65536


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

    def __init__(
        self, netlink: IPRoute, names: Collection[str], path_mtus: socket.socket | None
    ) -> None:
        """``path_mtus`` is from ``watch_path_mtus``, and stays the caller's."""
        self._netlink, self._names = netlink, names
        self._routing = netlink_events.watch_routing()
        self._mtus = path_mtus and path_mtus.dup()
        self._features = netlink_events.watch_xdp_features()
        self._sockets = [each for each in (self._routing, self._mtus, self._features) if each]
        self._marshal = MarshalRtnl()
        self._hooked: set[int] = set()  # The devices that have our programs.
        self._watched: set[int] = set()  # Those, and the direct master of each --iface.
        self._warned: set[int] = set()  # Devices that the log has named as a missing --iface.
        self.has_failed = False  # A request failed, so hops are unknown until the next retry.
        self._reload()

    @property
    def fds(self) -> list[int]:
        return [each.fileno() for each in self._sockets]

    def close(self) -> None:
        for each in self._sockets:
            each.close()

    def _reload(self) -> None:
        try:
            links, neighbours = _dump(self._netlink.get_links), _dump(self._netlink.get_neighbours)
            self.has_failed = False
        except OSError as error:
            links = neighbours = None
            self._record_failure(error)
        # Changes that interrupted a dump also send events, and the next event causes a reload.
        self._incomplete = links is None or neighbours is None
        by_index = {link["index"]: link for link in links or ()}
        self._ethernet_names = {
            index: link.get("ifname")
            for index, link in by_index.items()
            if link["ifi_type"] == ARPHRD_ETHER
        }
        if links is not None:
            named = [link for link in links if link.get("ifname") in self._names]
            self._hooked = {top_device(link, by_index.get)["index"] for link in named}
            self._watched = self._hooked | {link.get("master") for link in named}
        self._devices = {link["index"]: hop for link in links or () if (hop := self._hop_by(link))}
        self._routes: dict[tuple[Address, Address, int], _Route | None] = {}
        self._macs: dict[tuple[int, str], bytes] = {}
        for neighbour in neighbours or ():
            self._update_neighbour(neighbour)

    def _record_failure(self, error: OSError) -> None:
        """Raising the error would lose the table changes that are taken but not yet written."""
        if not self.has_failed:
            log.error("Cannot read the host's routes: %s; trying again", error.strerror)
        self.has_failed = True

    def _hop_by(self, link: Any) -> Hop | None:
        """If the programs can send by this link, a hop that lacks only the destination's MAC."""
        parent, vlan = link["index"], 0
        if parent not in self._hooked and link.get(("linkinfo", "kind")) == "vlan":
            tag = link.get(("linkinfo", "data"))
            if tag.get("vlan_protocol") == ETH_P_8021Q and link.get("link_netnsid") is None:
                parent, vlan = link.get("link"), tag.get("vlan_id")
        if parent not in self._hooked or not link["flags"] & IFF_UP or not link.get("address"):
            return None
        return Hop(link["index"], parent, vlan, link.get("mtu"), _mac(link.get("address")))

    def _update_neighbour(self, neighbour: Any) -> bool:
        """Returns whether the neighbour's MAC address changed."""
        device = neighbour["ifindex"]
        if neighbour["family"] not in FAMILIES.values() or device not in self._devices:
            return False
        key = device, neighbour.get("dst")
        before = self._macs.pop(key, None)
        exists = neighbour["header"]["type"] == rtnl.RTM_NEWNEIGH
        if exists and neighbour["state"] & NUD_VALID and neighbour.get("lladdr"):
            self._macs[key] = _mac(neighbour.get("lladdr"))
        return self._macs.get(key) != before

    def _is_relevant(self, link: Any) -> bool:
        is_known = link["index"] in (*self._watched, *self._devices)
        return is_known or link.get("ifname") in self._names or bool(self._hop_by(link))

    def process_events(self) -> tuple[bool, bool]:
        """Returns whether hops may have changed, and whether interfaces may have."""
        rerouted = bool(list(netlink_events.drain(self._mtus)))
        macs_changed, stale = False, self.has_failed
        for data in netlink_events.drain(self._routing):
            stale |= data is None or self._incomplete
            for message in self._marshal.parse(data) if data else ():
                kind = message["header"]["type"]
                if kind in (rtnl.RTM_NEWNEIGH, rtnl.RTM_DELNEIGH):
                    macs_changed |= self._update_neighbour(message)
                elif kind in (rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK) and self._is_relevant(message):
                    stale = True
                else:  # Other links count too: their IPv4 routes vanish with no event.
                    rerouted = True
        if stale:
            self._reload()
        elif rerouted:
            self._routes.clear()
        features_changed = bool(list(netlink_events.drain(self._features)))
        return macs_changed or stale or rerouted, stale or features_changed

    def find_hop(self, peer: Peer) -> Hop | None:
        key = peer.address, peer.local_address, peer.scope
        if key not in self._routes:
            if len(self._routes) == MAX_CACHED_ROUTES:
                self._routes.clear()
            self._routes[key] = self._find_route(*key)
        route = self._routes[key]
        if not route:
            return None
        if route.device not in self._devices:
            self._warn_not_offloaded(route.device, peer)
            return None
        hop, mac = self._devices[route.device], self._macs.get((route.device, route.next_hop))
        mtu = min(hop.mtu, route.mtu or hop.mtu)
        return hop._replace(mtu=mtu, macs=mac + hop.macs if mac else b"")

    def _warn_not_offloaded(self, device: int, peer: Peer) -> None:
        name = self._ethernet_names.get(device)  # Only Ethernet can be an --iface.
        if name and device not in self._hooked | self._warned:
            self._warned.add(device)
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
            self._record_failure(error)
            return None
        if route["type"] != RTN_UNICAST or route.get("via") or route.get("encap"):
            return None
        metrics = route.get("metrics")
        mtu = metrics.get_attr("RTAX_MTU") if metrics else None
        return _Route(route.get("oif"), route.get("gateway") or str(address), mtu)

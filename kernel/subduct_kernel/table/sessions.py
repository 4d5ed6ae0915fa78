"""Holds the clients that the kernel serves, and turns their changes into updates of its map."""

from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

Address = IPv4Address | IPv6Address

MAX_PAYLOAD = 0xFFFF  # more than any frame holds
HEADER_BYTES = {4: 20 + 8, 6: 40 + 8}  # of IP and UDP, by IP version


class PublishRules(NamedTuple):
    allow: tuple[bytes, ...] = (b">",)
    deny: tuple[bytes, ...] = ()


class Peer(NamedTuple):
    """A datagram client that has proven its address, or a TCP client for cut-through."""

    address: Address
    port: int
    local_address: Address
    secret: bytes
    max_frame: int
    echo: bool
    scope: int = 0  # the ifindex of a link-local address
    counter_slot: int = 0
    rules: PublishRules = PublishRules()
    features: int = 0  # as flags of a frame
    token: int = 0
    account: int = 0  # its number
    stream: int = 0  # a TCP client's slot
    max_payload: int = MAX_PAYLOAD  # that it may publish in a frame


class Hop(NamedTuple):
    """The next hop toward a client."""

    egress_ifindex: int
    hook_ifindex: int  # has our programs: the egress device, or the parent of a VLAN device
    vlan: int
    mtu: int
    macs: bytes  # destination, then source; empty while the neighbour is unresolved


class Session(NamedTuple):
    peer: Peer
    hop: Hop

    @property
    def max_frame(self) -> int:
        """The longest that the kernel can send it, which is 0 while its neighbour is unresolved."""
        fits = self.hop.mtu - HEADER_BYTES[self.peer.address.version]
        return min(self.peer.max_frame, fits) if self.hop.macs else 0


class Sessions:
    def __init__(self) -> None:
        self._peers: dict[int, Peer] = {}
        self._sessions: dict[int, Session] = {}
        self._changed_clients: set[int] = set()

    def add_peer(self, client: int, peer: Peer) -> None:
        self._peers[client] = peer
        self._changed_clients.add(client)

    def set_permissions(self, client: int, account: int, rules: PublishRules) -> None:
        if peer := self._peers.get(client):
            self.add_peer(client, peer._replace(account=account, rules=rules))

    def remove_peer(self, client: int) -> None:
        self._peers.pop(client, None)
        if client in self._sessions:
            self._changed_clients.add(client)
        else:
            self._changed_clients.discard(client)

    def network_changed(self) -> None:
        """Makes the next ``take_changes`` look up every client's next hop again."""
        self._changed_clients.update(self._peers)

    def take_changes(self, find_hop: Callable[[Peer], Hop | None]) -> dict[int, Session | None]:
        """By client. None deletes the session."""
        changes = {}
        for client in self._changed_clients:
            peer = self._peers.get(client)
            session = Session(peer, hop) if peer and (hop := find_hop(peer)) else None
            if session != self._sessions.pop(client, None):
                changes[client] = session
            if session:
                self._sessions[client] = session
        self._changed_clients.clear()
        return changes

    def get(self, client: int) -> Session | None:
        """As of the last ``take_changes``."""
        return self._sessions.get(client)

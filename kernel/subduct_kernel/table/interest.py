"""Holds the datagram clients and all subscriptions, and turns their changes into map updates."""

from collections import defaultdict
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from subduct_kernel.layout import Fallback
from subduct_kernel.table.compiler import Batch, Compiler
from subduct_kernel.table.permissions import PublishRules
from subduct_kernel.table.receivers import Hop, Receiver, Target

Address = IPv4Address | IPv6Address

HEADER_BYTES = {4: 20 + 8, 6: 40 + 8}  # of IP and UDP, by IP version


class Peer(NamedTuple):
    """A datagram client that has proven its address. With a next hop, it is a kernel session."""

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


class Subscription(NamedTuple):
    subject: bytes
    client: int
    sid: int = 0
    counter_slot: int = 0
    queue: bytes = b""
    fallback: Fallback | None = None  # set if only userspace can serve it
    since_ns: int = 0


class Changes(NamedTuple):
    sessions: dict[int, tuple[Peer, Hop] | None]  # by client; None deletes the session
    entries: Batch


class Interest:
    """A subscription is known by its serial, a number that the core gives it."""

    def __init__(self, max_fanout: int) -> None:
        self.compiler = Compiler(max_fanout)
        self._subscriptions: dict[int, Subscription] = {}
        self._serials_of = defaultdict[int, set[int]](set)
        self._peers: dict[int, Peer] = {}
        self._sessions: dict[int, tuple[Peer, Hop]] = {}
        self._changed_clients: set[int] = set()

    def add_peer(self, client: int, peer: Peer) -> None:
        self._peers[client] = peer
        self._changed_clients.add(client)

    def remove_peer(self, client: int) -> None:
        self._peers.pop(client, None)
        if client in self._sessions:
            self._changed_clients.add(client)
        else:
            self._changed_clients.discard(client)

    def network_changed(self) -> None:
        """Makes the next ``take_changes`` look up every client's next hop again."""
        self._changed_clients.update(self._peers)

    def subscribe(self, serial: int, subscription: Subscription) -> None:
        """Adds a subscription, or updates one."""
        self._subscriptions[serial] = subscription
        self._serials_of[subscription.client].add(serial)
        self._compile(serial)

    def unsubscribe(self, serial: int) -> None:
        client = self._subscriptions.pop(serial).client
        self._serials_of[client].remove(serial)
        if not self._serials_of[client]:
            del self._serials_of[client]
        self.compiler.remove(serial)

    def forget_subscriptions(self) -> None:
        for serial in list(self._subscriptions):
            self.unsubscribe(serial)

    def take_changes(self, find_hop: Callable[[Peer], Hop | None]) -> Changes:
        sessions = {}
        for client in self._changed_clients:
            peer = self._peers.get(client)
            session = (peer, hop) if peer and (hop := find_hop(peer)) else None
            if session != self._sessions.pop(client, None):
                sessions[client] = session
            if session:
                self._sessions[client] = session
        self._changed_clients.clear()
        for client in sessions:
            for serial in self._serials_of.get(client, ()):
                self._compile(serial)
        return Changes(sessions, self.compiler.take_changes())

    def _compile(self, serial: int) -> None:
        subscription = self._subscriptions[serial]
        self.compiler.insert(serial, subscription.subject, self._target(subscription))

    def _target(self, subscription: Subscription) -> Target:
        _, client, sid, counter_slot, queue, fallback, since_ns = subscription
        if fallback:
            return fallback
        if client not in self._sessions or not self._sessions[client][1].macs:
            return Fallback.UNKNOWN_NEIGHBOUR
        peer, hop = self._sessions[client]
        addresses = peer.local_address.packed + peer.address.packed
        max_frame = min(peer.max_frame, hop.mtu - HEADER_BYTES[peer.address.version])
        path = addresses, peer.port, hop, max_frame
        return Receiver(queue, client, sid, counter_slot, *path, peer.echo, peer.features, since_ns)

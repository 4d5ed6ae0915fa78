"""Who wants what, and how each is reached: all that the kernel's maps are made from. No I/O."""

from collections import defaultdict
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from subduct_kernel.layout import Fallback
from subduct_kernel.table.compiler import Batch, Compiler
from subduct_kernel.table.permissions import PublishRules
from subduct_kernel.table.receivers import Hop, Receiver, Target

Address = IPv4Address | IPv6Address

HEADER_BYTES = {4: 20 + 8, 6: 40 + 8}
"""Of IP and UDP, by IP version."""


class Peer(NamedTuple):
    """A datagram session whose address is proven."""

    address: Address
    port: int
    local_address: Address
    secret: bytes
    max_frame: int
    echo: bool
    scope: int = 0
    """The interface of a link-local address."""
    counter_slot: int = 0
    rules: PublishRules = PublishRules()


class Subscription(NamedTuple):
    subject: bytes
    client: int
    sid: int = 0
    counter_slot: int = 0
    queue: bytes = b""
    obstacle: Fallback | None = None
    """Why only userspace can serve it."""


class Changes(NamedTuple):
    sessions: dict[int, tuple[Peer, Hop] | None]
    entries: Batch


class Interest:
    def __init__(self, max_fanout: int) -> None:
        self.compiler = Compiler(max_fanout)
        self._subscriptions: dict[int, Subscription] = {}
        self._serials_of = defaultdict[int, set[int]](set)
        self._peers: dict[int, Peer] = {}
        self._routed: dict[int, tuple[Peer, Hop]] = {}
        self._unsettled: set[int] = set()

    def add_peer(self, client: int, peer: Peer) -> None:
        self._peers[client] = peer
        self._unsettled.add(client)

    def remove_peer(self, client: int) -> None:
        self._peers.pop(client, None)
        if client in self._routed:
            self._unsettled.add(client)
        else:
            self._unsettled.discard(client)

    def network_changed(self) -> None:
        self._unsettled.update(self._peers)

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
        for client in self._unsettled:
            peer = self._peers.get(client)
            now = (peer, hop) if peer and (hop := find_hop(peer)) else None
            if now != self._routed.pop(client, None):
                sessions[client] = now
            if now:
                self._routed[client] = now
        self._unsettled.clear()
        for client in sessions:
            for serial in self._serials_of.get(client, ()):
                self._compile(serial)
        return Changes(sessions, self.compiler.take_changes())

    def _compile(self, serial: int) -> None:
        subscription = self._subscriptions[serial]
        self.compiler.put(serial, subscription.subject, self._target(subscription))

    def _target(self, subscription: Subscription) -> Target:
        _, client, sid, counter_slot, queue, obstacle = subscription
        if obstacle:
            return obstacle
        if client not in self._routed or not self._routed[client][1].macs:
            return Fallback.UNKNOWN_NEIGHBOUR
        peer, hop = self._routed[client]
        addresses = peer.local_address.packed + peer.address.packed
        max_frame = min(peer.max_frame, hop.mtu - HEADER_BYTES[peer.address.version])
        return Receiver(
            queue, client, sid, counter_slot, addresses, peer.port, hop, max_frame, peer.echo
        )

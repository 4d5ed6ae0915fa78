"""Receivers, and how the subscriptions that match a subject combine into one receiver set."""

from collections.abc import Sequence
from typing import NamedTuple

from subduct_kernel.layout import Fallback


class Hop(NamedTuple):
    """The next hop toward a client."""

    egress_ifindex: int
    hook_ifindex: int  # has our programs: the egress device, or the parent of a VLAN device
    vlan: int
    mtu: int
    macs: bytes  # destination, then source; empty while the neighbour is unresolved


class Receiver(NamedTuple):
    """A subscription that the kernel can serve, with all that it takes to address a packet."""

    queue: bytes
    client: int
    sid: int
    counter_slot: int
    addresses: bytes  # as in a packet to the client: source, then destination
    port: int
    hop: Hop
    max_frame: int
    echo: bool
    features: int = 0  # of its session
    since_ns: int = 0

    @property
    def is_ipv6(self) -> bool:
        return len(self.addresses) == 32


Target = Receiver | Fallback
"""A subscription as the table sees it: a receiver, or why only userspace can serve it."""


class ReceiverSet(NamedTuple):
    """The table's answer for a subject. ``struct receiver_set`` in C explains the flags."""

    receivers: tuple[Receiver, ...] = ()  # the plain ones, then each queue group
    fallback: Fallback | None = None
    has_stream: bool = False
    approximate: bool = False
    hot: bool = False


class SubscriptionSet:
    """The subscriptions to one pattern. Those that the kernel cannot serve are only counted."""

    __slots__ = ("fallbacks", "receivers")

    def __init__(self) -> None:
        self.receivers: dict[int, Receiver] = {}
        self.fallbacks: dict[Fallback, int] = {}

    def __bool__(self) -> bool:
        return bool(self.receivers or self.fallbacks)

    def add(self, serial: int, target: Target) -> bool:
        """Like ``remove``, returns whether a receiver set may change as a result."""
        if isinstance(target, Receiver):
            self.receivers[serial] = target
            return True
        self.fallbacks[target] = self.fallbacks.get(target, 0) + 1
        return self.fallbacks[target] == 1

    def remove(self, serial: int, target: Target) -> bool:
        if isinstance(target, Receiver):
            del self.receivers[serial]
            return True
        self.fallbacks[target] -= 1
        if self.fallbacks[target]:
            return False
        del self.fallbacks[target]
        return True


def combine(
    matches: Sequence[SubscriptionSet], max_fanout: int, *, approximate: bool, hot: bool
) -> ReceiverSet:
    reasons = {reason for match in matches for reason in match.fallbacks}
    has_stream = Fallback.STREAM_RECEIVER in reasons
    count = sum(len(match.receivers) for match in matches)
    if count or len(reasons) > 1:
        reasons.discard(Fallback.STREAM_RECEIVER)  # TC can serve the rest, then pass the frame up.
    if count > max_fanout:
        reasons.add(Fallback.FANOUT_LIMIT)
    receivers = [] if reasons else [each for match in matches for each in match.receivers.values()]
    if len({receiver.is_ipv6 for receiver in receivers}) > 1:
        reasons.add(Fallback.MIXED_FAMILIES)
    if reasons:
        return ReceiverSet((), min(reasons), has_stream, approximate, hot)
    # If the last receiver sends acks, they can stand in for the frame's receipt.
    receivers.sort(key=lambda receiver: (receiver.queue, receiver.features))
    return ReceiverSet(tuple(receivers), None, has_stream, approximate, hot)

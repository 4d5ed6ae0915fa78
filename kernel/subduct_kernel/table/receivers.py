"""Who gets a subject's frames, in the terms of the kernel's table."""

from collections.abc import Sequence
from typing import NamedTuple

from subduct_kernel.layout import Fallback


class Hop(NamedTuple):
    """The first step toward a client."""

    device: int
    wire: int
    """The interface with our programs: the device itself, or the one that a VLAN device is on."""
    vlan: int
    mtu: int
    macs: bytes
    """Destination, then source. Empty while the neighbour is unresolved."""


class Receiver(NamedTuple):
    queue: bytes
    client: int
    sid: int
    counter_slot: int
    addresses: bytes
    """As in a packet to it: source, then destination."""
    port: int
    hop: Hop
    max_frame: int
    echo: bool

    @property
    def six(self) -> bool:
        return len(self.addresses) == 32


Target = Receiver | Fallback
"""What a subscription means to the kernel."""


class Audience(NamedTuple):
    receivers: tuple[Receiver, ...] = ()
    """The plain ones, then each queue group."""
    fallback: Fallback | None = None
    has_stream: bool = False
    warming: bool = False
    hot: bool = False


class Bag:
    """The subscriptions to one pattern. Those that the kernel cannot serve are only counted."""

    __slots__ = ("obstacles", "receivers")

    def __init__(self) -> None:
        self.receivers: dict[int, Receiver] = {}
        self.obstacles: dict[Fallback, int] = {}

    def __bool__(self) -> bool:
        return bool(self.receivers or self.obstacles)

    def add(self, serial: int, target: Target) -> bool:
        """Like ``remove``, returns whether that can change an audience."""
        if isinstance(target, Receiver):
            self.receivers[serial] = target
            return True
        self.obstacles[target] = self.obstacles.get(target, 0) + 1
        return self.obstacles[target] == 1

    def remove(self, serial: int, target: Target) -> bool:
        if isinstance(target, Receiver):
            del self.receivers[serial]
            return True
        self.obstacles[target] -= 1
        if self.obstacles[target]:
            return False
        del self.obstacles[target]
        return True


def gather(bags: Sequence[Bag], max_fanout: int, *, warming: bool, hot: bool) -> Audience:
    obstacles = {why for bag in bags for why in bag.obstacles}
    has_stream = Fallback.STREAM_RECEIVER in obstacles
    count = sum(len(bag.receivers) for bag in bags)
    if count or len(obstacles) > 1:
        obstacles.discard(Fallback.STREAM_RECEIVER)  # They are no obstacle to serving the rest.
    if count > max_fanout:
        obstacles.add(Fallback.FANOUT_LIMIT)
    receivers = [] if obstacles else [each for bag in bags for each in bag.receivers.values()]
    if len({receiver.six for receiver in receivers}) > 1:
        obstacles.add(Fallback.MIXED_FAMILIES)
    if obstacles:
        return Audience((), min(obstacles), has_stream, warming, hot)
    receivers.sort(key=lambda receiver: receiver.queue)
    return Audience(tuple(receivers), None, has_stream, warming, hot)

"""The constants that Python and the BPF programs share. The C source gets them as ``-D`` flags."""

import enum
from typing import NamedTuple, Self

MODES = ("off", "filter", "xdp", "tc", "full")

KEY_BYTES = 128
MAX_FANOUT = 1024
HOT_MESSAGES = 200  # in a second, to make a subject hot
TC_DECIDE, TC_FAN_OUT, NUM_TC_SLOTS = range(3)  # The indexes of the array for TC's tail calls.


class Capacity(NamedTuple):
    fanout: int = 256
    entries: int = 1 << 18
    receivers: int = 1 << 19  # a power of two


class Fallback(enum.IntEnum):
    """Why a frame was passed up to userspace, with the words for ``subduct offload explain``.

    A new member gets its number, its counter and its ``FALLBACK_`` constant in C from here. Tests
    demand a row for it in the manual's table of fallbacks, and a packet that raises its counter.
    """

    explanation: str

    def __new__(cls, explanation: str) -> Self:
        member = int.__new__(cls, len(cls.__members__) + 1)  # In C, 0 is FALLBACK_NONE.
        member._value_, member.explanation = int(member), explanation
        return member

    # The BPF programs find these in the packet.
    IP_OPTIONS = "its packet has IP options"
    FRAGMENT = "its packet is an IP fragment"
    GSO = "its packet is a batch of UDP segments"
    MALFORMED = "its packet or frame is malformed"
    CONTROL_FRAME = "it is neither a PUB frame nor an ACK"
    UNKNOWN_SESSION = "the kernel has no session that matches its sender"
    UNUSUAL_SUBJECT = f"it has an empty token, or more than {KEY_BYTES - 1} bytes"
    PUBLISH_RIGHTS = "userspace judges who may publish under `_SYS` and `_GR_`"
    PENDING_CHANGE = "a change that affects it is not yet in the table"
    NO_RESPONDERS = "it is a request that nobody subscribes to"
    FRAME_TOO_LARGE = "its frame is too large for a subscriber"
    HEADERS = "it has headers, and a subscriber takes none in frames"
    NO_ECHO_MEMBER = "its publisher asked for no echo, and may be in a queue group that gets it"
    MODE = "it needs TC, which the mode lacks"
    # The control plane writes these into the table. If several apply, their order decides.
    STREAM_RECEIVER = "all its subscribers are on TCP, the broker's host or another node"
    STREAM_MEMBER = "a queue member is on TCP, the broker's host or another node"
    UNSUBSCRIBE_COUNT = "a subscription to it ends after a count of messages"
    SUBSCRIBE_RIGHTS = "a subscriber's permissions apply message by message"
    INNER_WILDCARD = "a subscription with `*` in its middle may match it"
    UNKNOWN_NEIGHBOUR = "a subscriber is not behind an --iface, or its next hop is unknown"
    MIXED_FAMILIES = "it has both IPv4 and IPv6 subscribers"
    FANOUT_LIMIT = "it has more datagram subscribers than --max-fanout"
    TABLE_FULL = "the kernel's table is full"


def c_macros(capacity: Capacity) -> dict[str, int | str]:
    return {
        "KEY_BYTES": KEY_BYTES,
        "HOT_MESSAGES": HOT_MESSAGES,
        "TC_DECIDE": TC_DECIDE,
        "TC_FAN_OUT": TC_FAN_OUT,
        "NUM_TC_SLOTS": NUM_TC_SLOTS,
        "MAX_ENTRIES": capacity.entries,
        "MAX_RECEIVERS": capacity.receivers,
        "FALLBACK_REASONS": ",".join(f"FALLBACK_{reason.name}" for reason in Fallback),
    }

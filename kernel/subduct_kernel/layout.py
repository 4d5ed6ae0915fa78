"""The constants that Python and the BPF programs share. The C source gets them as ``-D`` flags."""

import enum
from typing import NamedTuple, Self

HOOKS_OF = {"off": (), "filter": ("xdp",), "xdp": ("xdp",), "tc": ("tc",), "full": ("xdp", "tc")}
MODES = tuple(HOOKS_OF)

MAX_SUBJECT_BYTES = 127  # as in bpf/table.h
MAX_FANOUT = 1024
MAX_XDP_MEMBERS = 32  # A larger queue group is left to TC.
TC_DECIDE, TC_LIST, TC_PLAN, TC_FAN_OUT, NUM_TC_SLOTS = range(5)  # of the array for tail calls


class Capacity(NamedTuple):
    fanout: int = 256
    slots: int = 1 << 23  # for the table's nodes, and as many for its receivers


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

    IP_OPTIONS = "its packet has IP options"
    FRAGMENT = "its packet is an IP fragment"
    GSO = "its packet is a batch of UDP segments"
    MALFORMED = "its packet or frame is malformed"
    CONTROL_FRAME = "it is neither a PUB frame nor an ACK"
    UNKNOWN_SESSION = "the kernel has no session that matches its sender"
    UNUSUAL_SUBJECT = f"it has an empty token, or more than {MAX_SUBJECT_BYTES} bytes"
    PUBLISH_RIGHTS = "userspace judges who may publish under `_SYS` and `_GR_`"
    PENDING_CHANGE = "a change that affects it is not yet in the table"
    NO_RESPONDERS = "it is a request that nobody subscribes to"
    FRAME_TOO_LARGE = "its frame is too large for a subscriber"
    HEADERS = "it has headers, and a subscriber takes none in frames"
    MODE = "it needs TC, which the mode lacks"
    STREAM_RECEIVER = "all its subscribers are on TCP, the broker's host or another node"
    STREAM_MEMBER = "a queue member is on TCP, the broker's host or another node"
    UNSUBSCRIBE_COUNT = "it has more messages than an UNSUB count leaves"
    SUBSCRIBE_RIGHTS = "a subscriber's permissions apply message by message"
    INNER_WILDCARD = "so many wildcards lie on its way that the lookup takes too many steps"
    UNKNOWN_NEIGHBOUR = "a subscriber is not behind an --iface, or its next hop is unknown"
    MIXED_FAMILIES = "it has both IPv4 and IPv6 subscribers"
    FANOUT_LIMIT = "it has more datagram subscribers than --max-fanout"
    TABLE_FULL = "the kernel's table is full"


def c_macros(max_fanout: int) -> dict[str, int | str]:
    """Programs for a smaller fan-out have shorter loops, and pass the verifier sooner."""
    usual = Capacity().fanout
    return {
        "MAX_FANOUT": usual if max_fanout <= usual else MAX_FANOUT,
        "MAX_XDP_MEMBERS": MAX_XDP_MEMBERS,
        "TC_DECIDE": TC_DECIDE,
        "TC_LIST": TC_LIST,
        "TC_PLAN": TC_PLAN,
        "TC_FAN_OUT": TC_FAN_OUT,
        "NUM_TC_SLOTS": NUM_TC_SLOTS,
        "FALLBACK_REASONS": ",".join(f"FALLBACK_{reason.name}" for reason in Fallback),
    }

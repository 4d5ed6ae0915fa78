"""The constants that Python and the BPF programs share. The C source gets them as ``-D`` flags."""

import enum
from typing import NamedTuple, Self

HOOKS_OF = {"off": (), "filter": ("xdp",), "xdp": ("xdp",), "tc": ("tc",), "full": ("xdp", "tc")}
MODES = tuple(HOOKS_OF)

MAX_SUBJECT_BYTES = 127  # as in bpf/table.h
MAX_FANOUT = 1024
MAX_XDP_MEMBERS = 32  # A larger queue group is left to TC.
TC_DECIDE, TC_LIST, TC_PLAN, TC_FAN_OUT, NUM_TC_SLOTS = range(5)  # of the array for tail calls
MAX_EARLY_COPIES, MAX_EARLY_RECEIVERS = 32, 64  # of a PUB that is cut through
CUT_THROUGH_STAGES = "parse", "match", "list", "reserve", "send"  # in its own array for tail calls


class Capacity(NamedTuple):
    fanout: int = 256
    slots: int = 1 << 23  # for the table's nodes, and as many for its receivers


class Reason(enum.IntEnum):
    """Why a packet was passed up to userspace, with the words for ``subduct offload explain``.

    A new member gets its number, its counter and its constant in C from here. Tests demand a row
    for it in the manual's table of fallbacks, and a packet that raises its counter.
    """

    explanation: str

    def __new__(cls, explanation: str) -> Self:
        member = int.__new__(cls, len(cls.__members__) + 1)  # In C, 0 stands for none.
        member._value_, member.explanation = int(member), explanation
        return member


class Fallback(Reason):
    """For a frame."""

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
    FRAME_TOO_LARGE = "its frame is too large for a subscriber, or for the publisher's max_payload"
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
    IMPORT = "it is mapped, or goes to a service import or to a stream import that renames it"


class CutThroughFallback(Reason):
    """For a TCP segment that has data."""

    OTHER_PUBLISHER = "its publisher has TLS or a datagram session, or has only just connected"
    BURST = "it follows another too closely"
    NOT_A_LONE_PUB = "its segment is not exactly one valid PUB or HPUB"
    OVERLOAD = "so many clients are busy that batching in userspace is faster"
    UNUSUAL_SEGMENT = "its segment has unusual flags or options, or the stack might drop it"
    BAD_CHECKSUM = "its segment has a wrong checksum"
    OUT_OF_TURN = "its publisher's earlier bytes are missing, or are still with userspace"
    STRICT_CLIENT = "a client is verbose or pedantic, or the broker is tracing"
    CLOSING = "a connection is closing"
    PENDING_CHANGE = "a change that affects it is not yet in the table"
    UNUSUAL_SUBJECT = "its subject is too long, has an empty token, or takes too many steps"
    PUBLISH_RIGHTS = "userspace must judge whether it may be published"
    OTHER_SUBSCRIBER = "a subscriber is not a plain TCP client behind an --iface"
    CHECKED_SUBSCRIBER = "a subscriber has an UNSUB count, or permissions for each message"
    NO_RESPONDERS = "it is a request that nobody subscribes to"
    FANOUT_LIMIT = f"it has over {MAX_EARLY_COPIES} copies, or {MAX_EARLY_RECEIVERS} subscriptions"
    UNKNOWN_NEIGHBOUR = "a client is not behind an --iface, or its next hop is unknown"
    MIXED_FAMILIES = "it has both IPv4 and IPv6 clients"
    HEADERS = "it has headers, and a subscriber takes none"
    LONG_PATH = "the round trip to a subscriber takes over 1 ms"
    TOO_LARGE = "its MSG does not fit one segment"
    BACKLOG = "earlier bytes for a subscriber are still to be sent or acknowledged"
    IMPORT = Fallback.IMPORT.explanation
    RING_FULL = "the worker has yet to catch up with a subscriber"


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


def cut_through_macros() -> dict[str, int | str]:
    return {
        **{f"CUT_{stage.upper()}": slot for slot, stage in enumerate(CUT_THROUGH_STAGES)},
        "NUM_CUT_SLOTS": len(CUT_THROUGH_STAGES),
        "MAX_EARLY_COPIES": MAX_EARLY_COPIES,
        "MAX_EARLY_RECEIVERS": MAX_EARLY_RECEIVERS,
        "CUT_FALLBACK_REASONS": ",".join(f"CUT_{reason.name}" for reason in CutThroughFallback),
    }

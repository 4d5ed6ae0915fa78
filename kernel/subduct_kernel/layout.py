"""The names and limits that the control plane shares with ``bpf/maps.h``. Tests hold them to it."""

import enum
from typing import NamedTuple

MODES = ("off", "filter", "xdp", "tc", "full")

KEY_BYTES = 128
HIGHEST_FANOUT = 1024


class Capacity(NamedTuple):
    fanout: int = 256
    entries: int = 1 << 18
    receivers: int = 1 << 19
    """A power of two."""


class Fallback(enum.IntEnum):
    """Why a frame went up to userspace. docs/guides/offload.md explains each."""

    IP_OPTIONS = 1
    FRAGMENT = enum.auto()
    GSO = enum.auto()
    MALFORMED = enum.auto()
    CONTROL_FRAME = enum.auto()
    UNKNOWN_SESSION = enum.auto()
    UNUSUAL_SUBJECT = enum.auto()
    PUBLISH_RIGHTS = enum.auto()
    PENDING_CHANGE = enum.auto()
    NO_RESPONDERS = enum.auto()
    FRAME_TOO_LARGE = enum.auto()
    NO_ECHO_MEMBER = enum.auto()
    MODE = enum.auto()
    STREAM_RECEIVER = enum.auto()
    STREAM_MEMBER = enum.auto()
    UNSUBSCRIBE_COUNT = enum.auto()
    SUBSCRIBE_RIGHTS = enum.auto()
    INNER_WILDCARD = enum.auto()
    UNKNOWN_NEIGHBOUR = enum.auto()
    MIXED_FAMILIES = enum.auto()
    FANOUT_LIMIT = enum.auto()
    TABLE_FULL = enum.auto()

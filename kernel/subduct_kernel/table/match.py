"""What a lookup finds in the table."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Listed(NamedTuple):
    """A receiver whose UNSUB count, if it has one, is not used up."""

    client: int
    sid: int
    queue: int  # the same for all of a group; 0 outside any
    needs_checks: bool


@dataclass
class Match:
    """The numbers count the subscriptions and rules of each ``enum kind`` in bpf/table.h."""

    patterns: list[bytes] = field(default_factory=list)
    receivers: list[Listed] = field(default_factory=list)
    early_receivers: list[Listed] = field(default_factory=list)  # those of cut-through
    early_count: int = 0
    plain: int = 0
    members: int = 0
    streams: int = 0
    stream_members: int = 0
    imports: int = 0
    allows: int = 0
    denies: int = 0
    is_too_complex: bool = False  # The programs would give up, and the rest may be incomplete.

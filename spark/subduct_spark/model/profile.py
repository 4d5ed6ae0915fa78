"""A trace's profile as plain objects. Each field is the column of that name in its tables."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Group:
    """A subject, or all the subjects below a prefix."""

    name: str
    subjects: int
    messages: int
    share: float
    mean_payload_bytes: float
    frame_share: float


@dataclass(frozen=True)
class Popularity:
    """The subjects from `first_rank` to `last_rank` have so many `messages` each."""

    first_rank: int
    last_rank: int
    messages: int


@dataclass(frozen=True)
class Size:
    up_to_bytes: int
    share: float


@dataclass(frozen=True)
class Rate:
    start_ns: int
    per_s: float


@dataclass(frozen=True)
class Burst:
    window_ns: int
    peak: int
    peak_to_mean: float
    dispersion: float


@dataclass(frozen=True)
class Profile:
    name: str
    messages: int
    subjects: int
    duration_ns: int
    mean_per_s: float | None
    skew: float | None
    subjects_for_90_percent: int
    p50_bytes: int
    p99_bytes: int
    max_bytes: int
    header_share: float
    reply_share: float
    frame_share: float
    late: int
    gaps: int
    busiest_subjects: list[Group]
    busiest_prefixes: dict[int, list[Group]]
    """By their number of tokens."""
    popularity: list[Popularity]
    sizes: list[Size]
    rates: list[Rate]
    bursts: list[Burst]

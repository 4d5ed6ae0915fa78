"""A workload: what the clients do in a run, and how its keys are read from a plan.

A new key needs a field in ``Workload``, made with ``_key``, and its name in ``KEYS_BY_KIND``. The
field is stored with each run once ``store.writer.SCHEMAS`` has a column of the field's name.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from subduct import frame
from subduct_experiments.plan import units
from subduct_experiments.plan.hosts import LINK_KEYS
from subduct_experiments.plan.table import Table
from subduct_experiments.plan.variant import VARIANT_KEYS, Variant

COMMON_KEYS = ("kind", "variants", "warmup", "duration")
MESSAGE_KEYS = ("payload_bytes", "fanout", "subject_bytes")
BACKGROUND_KEYS = ("drain", "idle_subscriptions", "change_rate")
CLIENT_KEYS = (*MESSAGE_KEYS, "publishers", "queue_members", "same_connection")
ARRIVAL_KEYS = ("rate", "arrivals", "burst")
FLOW_KEYS = ("bystander_rate", "connect_rate", "connect_burst")
HOST_KEYS = ("separate_hosts", "synchronized")
# With none of these, a load is a plain stream: one size, and the same subscribers for each message.
MIXED_KEYS = (
    *("popularity", "skew", "prefixes", "interest", "unwanted", "payload_mix", "header_bytes"),
    *("replies", "mesh"),
)
ONE_WAY_KEYS = (
    *(*CLIENT_KEYS, *BACKGROUND_KEYS, *MIXED_KEYS, *FLOW_KEYS),
    *("subjects", "batch", "fallback_share", "loss"),
)
# The kernel leaves to userspace every reply subject that begins like one that JetStream reserves.
FALLBACK_REPLY = b"$JS."

KEYS_BY_KIND = {
    "fixed_rate": (*ONE_WAY_KEYS, *ARRIVAL_KEYS, *HOST_KEYS, "raw_samples"),
    "flat_out": (*ONE_WAY_KEYS, "window", "change_every", "messages", "timed", "raw_samples"),
    "round_trip": (
        *(*BACKGROUND_KEYS, *ARRIVAL_KEYS, *FLOW_KEYS, "payload_bytes", "subject_bytes"),
        *("publishers", "loss", "raw_samples"),
    ),
    "replay": (
        *(*BACKGROUND_KEYS, *FLOW_KEYS, *HOST_KEYS, "trace", "speed", "fanout", "publishers"),
        *("queue_members", "prefixes", "interest", "loss", "raw_samples"),
    ),
    "closed_loop": (*CLIENT_KEYS, "drain", "idle_subscriptions", "rate", "raw_samples"),
    "search": (*ONE_WAY_KEYS, *ARRIVAL_KEYS, "max_latency", "percentile"),
    "time_to_kernel": (*BACKGROUND_KEYS, "payload_bytes", "rate", "shape"),
    "memory": ("drain", "idle_subscriptions", "connections"),
    "storm": ("drain", "connections"),
    "core_only": (*MESSAGE_KEYS, "subjects"),
}
ALL_KEYS = tuple(dict.fromkeys(key for keys in KEYS_BY_KIND.values() for key in keys))
# Where a kind's default for a field is not the field's own.
DEFAULTS_BY_KIND: dict[str, dict[str, Any]] = {
    "search": {"percentile": 99.0},
    "time_to_kernel": {"shape": "literal"},
    "storm": {"connections": 50},
    "memory": {"drain_ns": 3 * 10**9, "fanouts": (0,), "connections": 0},
}
# What people may type in place of a key.
SYNONYMS = {
    "size": "payload_bytes",
    "subscribers": "fanout",
    "churn": "change_rate",
    "queue_groups": "queue_members",
    "headers": "header_bytes",
    "storm": "connect_burst",
    "file": "trace",
}
# Why a kind refuses a key, where there is more to say than that it has no use for the key.
REFUSALS = {
    ("fixed_rate", "window"): "a fixed-rate run never waits for deliveries",
    ("fixed_rate", "shape"): "a fixed-rate run times no SUB",
    ("closed_loop", "loss"): "a closed loop cannot go on after a lost message",
    ("flat_out", "rate"): "a flat-out run has no rate",
    ("flat_out", "separate_hosts"): "its window needs the subscribers on the publishers' host",
    **{("replay", key): "a replay takes this from its trace" for key in ("rate", "payload_bytes")},
    ("flat_out", "shape"): "a flat-out run times no SUB",
    **{
        ("time_to_kernel", key): "a probe is one message to one subscriber"
        for key in ("window", "batch", "fanout")
    },
}

MAX_PAYLOAD_BYTES = 1 << 20  # The brokers' default limit.
MAX_FANOUT = 256
MAX_PUBLISHERS = 1000
MAX_PREFIXES = 1000  # A prefix has three digits.
MAX_BURST = 1_000_000
MAX_CONNECT_BURST = 10_000
MAX_CONNECT_RATE = 100_000
MAX_UNWANTED = 0.999
MAX_MIXED_SIZES = 100
MAX_WINDOW = 1 << 20
MAX_IDLE_SUBSCRIPTIONS = 1_000_000
MAX_CHANGE_RATE = 100_000
MAX_RATE = 10**9
MAX_PROBED_RATE = 1000  # Above this, new subscriptions would queue for their probes.
MAX_CONNECTIONS = 25_000  # A host has 28,232 ephemeral ports.
MIN_SUBJECT_BYTES = 24  # Room for every token that a workload can ask for.
MAX_LOSS = 0.5
MAX_SUBJECTS = 10**7  # As many as FIRST_SUFFIX can number.

UNLIMITED = 1 << 60
RETRANSMIT_DRAIN_NS = 30 * 10**9  # TCP doubles its wait with each loss in a row.
QUICK_WARMUP_NS, QUICK_DURATION_NS = 50 * 10**6, 200 * 10**6
QUICK_BATCHES = 20
SUBJECT = b"bench"
FIRST_SUFFIX = b".0000000"  # The last token of the first of several subjects.
MIXED_SUFFIX = b".000.0000000"  # In mixed traffic, the prefix's token comes too.
NUMBER_BYTES = 8
HEADER_START, HEADER_END = b"NATS/1.0\r\nK: ", b"\r\n\r\n"
MIN_HEADER_BYTES = len(HEADER_START + b"v" + HEADER_END)
# For each shape: what a new subscription asks for, and the subject of its probes. %d is its sid.
SHAPES = {
    "literal": (SUBJECT + b".new%d", SUBJECT + b".new%d"),
    "inbox": (b"_INBOX.new%d.*", b"_INBOX.new%d.reply"),
}

Reader = Callable[[Table, str], object]


class Key(NamedTuple):
    """How a field of ``Workload`` is given in a plan."""

    name: str
    """The field's own name, unless ``_key`` is given another."""
    read: Reader
    label: str
    """The format of a value in the name of a run. Only a key that has one can be swept."""
    required: bool = False
    """Whether each kind that takes the key also needs it."""


def _key(default: object, read: Reader, label: str = "", **options: Any) -> Any:
    return dataclasses.field(default=default, metadata={"read": read, "label": label, **options})


def _integer(low: int, high: int, unit: units.Unit = units.COUNT) -> Reader:
    return lambda table, key: table.integer(key, low, high, unit=unit)


def _number(low: float, high: float, unit: units.Unit) -> Reader:
    return lambda table, key: table.number(key, unit, low, high)


def _duration(low_us: int = 1000) -> Reader:
    return lambda table, key: table.duration_ns(key, low_us=low_us)


def _rate(table: Table, key: str) -> int:
    high = MAX_PROBED_RATE if table.equals("kind", "time_to_kernel") else MAX_RATE
    return table.integer(key, 1, high, unit=units.RATE)


def _choice(*known: str) -> Reader:
    return lambda table, key: table.choice(key, known)


def _header_bytes(table: Table, key: str) -> int:
    size = table.integer(key, 0, MAX_PAYLOAD_BYTES, unit=units.SIZE)
    if 0 < size < MIN_HEADER_BYTES:
        raise table.error(key, f"a header block takes {MIN_HEADER_BYTES} bytes or more; 0 is none")
    return size


class SizeMix(tuple[tuple[int, float], ...]):
    """Payload sizes in rising order, each with its share of the messages."""

    def __str__(self) -> str:
        return " ".join(f"{size}:{share:g}" for size, share in self)


def _size_mix(table: Table, key: str) -> SizeMix:
    mix, shares = table.table(key), {}
    for word in mix:
        size = units.SIZE.read(word)
        if size is None or size.denominator != 1 or not NUMBER_BYTES <= size <= MAX_PAYLOAD_BYTES:
            raise mix.error(word, 'expected sizes from 8 B to 1 MiB, as in { "1.5 KB" = "30%" }')
        if int(size) in shares:
            raise mix.error(word, "a size is listed twice, in two spellings")
        shares[int(size)] = mix.number(word, units.SHARE, 0, 1)
    if len(shares) > MAX_MIXED_SIZES:
        raise table.error(key, f"a mix has at most {MAX_MIXED_SIZES} sizes")
    if not math.isclose(total := sum(shares.values()), 1):
        raise table.error(key, f"the shares add up to {total * 100:g}%: make it 100%")
    return SizeMix(sorted(shares.items()))


def _window(table: Table, key: str) -> int:
    return UNLIMITED if table.equals(key, "none") else table.integer(key, 1, MAX_WINDOW)


@dataclass(frozen=True)
class Workload:
    """One combination of a [workloads.NAME] table's values. The manual explains each key."""

    name: str
    kind: str
    payload_bytes: int = _key(
        0, _integer(0, MAX_PAYLOAD_BYTES, units.SIZE), "{:,} B", required=True
    )
    warmup_ns: int = _key(200 * 10**6, _duration(low_us=0), name="warmup")
    duration_ns: int = _key(0, _duration(), required=True, name="duration")
    drain_ns: int = _key(10**9, _duration(), name="drain")
    rate: int | None = _key(None, _rate, "{:,}/s", required=True)
    batch: int = _key(1, _integer(1, frame.MAX_PAYLOADS), "batch {}")
    window: int | None = _key(None, _window)
    fanouts: tuple[int, ...] = _key(
        (1,), lambda table, key: table.integers(key, 0, MAX_FANOUT), name="fanout"
    )
    publishers: int = _key(1, _integer(1, MAX_PUBLISHERS), "{} pub")
    subjects: int = _key(1, _integer(1, MAX_SUBJECTS), "{:,} subjects")
    subject_bytes: int | None = _key(
        None, _integer(MIN_SUBJECT_BYTES, frame.MAX_SUBJECT, units.SIZE), "subject {} B"
    )
    change_every: int | None = _key(
        None, lambda table, key: table.integer(key, 0, 10**9) or None, "change every {}"
    )
    change_rate: int = _key(0, _integer(0, MAX_CHANGE_RATE, units.RATE), "{:,} changes/s")
    idle_subscriptions: int = _key(0, _integer(0, MAX_IDLE_SUBSCRIPTIONS), "{:,} idle")
    connections: int | None = _key(None, _integer(0, MAX_CONNECTIONS), "{:,} connections")
    queue_members: int = _key(0, _integer(0, MAX_FANOUT), "{} members")
    same_connection: bool = _key(False, Table.flag)
    messages: int | None = _key(None, _integer(1, 10**12), "{:,} messages")
    timed: bool = _key(False, Table.flag)
    raw_samples: bool = _key(False, Table.flag)
    fallback_share: float | None = _key(None, _number(0, 1, units.SHARE), "fallback share {:.4g}")
    loss: float | None = _key(None, _number(0, MAX_LOSS, units.SHARE), "loss {:.4g}")
    max_latency_ns: int | None = _key(
        None, _duration(low_us=1), "bound {:,} ns", required=True, name="max_latency"
    )
    percentile: float | None = _key(None, _number(1, 100, units.PERCENTILE))
    shape: str | None = _key(None, lambda table, key: table.choice(key, SHAPES), "{}")
    arrivals: str | None = _key(None, _choice("even", "poisson"), "{}")
    burst: int | None = _key(None, _integer(1, MAX_BURST), "bursts of {:,}")
    popularity: str | None = _key(None, _choice("even", "uniform", "zipf"), "{}")
    skew: float | None = _key(None, _number(0.01, 10, units.NUMBER), "skew {:g}")
    prefixes: int | None = _key(None, _integer(1, MAX_PREFIXES), "{:,} prefixes")
    interest: str | None = _key(None, _choice("prefix", "pattern", "literal"), "{}")
    unwanted: float | None = _key(None, _number(0, MAX_UNWANTED, units.SHARE), "{:.4g} unwanted")
    payload_mix: SizeMix | None = _key(None, _size_mix, "{}")  # noqa: RUF009
    header_bytes: int | None = _key(None, _header_bytes, "header {:,} B")
    replies: str | None = _key(None, _choice("none", "unanswered", "answered"), "replies {}")
    mesh: int | None = _key(None, _integer(2, MAX_PUBLISHERS), "mesh of {:,}")
    separate_hosts: bool | None = _key(None, Table.flag, "separate hosts {:d}")
    synchronized: bool = _key(False, Table.flag)
    bystander_rate: int | None = _key(None, _integer(0, MAX_RATE, units.RATE), "bystander {:,}/s")
    connect_rate: int | None = _key(
        None, _integer(0, MAX_CONNECT_RATE, units.RATE), "{:,} connects/s"
    )
    connect_burst: int | None = _key(None, _integer(1, MAX_CONNECT_BURST), "{:,} connect at once")
    trace: Path | None = _key(None, Table.path, "{.name}", required=True)  # noqa: RUF009
    speed: float | None = _key(None, _number(0.001, 10**6, units.FACTOR), "{:g}x")
    variants: tuple[Variant, ...] = ()
    trace_digest: str = ""
    host: int = 0
    hosts: int = 1
    """With ``separate_hosts``, the number of this generator's host, and how many there are."""
    is_beside_background: bool = False
    """Whether another group of clients holds background subscriptions."""
    prefix: bytes = SUBJECT
    """The first token of the subjects. Each group of clients has its own, of the same size."""

    @property
    def is_timed(self) -> bool:
        return self.timed or self.rate is not None

    @property
    def is_mixed(self) -> bool:
        """A key counts even at its default, so that all of a sweep has the same clients."""
        return any(
            getattr(self, key) is not None for key in (*MIXED_KEYS, "separate_hosts", "trace")
        )

    @property
    def is_answered(self) -> bool:
        return self.kind == "round_trip" or self.replies == "answered"

    @property
    def has_background(self) -> bool:
        return bool(self.idle_subscriptions or self.change_rate or self.is_beside_background)

    @property
    def prefix_count(self) -> int:
        return self.mesh or self.prefixes or 1

    @property
    def largest_payload_bytes(self) -> int:
        return self.payload_mix[-1][0] if self.payload_mix else self.payload_bytes

    def shortened(self) -> "Workload":
        """Returns the workload as --quick runs it."""
        enough_ns = QUICK_BATCHES * self.batch * 10**9 // self.rate if self.rate else 0
        for rate, together in (
            (self.rate, (self.burst or 1) * self.batch),
            (self.connect_rate, self.connect_burst or 1),
        ):
            if rate:
                enough_ns = max(enough_ns, math.ceil(together * 1e9 / rate))
        return dataclasses.replace(
            self,
            warmup_ns=min(self.warmup_ns, QUICK_WARMUP_NS),
            duration_ns=min(self.duration_ns, max(QUICK_DURATION_NS, enough_ns)),
        )

    @property
    def subject(self) -> bytes:
        """The subject of the messages, or the first one if there are several."""
        # A second token makes the subject a sibling of the background subscriptions in the trie.
        prefix = self.prefix + (b".steady" if self.has_background else b"")
        suffix = MIXED_SUFFIX if self.is_mixed else FIRST_SUFFIX if self.subjects > 1 else b""
        if self.subject_bytes:
            prefix = (prefix + b".").ljust(self.subject_bytes - len(suffix), b"x")
        return prefix + suffix

    @property
    def stem(self) -> bytes:
        """The tokens with which all the subjects of mixed traffic begin."""
        return self.subject.removesuffix(MIXED_SUFFIX)

    @property
    def frame_reply(self) -> bytes:
        """The reply subject of a plain stream's frames, but for those that are to fall back."""
        return b"" if self.fallback_share is None else FALLBACK_REPLY[:-1] + b"_"

    @property
    def reply_subject(self) -> bytes:
        return b"back." + self.subject

    @property
    def subscribed(self) -> bytes:
        """The subject or wildcard to which each subscriber of a plain stream subscribes."""
        subject = self.subject
        return subject.removesuffix(FIRST_SUFFIX) + b".>" if self.subjects > 1 else subject

    @property
    def subject_details(self) -> dict[str, str]:
        if self.trace:
            return {}
        return {"subject": self.subscribed.decode(), "subject_bytes": str(len(self.subject))}

    @property
    def message_bytes(self) -> int:
        """The size of a whole PUB, with its control line."""
        size = self.payload_bytes + (self.header_bytes or 0)
        return len(b"PUB %b %d\r\n\r\n" % (self.subject, size)) + size


KEYS_BY_FIELD = {
    field.name: Key(**{"name": field.name, **field.metadata})
    for field in dataclasses.fields(Workload)
    if field.metadata
}


def read_kind(table: Table) -> str:
    """Returns the workload's kind, and refuses the keys that belong to other kinds."""
    for word, key in SYNONYMS.items():
        table.forbid(word, f"unknown key; did you mean {key!r}?")
    for key in VARIANT_KEYS:
        table.forbid(key, "it belongs in a variant: move it there")
    for key in LINK_KEYS:
        table.forbid(key, "it holds for the whole plan: move it to the top")
    table.allow_only(*COMMON_KEYS, *ALL_KEYS)
    kind = table.choice("kind", KEYS_BY_KIND)
    for key in ALL_KEYS:
        if key not in KEYS_BY_KIND[kind]:
            reason = REFUSALS.get((kind, key), f"a {kind} run has no use for this key")
            other = next(other for other, keys in KEYS_BY_KIND.items() if key in keys)
            table.forbid(key, f'{reason}: remove it, or set kind = "{other}"')
    return kind


def read_workload(name: str, kind: str, table: Table, variants: tuple[Variant, ...]) -> Workload:
    """The table must have one value for each key that can be swept."""
    values = dict(DEFAULTS_BY_KIND.get(kind, {}))
    taken = {*COMMON_KEYS, *KEYS_BY_KIND[kind]}
    if kind == "replay":  # It lasts as long as its trace.
        taken.remove("duration")
    if "payload_mix" in table:
        taken.remove("payload_bytes")
    for field, key in KEYS_BY_FIELD.items():
        if key.name in table or (key.required and key.name in taken):
            values[field] = key.read(table, key.name)
    return Workload(name, kind, variants=variants, **values)

"""A workload: what the clients do in a run, and how its keys are read from a plan.

A new key needs a field in ``Workload``, made with ``_key``, and its name in ``KEYS_BY_KIND``. The
field is stored with each run once ``store.writer.SCHEMAS`` has a column of the field's name.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from subduct import frame
from subduct_experiments.plan import units
from subduct_experiments.plan.table import Table
from subduct_experiments.plan.variant import Variant

COMMON_KEYS = ("kind", "variants", "warmup", "duration")
MESSAGE_KEYS = ("payload_bytes", "fanout", "subject_bytes")
BACKGROUND_KEYS = ("drain", "idle_subscriptions", "change_rate")
CLIENT_KEYS = (*MESSAGE_KEYS, "publishers", "queue_members", "same_connection")
ONE_WAY_KEYS = (*CLIENT_KEYS, *BACKGROUND_KEYS, "batch", "fallback_share", "loss")
KEYS_BY_KIND = {
    "fixed_rate": (*ONE_WAY_KEYS, "rate", "raw_samples"),
    "flat_out": (
        *(*ONE_WAY_KEYS, "window", "subjects", "change_every"),
        *("messages", "timed", "raw_samples"),
    ),
    "round_trip": (
        *(*BACKGROUND_KEYS, "payload_bytes", "subject_bytes", "publishers"),
        *("loss", "rate", "raw_samples"),
    ),
    "closed_loop": (*CLIENT_KEYS, "drain", "idle_subscriptions", "rate", "raw_samples"),
    "search": (*ONE_WAY_KEYS, "rate", "max_latency", "percentile"),
    "time_to_kernel": (*BACKGROUND_KEYS, "payload_bytes", "rate", "shape"),
    "memory": ("drain", "idle_subscriptions", "connections"),
    "core_only": (*MESSAGE_KEYS, "subjects"),
}
ALL_KEYS = tuple(dict.fromkeys(key for keys in KEYS_BY_KIND.values() for key in keys))
# Where a kind's default for a field is not the field's own.
DEFAULTS_BY_KIND: dict[str, dict[str, Any]] = {
    "search": {"percentile": 99.0},
    "time_to_kernel": {"shape": "literal"},
    "memory": {"drain_ns": 3 * 10**9, "fanouts": (0,), "connections": 0},
}
# What people may type in place of a key.
SYNONYMS = {
    "size": "payload_bytes",
    "subscribers": "fanout",
    "churn": "change_rate",
    "queue_groups": "queue_members",
}
# Why a kind refuses a key, where there is more to say than that it has no use for the key.
REFUSALS = {
    ("fixed_rate", "window"): "a fixed-rate run never waits for deliveries",
    ("fixed_rate", "shape"): "a fixed-rate run times no SUB",
    ("closed_loop", "loss"): "a closed loop cannot go on after a lost message",
    ("flat_out", "rate"): "a flat-out run has no rate",
    ("flat_out", "shape"): "a flat-out run times no SUB",
    **{
        ("time_to_kernel", key): "a probe is one message to one subscriber"
        for key in ("window", "batch", "fanout")
    },
}

MAX_PAYLOAD_BYTES = 1 << 20  # The brokers' default limit.
MAX_FANOUT = 256
MAX_PUBLISHERS = 256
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
QUICK_WARMUP_NS, QUICK_DURATION_NS = 50 * 10**6, 200 * 10**6
QUICK_BATCHES = 20
SUBJECT = b"bench"
FIRST_SUFFIX = b".0000000"  # The last token of the first of several subjects.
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
    fallback_share: float | None = _key(None, _number(0, 1, units.SHARE), "{:.4g} fall back")
    loss: float | None = _key(None, _number(0, MAX_LOSS, units.SHARE), "loss {:.4g}")
    max_latency_ns: int | None = _key(
        None, _duration(low_us=1), "bound {:,} ns", required=True, name="max_latency"
    )
    percentile: float | None = _key(None, _number(1, 100, units.PERCENTILE))
    shape: str | None = _key(None, lambda table, key: table.choice(key, SHAPES), "{}")
    variants: tuple[Variant, ...] = ()
    prefix: bytes = SUBJECT
    """The first token of the subjects. Each group of clients has its own, of the same size."""

    @property
    def is_timed(self) -> bool:
        return self.timed or self.rate is not None

    def shortened(self) -> "Workload":
        """Returns the workload as --quick runs it."""
        enough_ns = QUICK_BATCHES * self.batch * 10**9 // self.rate if self.rate else 0
        return dataclasses.replace(
            self,
            warmup_ns=min(self.warmup_ns, QUICK_WARMUP_NS),
            duration_ns=min(self.duration_ns, max(QUICK_DURATION_NS, enough_ns)),
        )

    @property
    def subject(self) -> bytes:
        """The subject of the messages, or the first one if there are several."""
        # A second token makes the subject a sibling of the background subscriptions in the trie.
        prefix = self.prefix + (b".steady" if self.idle_subscriptions or self.change_rate else b"")
        suffix = FIRST_SUFFIX if self.subjects > 1 else b""
        if self.fallback_share is not None:
            suffix = b".k"
        if self.subject_bytes:
            prefix = (prefix + b".").ljust(self.subject_bytes - len(suffix), b"x")
        return prefix + suffix

    @property
    def fallback_subject(self) -> bytes:
        """The subject of the share of messages that must fall back to userspace."""
        return self.subject[:-1] + b"u"

    @property
    def reply_subject(self) -> bytes:
        return b"back." + self.subject

    @property
    def interest(self) -> bytes:
        """The subject or wildcard to which each subscriber subscribes."""
        subject = self.subject
        return subject.removesuffix(FIRST_SUFFIX) + b".>" if self.subjects > 1 else subject

    @property
    def subject_details(self) -> dict[str, str]:
        return {"subject": self.interest.decode(), "subject_bytes": str(len(self.subject))}

    @property
    def message_bytes(self) -> int:
        """The size of a whole PUB, with its control line."""
        return len(b"PUB %b %d\r\n\r\n" % (self.subject, self.payload_bytes)) + self.payload_bytes


KEYS_BY_FIELD = {
    field.name: Key(**{"name": field.name, **field.metadata})
    for field in dataclasses.fields(Workload)
    if field.metadata
}


def read_kind(table: Table) -> str:
    """Returns the workload's kind, and refuses the keys that belong to other kinds."""
    for word, key in SYNONYMS.items():
        table.forbid(word, f"unknown key; did you mean {key!r}?")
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
    for field, key in KEYS_BY_FIELD.items():
        if key.name in table or (key.required and key.name in COMMON_KEYS + KEYS_BY_KIND[kind]):
            values[field] = key.read(table, key.name)
    return Workload(name, kind, variants=variants, **values)

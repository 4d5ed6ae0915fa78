"""What the clients saw in a run, and the sum of what several groups of them saw."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from subduct_experiments.store.buckets import Buckets, merge_buckets, percentile

MAX_LATE_SHARE = 0.01
MIN_WAITING_SHARE = 0.20


@dataclass(frozen=True)
class Flow:
    """Traffic beside the load, which is measured apart."""

    name: str
    sent: int
    received: int
    lost: int
    generator_bound: bool
    latency: Buckets
    lag: Buckets


@dataclass(frozen=True)
class Outcome:
    duration_ns: int
    sent: int
    received: int
    lost: int
    duplicated: int | None = None
    reordered: int | None = None
    generator_bound: bool | None = None
    latency: Buckets = field(default_factory=list)
    corrected: Buckets = field(default_factory=list)
    lag: Buckets = field(default_factory=list)
    changes: int = 0
    unwanted_sent: int = 0
    flows: list[Flow] = field(default_factory=list)
    started_at_ms: int = 0
    publish_ns: int | None = None
    receive_ns: int | None = None
    generator_idle_ns: int | None = None
    probes: int | None = None
    seen_from_kernel: int | None = None
    """Probes that came back with a checksum adjustment, which only the kernel sets."""
    seconds: list[IO[bytes]] = field(default_factory=list)
    samples: list[IO[bytes]] = field(default_factory=list)
    """``seconds`` and ``samples`` hold a temporary file for each group. ``close`` closes them."""

    @property
    def median_ns(self) -> int | None:
        return percentile(self.latency, 50)

    def close(self) -> None:
        for file in *self.seconds, *self.samples:
            file.close()


def merge(outcomes: Sequence[Outcome]) -> Outcome:
    """Sums the groups' counts and histograms, and takes the longest of their times."""

    def each(name: str) -> list[int]:
        return [value for outcome in outcomes if (value := getattr(outcome, name)) is not None]

    sums = ("sent", "received", "lost", "duplicated", "reordered", "changes", "unwanted_sent")
    longest = ("duration_ns", "publish_ns", "receive_ns")
    numbers: dict[str, Any] = {name: sum(each(name)) for name in sums if each(name)}
    numbers |= {name: max(each(name)) for name in longest if each(name)}
    return dataclasses.replace(
        outcomes[0],
        generator_bound=any(each("generator_bound")),
        generator_idle_ns=None,
        latency=merge_buckets(outcome.latency for outcome in outcomes),
        corrected=merge_buckets(outcome.corrected for outcome in outcomes),
        flows=[flow for outcome in outcomes for flow in outcome.flows],
        lag=merge_buckets(outcome.lag for outcome in outcomes),
        seconds=[file for outcome in outcomes for file in outcome.seconds],
        samples=[file for outcome in outcomes for file in outcome.samples],
        **numbers,
    )

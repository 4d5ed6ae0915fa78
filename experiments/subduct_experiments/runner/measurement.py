"""What a run yields, before it is turned into the store's rows."""

from dataclasses import dataclass, field

from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.meters.costs import Costs


@dataclass(frozen=True)
class Footprint:
    """The outcome of a memory run."""

    duration_ns: int
    memory_before_bytes: int
    memory_held_bytes: int
    memory_after_bytes: int
    startup_ns: int


@dataclass(frozen=True)
class Step:
    """One rate that a search tried."""

    rate: int
    latency_ns: int | None
    lost: int | None
    verdict: str


@dataclass(frozen=True)
class Measurement:
    outcome: Outcome | Footprint
    costs: Costs
    environment: dict[str, str]
    found_rate: int | None = None
    steps: list[Step] = field(default_factory=list)

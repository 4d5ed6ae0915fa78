"""The results as plain objects: a Bench has Loads, and each Load has Cases and Ratios.

`collect` fills each field from the column of the same name in the tidy tables.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from subduct_spark.model.profile import Profile
from subduct_spark.store.schema import Workload

# The roles in which Subduct has a default variant.
ABLATION_ROLES = ("tcp", "core")


class Point(NamedTuple):
    percentile: float
    value_ns: int
    few_samples: bool


class Second(NamedTuple):
    second: int
    samples: int
    p50_ns: int
    p99_ns: int


@dataclass(frozen=True)
class Program:
    """The kernel's statistics for one BPF program, over a case's repeats."""

    name: str
    run_count: int
    ns_per_run: float | None
    least_ns_per_run: float | None
    most_ns_per_run: float | None
    ns_per_delivery: float | None


@dataclass(frozen=True)
class Case:
    """One variant under one load, pooled over its repeats."""

    case_id: str
    setup_id: str
    variant: str
    broker: str
    transport: str
    offload: str | None
    io: str | None
    busy_poll: bool
    batch: int
    tuning: str | None
    workers: int | None
    pinned: bool | None
    client: str
    by_url: bool
    tls: bool
    permissions: bool
    nodes: int
    bpf: str | None
    executable: str | None
    switch_to: str | None
    cut_through: bool | None
    link_setup: str | None
    topology: str | None
    broker_version: str | None
    client_library: str | None
    role: str
    is_default: bool
    window_messages: int | None
    unwindowed: bool
    runs: int
    generator_bound_runs: int
    stolen_runs: int
    sent: int | None
    received: int | None
    lost: int | None
    duplicated: int | None
    reordered: int | None
    syscalls: int | None
    deliveries_per_s: float | None
    deliveries_per_cpu_s: float | None
    deliveries_per_cpu_s_with_waiting: float | None
    sender_per_s: float | None
    receiver_per_s: float | None
    achieved_per_s: float | None
    found_per_s: float | None
    min_found_per_s: float | None
    max_found_per_s: float | None
    switches_per_delivery: float | None
    mean_broker_memory_bytes: float | None
    changes_per_s: float | None
    probes_per_subscription: float | None
    messages_per_syscall: float | None
    min_messages_per_syscall: float | None
    messages_in_per_syscall: float | None
    machine_cpu_ns_per_delivery: float | None
    broker_cpu_ns_per_delivery: float | None
    broker_host_cpu_ns_per_delivery: float | None
    broker_cpu_ns_per_sent: float | None
    broker_host_cpu_ns_per_sent: float | None
    sent_per_s: float | None
    bpf_ns_per_run: float | None
    bpf_ns_per_delivery: float | None
    mean_switch_ns: float | None
    max_switch_ns: int | None
    switch_began_ns: int | None
    switch_ended_ns: int | None
    switch_first_second: int | None
    switch_last_second: int | None
    whole_seconds: int | None
    messages_per_read: float | None
    messages_per_write: float | None
    l1_share: float | None
    l2_share: float | None
    trie_share: float | None
    memory_added_bytes: float | None
    memory_total_bytes: float | None
    memory_kept_bytes: float | None
    idle_cpu_share: float | None
    max_startup_ns: int | None
    kernel_share: float | None
    loss: float | None
    p50_ns: int | None
    p99_ns: int | None
    p999_ns: int | None
    max_ns: int | None
    p50_few_samples: bool | None
    p99_few_samples: bool | None
    p999_few_samples: bool | None
    corrected_p50_ns: int | None
    corrected_p99_ns: int | None
    corrected_p999_ns: int | None
    corrected_max_ns: int | None
    bystander_sent: int | None
    bystander_loss: float | None
    bystander_generator_bound: bool | None
    bystander_p50_ns: int | None
    bystander_p99_ns: int | None
    bystander_p50_few_samples: bool | None
    bystander_p99_few_samples: bool | None
    connect_sent: int | None
    connect_loss: float | None
    connect_generator_bound: bool | None
    connect_p50_ns: int | None
    connect_p99_ns: int | None
    connect_p50_few_samples: bool | None
    connect_p99_few_samples: bool | None
    programs: list[Program]
    curve: list[Point]
    corrected_curve: list[Point]
    syscall_counts: dict[str, int]
    fallback_counts: dict[str, int]
    timeline: list[Second]
    ranges: dict[str, tuple[float, float]]
    """By metric, the lowest and the highest of the repeats."""

    def few_samples(self, metric: str) -> bool:
        """Whether the metric is a percentile with too few samples beyond it."""
        percentile = metric.removeprefix("corrected_").removesuffix("_ns")
        return bool(getattr(self, f"{percentile}_few_samples", False))

    @property
    def features(self) -> list[str]:
        """What the broker does besides routing."""
        used = {"TLS": self.tls, "permissions": self.permissions}
        used[f"{self.nodes} nodes"] = self.nodes > 1
        return [feature for feature in used if used[feature]]


@dataclass(frozen=True)
class Ratio:
    case_id: str
    baseline_case_id: str
    value: float | None
    baseline_value: float | None
    ratio: float | None
    low: float | None
    high: float | None
    generator_bound: bool
    few_samples: bool
    lossy: bool
    metric: str
    verdict: str | None = None
    unsettled: str | None = None
    """Why there is no verdict. With neither, the two are alike."""
    more_repeats: int | None = None

    @property
    def within_noise(self) -> bool:
        """The confidence interval includes 1, so these runs show no difference."""
        return self.low is not None and self.high is not None and self.low <= 1 <= self.high


@dataclass(frozen=True)
class Load(Workload):
    """One workload in one bench, and every variant that was measured under it."""

    cases: list[Case]
    ratios: list[Ratio]
    load_id: str = ""
    chosen_ratios: list[Ratio] = field(default_factory=list)
    """The ratios to the baseline that the user named."""
    rankings: list[Ratio] = field(default_factory=list)
    """The ratios to the fastest broker, from the second fastest on."""

    @property
    def unwindowed(self) -> bool:
        """No window limited the publishers, so their rate and the subscribers' rate can differ."""
        return any(case.unwindowed for case in self.cases)

    @property
    def answered(self) -> bool:
        """Its latency is from a request to its reply."""
        return self.kind == "round_trip" or self.replies == "answered"

    @property
    def judged_by_cpu(self) -> bool:
        """The generator has as much to do as the broker, so the rate says less than the CPU."""
        return self.kind == "storm" or (self.kind == "flat_out" and self.mesh is not None)

    @property
    def unit(self) -> str:
        """What its rates and costs count."""
        if self.kind == "storm":
            return "connection"
        return "delivery" if self.fanout else "message"

    @property
    def clients(self) -> list[str]:
        return list(dict.fromkeys(case.client for case in self.cases))

    def case(self, case_id: str) -> Case:
        return next(case for case in self.cases if case.case_id == case_id)

    def ratio(self, case: Case, metric: str, baseline_role: str) -> Ratio | None:
        """Only for roles with a single baseline: nats-server and the relay."""
        found = self._baselines(case, metric)
        return next((ratio for other, ratio in found if other.role == baseline_role), None)

    def ratio_to_default(self, case: Case, metric: str) -> Ratio | None:
        return next((r for other, r in self._baselines(case, metric) if other.is_default), None)

    def _baselines(self, case: Case, metric: str) -> list[tuple[Case, Ratio]]:
        own = (r for r in self.ratios if (r.case_id, r.metric) == (case.case_id, metric))
        return [(self.case(ratio.baseline_case_id), ratio) for ratio in own]

    def ablation(self, metric: str) -> list[tuple[Case, Ratio]]:
        """Each of Subduct's variants that has a ratio to the default variant, with that ratio."""
        pairs = ((case, self.ratio_to_default(case, metric)) for case in self.cases)
        return [(case, ratio) for case, ratio in pairs if ratio and ratio.ratio is not None]


@dataclass(frozen=True)
class ExcludedRun:
    """A run that failed, or was set apart as generator-bound."""

    settings: Workload
    variant: str
    repeat: int
    error: str | None
    batch: int | None = None


@dataclass(frozen=True)
class Skip:
    variant: str
    reason: str | None
    runs: int


@dataclass(frozen=True)
class Setting:
    """One value of a key of the environment, and the variants that ran with it."""

    key: str
    value: str | None
    variants: list[str]


@dataclass(frozen=True)
class Crossover:
    """A change of the lead along a sweep, if it has a `leader`. See `transforms.crossovers`."""

    first_load_id: str
    case_id: str
    baseline_case_id: str
    variant: str
    metric: str
    axis: str
    points: int
    lowest: float
    highest: float
    better: int
    worse: int
    leader: str | None
    after: float | None
    by: float | None
    estimate: float | None = None
    best_of: str | None = None


@dataclass(frozen=True)
class Bench:
    bench_id: str
    started_at_ms: int
    plan_name: str | None
    plan_text: str | None
    runs: int
    loads: list[Load]
    failures: list[ExcludedRun]
    environment: list[Setting]
    skips: list[Skip] = field(default_factory=list)
    bound_runs: list[ExcludedRun] = field(default_factory=list)
    crossovers: list[Crossover] = field(default_factory=list)
    machine: str | None = None


@dataclass(frozen=True)
class Change:
    """One metric of one case, in the new store and in the old."""

    settings: Workload
    variant: str
    batch: int
    broker: str
    metric: str
    value: float | None
    old_value: float | None
    ratio: float | None
    low: float | None
    high: float | None
    verdict: str
    tested: bool
    generator_bound: bool
    machine: str | None
    old_machine: str | None
    topology: str | None
    old_topology: str | None
    code: str | None
    old_code: str | None
    link: str | None
    old_link: str | None


@dataclass(frozen=True)
class Comparison:
    old_store: str
    tolerance: float
    changes: list[Change]

    def having(self, *verdicts: str) -> list[Change]:
        return [change for change in self.changes if change.verdict in verdicts]

    @property
    def regressions(self) -> list[Change]:
        return self.having("worse", "now fails")


@dataclass(frozen=True)
class Results:
    benches: list[Bench]
    """Newest first."""
    notices: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    profile: Profile | None = None
    """A trace has this, and no benches."""

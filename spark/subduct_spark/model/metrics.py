"""How each metric is named and formatted, and which metrics each kind of workload measures."""

from collections.abc import Callable
from typing import NamedTuple

from subduct_spark.model import formatting as fmt


class Metric(NamedTuple):
    name: str
    title: str
    interpretation: str
    noun: str
    format: Callable[[float | None], str]
    phrase: str = "{}"
    """A formatted value, as a sentence gives it."""

    @property
    def lower_is_better(self) -> bool:
        return self.interpretation.startswith("below")

    def with_unit(self, value: float | None) -> str:
        return self.phrase.format(self.format(value))


def _latency(name: str, title: str, noun: str) -> Metric:
    phrase = f"a {noun} of {{}} µs"
    return Metric(name, title, "below 1x, the variant is faster", noun, fmt.microseconds, phrase)


def _rate(name: str, title: str, noun: str, phrase: str) -> Metric:
    return Metric(name, title, "above 1x, the variant is faster", noun, fmt.scaled, phrase)


def _cost(name: str, title: str, noun: str) -> Metric:
    return Metric(
        name, title, "below 1x, the variant is cheaper", noun, fmt.scaled, f"{{}} ns of {noun}"
    )


def _delivered(title: str, noun: str) -> Metric:
    return Metric("delivered", title, "above 1x, the variant loses less", noun, fmt.percent)


HOST_CPU = "broker_host_cpu_ns_per_delivery"
SYSCALLS = "min_messages_per_syscall"
FLOW_NAMES = {"bystander": "the bystander", "connect": "new connections"}
FLOW_METRICS = {
    f"{flow}_{percentile}_ns": _latency(
        f"{flow} {percentile}", f"{title} latency of {name} in µs", f"{word} latency of {name}"
    )
    for flow, name in FLOW_NAMES.items()
    for percentile, title, word in (("p50", "Median", "median"), ("p99", "p99", "p99"))
}
COST_METRICS = {
    HOST_CPU: _cost("CPU", "Time of the broker's CPUs per delivery in ns", "CPU per delivery"),
    "bpf_ns_per_run": _cost("BPF per run", "BPF time per program run in ns", "BPF time per run"),
    "bpf_ns_per_delivery": _cost("BPF", "BPF time per delivery in ns", "BPF time per delivery"),
}
METRICS = {
    "p50_ns": _latency("p50", "Median latency in µs", "median latency"),
    "p99_ns": _latency("p99", "p99 latency in µs", "p99 latency"),
    "corrected_p50_ns": _latency(
        "corrected p50", "Corrected median latency in µs", "corrected median latency"
    ),
    "corrected_p99_ns": _latency(
        "corrected p99", "Corrected p99 latency in µs", "corrected p99 latency"
    ),
    "deliveries_per_s": _rate("rate", "Deliveries per second", "throughput", "{} deliveries/s"),
    "found_per_s": _rate(
        "found rate", "Highest rate found, per second", "highest rate found", "{} messages/s"
    ),
    "deliveries_per_cpu_s": Metric(
        "per CPU-second",
        "Deliveries per CPU-second",
        "above 1x, the variant is cheaper",
        "deliveries per CPU-second",
        fmt.scaled,
        "{} deliveries per CPU-second",
    ),
    "messages_per_syscall": Metric(
        "per syscall",
        "Deliveries per syscall",
        "above 1x, the variant makes fewer",
        "deliveries per syscall",
        fmt.scaled,
        "{} deliveries per syscall",
    ),
    SYSCALLS: Metric(
        "per syscall",
        "Deliveries per syscall, at least",
        "above 1x, the variant makes fewer. A run with no syscall counts as one",
        "deliveries per syscall",
        fmt.scaled,
        "{} deliveries per syscall",
    ),
    "memory_added_bytes": Metric(
        "memory",
        "Memory added in MB",
        "below 1x, the variant adds less",
        "memory added",
        fmt.megabytes,
    ),
    "delivered_share": _delivered("Share delivered", "share delivered"),
    "bystander_delivered_share": _delivered(
        "Share of the bystander's messages delivered", "bystander's share delivered"
    ),
    "connect_delivered_share": _delivered(
        "Share of new connections served", "share of new connections served"
    ),
    **COST_METRICS,
    **FLOW_METRICS,
}
# What a workload of each kind is there to measure.
MAIN_METRICS = {
    "flat_out": ("deliveries_per_s",),
    "fixed_rate": ("p50_ns", "p99_ns"),
    "replay": ("p50_ns", "p99_ns"),
    "round_trip": ("p50_ns", "p99_ns"),
    "closed_loop": ("corrected_p50_ns", "corrected_p99_ns"),
    "storm": ("deliveries_per_s",),
    "search": ("found_per_s",),
    "memory": ("memory_added_bytes",),
    "core_only": ("deliveries_per_s",),
    "imported": ("p50_ns", "p99_ns"),
}


def with_kind(title: str, kind: str) -> str:
    """Adds the kind of workload to a title, where several kinds share a metric."""
    words = {"round_trip": "round trips", "closed_loop": "closed loop", "imported": "imported"}
    words |= {"replay": "replayed", "storm": "each a connection"}
    return f"{title}, {words[kind]}" if kind in words else title

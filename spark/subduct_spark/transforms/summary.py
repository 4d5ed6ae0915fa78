"""Pools the repeats of each case. Every rate is a ratio of sums, never a mean of ratios."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

from subduct_spark.transforms.latency import percentiles
from subduct_spark.transforms.runs import CASE, LABELS, OWN_BPF

NOTABLE_STEAL_SHARE = 0.05

_HEADLINE = {"p50": 50.0, "p99": 99.0, "p999": 99.9, "max": 100.0}
_PER_RUN_LATENCY = {"p50": 50.0, "p99": 99.0}
_COUNTS = ("sent", "received", "lost", "duplicated", "reordered", "syscalls", "kernel_deliveries")
# Null unless flat out: at a fixed rate, the generator's spinning is nearly all of the CPU time.
_WORK_NS = "if(machine_cpu_ns > generator_idle_ns, machine_cpu_ns - generator_idle_ns, NULL)"
# With no subscriber, the broker's work is the messages that it took in.
_RECEIVED_OR_SENT = "if(fanout = 0, sent, received)"
# A round trip crosses the broker twice, and `received` counts only the replies.
_ANSWERED = "kind = 'round_trip' OR replies = 'answered'"
_DELIVERED = f"if({_ANSWERED}, 2 * received, received)"
DELIVERED_OR_SENT = f"if(fanout = 0, sent, {_DELIVERED})"
_MESSAGES_IN = f"if({_ANSWERED}, sent + received, sent)"
_EXPECTED = "(sent - coalesce(unwanted_sent, 0)) * fanout"
_UNWINDOWED = "startswith(environment['window'], 'none')"
_FALLBACK = r"^kernel\.(cut_through\.)?fallbacks\."
_LOOKUPS = "l1_hits + l2_hits + trie_walks"


def _ratio_of_sums(dividend: str, divisor: str) -> str:
    """Sums only the runs that have both values: a null on either side makes both terms null."""
    return f"try_divide(sum(({dividend}) + 0 * ({divisor})), sum(({divisor}) + 0 * ({dividend})))"


# The dividend and divisor of each metric that is computed for single runs as well as cases.
_PER_RUN = {
    "deliveries_per_s": (f"{_RECEIVED_OR_SENT} * 1e9", "duration_ns"),
    "deliveries_per_cpu_s": (f"{_RECEIVED_OR_SENT} * 1e9", _WORK_NS),
    "found_per_s": ("found_rate", "1"),
    "messages_per_syscall": (DELIVERED_OR_SENT, "syscalls"),
    # With no syscall there is no quotient, so a run counts as having made at least one.
    "min_messages_per_syscall": (DELIVERED_OR_SENT, "if(syscalls = 0, 1, syscalls)"),
    "memory_added_bytes": ("memory_held_bytes - memory_before_bytes", "1"),
    "delivered_share": (f"{_EXPECTED} - lost", _EXPECTED),
    "broker_host_cpu_ns_per_delivery": ("broker_host_cpu_ns", DELIVERED_OR_SENT),
}
_POOLED = {
    "runs": "count(*)",
    "topology": "max(environment['topology'])",
    **{name: f"max({name})" for name in ("link", "xdp", "keep_awake", "link_setup")},
    "own_bpf_hash": f"max({OWN_BPF})",
    "broker_version": "max(environment['broker_version'])",
    "client_library": "max(environment['client'])",
    "unwindowed": f"count_if({_UNWINDOWED}) > 0",
    # The environment has it as "16384 messages, 16 a write", and only when flat out.
    "window_messages": "max(try_cast(split_part(environment['window'], ' ', 1) AS bigint))",
    "generator_bound_runs": "count_if(generator_bound)",
    "stolen_runs": f"count_if(steal_ns > {NOTABLE_STEAL_SHARE} * duration_ns)",
    **{name: _ratio_of_sums(*parts) for name, parts in _PER_RUN.items()},
    "machine_cpu_ns_per_delivery": _ratio_of_sums(
        "machine_cpu_ns - coalesce(generator_idle_ns, 0)", DELIVERED_OR_SENT
    ),
    "broker_cpu_ns_per_delivery": _ratio_of_sums("broker_cpu_ns", DELIVERED_OR_SENT),
    "sent_per_s": _ratio_of_sums("sent * 1e9", "duration_ns"),
    "broker_cpu_ns_per_sent": _ratio_of_sums("broker_cpu_ns", "sent"),
    "broker_host_cpu_ns_per_sent": _ratio_of_sums("broker_host_cpu_ns", "sent"),
    "mean_switch_ns": "avg(switch_ended_ns - switch_began_ns)",
    "max_switch_ns": "max(switch_ended_ns - switch_began_ns)",
    "switch_began_ns": "min(switch_began_ns)",
    "switch_ended_ns": "max(switch_ended_ns)",
    "switch_first_second": "min(switch_began_ns) DIV 1000000000",
    "switch_last_second": "max(switch_ended_ns) DIV 1000000000",
    "whole_seconds": "min(duration_ns) DIV 1000000000",
    "deliveries_per_cpu_s_with_waiting": _ratio_of_sums(
        f"{_RECEIVED_OR_SENT} * 1e9", f"{_WORK_NS} + generator_idle_ns"
    ),
    "sender_per_s": _ratio_of_sums(f"if({_UNWINDOWED}, sent * 1e9, NULL)", "publish_ns"),
    "receiver_per_s": _ratio_of_sums(f"if({_UNWINDOWED}, received * 1e9, NULL)", "receive_ns"),
    # This is for one group of clients, like the plan's `rate`.
    "achieved_per_s": _ratio_of_sums(
        "if(rate IS NULL, NULL, sent * 1e9 / coalesce(groups, 1))", "duration_ns"
    ),
    "min_found_per_s": "double(min(found_rate))",
    "max_found_per_s": "double(max(found_rate))",
    "switches_per_delivery": _ratio_of_sums("context_switches", DELIVERED_OR_SENT),
    "mean_broker_memory_bytes": "avg(broker_memory_bytes)",
    "changes_per_s": "try_divide(sum(changes) * 1e9, sum(duration_ns))",
    "probes_per_subscription": "try_divide(sum(probes), sum(sent))",
    "messages_in_per_syscall": _ratio_of_sums(_MESSAGES_IN, "syscalls"),
    "messages_per_read": _ratio_of_sums(_MESSAGES_IN, "reads"),
    "messages_per_write": _ratio_of_sums(f"if(fanout = 0, NULL, {_DELIVERED})", "writes"),
    "l1_share": _ratio_of_sums("l1_hits", _LOOKUPS),
    "l2_share": _ratio_of_sums("l2_hits", _LOOKUPS),
    "trie_share": _ratio_of_sums("trie_walks", _LOOKUPS),
    "memory_total_bytes": "avg(memory_held_bytes)",
    "memory_kept_bytes": "avg(memory_after_bytes - memory_before_bytes)",
    "idle_cpu_share": _ratio_of_sums("if(kind = 'memory', broker_cpu_ns, NULL)", "duration_ns"),
    "max_startup_ns": "max(startup_ns)",
    # The kernel also counts the copies that a full socket then drops, so it can exceed `received`.
    "kernel_share": (
        f"try_divide(sum(kernel_deliveries), greatest(sum({_DELIVERED}), sum(kernel_deliveries)))"
    ),
    "loss": f"try_divide(sum(lost), sum({_EXPECTED}))",
}
# These mean nothing for a run that counts subscriptions.
_DELIVERY_METRICS = (
    *("deliveries_per_s", "messages_per_syscall", "messages_in_per_syscall", "messages_per_read"),
    *("messages_per_write", "kernel_share", "loss", "delivered_share", "switches_per_delivery"),
    *("machine_cpu_ns_per_delivery", "broker_cpu_ns_per_delivery"),
    *("broker_host_cpu_ns_per_delivery", "min_messages_per_syscall"),
)
_UNTUNED = """(
    coalesce(tuning, '') = '' AND coalesce(workers, 1) = 1 AND NOT busy_poll
    AND coalesce(pinned, true) AND NOT by_url AND NOT tls AND NOT permissions AND nodes = 1
    AND bpf IS NULL AND executable IS NULL
)"""
# epoll is the default only where io_uring is not to be had, and so where no variant used it.
_IS_DEFAULT = f"""
    role IN ('tcp', 'core') AND {_UNTUNED} AND 1 = row_number() OVER (
        PARTITION BY load_id, role, client, by_url
        ORDER BY io <=> 'epoll', NOT {_UNTUNED}, coalesce(offload, 'off') != 'off', variant, case_id
    )
"""


def totals(measured: DataFrame) -> DataFrame:
    """A row for each case: its settings, its summed counts, and the rates that follow from them.

    `messages_per_syscall` is null where `syscalls` is zero or null. `is_default` marks the case
    that is the baseline for the load's other Subduct variants with the same class of client, over
    TCP or with no sockets.
    """
    pooled = measured.groupBy(*CASE).agg(
        *(f.sum(name).alias(name) for name in _COUNTS),
        *(f.expr(formula).alias(name) for name, formula in _POOLED.items()),
    )
    return pooled.withColumns(
        {name: f.expr(f"if(kind = 'time_to_kernel', NULL, {name})") for name in _DELIVERY_METRICS}
        | {"is_default": f.expr(_IS_DEFAULT)}
    )


def summary(measured: DataFrame, case_percentiles: DataFrame) -> DataFrame:
    """`totals`, with `p50_ns`, `p99_ns`, `p999_ns` and `max_ns` from each case's merged histogram.

    `p50_few_samples` and its like mark those with too few samples, and `corrected_p50_ns` and
    its like are a closed loop's. All are null for a case that times nothing.
    """
    marks = (
        f.expr(f"max(if(percentile = {percentile}, few_samples, NULL)) AS {name}_few_samples")
        for name, percentile in _HEADLINE.items()
        if name != "max"
    )
    latencies = case_percentiles.groupBy("case_id").agg(*_percentile_columns(_HEADLINE), *marks)
    return totals(measured).join(f.broadcast(latencies), "case_id", "left")


def run_figures(labelled: DataFrame, histograms: DataFrame) -> DataFrame:
    """A row for each run, set apart or not, with its own metrics, from which noise is estimated.

    `histograms` is from `both_histograms`.
    """
    return with_run_percentiles(labelled, percentiles(histograms, list(_PER_RUN_LATENCY.values())))


def with_run_percentiles(labelled: DataFrame, found: DataFrame) -> DataFrame:
    """`run_figures`, from the percentiles of each run."""
    latencies = found.groupBy("run_id").agg(*_percentile_columns(_PER_RUN_LATENCY))
    return labelled.selectExpr(
        *("run_id", *LABELS, "repeat", "set_apart", "error", "generator_bound"),
        *(
            f"try_divide({dividend}, {divisor}) AS {name}"
            for name, (dividend, divisor) in _PER_RUN.items()
        ),
    ).join(f.broadcast(latencies), "run_id", "left")


def _percentile_columns(wanted: dict[str, float]) -> list[Column]:
    return [
        f.expr(f"max(if({which} AND percentile = {p}, value_ns, NULL)) AS {prefix}{name}_ns")
        for prefix, which in (("", "NOT corrected"), ("corrected_", "corrected"))
        for name, p in wanted.items()
    ]


def syscalls_by_name(syscalls: DataFrame, measured: DataFrame) -> DataFrame:
    """How often the broker made each syscall in each case: `case_id`, `name`, `count`."""
    return _counts_by_name(syscalls, measured)


def fallbacks_by_reason(counters: DataFrame, measured: DataFrame) -> DataFrame:
    """What the kernel passed up in each case: `case_id`, the reason's `name`, `count`.

    The name of a reason for which a TCP segment was not cut through starts with `cut_through.`.
    """
    fallbacks = counters.where(f.col("name").rlike(_FALLBACK))
    reason = f.regexp_replace("name", _FALLBACK, "$1")
    return _counts_by_name(fallbacks.withColumn("name", reason), measured)


def _counts_by_name(counts: DataFrame, measured: DataFrame) -> DataFrame:
    return (
        counts.join(f.broadcast(measured.select("run_id", "case_id")), "run_id")
        .groupBy("case_id", "name")
        .agg(f.sum("count").alias("count"))
    )

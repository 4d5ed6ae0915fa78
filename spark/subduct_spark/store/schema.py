"""The result store's tables (docs/reference/results.md), with Spark's names for the types."""

import json
from dataclasses import KW_ONLY, dataclass, fields

from subduct_spark.errors import AnalysisError

FORMAT = "subduct-results"
VERSION = 1
MARKER = json.dumps({"format": FORMAT, "version": VERSION})

# Each kind of run, with the columns that it must have measured.
KINDS = {
    "fixed_rate": ("sent", "received", "lost"),
    "replay": ("sent", "received", "lost"),
    "round_trip": ("sent", "received", "lost"),
    "closed_loop": ("sent", "received", "lost"),
    "search": ("sent", "received", "lost", "found_rate"),
    "flat_out": ("sent", "received", "lost"),
    "time_to_kernel": ("sent", "received", "lost"),
    "storm": ("sent", "received", "lost"),
    "memory": ("memory_before_bytes", "memory_held_bytes"),
    "core_only": ("sent", "received"),
    "imported": ("received",),
}
# The values of `flow`, each with the workload key that asks for it.
FLOWS = {"bystander": "bystander_rate", "connect": "connect_rate"}

TABLES: dict[str, dict[str, str]] = {
    "runs": {
        "run_id": "string",
        "bench_id": "string",
        "started_at_ms": "bigint",
        "plan_name": "string",
        "plan_text": "string",
        "workload": "string",
        "variant": "string",
        "repeat": "bigint",
        "broker": "string",
        "transport": "string",
        "offload": "string",
        "io": "string",
        "busy_poll": "boolean",
        "kind": "string",
        "payload_bytes": "bigint",
        "batch": "bigint",
        "rate": "bigint",
        "fanout": "bigint",
        "warmup_ns": "bigint",
        "duration_ns": "bigint",
        "status": "string",
        "error": "string",
        "generator_bound": "boolean",
        "sent": "bigint",
        "received": "bigint",
        "lost": "bigint",
        "duplicated": "bigint",
        "reordered": "bigint",
        "lag_p99_ns": "bigint",
        "lag_max_ns": "bigint",
        "syscalls": "bigint",
        "kernel_deliveries": "bigint",
        "broker_cpu_ns": "bigint",
        "machine_cpu_ns": "bigint",
        "generator_idle_ns": "bigint",
        "steal_ns": "bigint",
        "idle_subscriptions": "bigint",
        "change_rate": "bigint",
        "changes": "bigint",
        "shape": "string",
        "probes": "bigint",
        "tuning": "string",
        "workers": "bigint",
        "subjects": "bigint",
        "change_every": "bigint",
        "connections": "bigint",
        "memory_before_bytes": "bigint",
        "memory_held_bytes": "bigint",
        "memory_after_bytes": "bigint",
        "startup_ns": "bigint",
        "reads": "bigint",
        "writes": "bigint",
        "l1_hits": "bigint",
        "l2_hits": "bigint",
        "trie_walks": "bigint",
        "subject_bytes": "bigint",
        "pinned": "boolean",
        "client": "string",
        "publishers": "bigint",
        "queue_members": "bigint",
        "messages": "bigint",
        "groups": "bigint",
        "fallback_share": "double",
        "packet_loss": "double",
        "percentile": "double",
        "max_latency_ns": "bigint",
        "found_rate": "bigint",
        "publish_ns": "bigint",
        "receive_ns": "bigint",
        "context_switches": "bigint",
        "broker_memory_bytes": "bigint",
        "tls": "boolean",
        "permissions": "boolean",
        "nodes": "bigint",
        "link": "string",
        "xdp": "string",
        "keep_awake": "boolean",
        "arrivals": "string",
        "popularity": "string",
        "interest": "string",
        "payload_mix": "string",
        "replies": "string",
        "burst": "bigint",
        "prefixes": "bigint",
        "header_bytes": "bigint",
        "mesh": "bigint",
        "skew": "double",
        "unwanted": "double",
        "unwanted_sent": "bigint",
        "separate_hosts": "boolean",
        "bystander_rate": "bigint",
        "connect_rate": "bigint",
        "connect_burst": "bigint",
        "trace": "string",
        "speed": "double",
        "bpf": "string",
        "executable": "string",
        "switch_to": "string",
        "switch_began_ns": "bigint",
        "switch_ended_ns": "bigint",
        "broker_host_cpu_ns": "bigint",
        "cut_through": "boolean",
        "environment": "map<string,string>",
    },
    "latency": {"run_id": "string", "value_ns": "bigint", "count": "bigint"},
    "syscalls": {"run_id": "string", "name": "string", "count": "bigint"},
    "corrected": {"run_id": "string", "value_ns": "bigint", "count": "bigint"},
    "seconds": {"run_id": "string", "second": "bigint", "value_ns": "bigint", "count": "bigint"},
    "samples": {
        "run_id": "string",
        "group": "bigint",
        "at_ns": "bigint",
        "value_ns": "bigint",
        "subscriber": "bigint",
    },
    "steps": {
        "run_id": "string",
        "step": "bigint",
        "rate": "bigint",
        "latency_ns": "bigint",
        "lost": "bigint",
        "verdict": "string",
    },
    "counters": {"run_id": "string", "name": "string", "count": "bigint"},
    "flows": {
        "run_id": "string",
        "flow": "string",
        "sent": "bigint",
        "received": "bigint",
        "lost": "bigint",
        "lag_p99_ns": "bigint",
        "generator_bound": "boolean",
    },
    "flow_latency": {
        "run_id": "string",
        "flow": "string",
        "value_ns": "bigint",
        "count": "bigint",
    },
    "programs": {
        "run_id": "string",
        "name": "string",
        "run_count": "bigint",
        "run_time_ns": "bigint",
        "sent": "bigint",
        "received": "bigint",
    },
}
HISTOGRAM_TABLES = ("latency", "corrected", "seconds", "flow_latency")
# SQL for a bucket's bin, which is an eighth of an octave. Any function that never falls would do.
BIN = "int(log2(value_ns + 1D) * 8)"
# What `subduct analyze` writes. A user may put these into the store's own folder.
REPORT_PAGE, REPORT_FIGURES, REPORT_TABLES = "report.html", "report-figures", "report-tables"
KNOWN_ENTRIES = {*TABLES, "store.json", "hdr", REPORT_PAGE, REPORT_FIGURES, REPORT_TABLES}


@dataclass(frozen=True)
class Workload:
    """The columns of `runs` that say what was asked of a broker. Runs are compared if all agree.

    A new workload key needs its column above, a field here and its wording in `model/titles.py`.
    Do not reorder the fields, since their order is part of every load_id and case_id.
    """

    workload: str
    kind: str
    payload_bytes: int | None
    rate: int | None
    fanout: int
    warmup_ns: int | None
    _: KW_ONLY
    idle_subscriptions: int | None = None
    change_rate: int | None = None
    shape: str | None = None
    subjects: int | None = None
    change_every: int | None = None
    connections: int | None = None
    subject_bytes: int | None = None
    publishers: int | None = None
    queue_members: int | None = None
    messages: int | None = None
    groups: int | None = None
    fallback_share: float | None = None
    packet_loss: float | None = None
    max_latency_ns: int | None = None
    percentile: float | None = None
    arrivals: str | None = None
    burst: int | None = None
    popularity: str | None = None
    skew: float | None = None
    prefixes: int | None = None
    interest: str | None = None
    unwanted: float | None = None
    payload_mix: str | None = None
    header_bytes: int | None = None
    replies: str | None = None
    mesh: int | None = None
    separate_hosts: bool | None = None
    bystander_rate: int | None = None
    connect_rate: int | None = None
    connect_burst: int | None = None
    trace: str | None = None
    speed: float | None = None


# The numeric keys of a plan. Each can be the axis of a plot, of a map and of a crossover.
WORKLOAD_AXES = tuple(
    field.name for field in fields(Workload) if TABLES["runs"][field.name] in ("bigint", "double")
)
VARIANT_AXES = ("batch", "workers", "nodes")


def check_marker(content: bytes, path: str) -> None:
    """Raises AnalysisError unless this store.json is of a version that this release knows."""
    try:
        marker = json.loads(content)
    except ValueError as error:
        raise AnalysisError(f"{path} is not JSON; copy it again from its source") from error
    match marker:
        case {"format": name, "version": int(version)} if name == FORMAT and version >= 1:
            if version > VERSION:
                raise AnalysisError(
                    f"{path} is of format version {version}, and this release reads "
                    f"version {VERSION}; upgrade Subduct"
                )
        case _:
            raise AnalysisError(f"{path} does not describe Subduct's results; name another folder")

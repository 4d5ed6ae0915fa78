"""Decides which runs count, which may be pooled, and which may be compared.

A *load* is one workload at one fan-out in one bench. Only runs of one load are compared.
A *case* is one variant under one load. Only the runs of one case, its repeats, are pooled.
"""

from dataclasses import fields

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.store.schema import Workload

WORKLOAD = tuple(field.name for field in fields(Workload))
LOAD = ("bench_id", *WORKLOAD)
# The batch belongs here because a workload's batch applies to its datagram variants alone.
SETUP = (
    *("variant", "broker", "transport", "offload", "io", "busy_poll", "batch", "tuning"),
    *("workers", "pinned", "client", "by_url", "tls", "permissions", "nodes"),
    *("bpf", "executable", "switch_to", "cut_through"),
)
CASE = ("case_id", "load_id", "workload_id", "setup_id", *LOAD, *SETUP, "role", "machine", "code")
# These columns tell a reader which case a row belongs to.
LABELS = ("case_id", "bench_id", "workload", "variant", "payload_bytes", "rate", "fanout", "batch")

_DEFAULTS = {"client": "'compiled'", "tls": "false", "permissions": "false", "nodes": "1L"}
# A null is no part of an id, so runs that were stored without these columns keep theirs.
_NULL_IF_FALSE = ("separate_hosts", "cut_through")
# A null `pinned` means that the bench started no broker, unless the file predates `client`.
_NOT_STARTED = "client IS NOT NULL AND pinned IS NULL"
_BY_URL = f"""
    {_NOT_STARTED} AND broker NOT IN ('none', 'zeromq', 'nng')
    AND NOT environment['topology'] <=> 'loopback'
"""
# Only a bench on real machines describes its client hosts.
_LINK = """coalesce(link, CASE
    WHEN kind = 'imported' THEN NULL
    WHEN environment['client_host_1'] IS NOT NULL THEN 'network'
    ELSE 'veth'
END)"""
_DEFAULT_XDP = "CASE WHEN link = 'network' THEN 'auto' WHEN link IS NOT NULL THEN 'generic' END"
_PLANNED_LINK = f"link || coalesce(', ' || nullif(xdp, {_DEFAULT_XDP}) || ' XDP', '')"
_AWAKE = "if(keep_awake, ', CPUs kept awake', '')"
# What a run's messages crossed, in words. Runs that differ in it are never compared across benches.
_LINK_SETUP = f"""CASE
    WHEN kind = 'core_only' THEN 'none'
    WHEN link != 'network' AND {_NOT_STARTED} THEN 'outside the testbed'
    ELSE {_PLANNED_LINK}
END || {_AWAKE}"""
_MACHINE = """nullif(concat_ws(', ',
    environment['cpu'], environment['cpus'] || ' CPUs', 'Linux ' || environment['kernel'],
    array_sort(transform(
        filter(map_entries(environment), each -> startswith(each.key, 'client_host_')),
        each -> 'clients on ' || each.value
    ))
), '')"""
# A run against a server given by URL has no BPF hash, and one with `bpf` has its own source's.
# Both take the hash of their build's other runs.
_BUILT_IN_BPF = "if(bpf IS NULL, environment['bpf_hash'], NULL)"
OWN_BPF = "if(bpf IS NULL, NULL, environment['bpf_hash'])"
_CODE = f"""nullif(concat_ws(', ',
    'commit ' || environment['commit'],
    'BPF ' || coalesce(
        {_BUILT_IN_BPF},
        max({_BUILT_IN_BPF}) OVER (PARTITION BY bench_id, environment['build_hash'])
    ),
    'build ' || environment['build_hash']
), '')"""
# A variant's role follows from its settings, because the user may give it any name.
_ROLE = """CASE
    WHEN kind = 'imported' THEN 'other'
    WHEN broker = 'nats-server' THEN 'nats-server'
    WHEN broker = 'relay' AND NOT busy_poll THEN if(transport = 'tcp', 'tcp relay', 'relay')
    WHEN broker = 'relay' THEN 'other'
    WHEN broker = 'af-xdp-relay' THEN 'bypass relay'
    WHEN broker = 'none' THEN 'floor'
    WHEN broker != 'subduct' THEN 'peer'
    WHEN switch_to IS NOT NULL THEN 'switch'
    WHEN cut_through THEN 'cut-through'
    WHEN transport = 'tcp' THEN 'tcp'
    WHEN transport = 'none' THEN 'core'
    WHEN transport != 'datagram' OR offload IS NULL THEN 'other'
    WHEN offload != 'off' THEN 'offload'
    WHEN busy_poll THEN 'busy-polling control'
    ELSE 'sleeping control'
END"""
# Generator-bound runs are set apart as outliers, unless they are the majority of their case's runs.
_SET_APART = """CASE
    WHEN status = 'skipped' THEN 'skipped'
    WHEN status != 'ok' THEN 'failed'
    WHEN generator_bound AND 0 >= sum(
        CASE WHEN status != 'ok' THEN 0 WHEN generator_bound THEN 1 ELSE -1 END
    ) OVER (PARTITION BY case_id) THEN 'generator-bound'
END"""


def label_runs(runs: DataFrame) -> DataFrame:
    """Every run, with its ids, `role`, `machine`, `code`, and why it is `set_apart` if it is.

    A bench whose runs name several machines or links, or differing code, becomes a bench for each.
    `workload_id` and `setup_id` are the same in any bench, and `load_id` and `case_id` are not.
    """
    bench_id = " || ".join(
        (
            "bench_id",
            _if_it_varies("' on ' || coalesce(machine, 'an unknown machine')"),
            _if_it_varies("' with ' || coalesce(code, 'unknown code')"),
            _if_it_varies(f"' over ' || {_PLANNED_LINK} || {_AWAKE}"),
            _if_it_varies(f"' with own BPF ' || {OWN_BPF}", among="bench_id, code, bpf"),
        )
    )
    for columns in (
        {"link": _LINK} | {name: f"nullif({name}, false)" for name in _NULL_IF_FALSE},
        {"by_url": _BY_URL, "machine": _MACHINE, "code": _CODE, "role": _ROLE}
        | {"link_setup": _LINK_SETUP, "xdp": f"coalesce(xdp, {_DEFAULT_XDP})"}
        | {"keep_awake": "coalesce(keep_awake, false)"}
        | {name: f"coalesce({name}, {value})" for name, value in _DEFAULTS.items()},
        {"bench_id": bench_id, "workload_id": digest(*WORKLOAD), "setup_id": digest(*SETUP)},
        {
            "load_id": digest("bench_id", "workload_id"),
            "case_id": digest("bench_id", "workload_id", "setup_id"),
        },
        {"set_apart": _SET_APART},
    ):
        runs = runs.withColumns({name: f.expr(sql) for name, sql in columns.items()})
    return runs


def _if_it_varies(text: str, among: str = "bench_id") -> str:
    """SQL that gives `text` if that differs among a bench's successful runs, and else ''."""
    lowest, highest = (
        f"{extreme}(if(status = 'ok', {text}, NULL)) OVER (PARTITION BY {among})"
        for extreme in ("min", "max")
    )
    return f"if({lowest} != {highest}, coalesce({text}, ''), '')"


def measured_runs(labelled: DataFrame) -> DataFrame:
    """The runs that count in the results."""
    return labelled.where("set_apart IS NULL")


def set_apart_runs(labelled: DataFrame) -> DataFrame:
    """The failed, skipped and generator-bound runs that count in no result."""
    return labelled.where("set_apart IS NOT NULL").select(
        "run_id", "set_apart", "error", "variant", "repeat", *LOAD, "batch"
    )


def benches(labelled: DataFrame) -> DataFrame:
    """A row for each bench. `runs` counts those that are set apart too."""
    return labelled.groupBy("bench_id").agg(
        f.min("started_at_ms").alias("started_at_ms"),
        f.min("machine").alias("machine"),
        f.expr("coalesce(min(if(status = 'ok', code, NULL)), min(code)) AS code"),
        *(f.min(name).alias(name) for name in ("link", "xdp", "keep_awake")),
        f.min("plan_name").alias("plan_name"),
        f.min("plan_text").alias("plan_text"),
        f.count("*").alias("runs"),
    )


def environments(labelled: DataFrame) -> DataFrame:
    """Each `key` and `value` of a bench's environment, with the `variants` that ran under it."""
    return (
        labelled.select("bench_id", "variant", f.explode("environment"))
        .groupBy("bench_id", "key", "value")
        .agg(f.sort_array(f.collect_set("variant")).alias("variants"))
    )


def with_labels(frame: DataFrame, cases: DataFrame) -> DataFrame:
    """Puts each case's bench, workload, variant and main settings before a frame's own columns."""
    own = [column for column in frame.columns if column not in LABELS]
    labels = f.broadcast(cases.select(*LABELS))
    return frame.select("case_id", *own).join(labels, "case_id").select(*LABELS, *own)


def digest(*columns: str) -> str:
    """SQL that hashes the columns into one key, since a null setting would never match a join."""
    return f"left(sha2(to_json(struct({', '.join(columns)})), 256), 16)"

"""Turns a run and its measurement into the store's rows and files."""

import dataclasses
import heapq
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.meters.costs import Costs
from subduct_experiments.plan.runs import Plan, Run
from subduct_experiments.plan.workload import KEYS_BY_FIELD, Workload
from subduct_experiments.runner.measurement import Footprint, Measurement
from subduct_experiments.store import hdr_files
from subduct_experiments.store.buckets import percentile
from subduct_experiments.store.writer import SCHEMAS

COUNTER_COLUMNS = ("kernel_deliveries", "reads", "writes", "l1_hits", "l2_hits", "trie_walks")
# A workload's field goes into the column of its name, if there is one. The duration is measured.
WORKLOAD_COLUMNS = {"kind", *KEYS_BY_FIELD}.intersection(SCHEMAS["runs"].names) - {"duration_ns"}
OUTCOME_COLUMNS = (
    *("duration_ns", "generator_bound", "sent", "received", "lost", "duplicated", "reordered"),
    *("changes", "probes", "unwanted_sent", "publish_ns", "receive_ns"),
)
ROW = struct.Struct("3q")
ROWS_PER_READ = 1 << 14


def settings(plan: Plan, run: Run) -> dict[str, Any]:
    """Returns the columns that say what was asked for. A run that fails has only these."""
    variant, workload = run.variant, run.workload
    ours = variant.broker == "subduct" and variant.is_started
    return {name: getattr(workload, name) for name in WORKLOAD_COLUMNS} | {
        "started_at_ms": time.time_ns() // 10**6,
        "plan_name": plan.name,
        "plan_text": plan.text,
        "workload": workload.name,
        "variant": variant.name,
        "repeat": run.repeat,
        "broker": variant.broker,
        "transport": run.transport,
        "client": variant.client,
        "offload": variant.offload,
        "busy_poll": variant.busy_poll,
        "batch": run.batch,
        "rate": None if workload.kind == "search" else workload.rate,
        "fanout": run.fanout,
        "tuning": variant.tuning_text if ours else None,
        "workers": variant.workers if ours else None,
        "pinned": variant.pinned if variant.is_started else None,
        "packet_loss": workload.loss,
        "payload_mix": workload.payload_mix and str(workload.payload_mix),
        "trace": workload.trace and f"{workload.trace.name} {workload.trace_digest}",
        "groups": 1 if workload.separate_hosts else plan.hosts.groups,
        "tls": variant.tls,
        "permissions": variant.permissions if variant.is_started else None,
        "nodes": variant.nodes if variant.is_started else None,
        "bpf": variant.bpf.text if variant.bpf else None,
        "executable": variant.executable.text if variant.executable else None,
        "cut_through": variant.cut_through if ours else None,
        "switch_to": variant.switch_to,
        "link": plan.hosts.link,
        "xdp": plan.hosts.xdp,
        "keep_awake": plan.hosts.keep_awake,
    }


def unstored_settings(workload: Workload) -> list[object]:
    """Returns the values by which two workloads can differ although their rows look alike."""
    stored = {*WORKLOAD_COLUMNS, "fanouts", "loss", "raw_samples"}
    return [getattr(workload, field) for field in KEYS_BY_FIELD if field not in stored]


def broker_host_cpu_ns(plan: Plan, run: Run, costs: Costs) -> int | None:
    """Returns None unless the timed CPUs do all of the broker's work, and none of the clients'."""
    hosts = plan.hosts
    if hosts.broker:
        is_apart = all(client.ssh != hosts.broker.ssh for client in hosts.clients)
    else:
        is_apart = hosts.link == "nic" and run.variant.pinned
    return costs.broker_host_cpu_ns if is_apart else None


def _generator_idle_ns(outcome: Outcome, costs: Costs) -> int | None:
    """The clients' receive work interrupts the generator's waits, and is work all the same.

    The waits are taken to suffer as large a share of it as they have of the run's time.
    """
    if not outcome.generator_idle_ns:
        return outcome.generator_idle_ns
    interrupted_share = min(1, costs.generator_interrupt_ns / outcome.duration_ns)
    return round(outcome.generator_idle_ns * (1 - interrupted_share))


def figures(plan: Plan, run: Run, measurement: Measurement) -> dict[str, Any]:
    """Returns the columns that say what was measured."""
    outcome, costs = measurement.outcome, measurement.costs
    row: dict[str, Any] = {
        "status": "ok",
        "io": costs.io,
        "syscalls": None if costs.syscalls is None else sum(costs.syscalls.values()),
        "context_switches": costs.context_switches,
        "broker_cpu_ns": costs.broker_cpu_ns,
        "broker_host_cpu_ns": broker_host_cpu_ns(plan, run, costs),
        "broker_memory_bytes": costs.broker_memory_bytes,
        "machine_cpu_ns": costs.machine.busy_ns,
        "steal_ns": costs.machine.steal_ns,
        "switch_began_ns": costs.switch_began_ns,
        "switch_ended_ns": costs.switch_ended_ns,
        "found_rate": measurement.found_rate,
        **{name: costs.counters.get(name) for name in COUNTER_COLUMNS},
    }
    if isinstance(outcome, Footprint):
        return row | dataclasses.asdict(outcome) | {"changes": 0}
    # An unpinned broker works on the generator's CPU too, and one given by URL may be elsewhere.
    is_accounted = run.variant.pinned and not run.variant.url
    return row | {
        **{name: getattr(outcome, name) for name in OUTCOME_COLUMNS},
        "lag_p99_ns": percentile(outcome.lag, 99),
        "lag_max_ns": percentile(outcome.lag, 100),
        "generator_idle_ns": _generator_idle_ns(outcome, costs) if is_accounted else None,
    }


def tables(measurement: Measurement) -> dict[str, Iterable[Sequence[Any]]]:
    outcome, costs = measurement.outcome, measurement.costs
    rows: dict[str, Iterable[Sequence[Any]]] = {
        "syscalls": (costs.syscalls or {}).items(),
        "counters": [(name, count) for name, count in costs.counters.items() if count],
        "programs": costs.programs,
        "steps": [(at, *dataclasses.astuple(step)) for at, step in enumerate(measurement.steps)],
    }
    if isinstance(outcome, Footprint):
        return rows
    samples = ((at, *row) for at, file in enumerate(outcome.samples) for row in _rows(file))
    return rows | {
        "latency": outcome.latency,
        "corrected": outcome.corrected,
        "seconds": _seconds(outcome),
        "samples": samples,
        "flows": [
            (f.name, f.sent, f.received, f.lost, percentile(f.lag, 99), f.generator_bound)
            for f in outcome.flows
        ],
        "flow_latency": [(flow.name, *bucket) for flow in outcome.flows for bucket in flow.latency],
    }


def exports(measurement: Measurement) -> dict[str, Iterable[bytes]]:
    """Returns the HdrHistogram files, by the suffixes of their names."""
    outcome = measurement.outcome
    files: dict[str, Iterable[bytes]] = {}
    if isinstance(outcome, Outcome):
        if outcome.latency:
            files["hgrm"] = hdr_files.hgrm(outcome.latency)
        if outcome.corrected:
            files["corrected.hgrm"] = hdr_files.hgrm(outcome.corrected)
        if outcome.seconds:
            span = outcome.started_at_ms, outcome.duration_ns
            files["hlog"] = hdr_files.hlog(_seconds(outcome), *span)
    return files


def _seconds(outcome: Outcome) -> Iterator[tuple[int, ...]]:
    return heapq.merge(*map(_rows, outcome.seconds))


def _rows(file: IO[bytes]) -> Iterator[tuple[int, ...]]:
    file.seek(0)
    while chunk := file.read(ROW.size * ROWS_PER_READ):
        yield from ROW.iter_unpack(chunk)

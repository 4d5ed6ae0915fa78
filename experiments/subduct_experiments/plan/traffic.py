"""Completes the keys of mixed traffic with what follows from them, and refuses their conflicts."""

import dataclasses
import math
from typing import Any

from subduct.errors import SubductError
from subduct_experiments.plan.brokers import BROKERS
from subduct_experiments.plan.hosts import Hosts
from subduct_experiments.plan.replay import read_recording, recording_of
from subduct_experiments.plan.table import MAX_DURATION_NS, Table
from subduct_experiments.plan.variant import Variant
from subduct_experiments.plan.workload import (
    MAX_IDLE_SUBSCRIPTIONS,
    MAX_PAYLOAD_BYTES,
    MAX_RATE,
    MAX_WINDOW,
    MIXED_KEYS,
    Workload,
)

MAX_SUBSCRIBERS = 2000
MIN_REPLAY_NS = 10**6
# A key, and those that it cannot go with, each with the reason.
EXCLUSIONS = {
    "mesh": {
        "publishers": "each connection of a mesh publishes",
        "prefixes": "each connection of a mesh has a prefix",
        "separate_hosts": "each connection of a mesh both publishes and subscribes",
    },
    "payload_mix": {"payload_bytes": "payload_mix gives the sizes"},
}
NEEDS = {"connect_burst": "connect_rate", "synchronized": "separate_hosts"}


def complete(table: Table, workload: Workload, max_subjects: int) -> Workload:
    """``max_subjects`` is the most in the workload's sweep, all of which gets the same clients."""
    for key, others in EXCLUSIONS.items():
        for other, reason in others.items() if key in table else ():
            table.forbid(other, f"{reason}: remove one of the two")
    for key, needed in NEEDS.items():
        if needed not in table:
            table.forbid(key, f"it has no meaning without {needed}: set that too")
    changes: dict[str, Any] = _replay_settings(table, workload) if workload.trace else {}
    if workload.mesh:
        changes |= {"publishers": workload.mesh, "popularity": workload.popularity or "uniform"}
    if "subjects" not in table and not workload.trace:
        changes["subjects"] = workload.prefix_count
    if workload.payload_mix:
        changes["payload_bytes"] = round(sum(size * share for size, share in workload.payload_mix))
    if workload.popularity == "zipf":
        changes["skew"] = workload.skew or 1.0
    elif "skew" in table:
        raise table.error("skew", 'only a Zipf distribution has one: set popularity = "zipf"')
    has_frames = any(variant.transport == "datagram" for variant in workload.variants)
    if has_frames and max_subjects > 1 and not workload.is_mixed:
        changes["interest"] = "prefix"  # A plain stream of frames has one subject.
    return dataclasses.replace(workload, **changes)


def _replay_settings(table: Table, workload: Workload) -> dict[str, Any]:
    assert workload.trace
    try:
        recording = read_recording(workload.trace)
    except SubductError as error:
        raise table.error("trace", str(error)) from None
    speed, trace = workload.speed or 1.0, recording.trace
    span_ns = max(MIN_REPLAY_NS, math.ceil(recording.span_ns / speed))
    if span_ns > MAX_DURATION_NS and not workload.duration_ns:
        raise table.error("trace", "it would take over 24 hours: raise speed, or set duration")
    return {
        "speed": speed,
        "duration_ns": min(span_ns, workload.duration_ns or span_ns),
        "warmup_ns": min(span_ns, workload.warmup_ns),
        "rate": min(MAX_RATE, max(1, round(len(trace.times_ns) * 1e9 / span_ns))),
        "payload_bytes": round(float(recording.payload_bytes.mean())),
        "subjects": len(trace.subjects),
        "trace_digest": trace.digest,
    }


def check_traffic(table: Table, workload: Workload, hosts: Hosts) -> None:
    if 0 < (workload.connect_rate or 0) * workload.duration_ns < 10**9:
        raise table.error("connect_rate", "the duration has no room for one connection: raise it")
    for key, rate, burst in (
        ("burst", workload.rate, (workload.burst or 0) * workload.batch),
        ("connect_burst", workload.connect_rate, workload.connect_burst or 0),
    ):
        if rate and rate * workload.duration_ns < burst * 10**9:
            raise table.error(key, "at this rate, the duration has no room for one: use less")
    if workload.is_mixed:
        _check_mixed(table, workload)
        _check_subscribers(table, workload)
    if workload.separate_hosts and hosts.groups < 2:
        raise table.error("separate_hosts", "it needs two client hosts: set hosts.clients = 2")


def _check_mixed(table: Table, workload: Workload) -> None:
    cause = next((key for key in (*MIXED_KEYS, "separate_hosts") if key in table), "subjects")
    for key in "same_connection", "change_every", "fallback_share":
        table.forbid(key, f"only a plain stream has it, and {cause} makes this mixed: remove one")
    if 0 in workload.fanouts:
        raise table.error("fanout", f"{cause} needs subscribers: raise it")
    if workload.batch > 1 and workload.replies in ("unanswered", "answered"):
        raise table.error("batch", "each message has its own reply subject, and a frame only one")
    if (workload.window or 0) > MAX_WINDOW // 2:
        raise table.error("window", f"mixed traffic needs one of at most {MAX_WINDOW // 2}")
    if workload.largest_payload_bytes + (workload.header_bytes or 0) > MAX_PAYLOAD_BYTES:
        raise table.error(
            "header_bytes", f"with the payload, it may be {MAX_PAYLOAD_BYTES} at most"
        )
    if workload.subject_bytes and len(workload.subject) != workload.subject_bytes:
        raise table.error("subject_bytes", f"these subjects need {len(workload.subject)} or more")


def _check_subscribers(table: Table, workload: Workload) -> None:
    listeners = max(workload.fanouts) * max(1, workload.queue_members)
    interests = workload.subjects if workload.interest == "literal" else workload.prefix_count
    if workload.trace:
        if workload.interest == "pattern":
            raise table.error(
                "interest", 'a trace has no known patterns: use "prefix" or "literal"'
            )
        interests = len(recording_of(workload).interests(workload.interest == "literal")[0])
        if interests < workload.prefix_count:
            raise table.error("prefixes", f"the trace has only {interests:,} to deal: use fewer")
    elif workload.subjects < workload.prefix_count:
        raise table.error("subjects", f"each prefix needs one: use {workload.prefix_count} or more")
    if workload.mesh and listeners >= workload.mesh:
        raise table.error("mesh", f"{listeners} connections listen, and another must publish")
    if not workload.mesh and workload.prefix_count * listeners > MAX_SUBSCRIBERS:
        raise table.error(
            "prefixes" if "prefixes" in table else "queue_members",
            f"prefixes, fanout and queue members make over {MAX_SUBSCRIBERS:,} subscribers",
        )
    if interests * listeners > MAX_IDLE_SUBSCRIPTIONS:
        raise table.error("interest", f"it makes over {MAX_IDLE_SUBSCRIPTIONS:,} subscriptions")


def _is_plain_mesh(workload: Workload) -> bool:
    return (
        workload.fanouts == (1,)
        and workload.interest in (None, "prefix")
        and workload.replies in (None, "none")
        and not workload.header_bytes
    )


def traffic_conflict(workload: Workload, variant: Variant) -> str | None:
    """Returns why the variant cannot run this traffic, or None if it can."""
    if workload.kind == "storm" and BROKERS[variant.broker].scheme != "nats":
        return "cannot take a storm, which needs a NATS server"
    if workload.kind == "storm" and variant.client != "compiled":
        return "names a client, and the generator makes a storm's connections itself"
    if BROKERS[variant.broker].scheme == "nats" and variant.client != "python":
        return None
    if workload.mesh and (variant.broker, variant.transport) == ("relay", "tcp"):
        if not _is_plain_mesh(workload):
            return "relays a mesh only at fan-out 1, by prefix, and with no headers or replies"
    elif workload.is_mixed:
        return "cannot run mixed traffic, which needs a NATS server and a client other than python"
    if workload.bystander_rate or workload.connect_rate:
        return (
            "cannot have a bystander or new connections, which need a NATS client other than python"
        )
    return None

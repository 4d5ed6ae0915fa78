"""Refuses a workload whose keys conflict with one another, with a variant or with the hosts."""

from subduct import frame
from subduct_experiments.plan.brokers import BROKERS
from subduct_experiments.plan.hosts import Hosts
from subduct_experiments.plan.table import Table
from subduct_experiments.plan.traffic import check_traffic, traffic_conflict
from subduct_experiments.plan.variant import Variant, offload_conflict
from subduct_experiments.plan.workload import (
    MAX_CONNECT_BURST,
    NUMBER_BYTES,
    SHAPES,
    UNLIMITED,
    Workload,
)

FORWARDING_MODES = ("xdp", "tc", "full")
LOCAL_KINDS = ("memory", "core_only", "time_to_kernel", "storm")
MAX_FRAME_BYTES = 1472  # UDP over IPv4, with the testbed's MTU of 1,500.
MAX_WINDOW_BYTES = 32 << 20  # Half of what makes a broker cut a subscriber off.
MAX_REPLY_BYTES = len("_INBOX.bench.000.4294967295")
MAX_TIMED_MESSAGES = 1 << 20
MAX_SUBSCRIBERS = 512
LINE_OVERHEAD_BYTES = 20
MAX_REPLAY_BYTES = 1 << 30


def check_workload(table: Table, workload: Workload, hosts: Hosts) -> None:
    _check_combination(table, workload)
    check_traffic(table, workload, hosts)
    _check_hosts(table, workload, hosts)
    for variant in workload.variants:
        reason = _conflict(workload, variant) or _conflict_with_hosts(workload, variant, hosts)
        if reason:
            cure = 'give it transport = "tcp", or list' if reason.endswith("TCP") else "list"
            raise table.error("variants", f"{variant.name!r} {reason}: {cure} only the others")
    _check_frames(table, workload)
    _check_amounts(table, workload)


def _check_combination(table: Table, workload: Workload) -> None:
    if workload.kind == "storm":
        if not 0 < (workload.connections or 0) <= MAX_CONNECT_BURST:
            raise table.error("connections", f"a storm has 1 to {MAX_CONNECT_BURST:,} at a time")
        return
    has_no_subscriber, has_subscriber = 0 in workload.fanouts, any(workload.fanouts)
    if has_no_subscriber and (workload.rate or workload.timed):
        raise table.error(
            "fanout", 'with no subscriber, nothing is timed: raise it, or set kind = "flat_out"'
        )
    if workload.payload_bytes < NUMBER_BYTES and (has_subscriber or workload.kind == "core_only"):
        raise table.error(
            "payload_bytes",
            f"a payload starts with its number: use {NUMBER_BYTES} or more, or set fanout = 0",
        )
    for key in "queue_members", "same_connection":
        if has_no_subscriber and getattr(workload, key):
            raise table.error(key, "at fanout 0 nobody subscribes: remove it, or raise fanout")
    if workload.same_connection and workload.publishers > 1:
        raise table.error("same_connection", "only a lone publisher shares it: set publishers = 1")
    if workload.same_connection and workload.change_every:
        raise table.error("same_connection", "the changes need the publisher's sids: remove it")
    if workload.change_every and workload.publishers > 1:
        raise table.error("change_every", "one's SUB would catch another's PUB: set publishers = 1")
    if workload.raw_samples and not workload.is_timed:
        raise table.error("raw_samples", "nothing is timed: remove it, or set timed = true")
    if workload.change_every and workload.subjects == 1:
        raise table.error("change_every", "each SUB takes another subject: set subjects over 1")
    if workload.kind == "memory" and not (workload.connections or workload.idle_subscriptions):
        raise table.error("connections", "nothing is held: set this, or idle_subscriptions")


def _check_hosts(table: Table, workload: Workload, hosts: Hosts) -> None:
    if workload.kind in LOCAL_KINDS and (hosts.clients or hosts.bridged):
        raise table.error(
            "kind", f"a {workload.kind} run places its own hosts: move it to a plan without [hosts]"
        )
    if workload.loss is not None and hosts.clients:
        raise table.error("loss", "only the testbed's bridge drops packets: use namespaces")


def _conflict_with_hosts(workload: Workload, variant: Variant, hosts: Hosts) -> str | None:
    if workload.loss is not None and not variant.is_started:
        return "does not cross the testbed's bridge, where packets are dropped"
    if not BROKERS[variant.broker].has_subjects and hosts.groups > 1:
        return "has no subjects to keep the groups of clients apart"
    if variant.permissions and hosts.groups > 1 and not workload.separate_hosts:
        return "has permissions, which name the subjects of only one group of clients"
    if variant.is_started and hosts.clients and not hosts.broker:
        return "must be started somewhere, and hosts.broker is missing"
    uses_bpf = variant.offloads or variant.broker == "af-xdp-relay"
    if uses_bpf and hosts.broker and not hosts.broker.interface:
        return "needs an interface for its BPF programs, and hosts.broker.interface is missing"
    return None


def _conflict(workload: Workload, variant: Variant) -> str | None:
    """Returns why the variant cannot run the workload, or None if it can."""
    if reason := offload_conflict(variant, workload.kind, workload.duration_ns, workload.messages):
        return reason
    if reason := traffic_conflict(workload, variant):
        return reason
    if workload.shape and variant.offload not in FORWARDING_MODES:
        return f"never forwards in the kernel (offload {', '.join(FORWARDING_MODES)})"
    if workload.kind == "core_only" and (reason := _conflict_with_core(variant)):
        return reason
    if variant.nodes > 1 and (
        workload.kind in ("memory", "storm") or 0 in workload.fanouts or workload.same_connection
    ):
        return "has two nodes, and nothing would cross them: that needs separate subscribers"
    if workload.queue_members and not BROKERS[variant.broker].has_queue_groups:
        return "has no queue groups in its driver"
    if workload.fallback_share is not None and (
        variant.broker != "subduct" or variant.transport != "datagram"
    ):
        return "does not send frames to Subduct, and so nothing of it can fall back"
    if variant.transport == "datagram":
        if workload.kind in ("memory", "core_only"):
            return f"sends frames, and a {workload.kind} run needs TCP"
        if 0 in workload.fanouts or workload.same_connection:
            return "sends frames, and fanout 0 and same_connection need TCP"
    has_subjects = workload.subjects > 1 and not workload.is_mixed
    if variant.client != "compiled" and (0 in workload.fanouts or has_subjects):
        return "has a Python client, and fanout 0 and several subjects need the compiled one"
    if variant.client != "compiled" and (workload.fallback_share is not None or workload.shape):
        return "has a Python client, and fallback_share and time_to_kernel need the compiled one"
    return _conflict_with_features(workload, variant)


def _conflict_with_core(variant: Variant) -> str | None:
    if variant.broker != "subduct" or variant.url:
        return "is not Subduct, whose core alone can be run"
    if variant.needs_config:
        return "has tls, permissions or nodes, and a core_only run has no config file"
    tuned = variant.tuning.needing_uring or not variant.tuning.read_sizing
    if variant.io != "auto" or variant.busy_poll or tuned or variant.client != "compiled":
        return "has settings for I/O, and a core_only run does none"
    return None if variant.pinned else "is not pinned, and a core_only run pins every worker"


def _conflict_with_features(workload: Workload, variant: Variant) -> str | None:
    speaks_nats = BROKERS[variant.broker].scheme == "nats"
    if workload.kind == "memory" and not (speaks_nats and variant.is_started):
        return "is not a NATS server that the bench starts, which a run for memory needs"
    if (workload.idle_subscriptions or workload.change_rate) and not speaks_nats:
        return "has no NATS subjects, and so no background subscriptions"
    if workload.same_connection and not (speaks_nats and variant.client == "compiled"):
        return "cannot subscribe on the publisher's connection"
    if not BROKERS[variant.broker].has_subjects and workload.kind == "round_trip":
        return "has no subjects to tell a reply from a request"
    if variant.broker == "none":
        if workload.publishers > 1 or workload.change_every:
            return "joins one publisher to its subscribers, and has no subscriptions to change"
        if variant.transport == "memory" and workload.fanouts != (1,):
            return "hands its messages to exactly one subscriber"
    return None


def _check_frames(table: Table, workload: Workload) -> None:
    framed = [variant.name for variant in workload.variants if variant.transport == "datagram"]
    if not framed:
        if workload.batch > 1:
            raise table.error("batch", "only frames are batched, and every variant uses TCP")
        return
    if workload.is_mixed and workload.batch == 1 and (workload.payload_mix or workload.trace):
        return  # A message that fits no frame goes by TCP.
    # No run makes more subscriptions than a sid of nine digits can number.
    subject = SHAPES[workload.shape][1] % (10**9 - 1) if workload.shape else workload.subject
    if workload.kind == "round_trip":
        subject = workload.reply_subject
    if len(subject) > frame.MAX_SUBJECT:
        raise table.error("subject_bytes", "the reply's subject would not fit a frame: use less")
    room = MAX_FRAME_BYTES - frame.HEADER_BYTES - len(subject) - len(workload.frame_reply)
    if workload.replies in ("unanswered", "answered"):
        room -= MAX_REPLY_BYTES
    fit = room // (frame.LENGTH_BYTES + workload.largest_payload_bytes)
    if not fit:
        limit = room - frame.LENGTH_BYTES
        raise table.error(
            "payload_bytes", f"variant {framed[0]!r} sends frames, which hold at most {limit}"
        )
    if workload.batch > fit:
        raise table.error("batch", f"a frame holds at most {fit} payloads of this size")
    if (workload.messages or 0) % workload.batch:
        raise table.error("messages", f"frames are whole: use a multiple of {workload.batch}")


def _check_amounts(table: Table, workload: Workload) -> None:
    is_even = workload.rate and not workload.trace
    if is_even and (workload.rate or 0) * workload.duration_ns < workload.batch * 10**9:
        raise table.error("duration", "too short to send anything at this rate")
    if not workload.is_mixed and max(workload.fanouts) * workload.queue_members > MAX_SUBSCRIBERS:
        raise table.error("queue_members", f"times fanout, it may be {MAX_SUBSCRIBERS} at most")
    replay_bytes = workload.subjects * workload.message_bytes
    if workload.kind == "core_only" and replay_bytes > MAX_REPLAY_BYTES:
        limit = MAX_REPLAY_BYTES // workload.message_bytes
        raise table.error("subjects", f"a message for each is kept in memory: use at most {limit}")
    if workload.window == UNLIMITED:
        if not workload.messages:
            raise table.error("window", "with none, a backlog could grow without end: set messages")
        if workload.timed and workload.messages > MAX_TIMED_MESSAGES:
            raise table.error("messages", f"with no window, {MAX_TIMED_MESSAGES} can be timed")
    elif workload.window:
        line_bytes = LINE_OVERHEAD_BYTES + len(workload.subject)
        body_bytes = workload.payload_bytes + (workload.header_bytes or 0)
        limit = MAX_WINDOW_BYTES // (line_bytes + body_bytes)
        if workload.window > limit:
            raise table.error("window", f"over {limit} such messages, a subscriber may be cut off")
        if workload.window < workload.batch * (1 if workload.is_mixed else workload.publishers):
            raise table.error(
                "window", f"smaller than one batch of {workload.batch} from each publisher"
            )

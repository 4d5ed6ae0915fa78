"""Describes a plan's runs in words, for --dry-run and for the lines of progress."""

from collections.abc import Sequence

from subduct_experiments.plan.runs import Plan, Run
from subduct_experiments.plan.workload import KEYS_BY_FIELD, UNLIMITED, Workload

# Rough times, for the estimate: to connect and store each run, and to start each broker.
RUN_OVERHEAD_S = 0.25
BROKER_START_S = 1.5


def summary(plan: Plan, runs: Sequence[Run]) -> str:
    load_s = sum(run.load_ns for run in runs) / 1e9
    starts = len({run.variant for run in runs}) + sum(run.workload.kind == "memory" for run in runs)
    needed_s = load_s + RUN_OVERHEAD_S * len(runs) + BROKER_START_S * starts
    needed = f"{needed_s:.0f} s" if needed_s < 120 else f"{needed_s / 60:,.0f} min"
    count = f"{len(runs)} run{'s' * (len(runs) != 1)}"
    about = "at most" if any(run.workload.messages for run in runs) else "about"
    return f"{plan.name}: {count}, {load_s:,.1f} s of load, {about} {needed} in all"


def _names(plan: Plan) -> dict[Workload, str]:
    """Returns each workload's name, with the values that set it apart within its sweep."""
    names = {}
    for name in dict.fromkeys(workload.name for workload in plan.workloads):
        sweep = [workload for workload in plan.workloads if workload.name == name]
        labels = {
            field: key.label
            for field, key in KEYS_BY_FIELD.items()
            if key.label and len({getattr(each, field) for each in sweep}) > 1
        }
        for each in sweep:
            details = (label.format(getattr(each, field) or 0) for field, label in labels.items())
            names[each] = ", ".join([name, *details])
    return names


def _fanout(run: Run) -> str:
    return "-" if run.workload.kind in ("memory", "storm") else f"1:{run.fanout}"


class Labels:
    """Names runs in columns that line up."""

    def __init__(self, plan: Plan) -> None:
        runs = plan.runs()
        self._total = len(runs)
        self._names = _names(plan)
        self._workload_width = max(map(len, self._names.values()))
        self._variant_width = max(len(run.variant.name) for run in runs)
        self._fanout_width = max(len(_fanout(run)) for run in runs)

    def of(self, number: int, run: Run) -> str:
        return (
            f"{number:{len(str(self._total))}}/{self._total}"
            f"  {self._names[run.workload]:{self._workload_width}}"
            f"  {_fanout(run):{self._fanout_width}}"
            f"  {run.variant.name:{self._variant_width}}"
        )


def describe_runs(plan: Plan) -> str:
    labels = Labels(plan)
    lines = [f"{labels.of(number, run)}  {_load(run)}" for number, run in enumerate(plan.runs(), 1)]
    return "\n".join([*lines, summary(plan, plan.runs())])


def _activity(run: Run) -> str:
    workload, workers = run.workload, run.variant.workers
    pace = f"at {workload.rate:,}/s" if workload.rate else "flat out"
    pace = {
        "round_trip": f"there and back {pace}",
        "closed_loop": f"in a closed loop {pace}",
        "search": f"at the highest rate, searched from {workload.rate or 0:,}/s,",
    }.get(workload.kind, pace)
    if workload.kind == "memory":
        return "memory of a new broker, idle"
    if workload.kind == "storm":
        return f"new connections, {workload.connections:,} at a time,"
    if workload.shape:
        return f"new {workload.shape} subscriptions {pace}"
    path = {
        "tcp": "over TCP",
        "memory": "through memory",
        "datagram": f"in frames of {run.batch}",
        "none": f"through the core alone, on {workers} worker{'s' * (workers != 1)},",
    }[run.transport]
    if workload.header_bytes:
        path = "over TCP" + ", as a frame holds no header," * (run.transport == "datagram")
    if workload.trace:
        return f"{workload.trace.name} at {workload.speed:g}x, on average {pace}, {path}"
    return f"{workload.payload_bytes} B{' on average' * bool(workload.payload_mix)} {pace} {path}"


def _load(run: Run) -> str:
    workload, variant = run.workload, run.variant
    parts = [
        f"{_activity(run)} for {workload.duration_ns / 1e9:g} s",
        not run.fanout and workload.kind != "memory" and "publish only",
        workload.subjects > 1 and f"{workload.subjects:,} subjects",
        workload.popularity == "uniform" and "chosen at random",
        workload.popularity == "zipf" and f"Zipf with skew {workload.skew:g}",
        workload.prefixes and f"{workload.prefixes:,} prefixes",
        workload.interest and f"subscribed by {workload.interest}",
        workload.unwanted and f"{workload.unwanted * 100:g}% unwanted",
        workload.arrivals == "poisson" and "random arrivals",
        workload.burst and f"bursts of {workload.burst:,}",
        workload.header_bytes and f"{workload.header_bytes:,} B of headers",
        workload.replies == "unanswered" and "reply subjects",
        workload.replies == "answered" and "each answered",
        workload.separate_hosts and "subscribers on other hosts",
        workload.bystander_rate and f"a bystander at {workload.bystander_rate:,}/s",
        workload.connect_rate and f"{workload.connect_rate:,} new connections/s",
        workload.connect_burst and f"{workload.connect_burst:,} at a time",
        workload.subject_bytes and f"{workload.subject_bytes} B a subject",
        workload.change_every and f"a SUB and an UNSUB every {workload.change_every:,} messages",
        workload.kind == "memory"
        and workload.connections
        and f"{workload.connections:,} idle connections",
        workload.idle_subscriptions and f"{workload.idle_subscriptions:,} idle subscriptions",
        workload.change_rate and f"{workload.change_rate:,} changes/s",
        f"a mesh of {workload.mesh:,}"
        if workload.mesh
        else workload.publishers > 1 and f"{workload.publishers} publishers",
        workload.queue_members and f"queue groups of {workload.queue_members}",
        workload.messages and f"{workload.messages:,} messages at most",
        workload.window == UNLIMITED and "no window",
        workload.fallback_share and f"{workload.fallback_share * 100:g}% falling back",
        workload.loss and f"{workload.loss * 100:g}% of packets dropped",
        variant.client == "python" and "Python client",
        variant.client in ("asyncio", "blocking") and f"{variant.client} client",
        variant.workers > 1 and workload.kind != "core_only" and f"{variant.workers} workers",
        variant.cut_through and "cut-through",
        variant.switch_to and f"switching to {variant.switch_to}",
        variant.tuning_text,
        not variant.pinned and "unpinned",
    ]
    return ", ".join(str(part) for part in parts if part)

"""Names the benches, loads, cases and runs in tables, plots and sentences."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from subduct_spark.model.formatting import count, plural, printable, series
from subduct_spark.model.results import Bench, Case, ExcludedRun, Load, Skip
from subduct_spark.store.schema import Workload

CLIENTS = {"python": "Python client", "asyncio": "asyncio client", "blocking": "blocking client"}


def _size_mix(mix: str) -> str:
    """Turns the store's "64:0.8 1024:0.2" into "80% of 64 B and 20% of 1,024 B"."""
    parts = re.findall(r"(\d+):(\d+(?:\.\d+)?(?:e-\d+)?)", mix)
    shares = [f"{float(share) * 100:.3g}% of {int(size):,} B" for size, share in parts]
    return series(shares or [mix])


# The keys that make traffic other than one steady stream. Each is null unless planned.
_TRAFFIC_FORMATS: dict[str, Callable[[Any], str]] = {
    "trace": lambda trace: f"trace {trace}",
    "speed": lambda speed: f"{speed:g}x speed",
    "payload_mix": _size_mix,
    "header_bytes": lambda size: f"{size:,} B of headers",
    "arrivals": lambda arrivals: f"{arrivals.capitalize()} arrivals",
    "burst": lambda amount: f"bursts of {amount:,}",
    "popularity": lambda name: f"{'Zipf' if name == 'zipf' else name} popularity",
    "skew": lambda skew: f"skew {skew:g}",
    "prefixes": lambda amount: f"{amount:,} prefix{'' if amount == 1 else 'es'}",
    "interest": lambda interest: f"{interest} subscriptions",
    "unwanted": lambda share: f"{share * 100:g}% unwanted",
    "replies": lambda replies: "no reply subjects" if replies == "none" else f"{replies} requests",
    "mesh": lambda amount: f"a mesh of {amount:,}",
    "separate_hosts": lambda _: "separate hosts",
    "bystander_rate": lambda rate: f"a bystander at {rate:,}/s",
    "connect_rate": lambda rate: f"{plural(rate, 'new connection')}/s",
    "connect_burst": lambda amount: f"connecting {amount:,} at once",
}
TRAFFIC_KEYS = tuple(_TRAFFIC_FORMATS)
# The wording of each field of `Workload`, but its name and its kind.
_SETTING_FORMATS: dict[str, Callable[[Any], str]] = {
    "payload_bytes": lambda size: f"{size:,} B",
    "rate": lambda rate: f"{rate:,}/s",
    "fanout": lambda fanout: f"fan-out {fanout}",
    "shape": str,
    "publishers": lambda amount: plural(amount, "publisher"),
    "queue_members": lambda amount: f"queue groups of {amount}" if amount else "no queue groups",
    "messages": lambda amount: plural(amount, "message"),
    "groups": lambda amount: plural(amount, "client group"),
    "subjects": lambda amount: plural(amount, "subject"),
    "subject_bytes": lambda size: f"{size} B a subject",
    "change_every": lambda amount: f"SUB and UNSUB every {amount:,}",
    "connections": lambda amount: plural(amount, "connection"),
    "idle_subscriptions": lambda amount: plural(amount, "idle subscription"),
    "change_rate": lambda rate: f"{plural(rate, 'change')}/s",
    "fallback_share": lambda share: f"{share * 100:g}% fall back",
    "packet_loss": lambda share: f"{share * 100:g}% packet loss",
    "percentile": lambda percentile: f"p{percentile:g}",
    "max_latency_ns": lambda bound: f"within {bound / 1e6:g} ms",
    "warmup_ns": lambda time: f"{time / 1e9:g} s of warm-up",
    **_TRAFFIC_FORMATS,
}
_VARIANT_FORMATS: dict[str, Callable[[Any], str]] = {
    "batch": lambda amount: f"batches of {amount}",
    "workers": lambda amount: plural(amount, "worker"),
    "nodes": lambda amount: plural(amount, "node"),
}
# A title shows each of these settings unless it is null or has the value here.
_OMITTED_VALUES = {
    **dict.fromkeys(("publishers", "groups", "subjects"), 1),
    **dict.fromkeys(("queue_members", "messages", "subject_bytes", "change_every"), 0),
    **dict.fromkeys(("idle_subscriptions", "change_rate"), 0),
    **dict.fromkeys(("fallback_share", "packet_loss", *TRAFFIC_KEYS)),
}


def load_title(load: Load, *swept: str) -> str:
    """The title of a sweep leaves out what is `swept`, which may be any keys."""
    if load.kind == "memory":
        held = {"idle connection": load.connections, "idle subscription": load.idle_subscriptions}
        amounts = zip(("connections", "idle_subscriptions"), held.items(), strict=True)
        what = " and ".join(
            f"{noun}s" if key in swept else plural(amount or 0, noun)
            for key, (noun, amount) in amounts
            if amount or key in swept
        )
        return f"{printable(load.workload)}: memory for {what or 'nothing'}"
    if load.kind == "storm":
        at_once = "" if "connections" in swept else f", {count(load.connections)} at a time"
        return f"{printable(load.workload)}: new connections{at_once}"
    parts = [_pace(load, swept)]
    match datagram_batches(load):
        case [batch] if batch > 1 and "batch" not in swept:
            parts.append(f"datagrams in batches of {batch}")
    parts += [
        setting(name, value)
        for name, omitted in _OMITTED_VALUES.items()
        if (value := getattr(load, name)) not in (None, omitted) and name not in swept
    ]
    how = ", ".join(filter(None, parts))
    if load.kind == "time_to_kernel":
        return printable(f"{load.workload}: new {load.shape} subscriptions {how}")
    where = f", fan-out {load.fanout}" if load.fanout else ", publish only"
    shown = "fanout" not in swept and load.kind != "round_trip"
    size = "imported" if load.payload_bytes is None else f"{load.payload_bytes:,} B"
    size += " on average" if load.payload_mix or load.kind == "replay" else ""
    size = "each size" if "payload_bytes" in swept else size
    return printable(f"{load.workload}{where if shown else ''}: {size} {how}").rstrip()


def link_name(loads: Iterable[Load]) -> str | None:
    """Variants that crossed no link of the laboratory's are named only if all are such."""
    used = {case.link_setup for load in loads for case in load.cases if case.link_setup}
    crossed = {name for name in used if not name.startswith(("none", "outside"))}
    return printable(" and ".join(sorted(crossed or used))) or None


def with_link(title: str, loads: Iterable[Load]) -> str:
    link = link_name(loads)
    return f"{title} (link: {link})" if link else title


def _pace(load: Load, swept: Sequence[str]) -> str:
    paced = f"at {count(load.rate)}/s" + (" a group" if (load.groups or 1) > 1 else "")
    paced = "at each rate" if {"rate", "speed"} & set(swept) else paced
    match load.kind:
        case "flat_out":
            return "flat out" + (" with no window" if load.unwindowed else "")
        case "imported" if load.rate is None:
            return ""
        case "core_only":
            return "through the core alone"
        case "round_trip":
            return f"round trips {paced}"
        case "replay":
            return f"replayed {paced}"
        case "closed_loop":
            return f"in a closed loop {paced}"
        case "search":
            bound = _formatted(
                load, [x for x in ("percentile", "max_latency_ns") if x not in swept]
            )
            return " ".join(["at the highest rate with no loss and", *bound])
    return paced


def load_name(load: Workload, among: Sequence[Workload]) -> str:
    """The workload's name, and the settings that distinguish the load from others of that name."""
    shown = swept_keys(load, among)
    # Its latency is there and back, unlike that of the loads beside it.
    if load.replies == "answered" and "replies" not in shown:
        shown.append("replies")
    return printable(", ".join([load.workload, *_formatted(load, shown)]))


def swept_keys(load: Workload, among: Sequence[Workload]) -> list[str]:
    same_workload = [other for other in among if other.workload == load.workload]
    return [
        name
        for name in _SETTING_FORMATS
        if len({getattr(other, name) for other in same_workload}) > 1
    ]


def _formatted(load: Workload, settings: list[str]) -> list[str]:
    values = {name: getattr(load, name) for name in settings}
    return [setting(name, value) for name, value in values.items() if value is not None]


def setting(name: str, value: Any) -> str:
    """A crossover has even a whole number as a float."""
    whole = isinstance(value, float) and value.is_integer()
    return (_SETTING_FORMATS | _VARIANT_FORMATS)[name](int(value) if whole else value)


def bench_title(bench: Bench) -> str:
    started = datetime.fromtimestamp(bench.started_at_ms / 1000, UTC)
    title = f"{printable(bench.plan_name or 'Unnamed plan')}, {started:%Y-%m-%d %H:%M} UTC"
    return with_link(title, bench.loads)


def bench_size(bench: Bench) -> str:
    unmeasured = {"failed": len(bench.failures), "skipped": sum(skip.runs for skip in bench.skips)}
    unmeasured["set apart as generator-bound"] = len(bench.bound_runs)
    parts = [f", {amount} {status}" for status, amount in unmeasured.items() if amount]
    return f"Bench {printable(bench.bench_id)}: {plural(bench.runs, 'run')}{''.join(parts)}"


def failure_line(failure: ExcludedRun, bench: Bench) -> str:
    first_line = (failure.error or "").strip().partition("\n")[0]
    return f"{run_name(failure, bench)}: {printable(_reason(first_line))}"


def failure_logs(bench: Bench) -> list[tuple[str, str]]:
    """The errors of several lines, such as a compiler's: each once, and with a title."""
    variants: dict[str, dict[str, None]] = {}
    for failure in bench.failures:
        if "\n" in (error := (failure.error or "").strip()):
            variants.setdefault(error, {})[failure.variant] = None
    return [
        (
            printable(f"The whole error of {series(names)}"),
            "\n".join(map(printable, error.expandtabs().split("\n"))),
        )
        for error, names in variants.items()
    ]


def run_name(run: ExcludedRun, bench: Bench) -> str:
    among = [*bench.loads, *(failure.settings for failure in bench.failures)]
    swept = [name for name in swept_keys(run.settings, among) if name != "fanout"]
    parts = [run.settings.workload]
    if run.settings.kind != "storm":
        parts.append(f"fan-out {count(run.settings.fanout)}")
    parts += _formatted(run.settings, swept)
    if (run.batch or 1) > 1:
        parts.append(f"batch {run.batch}")
    return printable(", ".join([*parts, run.variant, f"repeat {run.repeat}"]))


def skip_line(skip: Skip) -> str:
    return printable(f"{skip.variant}, {plural(skip.runs, 'run')}: {_reason(skip.reason)}")


def _reason(text: str | None) -> str:
    return " ".join((text or "no reason recorded").split())


def setup(case: Case) -> str:
    parts = [
        case.broker,
        case.transport,
        case.offload and f"offload {case.offload}",
        case.io,
        *non_default_settings(case),
        "given by URL" if case.by_url else None,
        CLIENTS.get(case.client),
    ]
    return printable(", ".join(part for part in parts if part))


def non_default_settings(case: Case) -> list[str]:
    parts = [
        "cut-through" if case.cut_through else None,
        "busy-polling" if case.busy_poll else None,
        f"{case.workers} workers" if (case.workers or 1) > 1 else None,
        "unpinned" if case.pinned is False else None,
        case.tuning,
        case.bpf and f"BPF from {case.bpf}",
        case.executable and f"run as {case.executable}",
        case.switch_to and f"switching to {case.switch_to} in mid-run",
    ]
    return [part for part in parts if part] + case.features


def case_names(load: Load, *, marked: bool = True) -> dict[str, str]:
    """By case_id: the variant's name, with details where that is not unique within the load."""
    uses = Counter((case.variant, case.batch) for case in load.cases)
    mixed_batches = len(datagram_batches(load)) > 1
    names = {}
    for case in load.cases:
        details = [f"batch {case.batch}"] if mixed_batches and case.transport == "datagram" else []
        if uses[case.variant, case.batch] > 1:
            details.append(setup(case))
        name = printable(case.variant) + (f" ({', '.join(details)})" if details else "")
        names[case.case_id] = name + (marks([case]) if marked else "")
    return names


def marks(cases: list[Case]) -> str:
    """A * if any run was generator-bound, and a ^ if the hypervisor stole CPU time from any."""
    bound = any(case.generator_bound_runs for case in cases)
    return ("*" if bound else "") + ("^" if any(case.stolen_runs for case in cases) else "")


def datagram_batches(load: Load) -> list[int]:
    return sorted({case.batch for case in load.cases if case.transport == "datagram"})

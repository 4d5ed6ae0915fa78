"""Compares Subduct over TCP with the best nats-server and with the bare TCP relay."""

from collections import defaultdict
from collections.abc import Callable

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import HOST_CPU, MAIN_METRICS, METRICS, with_kind
from subduct_spark.model.results import Case, Load, Ratio
from subduct_spark.report.tables import Table, case_row

_NATS, _RELAY = "nats-server", "tcp relay"
_PER_SYSCALL = "messages_per_syscall"
_TIMED_KINDS = ("fixed_rate", "replay", "round_trip", "closed_loop")
_SUMMARY_KINDS = ("flat_out", *_TIMED_KINDS, "storm", "search", "memory")
_FURTHER_METRICS = {"flat_out": (HOST_CPU, _PER_SYSCALL), "storm": (HOST_CPU,)}
_CPU_NOTE = "CPU: the time of the broker's CPUs for each {}. Below 1x, Subduct is cheaper."


def peer_tables(load: Load) -> list[Table]:
    """A row for each of Subduct's TCP variants, in a table for each set of baselines."""
    alike = defaultdict(list)
    for case in load.cases:
        if case.role == "tcp" and load.kind in MAIN_METRICS:
            alike[case.client, case.by_url, *case.features].append(case)
    return [table for cases in alike.values() for table in _peer_table(load, cases)]


def _peer_table(load: Load, cases: list[Case]) -> list[Table]:
    main = (*MAIN_METRICS[load.kind], *([HOST_CPU] if load.judged_by_cpu else []))
    columns: list[tuple[str, str, str, Callable[[Ratio | None], str]]] = []
    for metric in main:
        columns += [(METRICS[metric].name, metric, _NATS, fmt.multiple)]
        columns += [(fmt.INTERVAL, metric, _NATS, fmt.interval)]
    columns += [("per\nsyscall", _PER_SYSCALL, _NATS, fmt.multiple)]
    columns += [(f"{METRICS[main[0]].name} to\nrelay", main[0], _RELAY, fmt.multiple)]
    names = titles.case_names(load)
    rows = []
    for case in cases:
        cells = [cell(load.ratio(case, metric, role)) for _, metric, role, cell in columns]
        rows.append(case_row(case, names[case.case_id], *cells))
    headings = ["variant", *(heading for heading, *_ in columns)]
    notes = _baselines(load, cases[0], _NATS, (*main, _PER_SYSCALL))
    title = "Ratios to the best nats-server" if notes else "Ratios to the relay"
    title += f", {titles.CLIENTS[cases[0].client]}s" if cases[0].client in titles.CLIENTS else ""
    title += "".join(f", {feature}" for feature in cases[0].features)
    notes += _baselines(load, cases[0], _RELAY, main[:1])
    if any(load.ratio(case, HOST_CPU, _NATS) for case in cases) and load.judged_by_cpu:
        notes.append(_CPU_NOTE.format(load.unit))
    return [Table(title, "", headings, rows, notes=notes).compact()] if notes else []


def _baselines(load: Load, case: Case, role: str, metrics: tuple[str, ...]) -> list[str]:
    names = titles.case_names(load)
    best_in = defaultdict(list)
    for metric in metrics:
        if ratio := load.ratio(case, metric, role):
            best_in[names[ratio.baseline_case_id]].append(METRICS[metric].name)
    parts = [f"{name} ({', '.join(metric_names)})" for name, metric_names in best_in.items()]
    return [f"Best {role.removeprefix('tcp ')}: {'; '.join(parts)}."] if parts else []


def peer_summary(loads: list[Load]) -> list[Table]:
    """A table for each metric, with the default variant's result under every load."""
    tables = (
        _summary_table([load for load in loads if load.kind == kind], metric)
        for kind in _SUMMARY_KINDS
        for metric in (*MAIN_METRICS[kind], *_FURTHER_METRICS.get(kind, ()))
    )
    return [table.compact() for table in tables if table.rows]


def _summary_table(loads: list[Load], metric: str) -> Table:
    entries = [
        (load, case, load.ratio(case, metric, _NATS), load.ratio(case, metric, _RELAY))
        for load in loads
        for case in load.cases
        if _represents_subduct(case, load)
    ]
    best = sorted({_baseline_name(load, peer) for load, _, peer, _ in entries if peer})
    # A name in each row would be too wide, so a number in brackets points to it.
    tags = {name: f" [{n}]" if len(best) > 1 else "" for n, name in enumerate(best, 1)}
    formatter, rows = METRICS[metric].format, []
    for load, case, peer, relay in entries:
        if not peer and not relay:
            continue
        name = titles.load_name(load, loads)
        if not case.is_default or (case.client != "compiled" and len(load.clients) > 1):
            name += f" ({titles.case_names(load, marked=False)[case.case_id]})"
        theirs = fmt.ABSENT
        if peer:
            theirs = formatter(peer.baseline_value) + _marks(load, peer)
            theirs += tags[_baseline_name(load, peer)]
        cells = [name, formatter(getattr(case, metric)) + titles.marks([case]), theirs]
        cells += [fmt.multiple(peer), fmt.interval(peer)]
        rows.append(case_row(case, *cells, fmt.multiple(relay) + _marks(load, relay)))
    headings = ["workload", "Subduct", "nats-server", "ratio", fmt.INTERVAL, "to relay"]
    key = ", ".join(name + tag for name, tag in tags.items())
    notes = [f"Best nats-server: {key}."] if best else []
    if metric == HOST_CPU:
        notes.append("Below 1x, Subduct is cheaper.")
    title = with_kind(METRICS[metric].title, loads[0].kind) if loads else ""
    clients = {case.client for _, case, _, _ in entries}
    if len(clients) == 1 and (client := titles.CLIENTS.get(clients.pop())):
        title += f", {client}s"
    return Table(title, "", headings, rows, notes=notes)


def _baseline_name(load: Load, ratio: Ratio) -> str:
    return titles.case_names(load, marked=False)[ratio.baseline_case_id]


def _represents_subduct(case: Case, load: Load) -> bool:
    """The default; one given by URL; one that only adds features or, for latency, busy-polls."""
    busy_polling = case.role == "tcp" and titles.non_default_settings(case) == ["busy-polling"]
    timed = load.kind in _TIMED_KINDS
    featured = bool(case.features) and titles.non_default_settings(case) == case.features
    listed = case.role == "tcp" and (case.by_url or featured)
    return case.is_default or listed or (busy_polling and timed)


def _marks(load: Load, ratio: Ratio | None) -> str:
    return titles.marks([load.case(ratio.baseline_case_id)]) if ratio else ""

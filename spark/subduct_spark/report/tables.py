"""Defines the Table of text cells that both the terminal and the page show, and its columns.

It builds each load's headline, ratio, cost and count tables, and a bench's environment table.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import COST_METRICS, FLOW_METRICS, MAIN_METRICS, METRICS
from subduct_spark.model.modes import mode_style
from subduct_spark.model.results import Bench, Case, Load, Ratio
from subduct_spark.report import notes

_SUBTITLES = {
    "time_to_kernel": "From SUB until live in the kernel: ",
    "storm": "Each connection counts as one delivery: ",
    "imported": "From another tool's logs: ",
    "round_trip": "From when a request was due until its reply was read: ",
}
NO_COLOUR = "transparent"
TERMINAL_WIDTH = 80
_COLUMN_GAP = 2
_MAX_VALUES = 4
_Column = TypeVar("_Column")


class Row(NamedTuple):
    colour: str
    """The colour of the swatch that the page puts before the first cell."""
    cells: list[str]


@dataclass(frozen=True)
class Table:
    title: str
    subtitle: str
    headings: list[str]
    rows: list[Row]
    text_columns: int = 1
    """How many columns, from the left, hold text. The rest hold numbers."""
    notes: Sequence[str] = ()
    verdicts: bool = False
    """Its cells hold verdicts, which the page colours."""

    def compact(self) -> "Table":
        """Returns the table without the numeric columns that are empty in every row."""
        kept = [
            index
            for index in range(len(self.headings))
            if index < self.text_columns or any(row.cells[index] != fmt.ABSENT for row in self.rows)
        ]
        rows = [Row(row.colour, [row.cells[index] for index in kept]) for row in self.rows]
        return replace(self, headings=[self.headings[index] for index in kept], rows=rows)


# Each heading, with the function that formats a case's cell under it.
Columns = dict[str, Callable[[Case], str]]

_PERCENTILES: Columns = {
    "p50\nµs": lambda case: _latency(case.p50_ns, case.p50_few_samples),
    "p99\nµs": lambda case: _latency(case.p99_ns, case.p99_few_samples),
    "p99.9\nµs": lambda case: _latency(case.p999_ns, case.p999_few_samples),
}
_CORRECTED: Columns = {
    "corrected\np50": lambda case: _latency(case.corrected_p50_ns, case.p50_few_samples),
    "corr.\np99": lambda case: _latency(case.corrected_p99_ns, case.p99_few_samples),
    "corr.\np99.9": lambda case: _latency(case.corrected_p999_ns, case.p999_few_samples),
}
_FOUND_RATE: Columns = {
    "found rate\nper second": lambda case: fmt.scaled(case.found_per_s),
    "lowest\nrepeat": lambda case: fmt.scaled(case.min_found_per_s),
    "highest\nrepeat": lambda case: fmt.scaled(case.max_found_per_s),
}
_SENDER_AND_RECEIVER: Columns = {
    "sender\nper second": lambda case: fmt.scaled(case.sender_per_s),
    "receiver\nper second": lambda case: fmt.scaled(case.receiver_per_s),
}
_RATE: Columns = {"deliveries\nper second": lambda case: fmt.scaled(case.deliveries_per_s)}
_COST: Columns = {
    "per CPU-\nsecond": lambda case: fmt.scaled(case.deliveries_per_cpu_s),
    "with\nwaiting": lambda case: fmt.scaled(case.deliveries_per_cpu_s_with_waiting),
}
_PER_SYSCALL: Columns = {
    "messages\nper syscall": lambda case: _per_syscall(case, case.messages_per_syscall)
}
_KERNEL_SHARE: Columns = {"kernel\nshare": lambda case: fmt.kernel_share(case.kernel_share)}
_CUT_THROUGH: Columns = {
    "cut\nthrough": lambda case: fmt.kernel_share(case.kernel_share if case.cut_through else None)
}
_LOSS: Columns = {"loss": lambda case: fmt.percent(case.loss)}
_ROUTING = _PER_SYSCALL | _KERNEL_SHARE | _LOSS
_PROBING: Columns = {
    "subscriptions": lambda case: fmt.count(case.sent),
    "probes\nfor each": lambda case: fmt.number(case.probes_per_subscription),
}
_CHURN: Columns = {"changes\nper second": lambda case: fmt.number(case.changes_per_s)}
_OFFERED: Columns = {"offered\nper second": lambda case: fmt.scaled(case.sent_per_s)}
_MEMORY: Columns = {
    "added\nMB": lambda case: fmt.megabytes(case.memory_added_bytes),
    "in all\nMB": lambda case: fmt.megabytes(case.memory_total_bytes),
    "still held\nafterwards, MB": lambda case: fmt.megabytes(case.memory_kept_bytes),
    "idle\nCPU": lambda case: fmt.percent(case.idle_cpu_share),
    "slowest\nstart, ms": lambda case: fmt.milliseconds(case.max_startup_ns),
}
_WORKERS: Columns = {"workers": lambda case: fmt.count(case.workers)}
_HEADLINES = {
    "fixed_rate": _PERCENTILES | _RATE | _ROUTING,
    "replay": _PERCENTILES | _RATE | _ROUTING,
    "round_trip": _PERCENTILES | _RATE | _ROUTING,
    "search": _FOUND_RATE | _KERNEL_SHARE,
    "flat_out": _RATE | _COST | _ROUTING,
    "storm": {"connections\nper second": _RATE["deliveries\nper second"]} | _PERCENTILES | _LOSS,
    "time_to_kernel": _PERCENTILES | _PROBING,
    "imported": _PERCENTILES | {"samples": lambda case: fmt.count(case.received)},
    "memory": _MEMORY,
    "core_only": _WORKERS | _RATE,
}
COUNTERS: Columns = {
    "messages\nper read": lambda case: fmt.scaled(case.messages_per_read),
    "per\nwrite": lambda case: fmt.scaled(case.messages_per_write),
    "L1": lambda case: fmt.percent(case.l1_share),
    "L2": lambda case: fmt.percent(case.l2_share),
    "trie": lambda case: fmt.percent(case.trie_share),
}
_COUNTS: Columns = {
    "runs": lambda case: fmt.count(case.runs),
    "generator-\nbound": lambda case: fmt.count(case.generator_bound_runs),
    "sent": lambda case: fmt.count(case.sent),
    "received": lambda case: fmt.count(case.received),
    "lost": lambda case: fmt.count(case.lost),
    "duplicated": lambda case: fmt.count(case.duplicated),
    "reordered": lambda case: fmt.count(case.reordered),
    "syscalls": lambda case: fmt.count(case.syscalls),
}
_BREAKDOWN: Columns = {
    "set-up": titles.setup,
    "syscalls by name": lambda case: _ranked(case.syscall_counts),
    "passed up, by reason": lambda case: _ranked(case.fallback_counts),
}


def _cost_columns(load: Load) -> Columns:
    each = load.unit
    out = _PER_SYSCALL["messages\nper syscall"]
    return {
        "messages in\nper syscall": lambda case: _per_syscall(case, case.messages_in_per_syscall),
        "deliveries out\nper syscall": out if load.fanout else lambda _: fmt.ABSENT,
        f"broker's CPU\nns per {each}": lambda case: fmt.scaled(case.broker_cpu_ns_per_delivery),
        f"machine's CPU\nns per {each}": lambda case: fmt.scaled(case.machine_cpu_ns_per_delivery),
        "context switches\nper million": lambda case: _per_million(case.switches_per_delivery),
        "broker\nmemory, MB": lambda case: fmt.megabytes(case.mean_broker_memory_bytes),
    }


def _headline_columns(load: Load) -> Columns:
    columns = _kind_columns(load) | (_CHURN if load.change_rate else {})
    columns |= _OFFERED if load.unwanted and load.kind != "search" else {}
    if load.answered:
        columns = {name.replace("deliveries", "round trips"): c for name, c in columns.items()}
    if any(case.cut_through for case in load.cases):
        columns |= _CUT_THROUGH
    if all(case.transport != "datagram" for case in load.cases):
        columns.pop("kernel\nshare", None)
    if not load.fanout:
        return {name.replace("deliveries", "published"): cell for name, cell in columns.items()}
    return columns


def _kind_columns(load: Load) -> Columns:
    if load.kind == "closed_loop":
        achieved: Columns = {
            "achieved\nrate": lambda case: fmt.scaled(case.achieved_per_s),
            "of\nasked": lambda case: _share_of(case.achieved_per_s, load.rate),
        }
        return _PERCENTILES | _CORRECTED | achieved | _KERNEL_SHARE | _LOSS
    if load.unwindowed:
        return _SENDER_AND_RECEIVER | _RATE | _PERCENTILES | _KERNEL_SHARE | _LOSS
    if load.kind == "flat_out" and any(case.p50_ns is not None for case in load.cases):
        return _RATE | _PERCENTILES | _ROUTING
    return _HEADLINES[load.kind]


def _share_of(achieved: float | None, asked: int | None) -> str:
    return f"{achieved / asked:.1%}" if achieved is not None and asked else fmt.ABSENT


def _latency(value_ns: int | None, few_samples: bool | None) -> str:
    return fmt.mark_few_samples(fmt.microseconds(value_ns), few_samples)


def _per_syscall(case: Case, messages: float | None) -> str:
    return "no syscalls" if case.syscalls == 0 else fmt.scaled(messages)


def _per_million(share: float | None) -> str:
    return fmt.scaled(share and share * 1e6)


def _ranked(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda each: (-each[1], each[0]))
    return fmt.printable(", ".join(f"{name} {n:,}" for name, n in ranked)) or fmt.ABSENT


def case_row(case: Case, *cells: str) -> Row:
    return Row(mode_style(case).colour, list(cells))


def case_table(title: str, subtitle: str, load: Load, columns: Columns) -> Table:
    """A row for each case of the load, without the columns that would be empty."""
    names = titles.case_names(load)
    rows = [
        case_row(case, names[case.case_id], *(cell(case) for cell in columns.values()))
        for case in load.cases
    ]
    return Table(title, subtitle, ["variant", *columns], rows).compact()


def split_columns(widths: Mapping[_Column, int], room: int) -> list[list[_Column]]:
    """Divides columns, in order, into parts that each fit in `room` characters."""
    parts: list[list[_Column]] = []
    for column in widths:
        if not parts or sum(_COLUMN_GAP + widths[each] for each in [*parts[-1], column]) > room:
            parts.append([])
        parts[-1].append(column)
    return parts


def headline_table(load: Load) -> Table:
    timed = "round_trip" if load.answered and load.kind != "flat_out" else load.kind
    subtitle = titles.with_link(_SUBTITLES.get(timed, "") + _repeats(load), [load])
    table = case_table(titles.load_title(load), subtitle, load, _headline_columns(load))
    found = notes.unequal_windows([load]) + notes.unequal_conditions([load])
    return replace(table, notes=found + notes.untimed([load]))


def ratio_tables(load: Load) -> list[Table]:
    """One for each metric in which the load has ratios. The ablation has tables of its own."""
    ratios = [
        ratio
        for ratio in load.ratios
        if not load.case(ratio.baseline_case_id).is_default
        or load.case(ratio.case_id).cut_through
        or ratio.metric in COST_METRICS | FLOW_METRICS
    ]
    return tables_of_ratios(load, ratios)


def tables_of_ratios(load: Load, ratios: list[Ratio]) -> list[Table]:
    used = {ratio.metric for ratio in ratios}
    return [_ratio_table(load, ratios, metric) for metric in METRICS if metric in used]


def baseline_tables(load: Load) -> list[Table]:
    """The ratios to the baseline that the user named, in the load's main metrics."""
    used = {ratio.metric for ratio in load.chosen_ratios}
    metrics = [metric for metric in MAIN_METRICS.get(load.kind, METRICS) if metric in used]
    missing = notes.missing_chosen_ratios(load)
    return [replace(_ratio_table(load, load.chosen_ratios, m), notes=missing) for m in metrics]


def _ratio_table(load: Load, ratios: list[Ratio], metric: str) -> Table:
    names = titles.case_names(load)
    order = {case.case_id: index for index, case in enumerate(load.cases)}
    formatter = METRICS[metric].format
    rows = [
        case_row(
            load.case(ratio.case_id),
            names[ratio.case_id],
            names[ratio.baseline_case_id],
            f"{formatter(ratio.value)} / {formatter(ratio.baseline_value)}",
            fmt.multiple(ratio) + ("*" if metric in FLOW_METRICS and ratio.generator_bound else ""),
            fmt.interval(ratio, "none"),
        )
        for ratio in sorted(ratios, key=lambda r: (order[r.baseline_case_id], order[r.case_id]))
        if ratio.metric == metric
    ]
    headings = ["variant", "against", "values", "ratio", fmt.INTERVAL]
    subtitle = f"{METRICS[metric].title}: {METRICS[metric].interpretation}"
    return Table(titles.load_title(load), subtitle, headings, rows, text_columns=2)


def _repeats(load: Load) -> str:
    low, high = (extreme(case.runs for case in load.cases) for extreme in (min, max))
    repeats = fmt.plural(high, "run") if low == high else f"{low} to {high} runs"
    before = "rest" if load.kind == "memory" else "warm-up"
    warmup = f", after {load.warmup_ns / 1e9:g} s of {before}" if load.warmup_ns else ""
    return f"{repeats} of each variant{warmup}"


def cost_tables(load: Load) -> list[Table]:
    """One table, or none if no broker's costs were recorded."""
    subtitle = (
        "The broker's CPU time is its process's, without the kernel's receive work and BPF. "
        "Unless flat out, the machine's CPU time is mostly the generator's spinning. "
        "Memory is the mean at a run's end"
    )
    table = case_table("The broker's costs", subtitle, load, _cost_columns(load))
    return [table] if len(table.headings) > 1 else []


def count_table(load: Load) -> Table:
    return case_table("Counts", "Summed over repeats", load, _COUNTS)


def breakdown_table(load: Load) -> Table:
    """Syscalls and fallbacks by name. In the table of counts, their text would have no room."""
    table = case_table("What each broker did", "Summed over repeats", load, _BREAKDOWN)
    return replace(table, text_columns=len(table.headings))


def environment_table(bench: Bench) -> Table:
    """A number that changes from run to run is shown as its range."""
    all_variants = {variant for setting in bench.environment for variant in setting.variants}
    entries = []
    for key in sorted({setting.key for setting in bench.environment}):
        values = {s.value or "": set(s.variants) for s in bench.environment if s.key == key}
        if len(values) > _MAX_VALUES and all(re.fullmatch(r"-?\d+(\.\d+)?", v) for v in values):
            span = f"from {min(values, key=float)} to {max(values, key=float)}"
            values = {span: set().union(*values.values())}
        entries += [
            (key, value, "all" if variants == all_variants else ", ".join(sorted(variants)))
            for value, variants in values.items()
        ]
    rows = [Row(NO_COLOUR, list(map(fmt.printable, entry))) for entry in entries]
    return Table("As the runs recorded it", "", ["setting", "value", "variants"], rows, 3)

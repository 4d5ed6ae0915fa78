"""The summary of a bench, with which the terminal's output ends and the page begins.

Loads that its findings do not cover go into pivot tables, which show one metric by load and
variant, with the more numerous of the two as the rows.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import MAIN_METRICS, METRICS, with_kind
from subduct_spark.model.modes import display_order, mode_style
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.report import notes, tables
from subduct_spark.report.comparisons.ablation import ablation_notes, ablation_summary
from subduct_spark.report.comparisons.peers import peer_summary
from subduct_spark.report.findings import Finding, findings, with_link
from subduct_spark.report.links import link_caveats
from subduct_spark.report.tables import TERMINAL_WIDTH, Row, Table, case_row
from subduct_spark.transforms.estimates import MAX_LOSS

# More fan-outs would not fit in 80 columns.
_FANOUTS_PER_TABLE = 2
_FEW_SAMPLES = "~ Too few samples lie beyond this percentile."
_HOW_TO_READ = (
    "Each sentence takes the fastest variant of its kind, or over TCP Subduct's default. In "
    "brackets is the ratio's 95% confidence interval over the repeats."
)
_MAX_HEADLINE_TABLES = 5
_LOSSY = f"! Over {MAX_LOSS:.0%} of the deliveries were lost."
_RATE_TITLES = {
    "sender_per_s": "Sender's rate, per second",
    "receiver_per_s": "Receiver's rate, per second",
}
# These kinds of workload show more than their main metrics.
_SHOWN_METRICS = {
    "closed_loop": ("p50_ns", "p99_ns", "corrected_p99_ns"),
    "flat_out": ("deliveries_per_s", *_RATE_TITLES, "p50_ns"),
}


@dataclass(frozen=True)
class Summary:
    tables: list[Table]
    notes: list[str]
    findings: list[Finding]
    finding_loads: list[Load]
    """The loads that the findings describe."""


def summarise(bench: Bench) -> Summary:
    """Summarises the datagram variants if the bench has any, and otherwise the speed over TCP."""
    summary = _summarise(bench)
    link = titles.link_name(bench.loads)
    named = [replace(table, subtitle=table.subtitle or f"Link: {link}") for table in summary.tables]
    return replace(
        summary,
        tables=named if link else summary.tables,
        notes=summary.notes + link_caveats(bench),
        findings=with_link(summary.findings, bench),
    )


def _summarise(bench: Bench) -> Summary:
    parts = peer_summary(bench.loads) + ablation_summary(bench.loads)
    datagrams = any(case.transport == "datagram" for load in bench.loads for case in load.cases)
    if datagrams or not parts:
        return _summarise_main_workloads(bench)
    pivoted = _loads_of_same_kinds(list(filter(_needs_pivot, bench.loads)), bench)
    footnotes = notes.mark_notes(bench.loads) + ablation_notes(bench.loads)
    few_samples = any(ratio.few_samples for load in bench.loads for ratio in load.ratios)
    if few_samples or _has_few_samples(pivoted):
        footnotes.append(_FEW_SAMPLES)
    if any(map(notes.publishes_only, bench.loads)):
        footnotes.append(notes.PUBLISH_ONLY)
    footnotes += notes.missing_ratios(bench.loads)
    return Summary(_pivot_tables(pivoted) + parts, footnotes + _excluded_run_notes(bench), [], [])


def _needs_pivot(load: Load) -> bool:
    """Whether the ratios to nats-server and to the default omit part of the load's results."""
    others = any(case.role in ("peer", "floor") or case.by_url for case in load.cases)
    return others or load.kind == "closed_loop" or load.unwindowed


def _loads_of_same_kinds(loads: list[Load], bench: Bench) -> list[Load]:
    kinds = {load.kind for load in loads} & MAIN_METRICS.keys()
    return [load for load in bench.loads if load.kind in kinds]


def _has_few_samples(loads: list[Load]) -> bool:
    return any(
        case.p999_few_samples
        if load.kind == "closed_loop" or load.unwindowed
        else case.p99_few_samples
        for load in loads
        for case in load.cases
    )


def _excluded_run_notes(bench: Bench) -> list[str]:
    failed = len(bench.failures)
    footnotes = [f"Left out: {fmt.plural(failed, 'failed run')}."] if failed else []
    if bench.bound_runs:
        runs = fmt.plural(len(bench.bound_runs), "generator-bound run")
        footnotes.append(f"Set apart: {runs}, where the other repeats were sound.")
    if skipped := dict.fromkeys(fmt.printable(skip.variant) for skip in bench.skips):
        footnotes.append(f"Skipped, and so not measured: {fmt.series(skipped)}.")
    return footnotes


def _summarise_main_workloads(bench: Bench) -> Summary:
    """Gives findings on the main timed and flat-out workloads, and a table of the first of them.

    A kind that has further loads gets pivot tables of them all.
    """
    timed = _main_workload(bench, "fixed_rate") or _main_workload(bench, "round_trip")
    timed = timed or _main_workload(bench, "replay")
    flat_out = _main_workload(bench, "flat_out")
    shown = timed or flat_out or _main_workload(bench, "time_to_kernel")
    found = findings(timed + flat_out)
    covered = shown + (flat_out if found else [])
    other_loads = [load for load in bench.loads if load not in covered or load.unwindowed]
    other_loads += [load for load in flat_out if len(titles.datagram_batches(load)) > 1]
    pivoted = _loads_of_same_kinds(other_loads, bench)
    footnotes = notes.mark_notes(shown + pivoted)
    if _has_few_samples(shown + pivoted):
        footnotes.append(_FEW_SAMPLES)
    if any(map(notes.publishes_only, shown + pivoted)):
        footnotes.append(notes.PUBLISH_ONLY)
    footnotes += notes.fallback_notes(timed + flat_out + pivoted)
    footnotes += notes.mixed_clients(shown) + notes.unequal_windows(shown)
    footnotes += notes.untimed(shown + pivoted)
    footnotes += notes.missing_ratios(bench.loads) + _excluded_run_notes(bench)
    if found and flat_out and timed:
        workload = titles.load_title(flat_out[0], "fanout")
        footnotes.append(f"The flat-out ratios are of the workload {workload}.")
    if found:
        if pivoted:
            workload = titles.load_title(shown[0], "fanout")
            footnotes.append(f"The sentences that name a fan-out are of the workload {workload}.")
        footnotes.append(_HOW_TO_READ)
    elif shown and not any(load.ratios for load in shown + pivoted):
        footnotes.append("No variant here has a baseline to stand against.")
    starts = range(0, len(shown), _FANOUTS_PER_TABLE)
    parts = [_fanout_table(shown[at : at + _FANOUTS_PER_TABLE]) for at in starts]
    return Summary(
        _pivot_tables(pivoted) + parts, footnotes, found, timed + flat_out if found else []
    )


def _main_workload(bench: Bench, kind: str) -> list[Load]:
    """The loads, by fan-out, of the workload of this kind that has the most cases."""
    workloads: dict[tuple[str, int | None], list[Load]] = defaultdict(list)
    for load in sorted(bench.loads, key=lambda load: load.fanout):
        if load.kind == kind:
            workloads[titles.load_title(load, "fanout"), load.warmup_ns].append(load)
    return max(workloads.values(), key=lambda loads: sum(len(x.cases) for x in loads), default=[])


def _fanout_table(loads: list[Load]) -> Table:
    columns = tables.SUMMARY_COLUMNS[loads[0].kind]
    by_name: dict[str, dict[int, Case]] = defaultdict(dict)
    headings = ["variant"]
    for load in loads:
        names = titles.case_names(load, marked=False)
        for case in load.cases:
            by_name[names[case.case_id]][load.fanout] = case
        first, *others = columns
        where = "" if load.kind == "round_trip" else f"fan-out {load.fanout}\n"
        headings += [where + first, *others]
    rows = []
    for name in sorted(by_name, key=lambda name: min(map(display_order, by_name[name].values()))):
        cases = list(by_name[name].values())
        cells = [
            cell(by_name[name][load.fanout]) if load.fanout in by_name[name] else fmt.ABSENT
            for load in loads
            for cell in columns.values()
        ]
        rows.append(case_row(cases[0], name + titles.marks(cases), *cells))
    return Table(titles.load_title(loads[0], "fanout"), "", headings, rows)


class _Label(NamedTuple):
    text: str
    colour: str


def _pivot_tables(loads: list[Load]) -> list[Table]:
    """A table for each kind of workload, metric and class of client."""
    parts: list[Table] = []
    for kind, metrics in MAIN_METRICS.items():
        same_kind = [load for load in loads if load.kind == kind]
        paired = kind == "closed_loop" or all(load.unwindowed for load in same_kind)
        if paired and len(same_kind) <= _MAX_HEADLINE_TABLES:
            # Their metrics are read side by side, which a pivot table cannot show.
            parts += map(tables.headline_table, same_kind)
            continue
        for metric in _SHOWN_METRICS.get(kind, metrics):
            for client in dict.fromkeys(client for load in same_kind for client in load.clients):
                parts += _pivot(same_kind, metric, client)
    return parts


def _pivot(loads: list[Load], metric: str, client: str) -> Iterator[Table]:
    cells: dict[tuple[_Label, _Label], str] = {}
    variants: dict[_Label, Case] = {}
    for load in loads:
        names = titles.case_names(load, marked=False)
        load_label = _Label(titles.load_name(load, loads), tables.NO_COLOUR)
        for case in load.cases:
            if case.client == client and getattr(case, metric) is not None:
                variant_label = _Label(names[case.case_id], mode_style(case).colour)
                variants[variant_label] = case
                cells[load_label, variant_label] = _pivot_cell(case, metric)
    row_labels = list(dict.fromkeys(load_label for load_label, _ in cells))
    columns = sorted(variants, key=lambda variant_label: display_order(variants[variant_label]))
    corner = "workload"
    if len(columns) > len(row_labels):
        row_labels, columns, corner = columns, row_labels, "variant"
        cells = {(column, row): cell for (row, column), cell in cells.items()}
    kind = loads[0].kind
    title = with_kind(_RATE_TITLES.get(metric) or METRICS[metric].title, kind)
    title += ", flat out" if kind == "flat_out" else ""
    title += f", {titles.CLIENTS[client]}s" if client in titles.CLIENTS else ""
    label_width = max((len(row.text) for row in row_labels), default=0)
    widths = {column: max(8, *map(len, _heading(column).splitlines())) for column in columns}
    room = TERMINAL_WIDTH - min(TERMINAL_WIDTH // 2, label_width)
    for part in tables.split_columns(widths, room):
        rows = [
            Row(row.colour, [row.text, *(cells.get((row, each), fmt.ABSENT) for each in part)])
            for row in row_labels
        ]
        lossy = any(cell.startswith("!") for row in rows for cell in row.cells[1:])
        yield Table(
            title, "", [corner, *map(_heading, part)], rows, notes=[_LOSSY] if lossy else []
        )


def _pivot_cell(case: Case, metric: str) -> str:
    formatter = fmt.scaled if metric in _RATE_TITLES else METRICS[metric].format
    text = fmt.mark_few_samples(formatter(getattr(case, metric)), case.few_samples(metric))
    return ("!" if (case.loss or 0) > MAX_LOSS else "") + text + titles.marks([case])


def _heading(label: _Label) -> str:
    return label.text.replace(", ", ",\n").replace(" (", "\n(")

"""Compares Subduct's variants with its default variant, to show what each technique gains."""

import textwrap

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import MAIN_METRICS, METRICS, with_kind
from subduct_spark.model.modes import display_order
from subduct_spark.model.results import ABLATION_ROLES, Case, Load, Ratio
from subduct_spark.report.tables import COUNTERS, Row, Table, case_row

# More loads would not fit in 80 columns.
_LOADS_PER_TABLE = 5
_HEADING = textwrap.TextWrapper(10, break_long_words=False)
_NOISE = "(1.02x) The 95% confidence interval includes 1, so these runs show no effect."
_UNREPEATED = "? One side has only one run, so an effect cannot be told from noise."
_CHANCE = "Noise alone takes about one ratio in twenty out of its brackets."


def ablation_tables(load: Load) -> list[Table]:
    """The ratios to the default, and then Subduct's own counters. Either may be missing."""
    if load.kind not in MAIN_METRICS:
        return []
    names = titles.case_names(load)
    headings, metrics = ["variant"], MAIN_METRICS[load.kind]
    for metric in metrics:
        headings += [METRICS[metric].name, fmt.INTERVAL]
    ratios: dict[str, list[Row]] = {client: [] for client in load.clients}
    counters, defaults = [], {}
    for case in (case for case in load.cases if case.role in ABLATION_ROLES):
        name = names[case.case_id]
        counters.append(case_row(case, name, *(cell(case) for cell in COUNTERS.values())))
        if case.is_default:
            defaults[case.client] = name
            continue
        found = (load.ratio_to_default(case, metric) for metric in metrics)
        cells = [cell for ratio in found for cell in (_ratio_cell(ratio), fmt.interval(ratio))]
        ratios[case.client].append(case_row(case, name, *cells))
    tables = [
        Table(f"Ratios to the default variant, {default}", "", headings, ratios[client])
        for client, default in defaults.items()
    ]
    if load.kind not in ("memory", "search"):
        title = "Messages per I/O call, and where lookups were answered"
        tables.append(Table(title, "", ["variant", *COUNTERS], counters))
    return [table for table in map(Table.compact, tables) if len(table.headings) > 1]


def ablation_summary(loads: list[Load]) -> list[Table]:
    """For each kind of workload and its metrics: a row for each variant, a column for each load."""
    tables = []
    for kind, metrics in MAIN_METRICS.items():
        for metric in metrics:
            shown = [load for load in loads if load.kind == kind and load.ablation(metric)]
            for start in range(0, len(shown), _LOADS_PER_TABLE):
                part = shown[start : start + _LOADS_PER_TABLE]
                tables.append(_ratios_by_load(part, loads, metric))
    return tables


def ablation_notes(loads: list[Load]) -> list[str]:
    ratios = [ratio for load in loads for metric in METRICS for _, ratio in load.ablation(metric)]
    used = {
        _NOISE: any(ratio.within_noise for ratio in ratios),
        _UNREPEATED: any(ratio.low is None for ratio in ratios),
        _CHANCE: any(ratio.low is not None for ratio in ratios),
    }
    return [note for note in used if used[note]]


def _ratios_by_load(loads: list[Load], among: list[Load], metric: str) -> Table:
    by_name: dict[str, tuple[Case, list[str]]] = {}
    for column, load in enumerate(loads):
        names = titles.case_names(load, marked=False)
        for case, ratio in load.ablation(metric):
            _, cells = by_name.setdefault(names[case.case_id], (case, [fmt.ABSENT] * len(loads)))
            marks = titles.marks([case, load.case(ratio.baseline_case_id)])
            cells[column] = _ratio_cell(ratio) + marks
    rows = [
        case_row(case, name, *cells)
        for name, (case, cells) in sorted(by_name.items(), key=lambda row: display_order(row[1][0]))
    ]
    headings = [_HEADING.fill(titles.load_name(load, among)) for load in loads]
    kind = loads[0].kind
    subject = "The core alone" if kind == "core_only" else with_kind("Ablation", kind)
    title = f"{subject}: {METRICS[metric].name} as a ratio to the default variant's"
    return Table(title, "", ["variant", *headings], rows)


def _ratio_cell(ratio: Ratio | None) -> str:
    text = fmt.multiple(ratio)
    if ratio is None or ratio.ratio is None:
        return text
    if ratio.within_noise:
        return f"({text})"
    return text + ("?" if ratio.low is None else "")

"""Describes what changed between two stores, for `--against`."""

from collections.abc import Iterator
from statistics import median

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import METRICS
from subduct_spark.model.results import Change, Comparison
from subduct_spark.report.tables import NO_COLOUR, Row, Table

_UNCOMPARED = {
    "now fails": "Measured before, and now every run fails",
    "no interval": "Not tested, as a side has a single run or a figure of zero",
    "only in new": "Not compared, as the old store lacks them or has them with other settings",
    "only in old": "Not compared, as the new store lacks them or has them with other settings",
}
_ONE_SIDED = ("only in new", "only in old", "now fails", "unlike links")


def title(comparison: Comparison) -> str:
    return f"Changes since {fmt.printable(comparison.old_store)}"


def conclusion(comparison: Comparison) -> str:
    tested = sum(change.tested for change in comparison.changes)
    failing = len(_names(comparison.having("now fails"), comparison))
    counts = {verdict: len(comparison.having(verdict)) for verdict in ("worse", "better")}
    parts = [f"{fmt.plural(n, 'figure')} got {how}" for how, n in counts.items() if n]
    if failing:
        parts.append(f"{fmt.plural(failing, 'case')} began to fail")
    if not parts and not tested:
        return "Nothing could be tested."
    found = fmt.series(parts) if parts else "no change exceeds the noise"
    return f"With {fmt.plural(tested, 'figure')} tested, {found}."


def change_tables(comparison: Comparison) -> list[Table]:
    """A table for each metric in which anything got worse, and then for each that got better."""
    tables = []
    for verdict in ("worse", "better"):
        for name, metric in METRICS.items():
            changes = [change for change in comparison.having(verdict) if change.metric == name]
            if rows := [_row(change, comparison) for change in changes]:
                headings = ["case", "old", "new", "ratio", "interval"]
                tables.append(Table(f"{verdict.title()}: {metric.title}", "", headings, rows))
    return tables


def _row(change: Change, comparison: Comparison) -> Row:
    name = _name(change, comparison) + ("*" if change.generator_bound else "")
    values = map(METRICS[change.metric].format, (change.old_value, change.value))
    return Row(NO_COLOUR, [name, *values, f"{fmt.number(change.ratio)}x", fmt.interval(change)])


def notes(comparison: Comparison) -> list[str]:
    found = [
        f"{why}: {fmt.short_series([f'({name})' for name in names])}."
        for verdict, why in _UNCOMPARED.items()
        if (names := _names(comparison.having(verdict), comparison))
    ]
    paired = [change for change in comparison.changes if change.verdict not in _ONE_SIDED]
    origins = dict.fromkeys(
        [*_link_notes(comparison), *_code_notes(paired), *_machine_notes(paired)]
    )
    return [*found, *origins, *_cautions(comparison)]


def _link_notes(comparison: Comparison) -> Iterator[str]:
    for change in comparison.changes:
        if change.verdict == "unlike links":
            yield fmt.printable(
                f"Not compared, as the links differ (new on {change.link}; old on "
                f"{change.old_link}). Give both plans the same link, xdp and keep_awake."
            )
        elif change.tested and change.link != "unknown":
            yield fmt.printable(f"Compared on the link: {change.link}.")


def _code_notes(changes: list[Change]) -> Iterator[str]:
    for change in (each for each in changes if each.code or each.old_code):
        new, old = (
            fmt.printable(code or "code that its store does not name")
            for code in (change.code, change.old_code)
        )
        yield f"Both sides ran {new}." if new == old else f"The new side ran {new}; the old, {old}."


def _machine_notes(changes: list[Change]) -> Iterator[str]:
    for change in changes:
        new, old = change.machine, change.old_machine
        if new == old and change.topology != change.old_topology:
            new, old = change.topology, change.old_topology
        places = fmt.printable(f"new on {new or 'unknown'}; old on {old or 'unknown'}")
        if change.verdict == "unlike machines":
            yield f"Not compared, as the machines differ ({places}). See --across-machines."
        elif new != old:
            yield f"The machines differ ({places}), which alone can explain any change."
        elif new is None:
            yield "Some runs do not name their machine, so it may not be the same."


def _cautions(comparison: Comparison) -> Iterator[str]:
    changed = comparison.having("worse", "better")
    if any(change.generator_bound for change in changed):
        yield "* Generator-bound on at least one side, so the change may be the generator's."
    if any(change.broker not in ("subduct", "imported") for change in changed):
        yield "A variant that is not Subduct changed, so the machine's own pace may have."
    bounds = [(c.low, c.high) for c in comparison.changes if c.tested and c.low and c.high]
    if bounds:
        margin = fmt.number(median((high / low) ** 0.5 for low, high in bounds))
        yield (
            "The intervals hold for all the figures at once, with 95% confidence. Half of them are "
            f"too wide to show a change of less than {margin}x; more repeats narrow them."
        )
    if comparison.tolerance:
        yield f"Changes of up to {comparison.tolerance * 100:g}% are ignored."


def _names(changes: list[Change], comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(_name(change, comparison) for change in changes))


def _name(change: Change, comparison: Comparison) -> str:
    load = titles.load_name(change.settings, [each.settings for each in comparison.changes])
    batch = f", batch {change.batch}" if change.batch > 1 else ""
    links = {each.link for each in comparison.changes if each.tested}
    link = f", link {change.link or change.old_link}" if len(links) > 1 else ""
    return f"{load}, {fmt.printable(change.variant + batch + link)}"

"""Says where along a sweep one path overtakes another, or that no sweep shows it."""

from subduct_spark.model import titles
from subduct_spark.model.metrics import MAIN_METRICS, METRICS
from subduct_spark.model.results import Bench, Crossover, Load
from subduct_spark.report.findings import Finding
from subduct_spark.report.tables import Row, Table, case_row

_AXES = {"rate": "rate", "fanout": "fan-out"}
_MAX_LISTED = 3


def crossover_findings(bench: Bench) -> list[Finding]:
    """One for each of the rate and the fan-out, if the bench swept it."""
    found = []
    for axis, word in _AXES.items():
        sweeps = [(load, each) for load, each in _main_crossovers(bench) if each.axis == axis]
        if crossed := [(load, each) for load, each in sweeps if each.leader]:
            clauses = [
                f"{_outcome(each, load)}, in {METRICS[each.metric].noun} "
                f"({titles.load_title(load, axis)})"
                for load, each in crossed[:_MAX_LISTED]
            ]
            rest = len(crossed) - _MAX_LISTED
            text = "; ".join(clauses + ([f"and {rest} more"] if rest > 0 else []))
        elif sweeps:
            span = min(e.lowest for _, e in sweeps), max(e.highest for _, e in sweeps)
            text = "none shown between {} and {}".format(*(titles.setting(axis, at) for at in span))
        else:
            continue
        found.append(Finding(f"Crossover by {word}", f"{text}."))
    return found


def crossover_tables(bench: Bench) -> list[Table]:
    tables: dict[tuple[str, str], list[Row]] = {}
    for load, each in _main_crossovers(bench):
        names = titles.case_names(load, marked=False)
        cells = [names[each.case_id], names[each.baseline_case_id], _outcome(each, load)]
        cells += map(str, (each.better, each.worse, each.points - each.better - each.worse))
        subtitle = f"By {_AXES[each.axis]}, in {METRICS[each.metric].noun}"
        row = case_row(load.case(each.case_id), *cells)
        tables.setdefault((titles.load_title(load, each.axis), subtitle), []).append(row)
    headings = ["variant", "against", "crossover", "points\nahead", "behind", "undecided"]
    return [Table(*key, headings, rows, text_columns=3) for key, rows in tables.items()]


def _main_crossovers(bench: Bench) -> list[tuple[Load, Crossover]]:
    """The crossovers in each workload's first main metric, each with its sweep's first load."""
    return [
        (load, each)
        for load in bench.loads
        for each in bench.crossovers
        if each.first_load_id == load.load_id and each.metric in MAIN_METRICS.get(load.kind, ())[:1]
    ]


def _outcome(crossover: Crossover, load: Load) -> str:
    if crossover.leader is None:
        return "none shown"
    names = titles.case_names(load, marked=False)
    order = 1 if crossover.leader == crossover.variant else -1
    leader, other = [names[crossover.case_id], names[crossover.baseline_case_id]][::order]
    after, by = (titles.setting(crossover.axis, at) for at in (crossover.after, crossover.by))
    return f"{leader} overtakes {other} between {after} and {by}"

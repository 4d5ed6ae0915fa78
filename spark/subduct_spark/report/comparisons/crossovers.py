"""Says where along a sweep one path overtakes another, or that no sweep shows it."""

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import MAIN_METRICS, METRICS
from subduct_spark.model.results import Bench, Crossover, Load
from subduct_spark.model.sweeps import AXES, axis_word
from subduct_spark.report.tables import Row, Table, case_row
from subduct_spark.report.verdicts import Finding

_MAX_LISTED = 3


def crossover_findings(bench: Bench) -> list[Finding]:
    """One for each key that the bench swept."""
    found, crossovers = [], _main_crossovers(bench)
    for axis in AXES:
        sweeps = [(load, each) for load, each in crossovers if each.axis == axis]
        if crossed := [(load, each) for load, each in sweeps if each.leader]:
            sentences = [
                f"In {METRICS[each.metric].noun}, {_outcome(each, load)} "
                f"({titles.load_title(load, axis)})."
                for load, each in crossed[:_MAX_LISTED]
            ]
            rest = len(crossed) - _MAX_LISTED
            text = " ".join(sentences + ([f"The tables have {rest} more."] if rest > 0 else []))
        elif sweeps:
            span = min(e.lowest for _, e in sweeps), max(e.highest for _, e in sweeps)
            ends = fmt.series(titles.setting(axis, at) for at in span)
            text = f"Between {ends}, no variant goes from clearly behind to clearly ahead."
        else:
            continue
        topic = titles.with_link(f"Crossover by {axis_word(axis)}", (load for load, _ in sweeps))
        found.append(Finding(topic, text))
    return found


def crossover_tables(bench: Bench) -> list[Table]:
    tables: dict[tuple[str, str], list[Row]] = {}
    for load, each in _main_crossovers(bench):
        cells = [*_names(each, load), _outcome(each, load)]
        cells += map(str, (each.better, each.worse, each.points - each.better - each.worse))
        subtitle = f"By {axis_word(each.axis)}, in {METRICS[each.metric].noun}"
        row = case_row(load.case(each.case_id), *cells)
        tables.setdefault((titles.load_title(load, each.axis), subtitle), []).append(row)
    headings = ["variant", "against", "crossover", "points\nahead", "behind", "neither"]
    return [Table(*key, headings, rows, text_columns=3) for key, rows in tables.items()]


def _main_crossovers(bench: Bench) -> list[tuple[Load, Crossover]]:
    """The crossovers in each workload's first main metric, each with its sweep's first load."""
    return [
        (load, each)
        for load in bench.loads
        for each in bench.crossovers
        if each.first_load_id == load.load_id and each.metric in MAIN_METRICS.get(load.kind, ())[:1]
    ]


def _names(crossover: Crossover, load: Load) -> list[str]:
    ids = crossover.case_id, crossover.baseline_case_id
    if crossover.axis == "batch":
        variant, baseline = (fmt.printable(load.case(each).variant) for each in ids)
    else:
        variant, baseline = (titles.case_names(load, marked=False)[each] for each in ids)
    return [variant, f"the best {crossover.best_of}" if crossover.best_of else baseline]


def _outcome(crossover: Crossover, load: Load) -> str:
    if crossover.leader is None:
        return "none shown"
    leader, other = _names(crossover, load)[:: 1 if crossover.leader == crossover.variant else -1]
    after, by = (titles.setting(crossover.axis, at) for at in (crossover.after, crossover.by))
    return f"{leader} overtakes {other} between {after} and {by}"

"""Puts a ratio into words, and many ratios into a table. Nothing unsettled is stated as a fact."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import FLOW_METRICS, METRICS, SYSCALLS
from subduct_spark.model.questions import Pair, same_settings
from subduct_spark.model.results import Bench, Case
from subduct_spark.report.tables import Table, case_row
from subduct_spark.transforms.estimates import ALIKE, MAX_LOSS

_ALIKE = f"within {ALIKE - 1:.0%}"
_MAX_REPEATS = 100
# A smaller share of the deliveries gets a warning.
_WHOLE_SHARE = 0.99
_OBSTACLES = {
    "generator": "generator-bound",
    "loss": f"over {MAX_LOSS:.0%} lost",
    "one run": "a single run",
    "zero": "a figure of zero",
}
_EXPLANATIONS = {
    "generator": "The load generator's limit could be the cause, so more repeats will not help.",
    "loss": "Lost messages have no latency, which could be the cause. A lower rate would tell.",
    "one run": "A side has a single run, so there is no interval. Five repeats give a useful one.",
    "zero": "A run's figure was zero, so there is no interval.",
}


class Finding(NamedTuple):
    topic: str
    text: str
    scope: str = ""
    """The load, the link and the variants that it is of."""
    detail: str = ""
    """The terminal leaves it out."""
    outcome: str = ""


def evidence(pair: Pair, ours: str, theirs: str) -> str:
    """Sentences with both figures, the interval, and what would settle it."""
    ratio, metric = pair.ratio, METRICS[pair.ratio.metric]
    values = [ratio.value, ratio.baseline_value]
    # Some of its runs made no syscall, and each of those counts as one.
    is_bound = ratio.metric == SYSCALLS and pair.case.messages_per_syscall != ratio.value
    has = "has at least" if is_bound else "has"
    other = metric.format(values[1]) + "".join(x for x in (" µs", " ns") if x in metric.phrase)
    both = f"{fmt.capitalized(ours)} {has} {metric.with_unit(values[0])}, and {theirs} {other}."
    span = f"The {fmt.INTERVAL} is {_span(pair)}." if pair.gain_interval else ""
    if pair.needs_no_syscall:
        ends = " to ".join(
            dict.fromkeys(map(metric.format, pair.baseline.ranges.get(SYSCALLS, ())))
        )
        spread = f" ({ends} in single runs)" if ends else ""
        both, span = f"With {ours}, the broker makes none, so there is no ratio.", ""
        both += f" {fmt.capitalized(theirs)} has {metric.with_unit(values[1])}{spread}."
    sentences = [span, both]
    if ratio.unsettled:
        noise = f"It would take {_repeats(pair)} to settle it."
        sentences = [both, span, _EXPLANATIONS.get(ratio.unsettled, noise)]
    return " ".join(filter(None, sentences))


def brief(pair: Pair) -> str:
    """As in "1.45x better (1.30 to 1.62)"."""
    if not pair.ratio.unsettled:
        has_size = pair.ratio.verdict and not pair.needs_no_syscall
        return pair.verdict + (f" ({_interval(pair)})" if has_size else "")
    span = f"{_span(pair)}; " if pair.gain_interval else ""
    obstacle = _OBSTACLES.get(pair.ratio.unsettled) or f"it needs {_repeats(pair)}"
    return f"unsettled ({span}{obstacle})"


def _interval(pair: Pair) -> str:
    ends = (max(end, 1 / end) for end in pair.gain_interval or ())
    return " to ".join(map(fmt.scaled, sorted(ends)))


def _span(pair: Pair) -> str:
    low, high = pair.gain_interval or (1, 1)
    if low > 1 or high < 1:
        return f"{_interval(pair)}x {'better' if low > 1 else 'worse'}"
    return f"{fmt.gain(low)} to {fmt.gain(high)}"


def _repeats(pair: Pair) -> str:
    more = pair.ratio.more_repeats or 1
    if more > _MAX_REPEATS:
        return f"over {_MAX_REPEATS} more repeats"
    return f"about {fmt.plural(more, 'more repeat')}"


def warnings(pair: Pair, bench: Bench) -> Iterator[str]:
    """What the runs themselves show to be amiss with a ratio."""
    sides: list[tuple[str, Case]] = list(zip(pair.names, (pair.case, pair.baseline), strict=True))
    if bound := [name for name, case in sides if case.generator_bound_runs]:
        if pair.load.rate is None:
            yield f"The load generator set the pace of {fmt.series(bound)}, which may go faster."
        else:
            yield f"The load generator sent late in most runs of {fmt.series(bound)}."
    elif pair.load.rate is None:
        left_out = {x.variant for x in bench.bound_runs if same_settings(x.settings, pair.load)}
        if names := [name for name, case in sides if case.variant in left_out]:
            yield f"Some runs of {fmt.series(names)} outran the load generator, and are left out."
    for name, case in sides:
        if (case.loss or 0) > MAX_LOSS:
            yield f"{fmt.percent(case.loss)} of the deliveries of {name} were lost."
        is_offloaded = case.role in ("offload", "cut-through") and case.kernel_share is not None
        if is_offloaded and (case.kernel_share or 0) < _WHOLE_SHARE:
            yield f"The kernel made only {fmt.percent(case.kernel_share)} of {name}'s deliveries."
    if any(case.stolen_runs for _, case in sides):
        yield "A hypervisor stole CPU time from some runs."
    if pair.ratio.few_samples:
        yield "It rests on few samples."


def outcome_counts(pairs: list[Pair]) -> str:
    """As in "better in 3 (1.20x to 2.00x), unsettled in 1"."""
    gains: dict[str, list[float]] = {key: [] for key in ("better", "worse", "alike", "unsettled")}
    for pair in pairs:
        gains[pair.outcome].append(max(pair.gain, 1 / pair.gain) if pair.gain else 1)
    has_sizes = len({pair.ratio.metric for pair in pairs}) == 1
    has_sizes &= not any(pair.needs_no_syscall for pair in pairs)
    return ", ".join(
        f"{outcome} in {len(each)}"
        + (f" ({fmt.ratio_range(each)})" if has_sizes and outcome in ("better", "worse") else "")
        for outcome, each in gains.items()
        if each
    )


def summary_of(topic: str, pairs: list[Pair]) -> list[Finding]:
    """One finding that counts the verdicts in each metric, or none without pairs."""
    by_metric = {name: [p for p in pairs if p.ratio.metric == name] for name in METRICS}
    sentences = [
        f"{fmt.capitalized(METRICS[name].noun)}: "
        f"{outcome_counts(own) if len(own) > 1 else brief(own[0])}."
        for name, own in by_metric.items()
        if own
    ]
    topic = titles.with_link(topic, (pair.load for pair in pairs))
    return [Finding(topic, " ".join(sentences))] if pairs else []


def verdict_table(title: str, pairs: list[Pair], bench: Bench) -> Table:
    """A row for each load, variant and baseline, and a column for each metric."""
    metrics = [name for name in METRICS if any(pair.ratio.metric == name for pair in pairs)]
    cells: dict[tuple[str, str], dict[str, Pair]] = defaultdict(dict)
    for pair in pairs:
        cells[pair.case.case_id, pair.baseline.case_id][pair.ratio.metric] = pair
    rows = []
    for own in cells.values():
        first = next(iter(own.values()))
        name = f"{titles.load_name(first.load, bench.loads)}\n{' against '.join(first.names)}"
        rows.append(case_row(first.case, name, *(_cell(own.get(metric)) for metric in metrics)))
    headings = [METRICS[m].name if m in FLOW_METRICS else METRICS[m].noun for m in metrics]
    title = titles.with_link(title, (pair.load for pair in pairs))
    return Table(title, "", ["load", *(fmt.wrapped(x, 16) for x in headings)], rows, verdicts=True)


def _cell(pair: Pair | None) -> str:
    if pair is None:
        return fmt.ABSENT
    if pair.ratio.verdict and pair.needs_no_syscall:
        return f"better\n{pair.verdict}"
    if pair.ratio.verdict:
        marks = ("*" if pair.ratio.generator_bound else "") + ("!" if pair.ratio.lossy else "")
        size = fmt.mark_few_samples(pair.verdict, pair.ratio.few_samples)
        return f"{size}{marks}\n{_interval(pair)}"
    if pair.outcome == "alike":
        return f"alike\n{_ALIKE}"
    obstacle = _OBSTACLES.get(pair.ratio.unsettled or "") or _repeats(pair).removeprefix("about ")
    return f"unsettled\n{obstacle}"

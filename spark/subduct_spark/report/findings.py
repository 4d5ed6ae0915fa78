"""The comparisons below the answer, each as a table of verdicts and as a sentence about them."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from subduct_spark.model import formatting as fmt
from subduct_spark.model import questions, titles
from subduct_spark.model.metrics import COST_METRICS, HOST_CPU, MAIN_METRICS, METRICS
from subduct_spark.model.questions import BUSY, BYPASS, CUT_THROUGH, KERNEL, TCP, Pair, Question
from subduct_spark.model.results import Bench
from subduct_spark.report.comparisons.crossovers import crossover_findings
from subduct_spark.report.details import switch_outcome
from subduct_spark.report.tables import Table
from subduct_spark.report.verdicts import Finding, brief, summary_of, verdict_table


class Topic(NamedTuple):
    section: str
    """Where on the page it stands."""
    title: str
    pairs: list[Pair]


def topics(bench: Bench) -> list[Topic]:
    """Those for which the bench has ratios."""

    def of(section: str, question: Question, *measures: questions.Measure) -> Topic:
        found = (question.pair(load, each) for load in bench.loads for each in measures)
        return Topic(section, f"{question.title}, under every load", list(filter(None, found)))

    def where(section: str, title: str, is_wanted: Callable[[Pair], object]) -> Topic:
        return Topic(section, title, questions.where(bench, lambda p: _is_main(p) and is_wanted(p)))

    speed = questions.LATENCY, questions.TAIL, questions.THROUGHPUT
    everything = *speed, questions.CPU, questions.PER_SYSCALL
    found = [
        of("where", KERNEL, *everything),
        of("where", BUSY, *speed),
        of("where", BYPASS, *speed),
        where("where", "Dropping unwanted traffic in the kernel", _drops_unwanted),
        Topic("costs", "Traffic that the kernel does not serve", questions.side_effects(bench)),
        of("cut-through", CUT_THROUGH, *everything),
        of("cut-through", TCP._replace(subject="cut-through", role=CUT_THROUGH.role), *speed),
        of("peers", TCP, *everything),
        where("peers", "Subduct's TCP against other brokers", _is_against_peer),
        where("variants", "Against Subduct's default variant", lambda p: p.baseline.is_default),
        where("code", "Your own BPF source or executable", _differs_in_code),
        chosen_baseline(bench),
    ]
    return [topic for topic in found if topic.pairs]


def chosen_baseline(bench: Bench) -> Topic:
    """The ratios that `--baseline` asked for."""
    found = (pair for x in bench.loads for pair in questions.pairs_of(x, x.chosen_ratios))
    pairs = list(filter(_is_main, found))
    names = dict.fromkeys(fmt.printable(pair.baseline.variant) for pair in pairs)
    return Topic("variants", f"Against {''.join(names)}", pairs)


def _is_main(pair: Pair) -> bool:
    metric = pair.ratio.metric
    return metric in MAIN_METRICS.get(pair.load.kind, METRICS) or metric in COST_METRICS


def _drops_unwanted(pair: Pair) -> bool:
    is_filter = pair.case.role == "offload" and pair.case.offload == "filter"
    return bool(pair.load.unwanted) and is_filter and pair.baseline.role.endswith("control")


def _is_against_peer(pair: Pair) -> bool:
    return pair.case.is_default and pair.baseline.role == "peer" and pair.ratio.metric != HOST_CPU


def _differs_in_code(pair: Pair) -> bool:
    _, case, baseline, _ = pair
    differs = (case.bpf, case.executable) != (baseline.bpf, baseline.executable)
    return differs and case.role == baseline.role and not baseline.is_default


def verdict_tables(bench: Bench) -> dict[str, list[Table]]:
    """By section. One with no table has an empty list."""
    tables = defaultdict(list)
    for section, title, pairs in topics(bench):
        tables[section].append(verdict_table(title, pairs, bench))
    return tables


def findings(bench: Bench) -> list[Finding]:
    found = [each for topic in topics(bench) for each in summary_of(topic.title, topic.pairs)]
    found += crossover_findings(bench) + switch_findings(bench)
    return found + omission_findings(bench) + subscription_findings(bench)


def switch_findings(bench: Bench) -> list[Finding]:
    return [
        Finding(
            titles.with_link(
                fmt.printable(f"A switch from {case.offload} to {case.switch_to}"), [load]
            ),
            f"It {switch_outcome(case)}.",
            fmt.printable(f'Load "{titles.load_name(load, bench.loads)}", {case.variant}.'),
        )
        for load in bench.loads
        for case in load.cases
        if case.switch_to
    ]


def link_findings(benches: list[Bench]) -> list[Finding]:
    """The kernel's gain on each link, for each load that ran on several."""
    found = []
    for by_link in questions.across_links(benches):
        for measure in (questions.LATENCY, questions.THROUGHPUT):
            pairs = {link: KERNEL.pair(load, measure) for link, load in by_link.items()}
            clauses = [f"on {link}, {brief(pair)}" for link, pair in pairs.items() if pair]
            if len(clauses) > 1:
                title = titles.load_title(next(iter(by_link.values())))
                topic = f"{KERNEL.title} in {measure.name.lower()}, by link"
                text = fmt.capitalized("; ".join(clauses))
                found.append(Finding(topic, f"{text}.", f'Load "{title}".'))
    return found


def omission_findings(bench: Bench) -> list[Finding]:
    factors = [
        case.corrected_p999_ns / case.p999_ns
        for load in bench.loads
        for case in load.cases
        if case.corrected_p999_ns and case.p999_ns and not case.p999_few_samples
    ]
    text = "Too few samples lie beyond p99.9 to show its size."
    if factors:
        text = f"Corrected, a closed loop's p99.9 is {fmt.ratio_range(factors)} the plain one."
    loops = [load for load in bench.loads if load.kind == "closed_loop"]
    return [Finding(titles.with_link("Coordinated omission", loops), text)] if loops else []


def subscription_findings(bench: Bench) -> list[Finding]:
    loads = [load for load in bench.loads if load.kind == "time_to_kernel"]
    if medians := [case.p50_ns for load in loads for case in load.cases if case.p50_ns]:
        span = " to ".join(dict.fromkeys(fmt.microseconds(end(medians)) for end in (min, max)))
        text = f"It is live in the kernel after a median of {span} µs."
        return [Finding(titles.with_link("A new subscription", loads), text)]
    return []

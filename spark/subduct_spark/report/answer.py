"""The answer with which the page begins and the terminal's output ends."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from subduct_spark.model import formatting as fmt
from subduct_spark.model import questions, titles
from subduct_spark.model.links import link_summaries
from subduct_spark.model.metrics import HOST_CPU, MAIN_METRICS, METRICS
from subduct_spark.model.questions import (
    BUSY,
    CPU,
    CUT_THROUGH,
    KERNEL,
    LATENCY,
    MEASURES,
    PER_SYSCALL,
    TAIL,
    TCP,
    THROUGHPUT,
    Measure,
    Pair,
    Question,
)
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.report import notes
from subduct_spark.report.findings import chosen_baseline
from subduct_spark.report.key import description
from subduct_spark.report.verdicts import (
    Finding,
    brief,
    evidence,
    outcome_counts,
    summary_of,
    warnings,
)

_DATAGRAMS = (
    "Subduct is a NATS broker. It routes the same datagrams either with BPF programs in the "
    "kernel, or in userspace, where it {}. Datagrams need Subduct's own clients."
)
_WHAT_IT_IS = {
    KERNEL: _DATAGRAMS.format("sleeps when idle"),
    BUSY: _DATAGRAMS.format("spins on a core of its own"),
    CUT_THROUGH: "With cut-through, Subduct has the kernel deliver between unchanged TCP clients.",
    TCP: "Both brokers serve the same TCP clients in userspace.",
}
_NEEDS = {
    LATENCY: "a timed workload, such as fixed_rate",
    THROUGHPUT: "a flat_out or search workload",
    CPU: "a workload that measures it: a fixed_rate one on the link nic, or a flat_out one, "
    "with the broker pinned",
    PER_SYSCALL: "a bench that started the broker, and so could count its syscalls",
}
_RANKED = {LATENCY: "Lowest latency", THROUGHPUT: "Highest throughput"}
_CPU_COUNTED = {
    HOST_CPU: "It includes the kernel's work.",
    "deliveries_per_cpu_s": "It counts the whole machine, the clients too.",
}


class Answer(NamedTuple):
    question: str
    headline: str
    setting: str
    """What was compared, and on which link."""
    findings: list[Finding]


def answer(bench: Bench) -> Answer:
    question = questions.main_question(bench)
    fastest = [(measure, pairs) for measure in _RANKED if (pairs := _ranking(bench, measure))]
    others = [_fastest(bench, measure, pairs) for measure, pairs in fastest]
    if question in (KERNEL, BUSY):
        others += [*_cut_through(bench), *_cost(bench)]
    if question in (None, TCP) or (question == CUT_THROUGH and _cases(bench, "offload")):
        others.append(_missing("Datagrams in the kernel", _why_no_kernel(bench)))
    if _cases(bench, CUT_THROUGH.role) and not CUT_THROUGH.is_in(bench):
        why = "That takes the same variant with cut_through = false, under the same workload."
        others.append(_missing("Cut-through", why))
    others += summary_of(*chosen_baseline(bench)[1:])
    link = " ".join(link_summaries(bench))
    if question is None:
        return Answer("Which is fastest?", "", link, others)
    found = _without_repeats([_finding(bench, question, each) for each in MEASURES] + others)
    setting = f"{_WHAT_IT_IS[question]} {link}".strip()
    if question == TCP:
        asked = "How does Subduct compare with nats-server?"
        return Answer(asked, _headline(bench, question), setting, found)
    headline = [_headline(bench, question), *_if_outdone(fastest)]
    return Answer("Does routing in the kernel pay?", " ".join(headline), setting, found)


def _headline(bench: Bench, question: Question) -> str:
    """A verdict here needs that of the leading load or of most loads, and none against it."""
    by_outcome = defaultdict(list)
    for measure in MEASURES:
        pairs = question.of_all_loads(bench, measure)
        outcomes = [pair.outcome for pair in pairs]
        name, outcome = _in_a_sentence(measure.name), outcomes[0] if outcomes else "missing"
        if {"better", "worse"} <= set(outcomes):
            outcome = "mixed"
        elif outcome == "unsettled":
            outcome = _of_most(pairs) or outcome
        if outcome in ("better", "worse", "alike") and outcomes.count(outcome) < len(outcomes):
            name += f" ({outcomes.count(outcome)} of {len(outcomes)} loads)"
        by_outcome[outcome].append(name)
    subject = fmt.capitalized(question.subject)
    sentences = {
        "better": f"{subject} beats {question.baseline} in {{}}.",
        "worse": f"{subject} loses to {question.baseline} in {{}}.",
        "alike": f"{subject} is level with {question.baseline} in {{}}.",
        "mixed": "In {}, the winner depends on the load.",
        "unsettled": "These runs leave {} unsettled.",
        "missing": "There is no verdict on {}.",
    }
    used = (outcome for outcome in sentences if outcome in by_outcome)
    return " ".join(sentences[outcome].format(fmt.series(by_outcome[outcome])) for outcome in used)


def _of_most(pairs: list[Pair]) -> str | None:
    outcomes = [pair.outcome for pair in pairs]
    return next((each for each in outcomes if 2 * outcomes.count(each) > len(outcomes)), None)


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """A load is described only the first time that it is named."""
    described: set[str] = set()
    shortened = []
    for finding in findings:
        how, mark, load = finding.scope.rpartition('. Load "')
        scope = f"{how}{mark}{load.rpartition(': ')[0]}." if load in described else finding.scope
        described |= {load} - {""}
        shortened.append(finding._replace(scope=scope))
    return shortened


def _if_outdone(fastest: list[tuple[Measure, list[Pair]]]) -> Iterator[str]:
    """A gain over its control must not hide that the kernel is not the fastest."""
    clauses = []
    for measure, ranking in fastest:
        if (pair := _across_the_kernel(ranking)) and not _is_kernel(pair.case):
            noun = measure.name.lower()
            how = f"has a {pair.verdict} {noun} than the kernel"
            how = how if pair.outcome == "better" else f"may match or beat the kernel's {noun}"
            clauses.append(f"{_in_words(pair)} {how}")
    if clauses:
        yield f"But {', and '.join(clauses)}."


def _in_words(pair: Pair) -> str:
    """A variant's name means nothing to a reader who has not yet met the key."""
    words = {KERNEL.baseline_role: KERNEL.baseline, BUSY.baseline_role: BUSY.baseline}
    over_tcp = f"{'busy-polling ' if pair.case.busy_poll else ''}Subduct over plain TCP"
    return (words | {TCP.role: over_tcp}).get(pair.case.role, pair.names[0])


def _in_a_sentence(name: str) -> str:
    return name if name.isupper() else name.lower()


def _finding(bench: Bench, question: Question, measure: Measure, topic: str = "") -> Finding:
    pairs = question.of_all_loads(bench, measure)
    if not pairs:
        return _missing(measure.name, _why_missing(bench, question, measure))
    lead = pairs[0]
    text = [evidence(lead, question.subject, question.baseline), *warnings(lead, bench)]
    detail = [_CPU_COUNTED.get(lead.ratio.metric, "")]
    if (question, measure) == (KERNEL, LATENCY) and (busy := BUSY.pair(lead.load, LATENCY)):
        text.append(f"Against busy-polling, which takes a whole core, it is {brief(busy)}.")
    if measure == PER_SYSCALL and question != TCP:
        detail.append("The kernel still works: see CPU.")
    if measure == THROUGHPUT and not questions.is_mixed(lead.load):
        detail.append("One subject is a best case for both sides.")
    if len(pairs) > 1:
        detail.append(f"Over {len(pairs)} loads: {outcome_counts(pairs)}.")
    if measure == LATENCY and (tails := question.of_all_loads(bench, TAIL)):
        detail.append(f"At p99: {outcome_counts(tails) if len(tails) > 1 else brief(tails[0])}.")
    verdict = lead.verdict
    if lead.outcome == "unsettled" and (usual := _of_most(pairs)) not in (None, lead.outcome):
        count = sum(pair.outcome == usual for pair in pairs)
        name = titles.load_name(lead.load, bench.loads)
        verdict = f'{usual} under {count} of {len(pairs)} loads, but unsettled under "{name}"'
    return Finding(
        f"{topic or measure.name}: {verdict}",
        " ".join(text),
        _scope(lead),
        " ".join(filter(None, detail)),
        lead.outcome,
    )


def _missing(topic: str, why: str) -> Finding:
    return Finding(f"{topic}: no verdict", why, outcome="missing")


def _scope(pair: Pair) -> str:
    """As in: Variants full and off, 5 runs each, link nic. Load "feed": 256 B, 5,000/s, no loss."""
    load, cases = pair.load, (pair.case, pair.baseline)
    link, runs = titles.link_name([load]), min(case.runs for case in cases)
    how = [f"Variants {fmt.series(pair.names)}", fmt.plural(runs, "run"), link and f"link {link}"]
    settings = {name: getattr(load, name) for name in ("payload_bytes", "rate", "fanout")}
    settings |= {"subjects": load.subjects if (load.subjects or 1) > 1 else None}
    settings |= {"fallback_share": load.fallback_share, "batch": max(x.batch for x in cases)}
    what = [
        titles.setting(name, value)
        for name, value in settings.items()
        if value and (name, value) != ("batch", 1)
    ]
    if losses := [case.loss for case in cases if case.loss is not None]:
        what.append(f"{fmt.percent(max(losses))} lost")
    name = fmt.printable(load.workload)
    return f'{", ".join(filter(None, how))}. Load "{name}": {", ".join(what)}.'


def _why_missing(bench: Bench, question: Question, measure: Measure) -> str:
    loads = [load for load in bench.loads if load.kind in _kinds(measure)]
    reasons = notes.untimed(loads) if measure == LATENCY else []
    if question in (KERNEL, BUSY):
        reasons += notes.fallback_notes(loads) + notes.missing_ratios(loads)
    failed = [run.variant for run in bench.failures if run.settings.kind in _kinds(measure)]
    need = f"The two were not both measured in {_NEEDS[measure]}."
    return " ".join([*reasons[:2], need, *_unmeasured(failed, "failed")])


def _kinds(measure: Measure) -> list[str]:
    own = [kind for kind, metrics in MAIN_METRICS.items() if metrics[0] in measure.metrics]
    return own or list(MAIN_METRICS)


def _why_no_kernel(bench: Bench) -> str:
    controls = _cases(bench, KERNEL.baseline_role) + _cases(bench, BUSY.baseline_role)
    if not _cases(bench, "offload"):
        reasons = ['No variant with transport = "datagram" and offload on has figures.']
    elif not controls:
        reasons = ['No datagram variant with offload = "off" has figures, to compare it with.']
    else:
        reasons = (notes.fallback_notes(bench.loads) + notes.missing_ratios(bench.loads))[:3]
    reasons = reasons or ["No load has figures of both the kernel and userspace."]
    reasons += _unmeasured([run.variant for run in bench.failures], "failed")
    return " ".join(reasons + _unmeasured([skip.variant for skip in bench.skips], "were skipped"))


def _unmeasured(variants: list[str], why: str) -> list[str]:
    names = list(dict.fromkeys(map(fmt.printable, variants)))
    return [f"Runs of {fmt.short_series(names)} {why}."] if names else []


def _cases(bench: Bench, role: str) -> list[Case]:
    return [case for load in bench.loads for case in load.cases if case.role == role]


def _cut_through(bench: Bench) -> Iterator[Finding]:
    """One finding, since the answer is mainly of datagrams."""
    leads = [(m, pair) for m in MEASURES for pair in CUT_THROUGH.of_all_loads(bench, m)[:1]]
    for measure, _ in leads[:1]:
        topic = f"For unchanged TCP clients, {_in_a_sentence(measure.name)}"
        detail = " ".join(f"{each.name}: {brief(pair)}." for each, pair in leads[1:])
        yield _finding(bench, CUT_THROUGH, measure, topic)._replace(detail=detail)


def _cost(bench: Bench) -> Iterator[Finding]:
    """What the programs do to the traffic that they do not serve, if the bench measured that."""
    if not (pairs := questions.side_effects(bench)):
        return
    worst = min(pairs, key=lambda pair: (pair.outcome != "worse", (pair.gain_interval or (0,))[0]))
    is_open = any(pair.outcome == "unsettled" for pair in pairs)
    outcome = "worse" if worst.outcome == "worse" else "unsettled" if is_open else "alike"
    topic = {"worse": f"up to {worst.verdict}", "alike": "none over 5%"}.get(outcome, outcome)
    yield Finding(
        f"Cost to traffic that is not offloaded: {topic}",
        f"The worst case is {questions.unserved(worst)}: {brief(worst)}.",
        _scope(worst),
        f"Over {len(pairs)} cases: {outcome_counts(pairs)}." if len(pairs) > 1 else "",
        outcome,
    )


def _fastest(bench: Bench, measure: Measure, ranking: list[Pair]) -> Finding:
    """Among all the brokers and transports, and not only the two sides of the question."""
    _, fastest, _, ratio = ranking[0]
    name, value = ranking[0].names[0], METRICS[ratio.metric].with_unit(ratio.value)
    value = value.rpartition(" of ")[2]
    rival, where = ranking[0], "the next"
    if across := _across_the_kernel(ranking):
        side = "outside" if _is_kernel(fastest) else "in"
        rival, where = across, f"which does best {side} the kernel"
    close = [pair.names[1] for pair in ranking if pair.outcome != "better"]
    text = [
        f"The best figure, {value}, is of {name} ({description(fastest)}).",
        f"Against {rival.names[1]}, {where}, it is {brief(rival)}.",
    ]
    winner = f"too close to call among {fmt.short_series([name, *close], 3)}" if close else name
    return Finding(
        f"{_RANKED[measure]} of all: {winner}",
        " ".join([*text, *warnings(rival, bench)]),
        _scope(rival),
    )


def _ranking(bench: Bench, measure: Measure) -> list[Pair]:
    """Of the load with the most kinds of variant, so that no faster kind goes unseen."""

    def widest_first(pairs: list[Pair]) -> tuple[object, ...]:
        cases = [pairs[0].case, *(pair.baseline for pair in pairs)]
        is_across = _across_the_kernel(pairs) is not None
        kinds = len({(case.broker, case.transport, _is_kernel(case)) for case in cases})
        return cases[0].client != "compiled", not is_across, -kinds, questions.lead_order(pairs[0])

    found = (pairs for load in bench.loads for pairs in _rankings(load, measure))
    return min(found, key=widest_first, default=[])


def _rankings(load: Load, measure: Measure) -> list[list[Pair]]:
    """The fastest against each other, for each class of client. TLS and the like come last."""
    by_fastest = defaultdict(list)
    for pair in questions.pairs_of(load, load.rankings):
        if pair.ratio.metric in measure.metrics:
            by_fastest[pair.baseline.case_id].append(pair.swapped)
    found = list(by_fastest.values())
    return [pairs for pairs in found if not pairs[0].case.features] or found


def _across_the_kernel(ranking: list[Pair]) -> Pair | None:
    """The fastest against the best on the other side."""
    return next((x for x in ranking if _is_kernel(x.case) != _is_kernel(x.baseline)), None)


def _is_kernel(case: Case) -> bool:
    """The kernel made most of its deliveries."""
    return case.role in (KERNEL.role, CUT_THROUGH.role) and (case.kernel_share or 0) > 0.5

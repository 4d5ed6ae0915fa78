"""The findings with which the page begins: the summary's, and the verdicts of all other ratios."""

from collections import defaultdict
from collections.abc import Iterator

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import FLOW_METRICS, HOST_CPU, MAIN_METRICS, METRICS, with_kind
from subduct_spark.model.results import Bench, Case, Load, Ratio
from subduct_spark.report.comparisons.crossovers import crossover_findings
from subduct_spark.report.details import switch_outcome
from subduct_spark.report.findings import Finding, best_ratio, with_link
from subduct_spark.report.notes import routed_in_kernel
from subduct_spark.report.summary import summarise

# Each topic, by the role of the variant and that of its baseline.
_ROLE_PAIRS = {
    ("offload", "sleeping control"): "Kernel against sleeping userspace",
    ("offload", "busy-polling control"): "Kernel against busy-polling userspace",
    ("offload", "bypass relay"): "Kernel against an AF_XDP relay",
    ("tcp", "nats-server"): "Subduct's TCP against nats-server",
}
# Of the flat-out loads, only meshes have a ratio of CPU time.
_CPU_WORDS = {"storm": ("in a storm", "connection"), "flat_out": ("in a mesh", "delivery")}
_UNSETTLED = "unsettled"
_UNREPEATED = "perhaps noise"
_NO_DIFFERENCE = "no difference shown"


def conclusions(bench: Bench) -> list[Finding]:
    summary = summarise(bench)
    found = [
        *_role_comparisons(bench, summary.finding_loads),
        *crossover_findings(bench),
        *_syscalls(summary.finding_loads),
        *_against_peers(bench),
        *_ablation(bench),
        *_against_chosen(bench),
        *_omission(bench),
        *_time_to_kernel(bench),
    ]
    found = summary.findings + detail_findings(bench) + with_link(found, bench)
    if found:
        return found
    if any(load.ratios for load in bench.loads):
        return [Finding("No headline", 'the ratios are under "Every workload".')]
    return [Finding("No comparison", "no variant here has a baseline; --baseline names one.")]


def detail_findings(bench: Bench) -> list[Finding]:
    """The verdicts on CPU time, on the ratios of `targeted_ratios`, and on switches of mode."""
    found = []
    for roles, topic in _ROLE_PAIRS.items():
        best = defaultdict(list)
        for load in bench.loads:
            if ratio := best_ratio(load, *roles, HOST_CPU):
                best[_CPU_WORDS.get(load.kind, ("at a fixed rate", "delivery"))].append(ratio)
        for (where, unit), each in best.items():
            text = f"in CPU per {unit}, {_verdict_counts(each)}."
            found.append(Finding(f"{topic}, {where}", text))
    grouped: dict[str, dict[str, list[Ratio]]] = defaultdict(lambda: defaultdict(list))
    for load in bench.loads:
        names = titles.case_names(load, marked=False)
        for question, ratio in targeted_ratios(load):
            topic = f"{question}, {names[ratio.case_id]} against {names[ratio.baseline_case_id]}"
            grouped[topic][ratio.metric].append(ratio)
        for case in (case for case in load.cases if case.switch_to):
            topic = f"The switch of {names[case.case_id]} ({titles.load_name(load, bench.loads)})"
            found.append(Finding(topic, f"it {switch_outcome(case)}."))
    for topic, ratios in sorted(grouped.items()):
        clauses = [
            f"in {metric.noun}, {_verdict_counts(ratios[name])}"
            for name, metric in METRICS.items()
            if name in ratios
        ]
        found.append(Finding(topic, "; ".join(clauses) + "."))
    return with_link(found, bench)


def targeted_ratios(load: Load) -> Iterator[tuple[str, Ratio]]:
    """The ratios that a plan asks for by a flow, by unwanted traffic or by code of its own.

    Also those of a variant that the kernel served only in part, or of a load in which every frame
    is made to fall back. No headline covers them.
    """
    for ratio in load.ratios:
        case, baseline = load.case(ratio.case_id), load.case(ratio.baseline_case_id)
        if ratio.metric == "messages_per_syscall":
            continue
        is_against_control = baseline.role.endswith("control")
        if case.role == baseline.role and case.bpf != baseline.bpf and not baseline.is_default:
            yield "BPF source", ratio
        elif case.role == baseline.role and case.executable != baseline.executable:
            yield "Executable", ratio
        elif ratio.metric in FLOW_METRICS:
            yield "Beside the load", ratio
        elif load.unwanted and case.offload == "filter" and is_against_control:
            yield "Unwanted traffic", ratio
        elif _is_partly_routed(case, load) and is_against_control:
            yield "Partly in the kernel", ratio
        elif load.fallback_share == 1 and case.role == "offload" and is_against_control:
            yield "Every frame falls back", ratio


def _is_partly_routed(case: Case, load: Load) -> bool:
    return case.role == "offload" and bool(case.kernel_share) and not routed_in_kernel(case, load)


def _main_metrics(bench: Bench) -> Iterator[tuple[list[Load], str, str]]:
    """The loads of each kind, with each metric that they are there to measure, and its name."""
    for kind, metrics in MAIN_METRICS.items():
        if loads := [load for load in bench.loads if load.kind == kind]:
            for metric in metrics:
                yield loads, metric, with_kind(METRICS[metric].noun, kind)


def _role_comparisons(bench: Bench, summarised_loads: list[Load]) -> Iterator[Finding]:
    for roles, topic in _ROLE_PAIRS.items():
        clauses = []
        for loads, metric, noun in _main_metrics(bench):
            best = [(load, ratio) for load in loads if (ratio := best_ratio(load, *roles, metric))]
            in_summary = metric != "p99_ns" and all(load in summarised_loads for load, _ in best)
            if best and not in_summary:
                clauses.append(f"in {noun}, {_verdict_counts([ratio for _, ratio in best])}")
        if clauses:
            yield Finding(f"{topic}, under every load", "; ".join(clauses) + ".")


def _against_peers(bench: Bench) -> Iterator[Finding]:
    for loads, metric, noun in _main_metrics(bench):
        ratios = defaultdict(list)
        for load in loads:
            for ratio in load.ratios:
                ours, peer = load.case(ratio.case_id), load.case(ratio.baseline_case_id)
                if ratio.metric == metric and ours.is_default and peer.role == "peer":
                    ratios[peer.variant].append(ratio)
        if ratios and "p99" not in metric:
            topic = f"Subduct's TCP against other brokers, in {noun}"
            yield Finding(topic, _by_variant(ratios, "against "))


def _against_chosen(bench: Bench) -> Iterator[Finding]:
    for loads, metric, noun in _main_metrics(bench):
        ratios = defaultdict(list)
        for load in loads:
            for ratio in (each for each in load.chosen_ratios if each.metric == metric):
                ratios[load.case(ratio.case_id).variant].append(ratio)
                baseline = fmt.printable(load.case(ratio.baseline_case_id).variant)
        if ratios:
            yield Finding(f"Against {baseline}, in {noun}", _by_variant(ratios))


def _ablation(bench: Bench) -> Iterator[Finding]:
    for loads, metric, noun in _main_metrics(bench):
        ratios = defaultdict(list)
        for load in loads:
            for case, ratio in load.ablation(metric):
                ratios[case.variant].append(ratio)
        if ratios and "p99" not in metric:
            yield Finding(f"Against Subduct's default variant, in {noun}", _by_variant(ratios))


def _by_variant(ratios: dict[str, list[Ratio]], prefix: str = "") -> str:
    shown_first = sorted(ratios, key=lambda name: all(r.within_noise for r in ratios[name]))
    clauses = [f"{prefix}{name}, {_verdict_counts(ratios[name])}" for name in shown_first]
    return fmt.printable("; ".join(clauses)) + "."


def _verdict_counts(ratios: list[Ratio]) -> str:
    """As in "better under 3 loads (0.1x to 0.4x), worse under 1 load (2x)"."""
    groups: dict[str, list[float]] = {
        outcome: [] for outcome in ("better", "worse", _NO_DIFFERENCE, _UNSETTLED, _UNREPEATED)
    }
    for ratio in ratios:
        if ratio.ratio is not None:
            undecided = _UNREPEATED if ratio.low is None else _UNSETTLED
            outcome = ratio.verdict or (_NO_DIFFERENCE if ratio.within_noise else undecided)
            groups[outcome].append(ratio.ratio)
    parts = []
    for outcome, values in groups.items():
        if values:
            where = f" under {fmt.plural(len(values), 'load')}" if len(ratios) > 1 else ""
            parts.append(f"{outcome}{where} ({fmt.ratio_range(values)})")
    return ", ".join(parts) if parts else "no ratio, as the baseline's figure is zero"


def _syscalls(summarised_loads: list[Load]) -> Iterator[Finding]:
    for load in summarised_loads[:1]:
        names = titles.case_names(load, marked=False)
        cases = [
            case
            for case in load.cases
            if case.syscalls is not None
            and (routed_in_kernel(case, load) or case.role in ("sleeping control", "nats-server"))
        ]
        clauses = [
            f"{fmt.scaled(case.messages_per_syscall)} for {names[case.case_id]}"
            for case in cases
            if case.syscalls
        ]
        if with_none := [names[case.case_id] for case in cases if not case.syscalls]:
            clauses.append(f"no syscall at all for {fmt.series(with_none)}")
        if clauses:
            topic = f"Deliveries per syscall of the broker ({titles.load_title(load)})"
            yield Finding(topic, ", ".join(clauses) + ".")


def _omission(bench: Bench) -> Iterator[Finding]:
    factors = [
        case.corrected_p999_ns / case.p999_ns
        for load in bench.loads
        for case in load.cases
        if case.corrected_p999_ns and case.p999_ns and not case.p999_few_samples
    ]
    if factors:
        span = fmt.ratio_range(factors)
        text = f"corrected, a closed loop's p99.9 is {span} the uncorrected one."
        yield Finding("Coordinated omission", text)
    elif any(load.kind == "closed_loop" for load in bench.loads):
        yield Finding("Coordinated omission", "too few samples lie beyond p99.9 to show its size.")


def _time_to_kernel(bench: Bench) -> Iterator[Finding]:
    loads = [load for load in bench.loads if load.kind == "time_to_kernel"]
    if medians := [case.p50_ns for load in loads for case in load.cases if case.p50_ns]:
        span = " to ".join(dict.fromkeys(fmt.microseconds(end(medians)) for end in (min, max)))
        yield Finding("A new subscription", f"live in the kernel after a median of {span} µs.")

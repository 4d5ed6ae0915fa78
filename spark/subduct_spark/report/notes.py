"""The notes under tables and plots.

They explain the marks and columns, and say what a number alone would hide: a mode that passed its
frames to userspace, variants that ran under different conditions, or a ratio that is missing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.questions import MIN_KERNEL_SHARE, routed_in_kernel
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.transforms.estimates import MAX_LOSS
from subduct_spark.transforms.latency import MIN_TAIL_MESSAGES
from subduct_spark.transforms.ratios import LIKE_WITH_LIKE
from subduct_spark.transforms.summary import NOTABLE_STEAL_SHARE

_CUT_THROUGH = "cut_through."
_PLANNED_FALLBACKS = (
    "Where a share of the frames falls back, the plan made it do so. The kernel's share is lower "
    "by that much on purpose."
)
_SENT_LATE = (
    "* At a fixed rate: in most runs the load generator sent late, and the tail includes "
    "that delay."
)
_GENERATOR_BOUND = {
    "flat_out": "* Flat out: in most runs the load generator set the pace, so the figure is not "
    "the broker's limit.",
    "storm": "* In a storm: in most runs the load generator set the pace, so compare the CPU.",
    "closed_loop": "* In a closed loop: in most runs the load generator itself sent late.",
    "search": "* In a search: in most runs the load generator is what failed at the next rate, so "
    "the broker's limit may be higher.",
}
_CORRECTED = (
    "Corrected: with the samples that a closed loop omits while it waits, as HdrHistogram adds "
    "them. Only the corrected figures show what a stall costs, and the ratios are of those."
)
_SENDER_AND_RECEIVER = (
    "Sender: messages over the time spent publishing. Receiver: deliveries over the time from the "
    "first to the last, which overstates the rate of a short burst."
)
_STOLEN = (
    f"^ In at least one run, the hypervisor stole CPU time worth over {NOTABLE_STEAL_SHARE:.0%} of "
    "the run's length. Measure again before you quote the figure."
)
_CPU = (
    "Per CPU-second: of the whole machine, clients and softirq included, but not the time in which "
    "the generator only spun, waiting for the broker. The next column charges that time too."
)
_FEW_SAMPLES = (
    f"~ Too few samples: fewer than {MIN_TAIL_MESSAGES} messages lie beyond this percentile."
)
_LOSSY = f"! One side lost over {MAX_LOSS:.0%} of its deliveries, and its median leaves them out."
_INTERVAL = (
    "95% interval: the ratio's confidence interval over the repeats. If it includes 1, these runs "
    "show no difference. It needs two runs or more on each side."
)
_MEMORY_KEPT = (
    "Still held afterwards: read when the plan's `drain` had passed. Subduct gives memory back "
    "after about a second. nats-server waits for Go's collector, which can take minutes."
)
PUBLISH_ONLY = "Where nobody subscribes, the figures count published messages and not deliveries."


def footnotes(bench: Bench, *, of_ratios: bool) -> list[str]:
    """Explains each mark in the terminal's tables, and with `of_ratios` in all ratios."""
    cases = [case for load in bench.loads for case in load.cases]
    ratios = [
        ratio
        for load in bench.loads
        for ratio in load.ratios + load.chosen_ratios
        if of_ratios
        or ratio in load.chosen_ratios
        or load.case(ratio.case_id).transport != "datagram"
    ]
    used = {
        _FEW_SAMPLES: any(case.p999_few_samples for case in cases),
        _LOSSY: any(ratio.lossy for ratio in ratios),
        PUBLISH_ONLY: any(map(publishes_only, bench.loads)),
        _CPU: any(
            case.deliveries_per_cpu_s and not (case.unwindowed or case.p50_ns) for case in cases
        ),
        _CORRECTED: any(load.kind == "closed_loop" for load in bench.loads),
        _SENDER_AND_RECEIVER: any(load.unwindowed for load in bench.loads),
        _MEMORY_KEPT: any(case.memory_kept_bytes is not None for case in cases),
        _INTERVAL: bool(ratios),
    }
    explained = mark_notes(bench.loads) + [note for note in used if used[note]]
    if of_ratios:
        return explained + missing_ratios(bench.loads)
    return explained + fallback_notes(bench.loads)


def publishes_only(load: Load) -> bool:
    return load.kind != "memory" and not load.fanout


def mark_notes(loads: list[Load]) -> list[str]:
    """Explains the marks after the variants' names."""
    bound = {load.kind for load in loads for case in load.cases if case.generator_bound_runs}
    used = {
        _SENT_LATE: bool(bound - _GENERATOR_BOUND.keys()),
        **{note: kind in bound for kind, note in _GENERATOR_BOUND.items()},
        _STOLEN: any(case.stolen_runs for load in loads for case in load.cases),
    }
    return [note for note in used if used[note]]


def fallback_notes(loads: list[Load]) -> list[str]:
    """Names each variant that had offload on and yet left the routing to userspace, and why."""
    judged = [
        (load, case)
        for load in loads
        for case in load.cases
        if case.role == "offload" and case.kernel_share is not None and load.fallback_share != 1
    ]
    routed = {(c.variant, load.fanout) for load, c in judged if routed_in_kernel(c, load)}
    found: dict[tuple[str, str], list[Load]] = defaultdict(list)
    for load, case in judged:
        if not routed_in_kernel(case, load):
            found[case.variant, _fallback_reason(case, load)].append(load)
    notes = []
    for (variant, why), where in found.items():
        fanouts = sorted({load.fanout for load in where})
        place = f"at fan-out {fmt.series(map(str, fanouts))}"
        if any((variant, fanout) in routed for fanout in fanouts):
            names = dict.fromkeys(f"({titles.load_name(load, loads)})" for load in where)
            place = f"under {fmt.series(names)}"
        notes.append(f"{fmt.printable(variant)} {place} is not kernel routing: {why}.")
    return notes + ([_PLANNED_FALLBACKS] if any(load.fallback_share for load in loads) else [])


def _fallback_reason(case: Case, load: Load) -> str:
    if case.kernel_share:
        of = " of the frames that were not made to fall back" if load.fallback_share else ""
        return f"the kernel's share was under {MIN_KERNEL_SHARE:.0%}{of}"
    if case.offload == "filter":
        return "its share is 0%, as the mode only drops unwanted frames"
    if case.offload == "xdp" and load.fanout > 1:
        return "its share is 0%, as XDP forwards only to a single subscriber"
    if counts := case.fallback_counts:
        reason = fmt.printable(max(sorted(counts), key=counts.__getitem__))
        return f"its share is 0%, as every frame was passed up, most often for {reason}"
    return "its share is 0%, as every frame was passed up, which happens above --max-fanout"


def cut_through_notes(loads: list[Load]) -> Iterator[str]:
    """How much of each load was cut through, and why the rest was not."""
    for load in loads:
        names = titles.case_names(load, marked=False)
        for case in (case for case in load.cases if case.cut_through):
            counts = {k: n for k, n in case.fallback_counts.items() if k.startswith(_CUT_THROUGH)}
            reason = max(sorted(counts), key=counts.__getitem__, default="")
            why = f" The others fell back most often for {reason.removeprefix(_CUT_THROUGH)}."
            yield fmt.printable(
                f"Under {titles.load_name(load, loads)}, {fmt.kernel_share(case.kernel_share)} of "
                f"the deliveries of {names[case.case_id]} were made in the kernel."
                + (why if reason and case.kernel_share != 1 else "")
            )


def mixed_clients(loads: list[Load]) -> list[str]:
    found = [
        "Through a Python client, and so not to be compared with the others: "
        f"{_variants(case for case in load.cases if case.client != 'compiled')}."
        for load in loads
        if len(load.clients) > 1
    ]
    return list(dict.fromkeys(found))


def unequal_conditions(loads: list[Load]) -> list[str]:
    """Says what keeps the variants in one plot from being like for like."""
    found = []
    for load in loads:
        found += mixed_clients([load])
        local = [case for case in load.cases if case.topology == "loopback"]
        if 0 < len(local) < len(load.cases):
            names = _variants(local)
            found.append(f"On loopback, while the others crossed the test network: {names}.")
    return list(dict.fromkeys(found))


def untimed(loads: list[Load]) -> list[str]:
    cases = (case for x in loads if x.separate_hosts and x.kind != "flat_out" for case in x.cases)
    if any(case.received and case.p50_ns is None and case.found_per_s is None for case in cases):
        return ["Between separate hosts that share no clock, latency is not measured."]
    return []


def _variants(cases: Iterable[Case]) -> str:
    return fmt.printable(fmt.series(dict.fromkeys(case.variant for case in cases)))


def unequal_windows(loads: list[Load]) -> list[str]:
    """A note for each load whose variants could not all have as many messages under way."""
    found = []
    for load in loads:
        variants = defaultdict(list)
        for case in load.cases:
            if case.window_messages:
                variants[case.window_messages].append(fmt.printable(case.variant))
        if len(variants) > 1:
            windows = (f"{n:,} messages for {fmt.series(names)}" for n, names in variants.items())
            found.append(
                f"The windows differ: {'; '.join(windows)}. The window bounds the messages per "
                "syscall, so compare that figure only at equal windows."
            )
    return list(dict.fromkeys(found))


def missing_ratios(loads: list[Load]) -> list[str]:
    """Says why a variant has no ratio to a baseline that its role calls for."""
    return list(dict.fromkeys(note for load in loads for note in _missing_ratios(load)))


def _missing_ratios(load: Load) -> Iterator[str]:
    if load.kind == "time_to_kernel":
        return
    compared = {(ratio.case_id, ratio.baseline_case_id) for ratio in load.ratios}
    for case in load.cases:
        for role in (baseline for own, baseline in LIKE_WITH_LIKE if own == case.role):
            baselines = [other for other in load.cases if other.role == role]
            if any((case.case_id, other.case_id) in compared for other in baselines):
                continue
            for other in baselines:
                if differences := _differences(case, other):
                    yield fmt.printable(
                        f"No ratio of {case.variant} to {other.variant} in {load.workload}: "
                        f"they differ in {fmt.series(differences)}."
                    )


def missing_chosen_ratios(load: Load) -> list[str]:
    baselines = {ratio.baseline_case_id for ratio in load.chosen_ratios}
    compared = baselines | {ratio.case_id for ratio in load.chosen_ratios}
    return [
        fmt.printable(
            f"No ratio of {case.variant}: it differs from the baseline in {fmt.series(why)}."
        )
        for case in load.cases
        if case.case_id not in compared
        for baseline in sorted(baselines)[:1]
        if (why := _differences(case, load.case(baseline), io=False))
    ]


def _differences(case: Case, baseline: Case, *, io: bool = True) -> list[str]:
    found = []
    if case.client != baseline.client:
        found.append(f"client ({case.client} against {baseline.client})")
    if case.by_url != baseline.by_url:
        found.append("who started the server (one was given by URL)")
    if case.features != baseline.features:
        ours, theirs = (", ".join(each.features) or "none" for each in (case, baseline))
        found.append(f"features ({ours} against {theirs})")
    if io and baseline.broker == "subduct" and case.io != baseline.io:
        found.append(f"io ({case.io} against {baseline.io})")
    if case.transport == baseline.transport and case.batch != baseline.batch:
        found.append(f"batch ({case.batch} against {baseline.batch})")
    return found

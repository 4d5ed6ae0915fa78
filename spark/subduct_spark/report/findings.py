"""Puts the headline ratios into sentences, for the summary."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import METRICS
from subduct_spark.model.results import Bench, Load, Ratio
from subduct_spark.report.notes import routed_in_kernel
from subduct_spark.transforms.estimates import MAX_LOSS


class Finding(NamedTuple):
    topic: str
    text: str


_MEDIAN, _RATE = "p50_ns", "deliveries_per_s"
# Each topic, with the role of the variant, the role of its baseline, and the metric.
_QUESTIONS = {
    "Kernel against sleeping userspace": ("offload", "sleeping control", _MEDIAN),
    "Kernel against busy-polling userspace": ("offload", "busy-polling control", _MEDIAN),
    "Kernel against sleeping userspace, flat out": ("offload", "sleeping control", _RATE),
    "Kernel against an AF_XDP relay": ("offload", "bypass relay", _MEDIAN),
    "Userspace against a bare relay": ("sleeping control", "relay", _MEDIAN),
    "Subduct's TCP against nats-server": ("tcp", "nats-server", _MEDIAN),
    "Subduct's TCP against nats-server, flat out": ("tcp", "nats-server", _RATE),
}


def findings(loads: list[Load]) -> list[Finding]:
    """One for each question that the loads can answer, at each of their fan-outs."""
    found = []
    for topic, question in _QUESTIONS.items():
        if ratios := [(load, ratio) for load in loads if (ratio := best_ratio(load, *question))]:
            found.append(Finding(topic, "".join(_clauses(ratios)) + "."))
    return found


def with_link(found: Iterable[Finding], bench: Bench) -> list[Finding]:
    """A finding gets quoted alone, so each names its link."""
    link = titles.link_name(bench.loads)
    return [Finding(topic, f"{text} Link: {link}." if link else text) for topic, text in found]


def best_ratio(load: Load, role: str, baseline_role: str, metric: str) -> Ratio | None:
    """The ratio of the fastest variant to the fastest baseline. Lossy ratios come last.

    Subduct's default variant is preferred, since the best of an ablation's many is partly luck.
    """
    cases = {case.case_id: case for case in load.cases}
    candidates = [
        ratio
        for ratio in load.ratios
        if ratio.metric == metric
        and ratio.ratio is not None
        and cases[ratio.case_id].role == role
        and cases[ratio.baseline_case_id].role == baseline_role
        and (role != "offload" or routed_in_kernel(cases[ratio.case_id], load))
    ]
    # Ratios of different classes of client do not compete.
    candidates = [r for r in candidates if cases[r.case_id].client == "compiled"] or candidates
    # Nor do those with TLS, permissions or a cluster compete with those without.
    candidates = [r for r in candidates if not cases[r.case_id].features] or candidates
    candidates = [r for r in candidates if cases[r.case_id].is_default] or candidates
    sign = 1 if "_ns" in metric or metric.endswith("_bytes") else -1
    return min(
        candidates,
        key=lambda r: (r.lossy, sign * (r.value or 0), sign * (r.baseline_value or 0), r.case_id),
        default=None,
    )


def _clauses(ratios: list[tuple[Load, Ratio]]) -> Iterator[str]:
    """One for each fan-out. A clause does not repeat what the one before it has said."""
    previous = None
    for load, ratio in ratios:
        names = titles.case_names(load, marked=False)
        name, baseline = names[ratio.case_id], names[ratio.baseline_case_id]
        figure, times = METRICS[ratio.metric].noun, f"{fmt.number(ratio.ratio)}x"
        alike = ratio.within_noise
        if previous == (name, baseline, alike):
            claim = ", nor" if alike else f", and {times}"
        elif alike:
            claim = f"; no difference shown in {figure} between {name} and {baseline}"
        else:
            claim = f"; {name} has {times} the {figure} of {baseline}"
        yield f"{claim if previous else claim[2:]} at fan-out {load.fanout} ({_details(ratio)})"
        previous = name, baseline, alike


def _details(ratio: Ratio) -> str:
    interval = fmt.interval(ratio, "not repeated, so it may be noise")
    unsettled = ratio.low is not None and not ratio.within_noise and not ratio.verdict
    caveats = {
        # A few late sends do not move a median, so it is marked only if it has lost its verdict.
        "generator-bound": ratio.generator_bound and (ratio.metric == _RATE or unsettled),
        f"over {MAX_LOSS:.0%} lost": ratio.lossy,
        "few samples": ratio.few_samples,
    }
    # The ratio itself is given, or a large one with a wide interval would read as a tie.
    if ratio.within_noise:
        interval = f"{fmt.number(ratio.ratio)}x, but {interval}"
    return ", ".join([interval, *(caveat for caveat, applies in caveats.items() if applies)])

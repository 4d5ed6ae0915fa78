"""The questions that a reader asks, and the ratios of a bench that answer each.

A variant is picked by its settings and never by its result, since the best of several is partly
luck.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import FLOW_METRICS, HOST_CPU, MAIN_METRICS, METRICS, SYSCALLS
from subduct_spark.model.results import Bench, Case, Load, Ratio
from subduct_spark.store.schema import Workload
from subduct_spark.transforms.estimates import ALIKE
from subduct_spark.transforms.runs import WORKLOAD

# Below this share, a variant's results are largely those of the userspace path.
MIN_KERNEL_SHARE = 0.9
_MODES_BY_PREFERENCE = ("off", "full", "tc", "xdp", "filter")


class Pair(NamedTuple):
    """A ratio, with what it is of."""

    load: Load
    case: Case
    baseline: Case
    ratio: Ratio

    @property
    def names(self) -> tuple[str, str]:
        names = titles.case_names(self.load, marked=False)
        return names[self.case.case_id], names[self.baseline.case_id]

    @property
    def gain(self) -> float | None:
        """The ratio, turned so that above 1 the case is the better one."""
        return self._turned(self.ratio.ratio)

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        low, high = self._turned(self.ratio.low), self._turned(self.ratio.high)
        return (min(low, high), max(low, high)) if low and high else None

    @property
    def outcome(self) -> str:
        """One of "better", "worse", "alike" and "unsettled"."""
        return self.ratio.verdict or ("unsettled" if self.ratio.unsettled else "alike")

    @property
    def needs_no_syscall(self) -> bool:
        """Then the ratio is only a lower bound, which grows with the length of the runs."""
        return self.ratio.metric == SYSCALLS and self.case.syscalls == 0

    @property
    def verdict(self) -> str:
        """As in "1.45x better", "the same within 5%" or "unsettled"."""
        if self.gain and self.ratio.verdict:
            return "no syscalls" if self.needs_no_syscall else fmt.gain(self.gain)
        return f"the same within {ALIKE - 1:.0%}" if self.outcome == "alike" else self.outcome

    @property
    def swapped(self) -> "Pair":
        """The same comparison, from the baseline's side."""
        old = self.ratio
        inverse, low, high = (1 / x if x else None for x in (old.ratio, old.high, old.low))
        verdict = {"better": "worse", "worse": "better"}.get(old.verdict or "")
        ratio = replace(old, ratio=inverse, low=low, high=high, verdict=verdict)
        ratio = replace(ratio, value=old.baseline_value, baseline_value=old.value)
        return Pair(self.load, self.baseline, self.case, ratio)

    def _turned(self, value: float | None) -> float | None:
        if not value or value < 0:
            return None
        return 1 / value if METRICS[self.ratio.metric].lower_is_better else value


class Measure(NamedTuple):
    name: str
    metrics: tuple[str, ...]
    """Those that can stand for it, the best first."""


LATENCY = Measure("Latency", ("p50_ns", "corrected_p50_ns"))
TAIL = Measure("p99 latency", ("p99_ns", "corrected_p99_ns"))
THROUGHPUT = Measure("Throughput", ("deliveries_per_s", "found_per_s"))
CPU = Measure("CPU", (HOST_CPU, "deliveries_per_cpu_s"))
PER_SYSCALL = Measure("Messages per syscall", (SYSCALLS, "messages_per_syscall"))
MEASURES = (LATENCY, THROUGHPUT, CPU, PER_SYSCALL)


class Question(NamedTuple):
    subject: str
    baseline: str
    role: str
    baseline_role: str

    @property
    def title(self) -> str:
        return f"{fmt.capitalized(self.subject)} against {self.baseline}"

    def pairs(self, load: Load, metric: str) -> list[Pair]:
        """Each variant and baseline of these roles, the plainest first."""
        found = [
            pair
            for pair in pairs_of(load, load.ratios)
            if (pair.case.role, pair.baseline.role) == (self.role, self.baseline_role)
            and pair.ratio.metric == metric
            and (self.role != "offload" or pair.case.kernel_share)
        ]
        return sorted(found, key=plainest_first)

    def pair(self, load: Load, measure: Measure) -> Pair | None:
        return next((p for metric in measure.metrics for p in self.pairs(load, metric)), None)

    def of_all_loads(self, bench: Bench, measure: Measure) -> list[Pair]:
        """One for each load that has the measure. The first stands for the bench."""
        found = [pair for load in bench.loads if (pair := self.pair(load, measure))]
        return sorted(found, key=lambda p: (measure.metrics.index(p.ratio.metric), *lead_order(p)))

    def is_in(self, bench: Bench) -> bool:
        return any(self.pair(load, measure) for load in bench.loads for measure in MEASURES)


KERNEL = Question("the kernel", "userspace", "offload", "sleeping control")
BUSY = Question("the kernel", "busy-polling userspace", "offload", "busy-polling control")
BYPASS = Question("the kernel", "an AF_XDP relay", "offload", "bypass relay")
CUT_THROUGH = Question("cut-through", "ordinary TCP", "cut-through", "tcp")
TCP = Question("Subduct's TCP", "nats-server", "tcp", "nats-server")


def main_question(bench: Bench) -> Question | None:
    """The one that the bench's answer is about."""
    return next((each for each in (KERNEL, BUSY, CUT_THROUGH, TCP) if each.is_in(bench)), None)


def pairs_of(load: Load, ratios: Iterable[Ratio]) -> list[Pair]:
    cases = {case.case_id: case for case in load.cases}
    return [Pair(load, cases[r.case_id], cases[r.baseline_case_id], r) for r in ratios]


def routed_in_kernel(case: Case, load: Load) -> bool:
    """Frames that the workload forces to fall back do not count against the variant."""
    share, offered = case.kernel_share or 0, 1 - (load.fallback_share or 0)
    return case.role == "offload" and share > 0 and share >= MIN_KERNEL_SHARE * offered


def plainest_first(pair: Pair) -> tuple[object, ...]:
    case = pair.case
    return (
        case.role == "offload" and not routed_in_kernel(case, pair.load),
        case.client != "compiled",
        case.role == CUT_THROUGH.role and case.offload != pair.baseline.offload,
        not case.is_default,
        len(titles.non_default_settings(case)) + len(titles.non_default_settings(pair.baseline)),
        _MODES_BY_PREFERENCE.index(case.offload) if case.offload in _MODES_BY_PREFERENCE else 0,
        *(case.io == "epoll", case.batch, case.variant, pair.baseline.variant),
    )


def lead_order(pair: Pair) -> tuple[object, ...]:
    """A sort key. The first load was soundly measured, and is most like an application's."""
    load, case, _, ratio = pair
    return (
        is_contrived(load) or (case.role == "offload" and not routed_in_kernel(case, load)),
        case.role == CUT_THROUGH.role and (case.kernel_share or 0) < MIN_KERNEL_SHARE,
        case.client != "compiled",
        load.kind in ("storm", "closed_loop"),
        ratio.lossy or ratio.generator_bound,
        not is_mixed(load),
        -len(load.cases),
        *(not load.fanout, load.fanout, load.rate or 0, load.payload_bytes or 0),
    )


def is_contrived(load: Load) -> bool:
    """It is there to show a disturbance, or has a flow beside it that shares its costs."""
    disturbances = load.fallback_share, load.packet_loss, load.unwanted, load.change_rate
    return any((*disturbances, load.bystander_rate, load.connect_rate))


def is_mixed(load: Load) -> bool:
    return bool(load.trace or load.mesh or load.prefixes or (load.subjects or 1) > 1)


def side_effects(bench: Bench) -> list[Pair]:
    """What the kernel's programs do to traffic that they do not serve."""

    def is_one(pair: Pair) -> bool:
        load, case, baseline, ratio = pair
        is_main = ratio.metric in MAIN_METRICS.get(load.kind, ())[:1]
        if case.role == "tcp" and case.offload not in (None, "off"):
            is_plain = baseline.is_default and baseline.offload in (None, "off")
            return is_main and is_plain and not titles.non_default_settings(case)
        if (case.role, baseline.role) not in (KERNEL[2:], CUT_THROUGH[2:]):
            return False
        is_flow = ratio.metric in FLOW_METRICS and "p50" in ratio.metric
        return is_flow or (is_main and load.fallback_share == 1)

    return where(bench, is_one)


def unserved(pair: Pair) -> str:
    """What one of the `side_effects` is of."""
    noun = METRICS[pair.ratio.metric].noun
    if pair.ratio.metric in FLOW_METRICS:
        return f"the {noun}"
    return f"the {noun} of {'TCP clients' if pair.case.role == 'tcp' else 'frames that fall back'}"


def where(bench: Bench, is_wanted: Callable[[Pair], object]) -> list[Pair]:
    return [pair for load in bench.loads for pair in pairs_of(load, load.ratios) if is_wanted(pair)]


def same_settings(one: Workload, other: Workload) -> bool:
    return _settings(one) == _settings(other)


def _settings(load: Workload) -> tuple[object, ...]:
    return tuple(getattr(load, name) for name in WORKLOAD)


def across_links(benches: Iterable[Bench]) -> list[dict[str, Load]]:
    """Each load that ran on several links, by link. Of several benches on one, the first counts."""
    found: dict[tuple[object, ...], dict[str, Load]] = {}
    for load in (load for bench in benches for load in bench.loads):
        link = titles.link_name([load])
        if link and load.kind in MAIN_METRICS and not link.startswith(("none", "outside")):
            found.setdefault(_settings(load), {}).setdefault(link, load)
    return [loads for loads in found.values() if len(loads) > 1]

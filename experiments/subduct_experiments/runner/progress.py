"""What `subduct bench` prints: a line for each run and slow step and, on a terminal, a bar."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence

import rich.progress
from rich.console import Console

from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.meters.costs import Costs
from subduct_experiments.plan.descriptions import Labels, summary
from subduct_experiments.plan.runs import Plan, Run
from subduct_experiments.plan.workload import UNLIMITED
from subduct_experiments.runner.measurement import Footprint, Measurement
from subduct_experiments.runner.pinning import Pinning
from subduct_experiments.runner.records import broker_host_cpu_ns
from subduct_experiments.store.buckets import percentile

NOTABLE_STEAL_SHARE = 0.05
LONG_RUN_NS = 5 * 10**9

# What the bench is doing. An INFO gets a line, and a DEBUG shows only beside the bar.
activity = logging.getLogger("subduct_experiments.activity")
activity.setLevel(logging.DEBUG)
activity.propagate = False


class _Handler(logging.Handler):
    def __init__(self, show: Callable[[logging.LogRecord], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record)


@contextlib.contextmanager
def _showing_activity(show: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    activity.addHandler(handler := _Handler(show))
    try:
        yield
    finally:
        activity.removeHandler(handler)


def printing_activity() -> contextlib.AbstractContextManager[None]:
    """Serves for the steps that come before a plan's ``Progress``."""
    return _showing_activity(lambda record: print(record.getMessage(), flush=True))


def headline(plan: Plan, run: Run, measured: Measurement) -> str:
    outcome, costs = measured.outcome, measured.costs
    if isinstance(outcome, Footprint):
        return ", ".join(_memory(outcome, costs))
    found = (
        [f"{measured.found_rate:,}/s after {len(measured.steps)} steps"] if measured.steps else []
    )
    return ", ".join(found + _traffic(run, outcome, costs, broker_host_cpu_ns(plan, run, costs)))


def _memory(footprint: Footprint, costs: Costs) -> list[str]:
    before = footprint.memory_before_bytes
    return [
        f"{(footprint.memory_held_bytes - before) / 1e6:7,.1f} MB added",
        f"{(footprint.memory_after_bytes - before) / 1e6:,.1f} MB still held afterwards",
        f"{(costs.broker_cpu_ns or 0) / footprint.duration_ns:.1%} of a CPU while idle",
        f"started in {footprint.startup_ns / 1e6:,.0f} ms",
    ]


def cpu_time(ns: float) -> str:
    """A delivery in a mesh can cost less than a tenth of a microsecond."""
    return f"{ns:5.0f} ns" if ns < 1000 else f"{ns / 1e3:5.1f} us"


def _traffic(run: Run, outcome: Outcome, costs: Costs, host_cpu_ns: int | None) -> list[str]:
    deliveries = outcome.received * (2 if run.workload.is_answered else 1)
    each = "connection" if run.workload.kind == "storm" else "delivery"
    if run.workload.kind == "storm":
        parts = [f"{outcome.received / outcome.duration_ns * 1e9:11,.0f} connections/s"]
    elif outcome.median_ns is not None:
        parts = [f"p50 {outcome.median_ns / 1e3:7.1f} us"]
    elif run.fanout:
        parts = [f"{outcome.received / outcome.duration_ns * 1e9:11,.0f} deliveries/s"]
    else:
        parts = [f"{outcome.sent / outcome.duration_ns * 1e9:11,.0f} messages/s"]
    if outcome.unwanted_sent and not run.workload.rate:
        parts.append(f"{outcome.sent / outcome.duration_ns * 1e9:,.0f} messages/s offered")
    shows_cpu = run.workload.rate or run.workload.mesh or run.workload.kind == "storm"
    if host_cpu_ns is not None and shows_cpu and outcome.received and not outcome.probes:
        parts.append(f"{cpu_time(host_cpu_ns / deliveries)} of CPU a {each}")
    if outcome.corrected:
        tails = (percentile(each, 99) or 0 for each in (outcome.latency, outcome.corrected))
        parts.append("p99 {:.1f} us, or {:.1f} corrected".format(*(ns / 1e3 for ns in tails)))
    if run.workload.window == UNLIMITED and outcome.publish_ns and outcome.receive_ns:
        parts.append(f"{outcome.sent / outcome.publish_ns * 1e9:,.0f}/s sent")
        parts.append(f"{outcome.received / outcome.receive_ns * 1e9:,.0f}/s received")
    if outcome.probes:
        parts.append(f"{outcome.sent:,} subscriptions live after {outcome.probes:,} probes")
    elif in_kernel := costs.counters.get("kernel_deliveries"):
        # Rounded down, so that 100% means all.
        hundredths = min(10_000, in_kernel * 10_000 // max(1, deliveries))
        parts.append(f"{hundredths / 100:g}% in the kernel")
    if costs.switch_began_ns is not None and costs.switch_ended_ns is not None:
        parts.append(f"switched in {(costs.switch_ended_ns - costs.switch_began_ns) / 1e6:.1f} ms")
    if outcome.changes:
        parts.append(f"{outcome.changes / outcome.duration_ns * 1e9:,.0f} changes/s")
    faults = {"lost": outcome.lost, "duplicated": outcome.duplicated}
    parts += [f"{count:,} {name}" for name, count in faults.items() if count]
    for flow in outcome.flows:
        median = f"p50 {(percentile(flow.latency, 50) or 0) / 1e3:,.1f} us"
        parts.append(f"{flow.name} {median}" + f" with {flow.lost:,} lost" * bool(flow.lost))
    if outcome.sent < (run.workload.messages or 0):
        parts.append(f"the time ran out after {outcome.sent:,} messages")
    if outcome.generator_bound:
        parts.append("generator-bound")
    if costs.machine.steal_ns > NOTABLE_STEAL_SHARE * outcome.duration_ns:
        parts.append(f"{costs.machine.steal_ns // 10**6} ms stolen by the hypervisor")
    return parts


class Progress:
    def __init__(
        self, plan: Plan, left: Sequence[Run], pinning: Pinning | None, *, quiet: bool = False
    ) -> None:
        self._labels, self._label = Labels(plan), ""
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._console.quiet = quiet
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeElapsedColumn(),
            console=self._console,
            auto_refresh=False,  # Its thread would take the generator's CPU in mid-run.
            transient=True,
            disable=quiet or not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=sum(run.load_ns for run in left))
        if done := len(plan.runs()) - len(left):
            self._console.print(f"Resuming after {done} finished runs; --fresh starts anew")
        self._console.print(summary(plan, left) + (f"; {pinning}" if pinning else ""))
        self._bar.start()

    def not_resumed(self, differences: Sequence[str]) -> None:
        self._console.print(
            "Starting a new bench, as the unfinished one is not known to match in: "
            + ", ".join(differences)
        )

    def starting(self, number: int, run: Run) -> None:
        self._label = self._labels.of(number, run)
        self._bar.update(self._task, description=self._label, refresh=True)
        if run.load_ns >= LONG_RUN_NS and not self._console.is_terminal:
            self._console.print(f"Run {number} has about {run.load_ns / 1e9:,.0f} s of load")

    def showing_activity(self) -> contextlib.AbstractContextManager[None]:
        return _showing_activity(self._show)

    def _show(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            self._console.print(record.getMessage())
        else:
            description = f"{self._label}  {record.getMessage()}"
            self._bar.update(self._task, description=description, refresh=True)

    def ended(self, number: int, run: Run, result: str) -> None:
        self._bar.advance(self._task, run.load_ns)
        self._console.print(f"{self._labels.of(number, run)}  {result}")

    def close(self) -> None:
        if self._console.is_terminal:
            self._bar.stop()

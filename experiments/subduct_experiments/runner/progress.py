"""What `subduct bench` prints: a line for each run and, on a terminal, a bar."""

from collections.abc import Sequence

import rich.progress
from rich.console import Console

from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.meters.costs import Costs
from subduct_experiments.plan.descriptions import Labels, summary
from subduct_experiments.plan.runs import Plan, Run
from subduct_experiments.plan.workload import UNLIMITED
from subduct_experiments.runner.measurement import Footprint, Measurement
from subduct_experiments.runner.pinning import Pinning
from subduct_experiments.store.buckets import percentile

NOTABLE_STEAL_SHARE = 0.05


def headline(run: Run, measured: Measurement) -> str:
    outcome, costs = measured.outcome, measured.costs
    if isinstance(outcome, Footprint):
        return ", ".join(_memory(outcome, costs))
    found = (
        [f"{measured.found_rate:,}/s after {len(measured.steps)} steps"] if measured.steps else []
    )
    return ", ".join(found + _traffic(run, outcome, costs))


def _memory(footprint: Footprint, costs: Costs) -> list[str]:
    before = footprint.memory_before_bytes
    return [
        f"{(footprint.memory_held_bytes - before) / 1e6:7,.1f} MB added",
        f"{(footprint.memory_after_bytes - before) / 1e6:,.1f} MB still held afterwards",
        f"{(costs.broker_cpu_ns or 0) / footprint.duration_ns:.1%} of a CPU while idle",
        f"started in {footprint.startup_ns / 1e6:,.0f} ms",
    ]


def _traffic(run: Run, outcome: Outcome, costs: Costs) -> list[str]:
    if outcome.median_ns is not None:
        parts = [f"p50 {outcome.median_ns / 1e3:7.1f} us"]
    elif run.fanout:
        parts = [f"{outcome.received / outcome.duration_ns * 1e9:11,.0f} deliveries/s"]
    else:
        parts = [f"{outcome.sent / outcome.duration_ns * 1e9:11,.0f} messages/s"]
    if outcome.corrected:
        tails = (percentile(each, 99) or 0 for each in (outcome.latency, outcome.corrected))
        parts.append("p99 {:.1f} us, or {:.1f} corrected".format(*(ns / 1e3 for ns in tails)))
    if run.workload.window == UNLIMITED and outcome.publish_ns and outcome.receive_ns:
        parts.append(f"{outcome.sent / outcome.publish_ns * 1e9:,.0f}/s sent")
        parts.append(f"{outcome.received / outcome.receive_ns * 1e9:,.0f}/s received")
    if outcome.probes:
        parts.append(f"{outcome.sent:,} subscriptions live after {outcome.probes:,} probes")
    elif in_kernel := costs.counters.get("kernel_deliveries"):
        legs = 2 if run.workload.kind == "round_trip" else 1
        # Rounded down, so that 100% means all.
        hundredths = min(10_000, in_kernel * 10_000 // (outcome.received * legs))
        parts.append(f"{hundredths / 100:g}% in the kernel")
    if outcome.changes:
        parts.append(f"{outcome.changes / outcome.duration_ns * 1e9:,.0f} changes/s")
    faults = {"lost": outcome.lost, "duplicated": outcome.duplicated}
    parts += [f"{count:,} {name}" for name, count in faults.items() if count]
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
        self._labels = Labels(plan)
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
        self._bar.update(self._task, description=self._labels.of(number, run), refresh=True)

    def ended(self, number: int, run: Run, result: str) -> None:
        self._bar.advance(self._task, run.load_ns)
        self._console.print(f"{self._labels.of(number, run)}  {result}")

    def close(self) -> None:
        if self._console.is_terminal:
            self._bar.stop()

"""Drives connected clients through a phase of load, and sums up what they saw."""

import abc
import tempfile
import time
from collections.abc import Callable
from typing import IO

from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.arrivals import arrivals
from subduct_experiments.generator.pacing.background import Background
from subduct_experiments.generator.pacing.pacer import Pacer
from subduct_experiments.generator.recording.latency import RowWriter
from subduct_experiments.generator.recording.outcome import (
    MAX_LATE_SHARE,
    MIN_WAITING_SHARE,
    Flow,
    Outcome,
)
from subduct_experiments.generator.transports.transport import Clients
from subduct_experiments.plan.workload import RETRANSMIT_DRAIN_NS, UNLIMITED, Workload


class PhasedLoad(abc.ABC):
    """The steps of one phase of load, which is the warm-up or the measurement, and their order."""

    workload: Workload

    def phase(self, duration_ns: int, read_meters: Callable[[], object]) -> None:
        """Publishes for the duration, and then waits for the missing deliveries.

        The first call of ``read_meters`` comes just before the first message, and the last just
        after the last delivery. So the wait for deliveries that never come is not metered.
        """
        self.begin(duration_ns)
        read_meters()
        self.publish(duration_ns)
        read_meters()
        while self.drain(self.workload.drain_ns):
            read_meters()
        self.finish()

    @abc.abstractmethod
    def begin(self, duration_ns: int) -> None:
        """Forgets the previous phase, and works out when this one's messages are due."""

    @abc.abstractmethod
    def publish(self, duration_ns: int) -> None:
        """Publishes, and reads until the deliveries end or pause."""

    @abc.abstractmethod
    def drain(self, timeout_ns: int) -> bool | None:
        """Waits for missing deliveries. Returns whether any came, or None if none was missing."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Looks for late duplicates and errors, and writes out what was recorded."""


class Load(PhasedLoad):
    def __init__(
        self,
        clients: Clients,
        workload: Workload,
        background: Background | None = None,
        *,
        shares_cpu: bool = False,
        seed: int = 0,
    ) -> None:
        background = background or Background()
        self._clients, self.workload, self._churn = clients, workload, background.churn
        others = clients.others + background.others
        self._pacer = Pacer(clients.schedule, clients.sender, clients.awaited, others, self._churn)
        self._pacer.shares_cpu = shares_cpu or clients.has_threads
        self._pacer.may_overtake = clients.may_overtake
        self._pacer.refills_window = clients.refills_window
        self._storm = self._pacer.storm = background.storm
        self._bystander = None
        if background.bystander:
            aside, run = background.bystander
            self._bystander = Load(aside, run.workload, seed=run.seed)
            self._pacer.bystander = self._bystander._pacer
        self._seed, self._phases = seed, 0
        self._idle_ns = self._changes_before = 0
        self._seconds: list[IO[bytes]] = []
        self._samples: list[IO[bytes]] = []

    def start_recording(self) -> None:
        """Makes the next phase also record each second, and raw samples if they are wanted."""
        recorder = self._clients.schedule.recorder
        if self.workload.is_timed:
            self._seconds = [tempfile.TemporaryFile()]  # noqa: SIM115
            recorder.seconds = RowWriter(self._seconds[0].fileno())
        if self.workload.raw_samples:
            self._samples = [tempfile.TemporaryFile()]  # noqa: SIM115
            recorder.samples = RowWriter(self._samples[0].fileno())

    def begin(self, duration_ns: int, is_timed: bool = True) -> None:
        """A host that only subscribes can time nothing unless it has the publishers' clock."""
        workload, self._phases = self.workload, self._phases + 1
        due = arrivals(
            workload, self._clients.sender.batch, duration_ns, [self._seed, self._phases]
        )
        self._pacer.begin(workload.rate or 0 if is_timed or not workload.host else 0, due)
        if self._bystander:
            self._bystander.begin(duration_ns)
        self._changes_before = self._template_changes()

    def publish(self, duration_ns: int, start_ns: int = 0) -> None:
        """Starts at once, or at that time on the monotonic clock."""
        workload, clients = self.workload, self._clients
        self._pacer.start(start_ns, duration_ns)
        if workload.host:
            self._pacer.listen(duration_ns)
        elif not workload.rate:
            total = workload.messages or UNLIMITED
            self._pacer.flat_out(clients.window, clients.pause_messages, duration_ns, total)
        elif workload.kind == "closed_loop":
            interval_ns = workload.publishers * 10**9 // workload.rate
            clients.schedule.recorder.expected_ns = interval_ns
            self._pacer.closed_loop(interval_ns, duration_ns, workload.drain_ns)
        else:
            self._pacer.fixed_rate()
        if self._storm:
            self._storm.finish(self._pacer.stop_ns, workload.drain_ns, lambda: self._pacer.drain(0))
        self._idle_ns = self._pacer.idle_ns

    def drain(self, timeout_ns: int) -> bool | None:
        if came := self._pacer.drain(timeout_ns):
            self._idle_ns = self._pacer.idle_ns
        return came

    def finish(self) -> None:
        self._pacer.linger()
        self._clients.schedule.recorder.finish()
        self._check_confirmed()
        if self._bystander:
            while self.workload.loss and self._bystander.drain(RETRANSMIT_DRAIN_NS):
                pass
            self._bystander.finish()

    def outcome(self) -> Outcome:
        """Sums up the latest phase. The outcome takes over its files, and the recording ends."""
        clients, schedule, pacer = self._clients, self._clients.schedule, self._pacer
        seconds, samples, self._seconds, self._samples = self._seconds, self._samples, [], []
        schedule.recorder.seconds = schedule.recorder.samples = None
        sent, paced = schedule.end - schedule.first, self.workload.rate is not None
        counts = [(0, 0, 0), *(counter.counts() for counter in clients.deliveries)]
        due, received, unwanted = map(sum, zip(*counts, strict=True))
        if self.workload.host:  # The publishers' host counts them.
            sent = unwanted = 0
        counters = clients.deliveries + ([clients.requests] if clients.requests else [])
        publish_ns = pacer.stop_ns - schedule.start_ns
        template_changes = self._template_changes() - self._changes_before
        return Outcome(
            duration_ns=max(pacer.stop_ns, schedule.last_delivery_ns) - schedule.start_ns,
            started_at_ms=(time.time_ns() - time.monotonic_ns() + schedule.start_ns) // 10**6,
            publish_ns=publish_ns,
            receive_ns=schedule.last_delivery_ns - schedule.start_ns if received else None,
            sent=sent,
            received=received,
            lost=due - received,
            unwanted_sent=unwanted,
            flows=self._flows(),
            duplicated=sum(counter.duplicated for counter in counters),
            # A queue group has no order: its members are read in turn.
            reordered=(
                None
                if self.workload.queue_members > 1
                else sum(counter.reordered for counter in clients.deliveries)
            ),
            generator_bound=(
                pacer.late > MAX_LATE_SHARE * sent
                if paced and not self.workload.host
                else pacer.waited_ns < MIN_WAITING_SHARE * publish_ns
            ),
            latency=schedule.recorder.total.buckets(),
            corrected=schedule.recorder.corrected.buckets(),
            lag=pacer.lag.buckets(),
            changes=template_changes + (self._churn.changes if self._churn else 0),
            generator_idle_ns=None if paced or pacer.shares_cpu else self._idle_ns,
            seconds=seconds,
            samples=samples,
        )

    def _flows(self) -> list[Flow]:
        flows = [self._storm.flow()] if self._storm else []
        if self._bystander:
            its = self._bystander.outcome()
            counts = its.sent, its.received, its.lost, bool(its.generator_bound)
            flows.append(Flow("bystander", *counts, its.latency, its.lag))
        return flows

    def _template_changes(self) -> int:
        return sum(template.changes for template in self._clients.templates)

    def _check_confirmed(self) -> None:
        schedule, confirmations = self._clients.schedule, self._clients.confirmations
        sent = schedule.end - schedule.first
        if confirmations and (confirmed := confirmations.received) != sent:
            raise RunError(f"the broker confirmed only {confirmed:,} of {sent:,} messages")
